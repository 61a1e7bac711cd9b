"""Holding a stack to autograd while it trains, on a fixed sample of its rows. Nothing here changes it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.structure import is_built_in
from bpexp.streams import Stream, generator
from bpexp.training.batches import Rows
from bpexp.training.device_dataset import Examples
from bpexp.training.loop import StepInputs, TrainingLoop, assemble, targets
from bpexp.training.records import Checks, Verdict
from bpexp.training.scan import copy_tensors, map_tensors

SAMPLE_ROWS = 32
_HUGE_RATE = 2.0**20  # so that a step's move isn't lost in the rounding of the weights
_EARLY = 0.01  # epochs into a warm-up


class Sample(NamedTuple):
    """Some training rows, which are the same all through a run."""

    indices: Tensor
    """The rows of each group, as [groups, 1, rows]."""
    noise: list[Tensor]
    """Draws for each Dropout, as [groups, units, rows]."""
    examples: Examples
    """The scaled rows, repeated for each run."""


def draw_sample(loop: TrainingLoop) -> Sample:
    stack = loop.stack
    rows = min(SAMPLE_ROWS, loop.rows.shape[1])
    layers = [slot.layer for slot in stack.shared_model.structure.slots]
    if any(hasattr(layer, "predict") and not is_built_in(layer) for layer in layers):
        rows = max(rows, loop.batches.size)  # it may take means over the batch, so there must be no padding
    streams = [generator(seed, Stream.PROBE) for seed in loop.seeds]
    chosen = [
        stream.choice(group, rows, replace=False) for stream, group in zip(streams, loop.rows, strict=True)
    ]
    indices = stack.upload(np.array(chosen)[:, None], torch.int32)
    noise = []
    for units in loop.dropout_units:
        noise.append(stack.upload(np.array([stream.random((units, rows)) for stream in streams])))
    return Sample(indices, noise, map_tensors(stack.by_run, loop.carry.data.fetch(indices)))


def check_gradients(loop: TrainingLoop, sample: Sample, checks: Checks) -> list[Verdict]:
    """Check the equations, in float64, at the weights that the stack has now."""
    stack = loop.stack
    model = stack.model
    in_float64 = stack._replace(settings=map_tensors(Tensor.double, stack.settings))
    y = targets(in_float64, sample.examples.y.double())
    masks = model.masks([stack.by_run(draws) for draws in sample.noise])
    return checks.gradients(model, stack.state.params, sample.examples.x, y, masks)


def check_step(loop: TrainingLoop, sample: Sample, checks: Checks) -> list[Verdict]:
    """Take one step with the very code that trains, check it, and undo it."""
    stack = loop.stack
    count = min(loop.batches.size, sample.indices.shape[-1])
    # An optimizer that asks for gradients at other weights would go far astray at a huge rate.
    rates = loop.lr if stack.has_whole_optimizer else np.array([_HUGE_RATE])
    lr = stack.upload(rates.reshape(-1, 1, 1))
    elapsed = stack.upload(np.full((1, 1, 1), _EARLY)) if "warmup" in stack.settings else None

    before = map_tensors(Tensor.clone, stack.state)
    stack.engine.run([loop.scan.over(_spread_over_a_batch(loop, sample, count, lr, elapsed))], stack.runs)
    after = map_tensors(Tensor.clone, stack.state)
    copy_tensors(stack.state, before)

    share = stack.zeros(1, count) + 1 / count
    noise = [stack.by_run(draws[..., :count]) for draws in sample.noise]
    inputs = StepInputs(Rows(sample.indices, share, share, share), lr, {}, elapsed, noise)
    examples = map_tensors(lambda tensor: tensor[..., :count], sample.examples)
    started = map_tensors(Tensor.double, stack._replace(state=before, averaged=None))
    descent, batch = assemble(
        started, map_tensors(Tensor.double, examples), map_tensors(Tensor.double, inputs)
    )
    return checks.step(descent, started.state, after, batch)


def _spread_over_a_batch(
    loop: TrainingLoop, sample: Sample, count: int, lr: Tensor, elapsed: Tensor | None
) -> StepInputs:
    """Make one step's inputs, with `count` rows of the sample spread out among padding."""
    stack = loop.stack
    size = loop.batches.size
    nearest = np.arange(size) * count // size
    positions = stack.upload(nearest, torch.int64)
    is_real = stack.upload((np.diff(nearest, append=count) > 0).reshape(1, 1, 1, 1, size))

    def spread(tensor: Tensor) -> Tensor:
        return tensor[..., positions][:, None, None]

    return StepInputs(
        Rows(spread(sample.indices), is_real, is_real / count, is_real / count),
        lr[:, None],
        {name: stack.zeros(1, 1, 1) for name in loop.sum_names},
        None if elapsed is None else elapsed[:, None, None],
        [spread(draws) for draws in sample.noise] or None,
    )
