"""Initial weights. Each scheme shapes standard normal draws [out, in + 1]; the last column is the bias."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from bpexp.backprop.registry import Registry
from bpexp.streams import Stream, generator

INITS: Registry[Callable[[Tensor], Tensor]] = Registry("init")


@INITS.add("fan_in")
def fan_in(draws: Tensor) -> Tensor:
    """N(0, 1 / in): z starts with about the variance of one input."""
    return _zero_bias(draws / math.sqrt(draws.shape[1] - 1))


@INITS.add("normal")
def normal(draws: Tensor) -> Tensor:
    """N(0, 1), the biases too: wide layers start saturated."""
    return draws


@INITS.add("glorot")
def glorot(draws: Tensor) -> Tensor:
    """N(0, 2 / (in + out))"""
    return _zero_bias(draws * math.sqrt(2 / (draws.shape[0] + draws.shape[1] - 1)))


@INITS.add("he")
def he(draws: Tensor) -> Tensor:
    """N(0, 2 / in), which makes up for the half that a ReLU drops."""
    return fan_in(draws) * math.sqrt(2)


@INITS.add("orthogonal")
def orthogonal(draws: Tensor) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer."""
    W = draws[:, :-1]
    tall = W.shape[0] >= W.shape[1]
    q, r = torch.linalg.qr(W if tall else W.T)
    q = q * r.diagonal().sign()  # QR's own choice of signs isn't uniformly random
    return torch.cat([q if tall else q.T, torch.zeros_like(draws[:, -1:])], dim=1)


def _zero_bias(weights: Tensor) -> Tensor:
    weights[:, -1] = 0
    return weights


def initial_weights(sizes: Sequence[int], init: str, seed: int, init_seed: int | None = None) -> list[Tensor]:
    """One network's weights, in float64 on the CPU, so that every device starts from the same ones."""
    random = generator(seed, Stream.WEIGHTS, *([] if init_seed is None else [init_seed]))
    return [INITS[init](torch.from_numpy(random.standard_normal((m, n + 1)))) for n, m in pairwise(sizes)]


def feedback_matrices(sizes: Sequence[int], direct: bool, seed: int) -> list[Tensor]:
    """For each hidden layer a matrix from N(0, 1 / units), shaped like the W that it stands in for."""
    random = generator(seed, Stream.FEEDBACK)
    return [
        torch.from_numpy(random.standard_normal((sizes[-1] if direct else above, units)) / math.sqrt(units))
        for units, above in pairwise(sizes[1:])
    ]
