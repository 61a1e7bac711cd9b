"""Disturbances the size of a rounding error, to measure how much of a gradient rounding decides."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import UNITS, Parameters

EPSILON = torch.finfo(torch.float64).eps
PLUGIN_ROUNDING = 2e-9  # times the margin on noise, a little more than float32's rounding

Forward = Callable[[Parameters, Tensor], Tensor]


class Rounding:
    """Each method stands for one kind of operation, and says how that is rounded.

    This class disturbs nothing, and `Jitter` does what its docstrings say.
    """

    def value(self, values: Tensor) -> Tensor:
        """Any value is rounded at its own size."""
        return values

    def weighted_sum(self, forward: Forward, p: Parameters, a: Tensor) -> Tensor:
        """z = W a + b is rounded at the size of its terms, however far they cancel."""
        return forward(p, a)

    def activation(self, a: Tensor, z: Tensor, slope: Any = 1) -> Tensor:
        """σ′ is rounded at the size of a = σ(z), because 1 − a² and a (1 − a) cancel in saturation."""
        return a

    def norm(self, n: Tensor, z: Tensor, axis: int, gain: Any) -> Tensor:
        """A norm divides by the spread of z, which magnifies what is left of the terms that cancel."""
        return n

    def cross_entropy(self, terms: Tensor, z: Tensor) -> Tensor:
        """A cross-entropy's δ = a − y is rounded at the size of 1."""
        return terms

    def elementwise_plugin(self, values: Tensor, argument: Tensor) -> Tensor:
        """A user's derivative may cancel anywhere, and hold float32 constants: `torch.where(c, 1, 0.1)`."""
        return values

    def plugin(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """A user's function may have a kink anywhere, and a gradient that is the rest of far larger terms."""
        return function(x)


EXACT = Rounding()


class Jitter(Rounding):
    """Moves each value by one to two times `size`. Every run gets the same draws, whatever its neighbours."""

    def __init__(self, seed: int, size: float) -> None:
        self.random = np.random.default_rng(seed)
        self.size = size
        self.plugin_factor = max(PLUGIN_ROUNDING / abs(size), 1)

    def draw(self, like: Tensor) -> Tensor:
        draws = self.random.uniform(-1, 1, like.shape[1:])
        return torch.from_numpy((draws + np.sign(draws)) * self.size).to(like.device)

    def value(self, values: Tensor) -> Tensor:
        return values * (1 + self.draw(values))

    def weighted_sum(self, forward: Forward, p: Parameters, a: Tensor) -> Tensor:
        z = forward(p, a)
        with torch.no_grad():
            terms = forward(_mapped(torch.abs, p), a.abs())
            move = torch.where(_exactly_zero(forward, p, a), -z, terms * self.draw(z))
        return z + move + self._in_derivative(z, 1)

    def activation(self, a: Tensor, z: Tensor, slope: Any = 1) -> Tensor:
        return self.value(a) + self._in_derivative(z, slope * a.detach().clamp(-1, 1))

    def norm(self, n: Tensor, z: Tensor, axis: int, gain: Any) -> Tensor:
        scale = (z.detach().var(axis, correction=0, keepdim=True) + 1e-5).rsqrt()
        centre = z.detach().abs().mean(axis, keepdim=True) * scale
        shift = centre * self.draw(z)  # the rounding of the mean, which no change of z can imitate
        size = gain * scale * (1 + centre)
        in_derivative = self._in_derivative(z, size) + self._through_mean(n, z, size, axis)
        return self.value(n) + gain * shift + in_derivative

    def cross_entropy(self, terms: Tensor, z: Tensor) -> Tensor:
        return terms + z * self.draw(z)

    def elementwise_plugin(self, values: Tensor, argument: Tensor) -> Tensor:
        constants = self._in_derivative(values, self.plugin_factor)
        cancelling = self._in_derivative(argument, 1 + values.detach().abs())
        return values + constants + cancelling

    def plugin(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        y = function(x + (1 + x.detach().abs()) * self.draw(x))
        constants = self._in_derivative(y, self.plugin_factor)
        cancelling = self._through_mean(y, x, self.plugin_factor, UNITS)
        if y.shape == x.shape:
            cancelling = cancelling + self._in_derivative(x, self.plugin_factor)
        return self.value(y) + constants + cancelling

    def _in_derivative(self, argument: Tensor, size: Any) -> Tensor:
        """Return 0, with a derivative that is the rounding of `size`."""
        return (argument - argument.detach()) * size * self.draw(argument)

    def _through_mean(self, output: Tensor, argument: Tensor, size: Any, axis: int) -> Tensor:
        """Return such a 0 for each output, which hears from all the arguments along an axis."""
        signs = self.draw(output) / abs(self.size)
        return signs * self._in_derivative(argument, size).mean(axis, keepdim=True)


def mirrored(seed: int, size: float = EPSILON) -> list[Jitter]:
    """Return two opposite jitters, so that a z on a kink is sure to be pushed to both sides."""
    return [Jitter(seed, size), Jitter(seed, -size)]


def jitters() -> list[Jitter]:
    return [*mirrored(0), Jitter(1, EPSILON)]


def _mapped(function: Callable[[Tensor], Tensor], p: Parameters) -> Parameters:
    return Parameters({name: function(tensor) for name, tensor in p.items()})


def _exactly_zero(forward: Forward, p: Parameters, a: Tensor) -> Tensor:
    """Find where z is 0 in any order of summation, as with a textbook's whole numbers.

    No rounding can push such a z off its kink. If jitter did, the noise would hide every mistake below it.
    """

    def shortened(values: Tensor) -> Tensor:
        return (values * 256).round() / 256

    short_a = shortened(a)
    plain_rows = torch.isclose(a, short_a, rtol=1e-12, atol=0).all(UNITS, keepdim=True)  # a has been jittered
    if not plain_rows.any():
        return plain_rows
    further_digits = _mapped(lambda tensor: (tensor - shortened(tensor)).abs(), p)
    plain_units = forward(further_digits, torch.ones_like(a)) == 0
    return plain_units & plain_rows & (forward(_mapped(shortened, p), short_a) == 0)
