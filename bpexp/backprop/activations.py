"""Hidden units: each one's value σ(z) beside its derivative σ′(z). Both are written into `out`."""

from typing import ClassVar

import torch
from torch import Tensor

from bpexp.backprop.registry import Part, Registry


class Activation(Part):
    surrogate: ClassVar[bool] = False
    """True if `derivative` is a declared stand-in, because the real one is useless for learning."""

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        raise NotImplementedError

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        raise NotImplementedError


ACTIVATIONS: Registry[type[Activation]] = Registry("activation")


@ACTIVATIONS.add("sigmoid")
class Sigmoid(Activation):
    """σ = 1 / (1 + exp(−slope z)),  σ′ = slope a (1 − a)"""

    uses: ClassVar = {"slope": 1.0}

    def __init__(self, slope: Tensor | None = None) -> None:
        self.slope = slope  # None stands for 1, and saves two passes over the layer

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        if self.slope is not None:
            z = torch.mul(z, self.slope, out=out)
        return torch.sigmoid(z, out=out)

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        torch.addcmul(a, a, a, value=-1, out=out)
        return out if self.slope is None else out.mul_(self.slope)


@ACTIVATIONS.add("tanh")
class Tanh(Activation):
    """σ = tanh z,  σ′ = 1 − a²"""

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        return torch.tanh(z, out=out)

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return out.fill_(1).addcmul_(a, a, value=-1)


@ACTIVATIONS.add("relu")
class ReLU(Activation):
    """σ = max(z, 0),  σ′ = 1 where z > 0, else 0"""

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        return torch.clamp(z, min=0, out=out)

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return torch.sign(a, out=out)


@ACTIVATIONS.add("leaky_relu")
class LeakyReLU(Activation):
    """σ = max(z, leak z),  σ′ = 1 where z > 0, else leak"""

    uses: ClassVar = {"leak": 0.01}

    def __init__(self, leak: Tensor | None = None) -> None:
        self.leak = self.uses["leak"] if leak is None else leak

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        return torch.maximum(z, torch.mul(z, self.leak, out=out), out=out)

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return torch.sign(z, out=out).clamp_min_(self.leak)


@ACTIVATIONS.add("threshold")
class Threshold(Sigmoid):
    """σ = 1 where z > 0, else 0. Its true derivative is 0, so it learns through the sigmoid's."""

    surrogate = True

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        return torch.sign(z, out=out).clamp_min_(0)

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return super().derivative(z, super().forward(z, out), out)


@ACTIVATIONS.add("identity")
class Identity(Activation):
    """σ = z,  σ′ = 1"""

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        return out.copy_(z)

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return out.fill_(1)
