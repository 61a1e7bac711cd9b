"""Cutting rows into batches of one shape, and fetching them a block at a time.

A short batch is filled up with copies of its last row, whose share of the gradient and the loss is 0. So one
set of buffers serves every step, and a batch can be widened to a size that multiplies faster.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.stack import Stack
from bpexp.training.devices import upload
from bpexp.training.source import Source

_MAX_STEPS = 16  # in a block: enough to spread the cost of fetching, few enough to record quickly
_BLOCK_VALUES = {"cpu": 1 << 19, "cuda": 1 << 27}


def padded(rows: int) -> int:
    """MKL multiplies by 12 columns twice as fast as by 10, and by 128 a fifth faster than by 125."""
    return rows if rows <= 4 else max(12, 4 * math.ceil(rows / 4))


class Batches:
    """Buffers for a block of steps. Each has the step as its first axis."""

    def __init__(self, source: Source, stack: Stack, count: int, size: int) -> None:
        """For passes over `count` rows, `size` at a time."""
        like, groups = stack.weights[0], stack.groups
        features, outputs = source.x.shape[1], stack.weights[-1].shape[1]
        self.source, self.device = source, like.device
        self.size, self.rows, self.steps = size, padded(size), math.ceil(count / size)

        starts, offsets = np.arange(self.steps)[:, None] * size, np.arange(self.rows)
        lengths = np.minimum(size, count - starts)
        self._places = starts + np.minimum(offsets, lengths - 1)  # [steps, rows]: where in an order
        real = (offsets < lengths)[:, None, None, :]
        self._fractions = np.stack([real / lengths[:, :, None, None], real * 1.0], axis=1)

        fitting = _BLOCK_VALUES.get(like.device.type, 1) // (
            self.rows * (groups * features + stack.runs * outputs)
        )
        block = math.ceil(self.steps / math.ceil(self.steps / min(max(fitting, 1), _MAX_STEPS)))
        self._x = like.new_ones(block, groups, self.rows, features + 1)
        self._weighting = like.new_empty(block, 2, groups, len(stack.losses), self.rows)
        self.x, self.y = self._x.mT, like.new_empty(block, groups, outputs, self.rows)
        self.share = self._weighting[:, 0].view(block, stack.runs, 1, self.rows)
        """A row's weight over the length of its batch: [block, runs, 1, rows]"""
        self._weight = self._weighting[:, 1].view(block, stack.runs, self.rows)
        self.z = like.new_empty(block, stack.runs, outputs, self.rows)
        """Room for each step's zᴸ, so that losses can be computed once a block."""
        self._unweighted = upload(self._fractions, self.device).to(like.dtype)

    def arrange(self, order: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Set the rows of the next passes: `order` and their `weights` are [groups, count]."""
        self._order = upload(order[:, self._places], self.device).transpose(0, 1)
        self._all_weighting = self._unweighted
        if weights is not None:
            by_step = weights[:, self._places].transpose(1, 0, 2)[:, None, :, None]
            self._all_weighting = upload(self._fractions * by_step, self.device)
        self._fetched = False

    def blocks(self) -> Iterator[int]:
        """One pass: fetch each block in turn, and yield its number of steps."""
        block = len(self.x)
        for start in range(0, self.steps, block):
            steps = min(block, self.steps - start)
            if not self._fetched:
                self._weighting[:steps].copy_(self._all_weighting[start : start + steps])
                self.source.gather(
                    self._order[start : start + steps], self._x[:steps, :, :, :-1], self.y[:steps]
                )
                self._fetched = block == self.steps  # a single block stays until the order changes
            yield steps

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum over a block's rows: [steps, runs, rows] -> [runs], in float64."""
        return (values * self._weight[: len(values)]).sum(2).sum(0, dtype=torch.float64)
