"""Backpropagation, by hand. Every run, check and explanation goes through these three functions.

The bias is the last column of `weights` and meets a row of ones in `a_in`, so one product gives W a + b.
Shapes are in this package's `__init__`.
"""

from itertools import pairwise

import torch
from torch import Tensor

from bpexp.backprop.layers import Layer
from bpexp.backprop.losses import Losses
from bpexp.backprop.products import matmul


class Backprop:
    """The learning rule: how δ is sent down one layer. `rules` has the others."""

    approximate = False  # True if it doesn't claim to give the gradient
    direct = False  # True if it takes the output layer's δ instead of the next layer's
    needs_feedback = False

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor | None, out: Tensor) -> Tensor:
        return matmul(W.mT, delta, out)  # BP2, first factor: Wᵀ δ


def forward(layers: list[Layer], x: Tensor) -> None:
    layers[0].a_in = x
    for layer in layers:
        matmul(layer.weights, layer.a_in, out=layer.z)  # z = W a + b
        layer.activation.forward(layer.z, out=layer.a)  # a = σ(z)
        if layer.mask is not None:
            torch.mul(layer.a, layer.mask, out=layer.a_out)


def backward(layers: list[Layer], y: Tensor, loss: Losses, rule: Backprop) -> None:
    """Fill in every layer's δ, row by row. No weight changes before the last δ is known."""
    top = layers[-1]
    loss.delta(top.z, top.a, y, out=top.delta)  # BP1: δᴸ = ∂C/∂zᴸ
    for above, layer in pairwise(reversed(layers)):
        source = top if rule.direct else above
        sigma_prime = layer.activation.derivative(layer.z, layer.a, out=layer.scratch)
        rule.send_back(above.W, source.delta, layer.feedback, out=layer.delta)
        layer.delta.mul_(sigma_prime)  # BP2: δ = (Wᵀ δ above) ⊙ σ′(z)
        if layer.mask is not None:
            layer.delta.mul_(layer.mask)


def gradient(layer: Layer, share: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
    """Sum the rows' gradients into `out`, each times its `share` [runs, 1, rows].

    Shares of 1/rows give the batch's gradient. Shares of −η/rows, added to the weights, are a descent step.
    """
    delta = torch.mul(layer.delta, share, out=layer.scratch)
    return matmul(delta, layer.a_in.mT, out, add=add)  # BP4: ∂C/∂W = δ aᵀ; from the ones, BP3: ∂C/∂b = δ
