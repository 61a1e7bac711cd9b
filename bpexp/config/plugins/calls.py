"""Calling a plug-in's method on test values, and holding it to what every kind promises."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.plugins import Plugin
from bpexp.config.plugins.foreign import call_foreign, copied, same
from bpexp.errors import InputError

RELATIVE = 2e-7  # room for float32 constants, and for torch's own shortcuts such as softplus(z) = z above 20
ABSOLUTE = 1e-14
STEP = 1e-6
DIFFERENTIABLE = (
    "Write it in differentiable torch operations, without numpy, .item(), .detach() or comparisons alone."
)


class WrongDerivative(InputError):
    """The plug-in runs, but doesn't give the gradient that it claims to."""


@dataclass(frozen=True)
class Method:
    plugin: Plugin
    part: Any
    """The user's object, with its settings in force."""
    name: str

    def __str__(self) -> str:
        return f"{self.name} of the {self.plugin.kind} {self.plugin.name!r}"

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(self.part, self.name)

    def __call__(self, *arguments: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
        """For a method that returns one tensor, by default shaped like its first argument."""
        return self.shaped(self.run(*arguments), shape or arguments[0].shape).to(arguments[0].dtype)

    def run(self, *arguments: Any, function: Callable[..., Any] | None = None) -> Any:
        """Its result, once that is known to follow from the arguments. Only a rule may be random."""

        def seeded(seed: int) -> Any:
            torch.default_generator.manual_seed(seed)
            return call_foreign(str(self), function or self.function, *copied(arguments))

        result = seeded(0)
        if not same(seeded(0), result):
            noise = ", and draw noise with torch, whose generator is seeded" * (self.plugin.kind == "rule")
            raise InputError(
                f"{self} gives another result from call to call, so no run could be repeated.\n"
                f"Keep no state between calls{noise}."
            )
        if self.plugin.kind != "rule" and not same(seeded(1), result):
            raise InputError(f"{self} draws random numbers, which only a rule may do.")
        return result

    def shaped(self, result: Any, shape: tuple[int, ...], what: str = "") -> Tensor:
        if not isinstance(result, Tensor) or result.shape != shape:
            got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise InputError(
                f"{self} must return a tensor of shape {list(shape)}{what and f' for {what}'} here, "
                f"and returned {got}"
            )
        return result.detach()

    def several(self, result: Any, *names: str) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) != len(names):
            got = f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
            raise InputError(f"{self} must return ({', '.join(names)}), and returned {got}")
        return tuple(result)


def close(found: Tensor, expected: Tensor) -> Tensor:
    return torch.isclose(found, expected, rtol=RELATIVE, atol=ABSOLUTE)


def agree(found: Tensor, expected: Tensor) -> bool:
    """At the size of the whole tensor, for results in which terms cancel."""
    return bool((found - expected).abs().max() <= RELATIVE * expected.abs().max() + ABSOLUTE)
