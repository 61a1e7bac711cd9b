"""Vetting the plug-ins that work entry by entry: activations, and losses on the outputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.plugins import Plugin
from bpexp.config.plugins.calls import DIFFERENTIABLE, STEP, Method, WrongDerivative, close
from bpexp.errors import InputError


def vet_activation(plugin: Plugin, part: Any) -> None:
    forward, derivative = Method(plugin, part, "forward"), Method(plugin, part, "derivative")
    # No round numbers, where kinks tend to be, except 0: there any finite derivative will do.
    sizes = np.concatenate([np.arange(400) * 0.02 + 0.007, np.geomspace(0.00013, 99.7, 99), [0]])
    z = torch.from_numpy(np.stack([sizes, -sizes])).view(2, 20, 25)
    a = _elementwise(forward, {"z": z})
    slopes = _elementwise(derivative, {"z": z}, a)
    single = derivative(z.float(), forward(z.float()))
    if getattr(part, "surrogate", False):
        _require_finite(derivative, single, {"z": z}, " in float32")
    else:
        hint = "If it is meant as a stand-in for the true derivative, set `surrogate = True` on the class."
        _require_derivative(forward, slopes, {"z": z}, z != 0, hint)


def vet_loss_on_outputs(plugin: Plugin, part: Any, linear_output: bool) -> None:
    value, derivative = Method(plugin, part, "value"), Method(plugin, part, "derivative")
    outputs, targets = np.arange(100) * 0.01 + 0.0037, np.array([1, 0, 0.25, 0.6])
    if linear_output:
        outputs, targets = outputs * 12 - 6, targets * 4 - 2
    a, y = (torch.from_numpy(grid).view(2, 2, 10, 10) for grid in np.meshgrid(outputs, targets))
    _elementwise(value, {"a": a, "y": y})
    slopes = _elementwise(derivative, {"a": a, "y": y})
    for method in (value, derivative):
        method(a.float(), y.float())
    hint = "It must return ∂value/∂a, not ∂value/∂z: the output unit's σ′ is applied for you."
    _require_derivative(value, slopes, {"a": a, "y": y}, a != y, hint)


def _elementwise(method: Method, point: dict[str, Tensor], *more: Tensor) -> Tensor:
    """The method's values, once they are known to be finite and to depend on their own entry alone."""
    arguments = [*point.values(), *more]
    values = method(*arguments)
    some = torch.from_numpy(np.random.default_rng(0).choice(values.numel(), (3, 5, 7)))
    again = method(*(argument.take(some) for argument in arguments))
    _require_finite(method, values, point)
    if not close(again, values.take(some)).all():
        raise InputError(
            f"{method} isn't elementwise: an entry's result changes with the other entries.\n"
            "Its tensors hold many units, rows and networks at once."
        )
    return values


def _require_finite(method: Method, values: Tensor, point: dict[str, Tensor], when: str = "") -> None:
    if not values.isfinite().all():
        entry = int((~values.isfinite()).flatten().nonzero()[0])
        raise InputError(f"{method} gives {values.flatten()[entry]:g} at {_describe(point, entry)}{when}")


def _require_derivative(
    method: Method, slopes: Tensor, point: dict[str, Tensor], where: Tensor, hint: str
) -> None:
    right = _differentiate(method, point, where)
    wrong = where & ~close(slopes, right)
    if wrong.any():
        # The clearest example: far off for its size, and not in the tails.
        reach = 1 + next(iter(point.values())).abs()
        entry = int(((slopes - right).abs() / (1 + right.abs()) / reach).where(wrong, -1).argmax())
        raise WrongDerivative(
            f"the {method.plugin.kind} {method.plugin.name!r} has a wrong derivative: at "
            f"{_describe(point, entry)} it gives {slopes.flatten()[entry]:.9g}, and the right value is "
            f"{right.flatten()[entry]:.9g}.\n{hint}"
        )


def _differentiate(method: Method, point: dict[str, Tensor], where: Tensor) -> Tensor:
    """Autograd's derivative by the first argument, confirmed by a finite difference."""
    first, *rest = point.values()
    advice = DIFFERENTIABLE
    if method.plugin.kind == "activation":
        advice += "\nIf it has no useful derivative, as a step hasn't, set `surrogate = True` on the class."
    leaf = first.clone().requires_grad_()
    try:
        (slopes,) = torch.autograd.grad(method.function(leaf, *rest).sum(), leaf)
    except Exception as error:
        raise InputError(f"autograd can't see through {method}: {error}\n{advice}") from error
    above, below = method(first + STEP, *rest), method(first - STEP, *rest)
    measured = (above - below) / (2 * STEP)
    blind = where & ~((slopes - measured).abs() <= 1e-3 * measured.abs() + 1e-6 * (1 + above.abs()))
    if blind.any():
        entry = int(blind.flatten().nonzero()[0])
        raise InputError(
            f"autograd can't see through {method}: at {_describe(point, entry)} it finds a slope of "
            f"{slopes.flatten()[entry]:.6g}, and the values change by {measured.flatten()[entry]:.6g}."
            f"\n{advice}"
        )
    return slopes


def _describe(point: dict[str, Tensor], entry: int) -> str:
    return " and ".join(f"{name} = {values.flatten()[entry]:.6g}" for name, values in point.items())
