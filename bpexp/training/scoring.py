"""A stack's loss and accuracy, or RMSE, on rows that it doesn't train on."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.outputs import UNITS
from bpexp.backprop.passes import forward
from bpexp.backprop.stack import Stack
from bpexp.training.batches import Batches, even_share
from bpexp.training.devices import upload
from bpexp.training.source import Source

_LAYER_VALUES = {"cpu": 1 << 18, "cuda": 1 << 25}  # on a CPU, what stays in the cache


class Scorer:
    def __init__(
        self, stack: Stack, source: Source, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        """`rows` and their `weights`, which average 1, are [groups, count]."""
        like, self.count = stack.weights[0], rows.shape[1]
        widest = max(stack.groups * source.x.shape[1], *(stack.runs * w.shape[1] for w in stack.weights))
        fitting = max(_LAYER_VALUES.get(like.device.type, 1) // widest, 64)
        size = even_share(self.count, fitting)
        self.batches = Batches(source, stack, self.count, size + -size % 8)
        self.batches.arrange(
            upload(rows, like.device), None if weights is None else upload(weights, like.device)
        )
        self.layers = replace(stack, output="linear").layers(self.batches.rows)  # zᴸ is all that is needed
        self.loss, self.target_std = stack.loss(), source.target_std
        self._ranks = like.new_tensor(range(stack.weights[-1].shape[1], 0, -1)).view(-1, 1)
        self._totals = like.new_zeros(2, stack.runs, dtype=torch.float64)

    def __call__(self) -> tuple[Tensor, Tensor]:
        """Each run's mean loss, and its accuracy or its RMSE in the target's own units."""
        self._totals.zero_()
        self.batches.run(self._score_block)
        loss, score = (self._totals / self.count).unbind()
        return loss, score if self.target_std is None else score.sqrt()

    def _score_block(self, steps: int) -> None:
        for i in range(steps):
            self.layers[-1].z = self.batches.z[i]
            forward(self.layers, self.batches.x[i])
        z, y = self.batches.z[:steps], self.batches.y[:steps]
        self._totals[0].add_(self.batches.total(self.loss.value(z, y)))
        z, y = z.unflatten(1, (y.shape[1], -1)), y.unsqueeze(2)
        if self.target_std is None:
            score = self._is_right(z, y)
        else:
            score = ((z - y) * self.target_std.mT.unsqueeze(1)).square_().mean(UNITS)
        self._totals[1].add_(self.batches.total(score.flatten(1, 2)))

    def _is_right(self, z: Tensor, y: Tensor) -> Tensor:
        """Whether the first of the largest outputs is the target's. `argmax` would take ten times as long."""
        largest = torch.eq(z, z.amax(UNITS, keepdim=True), out=torch.empty_like(z))
        return largest.mul_(self._ranks).amax(UNITS).eq_((y * self._ranks).amax(UNITS))
