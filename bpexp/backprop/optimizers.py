"""Optimizers, with the conventions of `torch.optim`, and the training step that ends in one."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from bpexp.backprop.layers import Layer
from bpexp.backprop.losses import Losses
from bpexp.backprop.passes import Backprop, backward, forward, gradient
from bpexp.backprop.registry import Part, Registry


class Optimizer(Part):
    """Holds every number as a tensor that changes in place, so that a recorded step can be replayed."""

    memories: ClassVar[tuple[str, ...]] = ()
    """What it remembers for every weight."""

    def __init__(self, weights: list[Tensor], numbers: Mapping[str, Tensor]) -> None:
        """`numbers` has each setting in `uses`, and "weight_decay" and "lr_scales" if any run has them."""
        self.weights, self.numbers = weights, numbers
        self.lr = weights[0].new_zeros(len(weights[0]), 1, 1)
        self.rate = weights[0].new_zeros(len(weights), *self.lr.shape)  # η by layer
        self.state = {
            f"{name}.{i}": torch.zeros_like(w) for name in self.memories for i, w in enumerate(weights)
        }
        self.decay = [_spare_bias(numbers["weight_decay"], w) for w in weights if "weight_decay" in numbers]

    def set_lr(self, lr: Tensor) -> None:
        self.lr.copy_(lr)
        self.rate.copy_(self.lr * self.numbers.get("lr_scales", 1))

    def weigh(self, share: Tensor) -> Tensor:
        """The factor on each row's δ, from its `share` of the batch."""
        return share

    def update(self, layers: list[Layer]) -> None:
        raise NotImplementedError

    @cached_property
    def _gradients(self) -> list[Tensor]:
        return [torch.empty_like(w) for w in self.weights]

    def _gradient(self, i: int, layer: Layer) -> Tensor:
        """g = ∂C/∂W + λW"""
        g = gradient(layer, out=self._gradients[i])
        return g.addcmul_(layer.weights, self.decay[i]) if self.decay else g

    def _shrink(self, i: int, layer: Layer) -> None:
        """W ← W − ηλW"""
        if self.decay:
            layer.weights.addcmul_(layer.weights, self.rate[i] * self.decay[i], value=-1)


def _spare_bias(decay: Tensor, weights: Tensor) -> Tensor:
    """λ for each column of `weights`: the last one, the bias, doesn't decay."""
    return torch.cat([decay.expand(-1, 1, weights.shape[2] - 1), torch.zeros_like(decay)], dim=2)


def step(
    layers: list[Layer],
    x: Tensor,
    y: Tensor,
    share: Tensor,
    loss: Losses,
    rule: Backprop,
    optimizer: Optimizer,
) -> None:
    """Train on one batch. `share` [runs, 1, rows] is each row's part in its mean."""
    forward(layers, x)
    share = optimizer.weigh(share)
    backward(layers, y, loss, rule, share if rule.linear else None)
    for layer in () if rule.linear else layers:
        layer.delta.mul_(share)
    optimizer.update(layers)


OPTIMIZERS: Registry[type[Optimizer]] = Registry("optimizer")


@OPTIMIZERS.add("sgd")
class SGD(Optimizer):
    """W ← W − η g. With η in δ, BP4 subtracts straight from the weights, and g is never stored."""

    def weigh(self, share: Tensor) -> Tensor:
        return share * self.lr

    def update(self, layers: list[Layer]) -> None:
        for i, layer in enumerate(layers):
            if "lr_scales" in self.numbers:
                layer.delta.mul_(self.numbers["lr_scales"][i])
            self._shrink(i, layer)
            gradient(layer, out=layer.weights, subtract=True)


@OPTIMIZERS.add("momentum")
class Momentum(Optimizer):
    """v ← μ v + g,  W ← W − η v"""

    uses: ClassVar = {"momentum": 0.9}
    memories = ("velocity",)

    def update(self, layers: list[Layer]) -> None:
        for i, layer in enumerate(layers):
            g, v = self._gradient(i, layer), self.state[f"velocity.{i}"]
            torch.addcmul(g, v, self.numbers["momentum"], out=v)
            layer.weights.addcmul_(self._direction(g, v), self.rate[i], value=-1)

    def _direction(self, g: Tensor, v: Tensor) -> Tensor:
        return v


@OPTIMIZERS.add("nesterov")
class Nesterov(Momentum):
    """v ← μ v + g,  W ← W − η (g + μ v)"""

    def _direction(self, g: Tensor, v: Tensor) -> Tensor:
        return g.addcmul_(v, self.numbers["momentum"])


@OPTIMIZERS.add("rmsprop")
class RMSprop(Optimizer):
    """v ← β₂ v + (1 − β₂) g²,  W ← W − η g / (√v + ε)"""

    uses: ClassVar = {"beta2": 0.99, "eps": 1e-8}
    memories: ClassVar[tuple[str, ...]] = ("square",)

    def __init__(self, weights: list[Tensor], numbers: Mapping[str, Tensor]) -> None:
        super().__init__(weights, numbers)
        self.fresh2 = 1 - numbers["beta2"]

    def update(self, layers: list[Layer]) -> None:
        for i, layer in enumerate(layers):
            g = self._gradient(i, layer)
            root = self._root_mean_square(i, g, out=self._roots[i]).add_(self.numbers["eps"])
            layer.weights.addcmul_(g.div_(root), self.rate[i], value=-1)

    @cached_property
    def _roots(self) -> list[Tensor]:
        """Made once: a recording would keep a new buffer for every step of its block."""
        return [torch.empty_like(w) for w in self.weights]

    def _root_mean_square(self, i: int, g: Tensor, out: Tensor) -> Tensor:
        v = self.state[f"square.{i}"].lerp_(torch.mul(g, g, out=out), self.fresh2)
        return torch.sqrt(v, out=out)


@OPTIMIZERS.add("adam")
class Adam(RMSprop):
    """m ← β₁ m + (1 − β₁) g,  v as in RMSprop,  W ← W − η (m / c₁) / (√(v / c₂) + ε),  c = 1 − βᵗ"""

    uses: ClassVar = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    memories = ("mean", "square")

    def __init__(self, weights: list[Tensor], numbers: Mapping[str, Tensor]) -> None:
        super().__init__(weights, numbers)
        self.fresh1 = 1 - numbers["beta1"]
        self.state |= {"c1": torch.zeros_like(self.fresh1), "c2": torch.zeros_like(self.fresh2)}

    def update(self, layers: list[Layer]) -> None:
        c1 = self.state["c1"].mul_(self.numbers["beta1"]).add_(self.fresh1)
        c2 = self.state["c2"].mul_(self.numbers["beta2"]).add_(self.fresh2)
        # The corrections go into η and ε, which are small, instead of into m and v.
        root_c2 = c2.sqrt()
        rate, eps = (self.rate * root_c2).div_(c1), self.numbers["eps"] * root_c2
        for i, layer in enumerate(layers):
            g = self._gradient(i, layer)
            m = self.state[f"mean.{i}"].lerp_(g, self.fresh1)
            root = self._root_mean_square(i, g, out=g).add_(eps)
            layer.weights.addcmul_(torch.div(m, root, out=g), rate[i], value=-1)


@OPTIMIZERS.add("adamw")
class AdamW(Adam):
    """Adam with the decay kept out of m and v:  W ← W − ηλW, then Adam's step on ∂C/∂W alone."""

    def _gradient(self, i: int, layer: Layer) -> Tensor:
        self._shrink(i, layer)
        return gradient(layer, out=self._gradients[i])
