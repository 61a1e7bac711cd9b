"""Metrics of the gradient over the training rows: its noise, and the sharpness of the loss."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop import passes
from bpexp.backprop.layers import BatchNorm
from bpexp.backprop.metrics import dot, lanczos_step, noise_scale
from bpexp.backprop.parts import Tensors
from bpexp.engine.tangents import tangents
from bpexp.streams import Stream, generator
from bpexp.training.batches import Batches, Rows
from bpexp.training.device_dataset import Carry
from bpexp.training.loop import TrainingLoop, targets
from bpexp.training.scan import Scan, leaves, map_tensors
from bpexp.training.stack import Stack

HESSIAN_ROWS = 2048
LANCZOS_STEPS = 32
_NORMED_ROWS = 32  # under BatchNorm, a row has no gradient of its own

Vector = Tensors
"""An entry for every parameter that trains, by names such as "0.W"."""


class _GradientSums(NamedTuple):
    gradient: Vector
    squared_norm: Tensor


class _Summing(NamedTuple):
    carry: Carry
    sums: _GradientSums


class GradientNoise:
    """The noise scale, from the gradient of each training row."""

    def __init__(self, loop: TrainingLoop, evaluations: int) -> None:
        self._stack = stack = loop.stack
        count = loop.rows.shape[1]
        is_normed = any(isinstance(slot.layer, BatchNorm) for slot in stack.shared_model.structure.slots)
        size = min(_NORMED_ROWS, max(count // 2, 1)) if is_normed else 1
        batches = Batches(count - count % size, size, stack.dtype, stack.device)
        self._rows = _fixed_batches(loop, batches)
        self._sums = _GradientSums(_zeros(stack, torch.float64), stack.hold([0] * stack.runs, torch.float64))
        times = stack.runs * evaluations
        self._adding = Scan(_add_gradient, _Summing(loop.carry, self._sums), times * batches.steps)
        self._concluding = Scan(partial(_conclude, batches), self._sums, times)

    def __call__(self) -> Tensor:
        for total in leaves(self._sums).values():
            total.zero_()
        scale = self._stack.zeros(1, 1, 1)
        self._stack.engine.run(
            [self._adding.over(self._rows), self._concluding.over(scale)], self._stack.runs
        )
        return scale.flatten()


def _add_gradient(summing: _Summing, rows: Rows) -> tuple[_Summing, Rows]:
    carry, sums = summing
    g = {name: entry.double() for name, entry in _gradient(carry, rows, _weights(carry.stack)).items()}
    total = {name: sums.gradient[name] + g[name] for name in g}
    return _Summing(carry, _GradientSums(total, sums.squared_norm + dot(g, g))), rows


def _conclude(batches: Batches, sums: _GradientSums, scale: Tensor) -> tuple[_GradientSums, Tensor]:
    mean = {name: total / batches.steps for name, total in sums.gradient.items()}
    return sums, noise_scale(sums.squared_norm / batches.steps, mean, batches.size, batches.count)


class _Lanczos(NamedTuple):
    carry: Carry
    v: Vector
    v_before: Vector
    beta: Tensor


class _Tridiagonal(NamedTuple):
    rows: Rows
    diagonal: Tensor
    beside: Tensor


class Sharpness:
    """The Hessian's top eigenvalue. H v is how fast the gradient changes as the weights move along v."""

    def __init__(self, loop: TrainingLoop, evaluations: int) -> None:
        self._stack = stack = loop.stack
        count = min(loop.rows.shape[1], HESSIAN_ROWS)
        self._rows = _fixed_batches(loop, Batches(count, count, stack.dtype, stack.device))
        random = generator(0, Stream.PROBE, 0)
        direction = {name: random.standard_normal(w.shape[1:]) for name, w in _weights(stack).items()}
        length = np.sqrt(sum(np.square(entry).sum() for entry in direction.values()))
        self._first_v = {name: stack.upload(entry / length) for name, entry in direction.items()}
        self._lanczos = _Lanczos(loop.carry, _zeros(stack), _zeros(stack), stack.hold([0] * stack.runs))
        self._scan = Scan(_lanczos_step, self._lanczos, stack.runs * evaluations * LANCZOS_STEPS)

    def __call__(self) -> Tensor:
        stack = self._stack
        for name, entry in self._first_v.items():
            self._lanczos.v[name].copy_(entry)
            self._lanczos.v_before[name].zero_()
        self._lanczos.beta.zero_()
        matrix = _Tridiagonal(self._rows, stack.zeros(LANCZOS_STEPS, 1, 1), stack.zeros(LANCZOS_STEPS, 1, 1))
        stack.engine.run([self._scan.over(matrix)], stack.runs, LANCZOS_STEPS)
        diagonal = matrix.diagonal.flatten(1).cpu()
        beside = matrix.beside.flatten(1).cpu()
        lower = diagonal.diag_embed() + beside[:, :-1].diag_embed(-1)
        finite = lower.isfinite().all(2).all(1)
        top = np.linalg.eigvalsh(lower.where(finite[:, None, None], 0).numpy())[:, -1]
        return torch.from_numpy(top).where(finite, torch.nan)


def _lanczos_step(lanczos: _Lanczos, matrix: _Tridiagonal) -> tuple[_Lanczos, _Tridiagonal]:
    carry = lanczos.carry
    Hv = tangents(partial(_gradient, carry, matrix.rows), _weights(carry.stack), lanczos.v)
    alpha, beta, next_v = lanczos_step(lanczos.v, Hv, lanczos.v_before, lanczos.beta)
    return _Lanczos(carry, next_v, lanczos.v, beta), _Tridiagonal(matrix.rows, alpha, beta)


GRADIENT_METRICS: dict[str, Any] = {"gradient_noise": GradientNoise, "sharpness": Sharpness}


def _gradient(carry: Carry, rows: Rows, weights: Vector) -> Vector:
    """Return the true gradient of a batch's loss, whatever the rule, and without dropout or weight decay."""
    stack, data = carry
    model = replace(stack.model, rule="backprop")
    params = [dict(p) for p in stack.scored_params]
    for slot in model.structure.slots:
        params[slot.place] |= {name: weights[f"{slot.place}.{name}"] for name in slot.trained}
    x, y, _ = data.fetch(rows.indices)
    share: Any = rows.share
    p = model.for_passes(params, share, rows.presence)
    _, _, grads = passes.gradients(model.layers, model.loss, p, x, targets(stack, y), share)
    return model.structure.trained_by_name(grads)


def _weights(stack: Stack) -> Vector:
    return stack.shared_model.structure.trained_by_name(stack.scored_params)


def _zeros(stack: Stack, dtype: torch.dtype | None = None) -> Vector:
    return map_tensors(lambda w: stack.engine.hold(torch.zeros_like(w, dtype=dtype)), _weights(stack))


def _fixed_batches(loop: TrainingLoop, batches: Batches) -> Rows:
    """Choose training rows, the same ones every time."""
    count = loop.rows.shape[1]
    positions = np.stack([generator(seed, Stream.PROBE, 1).permutation(count) for seed in loop.seeds])
    return loop.cut(batches, positions[:, None])
