"""A stack's loss and accuracy, or RMSE, on rows that it doesn't train on."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.outputs import UNITS
from bpexp.backprop.passes import forward
from bpexp.backprop.stack import Stack
from bpexp.training.batches import Batches
from bpexp.training.replay import Taped, by_block
from bpexp.training.source import Source

_LAYER_VALUES = {"cpu": 1 << 17, "cuda": 1 << 25}  # on a CPU, what stays in the cache


class Scorer:
    def __init__(
        self, stack: Stack, source: Source, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        """`rows` and their `weights`, which average 1, are [groups, count]."""
        like, self.count = stack.weights[0], rows.shape[1]
        widest = max(stack.groups * source.x.shape[1], *(stack.runs * w.shape[1] for w in stack.weights))
        fitting = max(_LAYER_VALUES.get(like.device.type, 1) // widest, 64)
        self.batches = Batches(
            source, stack, self.count, math.ceil(self.count / math.ceil(self.count / fitting))
        )
        self.batches.arrange(rows, weights)
        self.layers = replace(stack, output="linear").layers(self.batches.rows)  # zᴸ is all that is needed
        self.loss, self.target_std = stack.loss(), source.target_std
        self._ranks = torch.arange(stack.weights[-1].shape[1], 0, -1, device=like.device, dtype=like.dtype)[
            :, None
        ]
        self._totals = like.new_zeros(2, stack.runs, dtype=torch.float64)
        steps = [partial(self._forward, i) for i in range(len(self.batches.x))]
        self._steps = [Taped(one) if like.device.type == "cpu" else one for one in steps]
        self._block = by_block(self._score_block, like.device)

    def __call__(self) -> tuple[Tensor, Tensor]:
        """Each run's mean loss, and its accuracy or its RMSE in the target's own units."""
        self._totals.zero_()
        for steps in self.batches.blocks():
            self._block(steps)()
        loss, score = self._totals / self.count
        return loss, score if self.target_std is None else score.sqrt()

    def _forward(self, i: int) -> None:
        self.layers[-1].z = self.batches.z[i]
        forward(self.layers, self.batches.x[i])

    def _score_block(self, steps: int) -> None:
        for predict in self._steps[:steps]:
            predict()
        z, y = self.batches.z[:steps], self.batches.y[:steps]
        self._totals[0] += self.batches.total(self.loss.value(z, y))
        z, y = z.unflatten(1, (y.shape[1], -1)), y.unsqueeze(2)
        if self.target_std is None:
            score = self._is_right(z, y)
        else:
            score = ((z - y) * self.target_std.mT.unsqueeze(1)).square_().mean(UNITS)
        self._totals[1] += self.batches.total(score.flatten(1, 2))

    def _is_right(self, z: Tensor, y: Tensor) -> Tensor:
        """Whether the first of the largest outputs is the target's. `argmax` would take ten times as long."""
        largest = torch.eq(z, z.amax(UNITS, keepdim=True), out=torch.empty_like(z))
        return largest.mul_(self._ranks).amax(UNITS).eq_((y * self._ranks).amax(UNITS))
