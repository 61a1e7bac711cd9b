"""The order in which a seed visits its training rows."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from bpexp.streams import Stream, generator
from bpexp.training.devices import upload

_DRAWN_AT_ONCE = 8192  # rows: starting a generator takes as long as shuffling a few thousand


class Shuffler:
    """An epoch's order depends on the seed, the epoch and the number of rows, and on nothing else."""

    def __init__(self, seeds: Sequence[int], count: int, epochs: int, device: torch.device) -> None:
        self.seeds, self.count, self.epochs, self.device = seeds, count, epochs, device
        self._span = max(_DRAWN_AT_ONCE // count, 1)
        self._first = -1

    def places(self, epoch: int) -> Tensor:
        """[groups, count]: a permutation for each seed."""
        first = epoch - epoch % self._span
        if first != self._first:
            draw = _remembered if self.count <= 1 << 16 else _orders
            epochs = min(self._span, self.epochs - first)
            drawn = np.stack([draw(seed, self.count, first, epochs) for seed in self.seeds], dtype=np.int32)
            self._first, self._drawn = first, upload(drawn, self.device).long()
        return self._drawn[:, epoch - first]


def _orders(seed: int, count: int, first: int, epochs: int) -> np.ndarray:
    in_order = np.broadcast_to(np.arange(count), (epochs, count))
    return generator(seed, Stream.ORDER, first).permuted(in_order, axis=1).astype(np.min_scalar_type(count))


_remembered = lru_cache(maxsize=1024)(_orders)  # a sweep's stacks have the same seeds
