"""Cutting rows into batches of one shape, and working through them a block at a time.

A short batch is filled up with copies of its last row, whose share of the gradient and the loss is 0. So one
set of buffers serves every step, and a batch can be widened to a size that multiplies faster.
"""

import math
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from bpexp.backprop.replay import Action, replayed
from bpexp.backprop.stack import Stack
from bpexp.training.crowding import Courtesy
from bpexp.training.devices import upload
from bpexp.training.source import Source

_MAX_STEPS = 16  # in a block: enough to spread the cost of fetching, few enough to record quickly
_BLOCK_VALUES = {"cpu": 1 << 19, "cuda": 1 << 27}


def padded(rows: int) -> int:
    """MKL multiplies by 12 columns twice as fast as by 10, and by 128 a fifth faster than by 125."""
    return rows if rows <= 4 else max(12, 4 * math.ceil(rows / 4))


def even_share(total: int, most: int) -> int:
    """The size of the fewest, most equal parts of `total` that have at most `most` each."""
    return math.ceil(total / math.ceil(total / most))


class Batches:
    """Buffers for a block of steps. Each has the step as its first axis."""

    def __init__(self, source: Source, stack: Stack, count: int, size: int) -> None:
        """For passes over `count` rows, `size` at a time."""
        like, groups, runs = stack.weights[0], stack.groups, stack.runs
        features, outputs = source.x.shape[1], stack.weights[-1].shape[1]
        self.source, self.device = source, like.device
        self.size, self.rows, self.steps = size, padded(size), math.ceil(count / size)

        starts, offsets = np.arange(self.steps)[:, None] * size, np.arange(self.rows)
        lengths = np.minimum(size, count - starts)
        real = offsets < lengths
        self._places = upload(starts + np.minimum(offsets, lengths - 1), self.device)  # [steps, rows]
        self._fractions = upload(np.stack([real / lengths, real], 1), self.device).to(like)[:, :, None, None]

        step_values = self.rows * (groups * features + runs * outputs)
        fitting = _BLOCK_VALUES.get(self.device.type, 1) // step_values
        self.block = block = even_share(self.steps, min(max(fitting, 1), _MAX_STEPS))
        self._index = self._places.new_empty(block, groups, self.rows)
        self._x = like.new_ones(block, groups, self.rows, features + 1)
        self._weighting = like.new_empty(block, 2, groups, runs // groups, self.rows)
        self._weight = self._weighting[:, 1].view(block, runs, self.rows)
        self.x, self.y = self._x.mT, like.new_empty(block, groups, outputs, self.rows)
        self.share = self._weighting[:, 0].view(block, runs, 1, self.rows)
        """A row's weight, over the length of its batch."""
        self.z = like.new_empty(block, runs, outputs, self.rows)
        """Room for each step's zᴸ, so that losses can be computed once a block."""
        self._replays: dict[tuple[int, bool], Action] = {}
        self._courtesy = Courtesy()

    def arrange(self, order: Tensor, weights: Tensor | None = None) -> None:
        """Set the rows of the next passes: `order` and their `weights` are [groups, count]."""
        self._order = self._by_step(order)
        self._all_weighting = self._fractions
        if weights is not None:
            self._all_weighting = self._fractions * self._by_step(weights)[:, None, :, None]
        self._held = False

    def run(self, work: Callable[[int], None], prepare: Callable[[int], None] | None = None) -> None:
        """One pass. For each block, call `prepare` and then `work` with its number of steps.

        `work` must be the same method in every pass, since it is replayed.
        """
        for start in range(0, self.steps, self.block):
            steps, fetch = min(self.block, self.steps - start), not self._held
            if fetch:
                self._index[:steps] = self._order[start : start + steps]
                self._weighting[:steps] = self._all_weighting[start : start + steps]
            if prepare:
                prepare(steps)
            if (steps, fetch) not in self._replays:
                # Held weakly: in a cycle, a finished stack's buffers would wait for the garbage collector.
                block = partial(Batches._block, weakref.proxy(self), weakref.WeakMethod(work), steps, fetch)
                self._replays[steps, fetch] = replayed(block, self.device)
            self._replays[steps, fetch]()
            self._courtesy.check()
        self._held = self.block == self.steps  # a single block stays until the order changes

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum over a block's rows: [steps, runs, rows] -> [runs]."""
        return (values * self._weight[: len(values)]).sum((0, 2))

    def _block(self, work: Callable[[], Any], steps: int, fetch: bool) -> None:
        if fetch:
            self.source.gather(self._index[:steps], self._x[:steps, :, :, :-1], self.y[:steps])
        work()(steps)

    def _by_step(self, values: Tensor) -> Tensor:
        """[groups, count] -> [steps, groups, rows]"""
        return values[:, self._places].transpose(0, 1)
