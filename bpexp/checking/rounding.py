"""Disturbances the size of a rounding error, to measure how much of a gradient rounding decides."""

import numpy as np
import torch
from torch import Tensor

EPSILON = torch.finfo(torch.float64).eps
PLUGIN_ROUNDING = 2e-9  # times the margin on noise, a little more than float32's rounding


class Exact:
    """Disturbs nothing."""

    def value(self, values: Tensor) -> Tensor:
        return values

    def sum(self, z: Tensor, W: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """z = W a + b, which is rounded at the size of its terms, however far they cancel."""
        return z

    def unit(self, a: Tensor, z: Tensor) -> Tensor:
        """a = σ(z). σ′ is rounded at the size of a, because 1 − a² and a (1 − a) cancel in saturation."""
        return a

    def terms(self, terms: Tensor, z: Tensor) -> Tensor:
        """A cross-entropy, whose δ = a − y is rounded at the size of 1."""
        return terms

    def plugin(self, values: Tensor, argument: Tensor) -> Tensor:
        """A plug-in's result.

        Its derivative may cancel anywhere, and may hold float32 constants, as `torch.where(c, 1, 0.1)` does.
        """
        return values


EXACT = Exact()


class Jitter(Exact):
    """Moves each value by one to two roundings. Every run gets the same draws, whatever its neighbours."""

    def __init__(self, seed: int, sign: int) -> None:
        self.random, self.size = np.random.default_rng(seed), sign * EPSILON

    def value(self, values: Tensor) -> Tensor:
        return values * (1 + self._draw(values))

    def sum(self, z: Tensor, W: Tensor, a: Tensor, b: Tensor) -> Tensor:
        W, a, b = W.detach(), a.detach(), b.detach()
        move = torch.baddbmm(b.abs(), W.abs(), a.abs()) * self._draw(z)
        return z + torch.where(_exactly_zero(W, a, b), -z.detach(), move)

    def unit(self, a: Tensor, z: Tensor) -> Tensor:
        return self.value(a) + (z - z.detach()) * a.detach().clamp(-1, 1) * self._draw(a)

    def terms(self, terms: Tensor, z: Tensor) -> Tensor:
        return terms + z * self._draw(z)

    def plugin(self, values: Tensor, argument: Tensor) -> Tensor:
        constants = (values - values.detach()) * (PLUGIN_ROUNDING / EPSILON) * self._draw(values)
        return values + constants + (argument - argument.detach()) * self._draw(values)

    def _draw(self, like: Tensor) -> Tensor:
        draws = self.random.uniform(-1, 1, like.shape[1:])
        return torch.from_numpy((draws + np.sign(draws)) * self.size).to(like.device)


def jitters() -> list[Jitter]:
    """The first two mirror each other, so a z that lies on a kink is sure to be pushed to both sides."""
    return [Jitter(0, 1), Jitter(0, -1), Jitter(1, 1)]


def _exactly_zero(W: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Where z is 0 in any order of summation, as with a textbook's whole numbers.

    No rounding can push such a z off its kink. If jitter did, the noise would hide every mistake below it.
    """
    short_W, short_a, short_b = ((values * 256).round() / 256 for values in (W, a, b))
    plain_units = (short_W == W).all(2, keepdim=True) & (short_b == b)
    plain_rows = torch.isclose(a, short_a, rtol=1e-12, atol=0).all(1, keepdim=True)  # a has been jittered
    return plain_units & plain_rows & (torch.baddbmm(short_b, short_W, short_a) == 0)
