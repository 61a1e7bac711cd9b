"""Output units. `pull_back` is the chain rule through one: it turns ∂C/∂a into ∂C/∂z, in place."""

import torch
from torch import Tensor

from bpexp.backprop.activations import Activation, Identity, Sigmoid
from bpexp.backprop.registry import Registry

UNITS = -2  # the axis of the units, whatever comes before it


class Output(Activation):
    def pull_back(self, z: Tensor, a: Tensor, e: Tensor) -> Tensor:
        return e.mul_(self.derivative(z, a, out=torch.empty_like(a)))

    def cross_entropy(self, z: Tensor, y: Tensor) -> Tensor:
        """Each unit's term, computed from z: a rounds to 0 or 1 long before the loss stops growing."""
        raise NotImplementedError


OUTPUTS: Registry[type[Output]] = Registry("output")


@OUTPUTS.add("sigmoid")
class SigmoidOutput(Output, Sigmoid):
    """Each unit is a probability of its own."""

    def cross_entropy(self, z: Tensor, y: Tensor) -> Tensor:
        """−y log a − (1 − y) log(1 − a)  =  max(z, 0) − y z + log(1 + exp(−|z|))"""
        return z.clamp(min=0).addcmul_(y, z, value=-1).add_(z.abs().neg_().exp_().log1p_())


@OUTPUTS.add("softmax")
class Softmax(Output):
    """a = exp z / Σ exp z: the units share one probability."""

    def forward(self, z: Tensor, out: Tensor) -> Tensor:
        torch.sub(z, z.amax(UNITS, keepdim=True), out=out).exp_()
        return out.div_(out.sum(UNITS, keepdim=True))

    def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
        """The Jacobian's diagonal, which tells how saturated a unit is. Gradients need `pull_back`."""
        return Sigmoid().derivative(z, a, out)

    def pull_back(self, z: Tensor, a: Tensor, e: Tensor) -> Tensor:
        """a ⊙ (e − Σ a e)"""
        e.mul_(a)
        return e.addcmul_(a, e.sum(UNITS, keepdim=True), value=-1)

    def cross_entropy(self, z: Tensor, y: Tensor) -> Tensor:
        """−y log a  =  y (log Σ exp z − z), with the largest z moved to 0"""
        z = z - z.amax(UNITS, keepdim=True)
        return (z.exp().sum(UNITS, keepdim=True).log_() - z).mul_(y)


@OUTPUTS.add("linear")
class Linear(Output, Identity):
    """a = z"""

    def pull_back(self, z: Tensor, a: Tensor, e: Tensor) -> Tensor:
        return e
