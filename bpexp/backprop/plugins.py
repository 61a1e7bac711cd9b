"""Users' own activations, losses and rules, fitted to the interfaces of the built-in ones.

A plug-in returns new tensors and may run any Python. Its tensors end in the axes [units, rows].
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from bpexp.backprop.activations import ACTIVATIONS, Activation
from bpexp.backprop.losses import LOSSES, Loss
from bpexp.backprop.passes import Backprop
from bpexp.backprop.registry import Registry
from bpexp.backprop.rules import RULES
from bpexp.errors import InputError

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True, eq=False)
class Plugin:
    kind: str
    name: str
    part: Any
    """An instance of the user's class."""

    def install(self) -> None:
        registry, methods, adapt = _KINDS[self.kind]
        if self.name in registry and (self.kind, self.name) not in PLUGINS:
            raise InputError(f"{self.name!r} is a built-in {self.kind}. Give the plug-in another name.")
        if missing := [method for method in methods if not callable(getattr(self.part, method, None))]:
            raise InputError(f"the {self.kind} {self.name!r} needs a method named {' and '.join(missing)}")
        registry[self.name] = adapt(self.part)
        PLUGINS[self.kind, self.name] = self


PLUGINS: dict[tuple[str, str], Plugin] = {}


def activation(name: str) -> Callable[[Class], Class]:
    """Register a class with `forward(z)` and `derivative(z, a)`, both elementwise.

    Set `surrogate = True` on it if `derivative` is a stand-in for the true one.
    """
    return _decorator("activation", name)


def loss(name: str) -> Callable[[Class], Class]:
    """Register a class with `value(a, y)`, each output unit's part of C, and `derivative(a, y)`, ∂C/∂a."""
    return _decorator("loss", name)


def rule(name: str) -> Callable[[Class], Class]:
    """Register a class with `send_back(W, delta, feedback)`, which stands in for `W.mT @ delta`.

    `feedback` is random, fixed and shaped like `W`. Set `approximate = True` unless the rule gives the true
    gradient. With `direct = True`, `delta` is the output layer's and `feedback` is shaped to take it.
    """
    return _decorator("rule", name)


def _decorator(kind: str, name: str) -> Callable[[Class], Class]:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f'a plug-in needs a name of letters, digits and _, as in @bpexp.{kind}("mine")')

    def register(cls: Class) -> Class:
        Plugin(kind, name, cls()).install()
        return cls

    return register


@wrap_torch_function(lambda function, *args, out: (out,))
def _call(function: Callable[..., Tensor], *args: Tensor | None, out: Tensor) -> Tensor:
    """Run a user's function into a buffer. A recording sees one op, and so replays the Python inside it."""
    return out.copy_(function(*args))


def _as_activation(part: Any) -> type[Activation]:
    class Adapter(Activation):
        surrogate = getattr(part, "surrogate", False)

        def forward(self, z: Tensor, out: Tensor) -> Tensor:
            return _call(part.forward, z, out=out)

        def derivative(self, z: Tensor, a: Tensor, out: Tensor) -> Tensor:
            return _call(part.derivative, z, a, out=out)

    return Adapter


def _as_loss(part: Any) -> type[Loss]:
    class Adapter(Loss):
        def terms(self, z: Tensor, y: Tensor) -> Tensor:
            a = self.output.forward(z, out=torch.empty_like(z))
            return _call(part.value, a, y.expand_as(a), out=torch.empty_like(a))

        def delta(self, z: Tensor, a: Tensor, y: Tensor, out: Tensor) -> Tensor:
            return self.output.pull_back(z, a, _call(part.derivative, a, y.expand_as(a), out=out))

    return Adapter


def _as_rule(part: Any) -> type[Backprop]:
    class Adapter(Backprop):
        approximate = getattr(part, "approximate", False)
        direct = getattr(part, "direct", False)
        needs_feedback = True
        linear = False  # for all we know

        def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor | None, out: Tensor) -> Tensor:
            return _call(part.send_back, W, delta, feedback, out=out)

    return Adapter


_KINDS: dict[str, tuple[Registry[Any], tuple[str, ...], Callable[[Any], type]]] = {
    "activation": (ACTIVATIONS, ("forward", "derivative"), _as_activation),
    "loss": (LOSSES, ("value", "derivative"), _as_loss),
    "rule": (RULES, ("send_back",), _as_rule),
}
