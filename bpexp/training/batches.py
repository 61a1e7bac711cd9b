"""Shuffling rows, and cutting them into batches of one shape."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.streams import Stream, generator
from bpexp.training.devices import upload

_DRAWN_AT_ONCE = 8192  # rows: starting a generator takes as long as shuffling a few thousand
_MOST_REMEMBERED = 1 << 16  # rows


class Rows(NamedTuple):
    """Which rows each step takes. Every tensor is [groups, epochs, steps, 1, rows]."""

    indices: Tensor
    weight: Tensor
    """Each row's part in a sum over the epoch: its class weight, and 0 for padding."""
    share: Tensor | None = None
    """Each row's part in its batch's loss."""
    presence: Tensor | None = None
    """That share, if all class weights were 1."""


class Batches:
    """Passes over `count` rows, `size` at a time. A short batch is padded with copies of its last row."""

    def __init__(self, count: int, size: int, dtype: torch.dtype, device: torch.device) -> None:
        self.count = count
        self.size = size
        self.steps = math.ceil(count / size)
        self._dtype = np.float32 if dtype == torch.float32 else np.float64
        self._device = device
        positions = np.arange(self.steps * size).reshape(self.steps, 1, size)
        self._positions = np.minimum(positions, count - 1)
        self._is_real = positions < count
        self._lengths = self._is_real.sum(2, keepdims=True)
        self._weight = self._upload(self._is_real[None, None])
        self._presence = self._upload((self._is_real / self._lengths)[None, None])

    def cut(self, indices: np.ndarray, weights: np.ndarray | None = None) -> Rows:
        """Cut the rows' `indices` and `weights`, each [groups, epochs, count or more], into batches."""
        batched = upload(indices.astype(np.int32, copy=False).take(self._positions, axis=2), self._device)
        if weights is None:
            return Rows(batched, self._weight, self._presence, self._presence)
        weights = weights.take(self._positions, axis=2) * self._is_real
        return Rows(batched, self._upload(weights), self._upload(weights / self._lengths), self._presence)

    def _upload(self, values: np.ndarray) -> Tensor:
        return upload(values.astype(self._dtype), self._device)


def balance(labels: np.ndarray) -> np.ndarray:
    """Weigh rows [groups, count] so that each class has the same total, and the weights average 1."""
    weights = np.stack([1 / np.bincount(group)[group] for group in labels])
    return weights / weights.mean(1, keepdims=True)


def shuffled(seed: int, count: int, epochs: range, last: int) -> np.ndarray:
    """Return the order of the rows in these epochs, as [epochs, count].

    An epoch's order depends on the seed, the epoch and the number of rows alone. Orders are drawn a few
    epochs at a time, but none from epoch `last` on.
    """
    span = max(_DRAWN_AT_ONCE // count, 1)
    draw = _remembered_orders if count <= _MOST_REMEMBERED else _orders
    start = epochs.start - epochs.start % span
    drawn = [draw(seed, count, first, min(span, last - first)) for first in range(start, epochs.stop, span)]
    orders = drawn[0] if len(drawn) == 1 else np.concatenate(drawn)
    return orders[epochs.start - start : epochs.stop - start]


def _orders(seed: int, count: int, first: int, epochs: int) -> np.ndarray:
    in_order = np.broadcast_to(np.arange(count), (epochs, count))
    return generator(seed, Stream.ORDER, first).permuted(in_order, axis=1).astype(np.min_scalar_type(count))


_remembered_orders = lru_cache(maxsize=1024)(_orders)  # a sweep's stacks have the same seeds
