"""Optimizers, as in the textbook and with the conventions of `torch.optim`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from bpexp.backprop.parts import Registry, Tensor
from bpexp.settings import FRACTION, POSITIVE, Configurable, setting


class Optimizer(Configurable):
    memories: ClassVar[tuple[str, ...]] = ()
    """What it remembers for every weight. Each starts at 0."""
    clocks: ClassVar[tuple[str, ...]] = ()
    """What it remembers for the whole network. Each starts at 0, and `tick` moves it before each step."""
    decoupled: ClassVar[bool] = False
    """True if weight decay shrinks W itself, instead of adding to its gradient."""
    adaptive: ClassVar[bool] = False
    """True if its steps don't grow with the gradient, so that it needs smaller rates."""
    reach: ClassVar[float] = 1
    """How many times as far as SGD it moves at the same rate. The default rate is divided by this."""

    def update(self, *arguments: Any, **named: Any) -> Any:
        """Take (w, g, lr, *memories, *clocks), and return the new w and the new memories."""
        raise NotImplementedError

    def tick(self, *arguments: Any, **named: Any) -> Sequence[Tensor]:
        """Take the clocks, and return their new values. By default they count the steps, from 1."""
        return [clock + 1 for clock in arguments]


class WholeOptimizer(Optimizer):
    """An optimizer that sees all of one network's weights at once, in a dict with names such as "0.W"."""

    def init(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return what it remembers before the first step."""
        return {}

    def step(self, params: dict[str, Tensor], gradient: Any, lr: Tensor, state: dict[str, Tensor]) -> Any:
        """Return the new weights and the new state. `gradient(params)` is this batch's, at any weights."""
        raise NotImplementedError

    eval_params: Any = None
    """An optional method, (params, state) -> the weights to score, keep and export."""


OPTIMIZERS: Registry[Optimizer] = Registry("optimizer")


@OPTIMIZERS.add("sgd")
class SGD(Optimizer):
    def update(self, w: Tensor, g: Tensor, lr: Tensor) -> Tensor:
        return w - lr * g


@OPTIMIZERS.add("momentum")
class Momentum(Optimizer):
    momentum: float = setting(0.9, FRACTION, "the share of the velocity that a step keeps")
    memories = ("velocity",)
    reach = 5

    def update(self, w: Tensor, g: Tensor, lr: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        v = self.momentum * v + g
        return w - lr * v, v


@OPTIMIZERS.add("nesterov")
class Nesterov(Momentum):
    def update(self, w: Tensor, g: Tensor, lr: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        v = self.momentum * v + g
        return w - lr * (self.momentum * v + g), v


@OPTIMIZERS.add("rmsprop")
class RMSprop(Optimizer):
    beta2: float = setting(0.99, FRACTION, "the share of the mean squared gradient that a step keeps")
    eps: float = setting(1e-8, POSITIVE, "added to the root mean square of the gradient")
    memories = ("square",)
    adaptive = True

    def update(self, w: Tensor, g: Tensor, lr: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        v = self.beta2 * v + (1 - self.beta2) * g * g
        return w - lr * g / (v.sqrt() + self.eps), v


@OPTIMIZERS.add("adam")
class Adam(Optimizer):
    beta1: float = setting(0.9, FRACTION, "the share of the mean gradient that a step keeps")
    beta2: float = setting(0.999, FRACTION, "the share of the mean squared gradient that a step keeps")
    eps: float = setting(1e-8, POSITIVE, "added to the root mean square of the gradient")
    memories = ("mean", "square")
    clocks = ("c1", "c2")
    adaptive = True

    def update(
        self, w: Tensor, g: Tensor, lr: Tensor, m: Tensor, v: Tensor, c1: Tensor, c2: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g * g
        return w - lr * (m / c1) / ((v / c2).sqrt() + self.eps), m, v

    def tick(self, c1: Tensor, c2: Tensor) -> tuple[Tensor, Tensor]:
        """c = 1 − βᵗ, which makes up for m and v having started at 0."""
        return self.beta1 * c1 + (1 - self.beta1), self.beta2 * c2 + (1 - self.beta2)


@OPTIMIZERS.add("adamw")
class AdamW(Adam):
    decoupled = True
