"""The defaults that follow the data and the optimizer. With them, each built-in set's rows are learnt."""

import math
from dataclasses import dataclass, replace
from typing import Self

from bpexp.backprop.optimizers import Optimizer
from bpexp.data.info import DatasetInfo


@dataclass(frozen=True)
class Defaults:
    depth: int = 1
    width: int = 32
    batch_size: int | str = 32
    epochs: int = 30
    sgd_rate: float = 0.3
    adaptive_rate: float = 0.003

    def for_linear_output(self, inputs: int) -> Self:
        """No σ′ damps its δ, and if its inputs move together, descent diverges from a rate of 2 / inputs."""
        return replace(self, sgd_rate=min(0.05, 1.6 / inputs))

    def lr(self, optimizer: type[Optimizer]) -> float:
        return (self.adaptive_rate if optimizer.adaptive else self.sgd_rate) / optimizer.reach


_IMAGES = Defaults(width=100, epochs=5, adaptive_rate=0.001)
_BUILT_IN = {
    "iris": Defaults(width=8, batch_size=16, epochs=200, adaptive_rate=0.01),
    "digits": Defaults(sgd_rate=1.0, adaptive_rate=0.01),
    "mnist": _IMAGES,
    "fashion_mnist": _IMAGES,
    "xor": Defaults(width=8, batch_size="full", epochs=500, sgd_rate=1.0, adaptive_rate=0.03),
    "parity": Defaults(batch_size=4, epochs=1000, sgd_rate=1.0, adaptive_rate=0.03),
    "modular": Defaults(width=128, batch_size="full", epochs=10_000, sgd_rate=1.0, adaptive_rate=0.01),
    "spirals": Defaults(depth=2, batch_size=16, epochs=300, sgd_rate=1.0, adaptive_rate=0.03),
}


def defaults_for(info: DatasetInfo) -> Defaults:
    if info.name in _BUILT_IN:
        return _BUILT_IN[info.name]
    steps_per_epoch = math.ceil(info.sizes[0] / 32)
    return Defaults(epochs=min(max(round(3000 / steps_per_epoch), 5), 200))
