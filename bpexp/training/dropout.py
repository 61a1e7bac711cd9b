"""Dropout masks. Random numbers are drawn outside the step, on the CPU, so all devices get the same."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.stack import Stack
from bpexp.streams import Stream, generator
from bpexp.training.batches import Batches
from bpexp.training.devices import upload


def set_mask(noise: Tensor, rate: Tensor, out: Tensor) -> Tensor:
    """Drop the units whose `noise` [groups, units, rows] is below their run's rate, and scale up the rest."""
    groups = noise.shape[0]
    torch.ge(noise.unsqueeze(1), rate.unflatten(0, (groups, -1)), out=out.unflatten(0, (groups, -1)))
    return out.div_(rate.neg().add_(1))


class Dropout:
    """The runs of one seed share their noise, so a higher rate drops all that a lower one does."""

    def __init__(self, stack: Stack, rate: Tensor, seeds: Sequence[int], batches: Batches) -> None:
        self.rate, self.seeds, self.size = rate, seeds, batches.size
        widths = [weights.shape[1] for weights in stack.weights[:-1]]
        self.masks = [rate.new_empty(stack.runs, width, batches.rows) for width in widths]
        self._noise = [rate.new_ones(batches.block, len(seeds), width, batches.rows) for width in widths]

    def start(self, epoch: int) -> None:
        self._generators = [
            [generator(seed, Stream.DROPOUT, epoch, layer) for seed in self.seeds]
            for layer in range(len(self.masks))
        ]

    def draw(self, steps: int) -> None:
        for noise, generators in zip(self._noise, self._generators, strict=True):
            shape = steps, noise.shape[2], self.size
            drawn = np.stack([random.random(shape, dtype=np.float32) for random in generators], axis=1)
            noise[:steps, :, :, : self.size].copy_(upload(drawn, noise.device))

    def set_masks(self, step: int) -> None:
        for noise, mask in zip(self._noise, self.masks, strict=True):
            set_mask(noise[step], self.rate, out=mask)
