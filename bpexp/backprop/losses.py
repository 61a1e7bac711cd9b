"""Losses: each one's value C beside δᴸ = ∂C/∂z. C is one row's loss, summed over the output units."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from bpexp.backprop.outputs import UNITS, Linear, Output
from bpexp.backprop.registry import Registry
from bpexp.errors import InputError


class Loss:
    def __init__(self, output: Output) -> None:
        self.output = output

    def terms(self, z: Tensor, y: Tensor) -> Tensor:
        """Each output unit's part of C."""
        raise NotImplementedError

    def delta(self, z: Tensor, a: Tensor, y: Tensor, out: Tensor) -> Tensor:
        raise NotImplementedError


LOSSES: Registry[type[Loss]] = Registry("loss")


@LOSSES.add("cross_entropy")
class CrossEntropy(Loss):
    """δᴸ = a − y, for sigmoid and softmax alike: the logarithm's derivative cancels σ′."""

    def __init__(self, output: Output) -> None:
        if isinstance(output, Linear):
            raise InputError(
                "loss=cross_entropy takes the logarithm of probabilities, and output=linear gives numbers of "
                "any size and sign.\nUse output=sigmoid or output=softmax, or loss=squared_error."
            )
        super().__init__(output)

    def terms(self, z: Tensor, y: Tensor) -> Tensor:
        return self.output.cross_entropy(z, y)

    def delta(self, z: Tensor, a: Tensor, y: Tensor, out: Tensor) -> Tensor:
        return torch.sub(a, y, out=out)


@LOSSES.add("squared_error")
class SquaredError(Loss):
    """C = ½ Σ (a − y)²,  ∂C/∂a = a − y"""

    def terms(self, z: Tensor, y: Tensor) -> Tensor:
        e = self.output.forward(z, out=torch.empty_like(z)).sub_(y)
        return e.mul_(e).mul_(0.5)

    def delta(self, z: Tensor, a: Tensor, y: Tensor, out: Tensor) -> Tensor:
        return self.output.pull_back(z, a, torch.sub(a, y, out=out))


class Losses:
    """The losses of a stack. Every group lists the same ones in the same order, so each is a slice."""

    def __init__(self, names: Sequence[str], output: Output) -> None:
        self.losses = [LOSSES[name](output) for name, _ in groupby(names)]
        self.counts = [len(list(same)) for _, same in groupby(names)]

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        """C for every run and row: [..., runs, out, rows] -> [..., runs, rows]."""
        parts = [loss.terms(z, y.unsqueeze(-3)).sum(UNITS) for loss, z in self._slices(z)]
        return torch.cat(parts, dim=-2).flatten(-3, -2)

    def delta(self, z: Tensor, a: Tensor, y: Tensor, out: Tensor) -> None:
        for loss, z_slice, a_slice, out_slice in self._slices(z, a, out):
            loss.delta(z_slice, a_slice, y.unsqueeze(-3), out_slice)

    def _slices(self, *tensors: Tensor) -> Iterator[tuple]:
        by_group = (t.unflatten(-3, (-1, sum(self.counts))) for t in tensors)
        return zip(self.losses, *(t.split_with_sizes(self.counts, -3) for t in by_group), strict=True)
