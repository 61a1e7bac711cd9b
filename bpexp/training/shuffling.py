"""The order in which a seed visits its training rows."""

from collections.abc import Sequence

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
            shape = len(self.seeds), min(self._span, self.epochs - first), self.count
            drawn = np.broadcast_to(np.arange(self.count), shape).copy()
            for seed, orders in zip(self.seeds, drawn, strict=True):
                generator(seed, Stream.ORDER, first).permuted(orders, axis=1, out=orders)
            self._first, self._drawn = first, upload(drawn, self.device)
        return self._drawn[:, epoch - first]
