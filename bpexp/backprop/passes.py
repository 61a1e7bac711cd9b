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
    linear = True  # in δ

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor | None, out: Tensor) -> Tensor:
        return matmul(W.mT, delta, out)  # BP2, first factor: Wᵀ δ


def forward(layers: list[Layer], x: Tensor) -> None:
    layers[0].a_in = x
    for layer in layers:
        matmul(layer.weights, layer.a_in, out=layer.z)  # z = W a + b
        layer.activation.forward(layer.z, out=layer.a)  # a = σ(z)
        if layer.mask is not None:
            torch.mul(layer.a, layer.mask, out=layer.a_out)


def backward(
    layers: list[Layer], y: Tensor, loss: Losses, rule: Backprop, share: Tensor | None = None
) -> None:
    """Fill in every layer's δ, row by row. No weight changes before the last δ is known.

    BP2 is linear in δ, so a row's `share` of the step, such as η / rows, reaches every layer from the top.
    """
    top = layers[-1]
    loss.delta(top.z, top.a, y, out=top.delta)  # BP1: δᴸ = ∂C/∂zᴸ
    if share is not None:
        top.delta.mul_(share)
    for above, layer in pairwise(reversed(layers)):
        source = top if rule.direct else above
        sigma_prime = layer.activation.derivative(layer.z, layer.a, out=layer.scratch)
        rule.send_back(above.W, source.delta, layer.feedback, out=layer.delta)
        layer.delta.mul_(sigma_prime)  # BP2: δ = (Wᵀ δ above) ⊙ σ′(z)
        if layer.mask is not None:
            layer.delta.mul_(layer.mask)


def gradient(layer: Layer, out: Tensor, *, subtract: bool = False) -> Tensor:
    """BP4: ∂C/∂W = δ aᵀ, summed over the rows. From the row of ones, the last column is BP3: ∂C/∂b = δ."""
    return matmul(layer.delta, layer.a_in.mT, out, subtract=subtract)
