"""Finite differences: a third opinion that uses no derivative at all.

They subtract two losses, so they can't see a gradient below about 1e-10 of the loss, and they mean nothing
across a kink. Entries like that are counted, and never passed.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.parts import UNITS
from bpexp.checking.agreement import SWAMPED
from bpexp.checking.problem import Block, ParameterPath, Problem, TensorsByPath
from bpexp.checking.reference import Reference, batch_loss, forward
from bpexp.checking.result import Differences
from bpexp.checking.rounding import EPSILON

STEP = 1e-5
OFFSETS = (-2, -1, 1, 2)  # in steps
KINKED = ("relu", "leaky_relu")
# A probe is a forward pass from its layer up, so large and deep networks get fewer of them.
MOST_ENTRIES = 4  # of one tensor
MOST_LAYERS = 64
MOST_VALUES = 5_000_000


class _Slopes(NamedTuple):
    """What the probes found. Each tensor has a value for each probed entry."""

    slope: Tensor
    margin: Tensor
    """How far off the slope may be."""
    on_kink: Tensor


@torch.no_grad()
def finite_differences(
    problem: Problem, reference: Reference, found: TensorsByPath, tested: Collection[ParameterPath]
) -> dict[int, Differences]:
    """Probe each layer from the top, down to a surrogate derivative: that isn't the slope of the loss."""
    surrogates = [place for place, name in problem.activations.items() if ACTIVATIONS[name].surrogate]
    surrogates += [slot.place for slot in problem.slots if getattr(slot.layer, "surrogate", False)]
    probed = {}
    for block in problem.blocks[::-1][:MOST_LAYERS]:
        paths = [path for path in problem.trained(block.head) if path in found]
        if paths and block.head > max(surrogates, default=-1):
            probed[block.number] = _probe(problem, reference, block, {p: found[p] for p in paths}, tested)
    return probed


def _probe(
    problem: Problem,
    reference: Reference,
    block: Block,
    found: TensorsByPath,
    tested: Collection[ParameterPath],
) -> Differences:
    values = sum(z.numel() for z in reference.outputs[block.head :]) + sum(g.numel() for g in found.values())
    count = min(max(MOST_VALUES // (len(found) * len(OFFSETS) * values), 1), MOST_ENTRIES)
    entries = []
    for path, g in found.items():
        entries += [(path, entry) for entry in _entries(g, reference.gradients[path], count)]
    slope, margin, on_kink = _slopes(problem, reference, block, entries)

    claim = torch.stack([found[path].flatten()[entry] for path, entry in entries])
    sizes = {path: reference.gradients[path].abs().max() for path in found}
    size = torch.stack([sizes[path] for path, _ in entries])
    is_tested = torch.tensor([path in tested for path, _ in entries], device=claim.device)
    margin = margin.where(is_tested, torch.inf)  # or else rounding decides the tensor itself
    gap = (claim - slope).abs().nan_to_num(torch.inf, torch.inf)
    disagree = ~on_kink & (gap > 10 * margin + 1e-6 * size)
    agree = ~on_kink & ~disagree & (margin < SWAMPED * size)
    errors = (gap / size)[agree | disagree]
    return Differences(
        error=max(errors.tolist(), default=math.nan),
        agree=int(agree.sum()),
        disagree=int(disagree.sum()),
        on_kink=int(on_kink.sum()),
        unresolved=int((~(agree | disagree | on_kink)).sum()),
    )


def _entries(found: Tensor, expected: Tensor, count: int) -> list[int]:
    """Choose the most disputed entry, the largest, and others at random."""
    disputed = int((found - expected).abs().argmax())
    largest = int(expected.abs().argmax())
    others = np.random.default_rng(0).integers(expected.numel(), size=4 * count).tolist()
    return list(dict.fromkeys([disputed, largest, *others]))[:count]


def _slopes(
    problem: Problem, reference: Reference, block: Block, entries: list[tuple[ParameterPath, int]]
) -> _Slopes:
    """Measure the loss's slope along each entry. Each entry and offset is a run of its own, in one stack."""
    h = STEP / reference.inputs[block.head].abs().max().clamp(min=1)
    copies = problem.repeated(len(entries) * len(OFFSETS))
    moved = {path: copies.tensor(path).clone(memory_format=torch.contiguous_format) for path, _ in entries}
    for number, (path, entry) in enumerate(entries):
        moved[path].view(len(entries), len(OFFSETS), -1)[number, :, entry] += h * h.new_tensor(OFFSETS)
    with problem.same_noise():
        passed = forward(copies.with_tensors(moved), resume=(reference, block.head))

    crossed = h.new_zeros(len(copies.x), dtype=torch.bool)
    for place, name in problem.activations.items():
        if name in KINKED and place > block.head:
            crossed |= (passed.inputs[place].sign() != reference.inputs[place].sign()).flatten(1).any(1)

    losses = batch_loss(copies, passed.logits, copies.y) - reference.loss
    far_left, left, right, far_right = losses.view(len(entries), -1).T
    near = (right - left) / (2 * h)
    far = (far_right - far_left) / (4 * h)
    # Both terms all but vanish on a smooth curve. The second shows a kink that lies right at the centre.
    bend = (near - far).abs() + (far_left + far_right - 4 * (left + right)).abs() / h
    rounding = 4 * EPSILON * (reference.loss.abs() + reference.logits.abs().sum(UNITS).mean()) / h
    is_straight = bend <= SWAMPED * near.abs() + 10 * rounding
    on_the_way = [*map(problem.tensor, moved), *reference.outputs[block.head :]]
    is_felt = EPSILON * max(tensor.abs().max() for tensor in on_the_way) < SWAMPED * h  # a huge z swallows h
    margin = torch.where(is_straight & is_felt, bend + rounding, torch.inf)
    return _Slopes((4 * near - far) / 3, margin, crossed.view(len(entries), -1).any(1))
