"""Holding a hand-written derivative to autograd, once a finite difference has confirmed autograd."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import Tensors
from bpexp.config.plugins.samples import Derivative, Sample
from bpexp.errors import InputError

_RELATIVE = 2e-7  # room for float32 constants, and for torch's own shortcuts such as softplus(z) = z above 20
_ABSOLUTE = 1e-14
_STEPS = (1e-6, 1e-8, 1e-9)  # among many entries one may lie so near a kink that the first step crosses it
_ADVICE = (
    "Write it in differentiable torch operations, without numpy, .item(), .detach() or comparisons alone."
)


class WrongDerivative(InputError):
    """The plug-in runs, but doesn't give the gradient that it claims to."""


def close(found: Tensor, expected: Tensor) -> Tensor:
    """Compare entry by entry."""
    return torch.isclose(found, expected, rtol=_RELATIVE, atol=_ABSOLUTE)


def agree(found: Tensor, expected: Tensor) -> bool:
    """Compare at the size of the whole tensor, for results in which terms cancel."""
    return bool((found - expected).abs().max() <= _RELATIVE * expected.abs().max() + _ABSOLUTE)


def entry_of(inputs: Tensors, entry: int) -> str:
    """Name one entry of an elementwise method's arguments, as in "z = 0.5"."""
    return " and ".join(f"{name} = {values.flatten()[entry]:.6g}" for name, values in inputs.items())


def require_derivative(sample: Sample, claim: Derivative, results: Tensors) -> None:
    """Raise `WrongDerivative` unless the `results` that claim to be gradients are."""

    def value(changed: Tensors) -> Tensor:
        torch.default_generator.manual_seed(0)  # so that any noise is the one that the results had
        return claim.value(sample.inputs | changed)

    point = {name: sample.inputs[name] for name in claim.gradients.values()}
    leaves = {name: tensor.clone().requires_grad_() for name, tensor in point.items()}
    try:
        gradients = torch.autograd.grad(value(leaves).sum(), list(leaves.values()), materialize_grads=True)
    except Exception as error:
        raise _opaque(sample, claim, str(error)) from error
    right = dict(zip(point, gradients, strict=True))
    if sample.elementwise:
        _require_slopes(sample, claim, results, right, value)
        return
    if not claim.surrogate:
        _confirm_gradients(sample, claim, right, value)
    _require_gradients(sample, claim, results, right)


def _difference(
    value: Callable[[Tensors], Tensor], point: Tensors, direction: Tensors, step: float
) -> Tensor:
    """Return the central difference of `value` along a direction."""
    above = value({name: point[name] + step * move for name, move in direction.items()})
    below = value({name: point[name] - step * move for name, move in direction.items()})
    return (above - below) / (2 * step)


def _require_slopes(
    sample: Sample, claim: Derivative, results: Tensors, right: Tensors, value: Callable[[Tensors], Tensor]
) -> None:
    """Check an elementwise derivative at each entry. At 0, where kinks tend to be, any slope will do."""
    ((result, name),) = claim.gradients.items()
    x = sample.inputs[name]
    found = results[result]
    slopes = right[name]
    measured = _difference(value, sample.inputs, {name: torch.ones_like(x)}, _STEPS[0])
    room = 1e-3 * measured.abs() + 1e-6 * (1 + value({}).abs())
    unconfirmed = (x != 0) & ~((slopes - measured).abs() <= room)
    if unconfirmed.any():
        entry = int(unconfirmed.flatten().nonzero()[0])
        raise _opaque(
            sample,
            claim,
            f"at {entry_of(sample.inputs, entry)} it finds a slope of {slopes.flatten()[entry]:.6g}, and the "
            f"values change by {measured.flatten()[entry]:.6g}.",
        )
    wrong = (x != 0) & ~close(found, slopes)
    if wrong.any():
        # The clearest example is far off for its size, and not in the tails.
        clarity = (found - slopes).abs() / (1 + slopes.abs()) / (1 + x.abs())
        entry = int(clarity.where(wrong, -1).argmax())
        raise WrongDerivative(
            f"{sample.code.title} has a wrong derivative: at {entry_of(sample.inputs, entry)} it gives "
            f"{found.flatten()[entry]:.9g}, and the right value is {slopes.flatten()[entry]:.9g}.\n"
            f"{claim.hint}"
        )


def _confirm_gradients(
    sample: Sample, claim: Derivative, right: Tensors, value: Callable[[Tensors], Tensor]
) -> None:
    """Make sure that autograd follows all of the code, by moving every entry at once."""
    random = np.random.default_rng(0)
    direction = {name: torch.from_numpy(random.standard_normal(g.shape)) for name, g in right.items()}
    terms = torch.cat([(right[name] * direction[name]).flatten() for name in right])
    room = 1e-4 * terms.norm() + 1e-7 * value({}).sum().abs()
    for step in _STEPS:
        if (terms.sum() - _difference(value, sample.inputs, direction, step).sum()).abs() <= room:
            return
    raise _opaque(sample, claim, "its slopes miss the values'.")


def _require_gradients(sample: Sample, claim: Derivative, results: Tensors, right: Tensors) -> None:
    expected = {result: right[name] for result, name in claim.gradients.items()}
    # A gradient whose terms cancel, as a bias's does before a norm, is nothing but their rounding.
    rounding = 1e-13 * max(float(g.abs().max()) for g in expected.values())
    gaps = {result: (results[result] - g).abs() for result, g in expected.items()}
    wrong = [
        name for name in gaps if gaps[name].max() > rounding and not agree(results[name], expected[name])
    ]
    if not wrong:
        return
    entry = gaps[wrong[0]].argmax()
    sound = [name for name in expected if name not in wrong]
    raise WrongDerivative(
        f"{sample.code.title} has a wrong {' and a wrong '.join(wrong)}: for one entry it gives "
        f"{results[wrong[0]].flatten()[entry]:.9g}, and the right value is "
        f"{expected[wrong[0]].flatten()[entry]:.9g}."
        + (f" Right: {', '.join(sound)}." if sound else f"\n{claim.hint}".rstrip())
    )


def _opaque(sample: Sample, claim: Derivative, cause: str) -> InputError:
    where = f"{claim.method} of {sample.code.title}"
    return InputError(f"autograd can't see through {where}: {cause}\n{_ADVICE}\n{claim.otherwise}".rstrip())
