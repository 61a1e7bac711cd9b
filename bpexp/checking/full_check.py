"""The full check of one network: autograd, finite differences and, if they object, a diagnosis."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.checking.agreement import Agreement, compare
from bpexp.checking.backward import Backward, run_backward
from bpexp.checking.conventions import Convention, accepted, conventions
from bpexp.checking.core import claimed, is_approximate, run_core
from bpexp.checking.diagnosis import diagnose
from bpexp.checking.differences import finite_differences
from bpexp.checking.problem import Problem, Tensors, draw_masks
from bpexp.checking.reference import Reference, autograd, reference
from bpexp.checking.result import CheckResult, comparisons
from bpexp.config.plugins.calls import WrongDerivative
from bpexp.config.plugins.validation import check_plugin
from bpexp.errors import InputError
from bpexp.training.network import Network


def check(
    net: Network,
    x: Any,
    y: Any,
    loss: str = "cross_entropy",
    backward: Backward | None = None,
    *,
    dropout: float = 0.0,
    accept: str | Collection[str] = (),
) -> CheckResult:
    """Compare hand-written gradients with autograd's on one batch, in float64. `net` stays as it is.

    The gradients are bpexp's own, or those of `backward(weights, biases, x, y)`, which returns
    `(weight_grads, bias_grads)` for the mean loss of the rows, or under the conventions that you `accept`:
    "sum", "no_half", "unit_mean", "negative" and "l2". With `dropout`, both sides get the same mask.
    Read `result.passed`, or print the result for a table and a diagnosis.
    """
    if dropout and backward is not None:
        raise InputError("backward(weights, biases, x, y) gets no dropout mask, so check it without dropout")
    with autograd():
        problem, accept = Problem.of_network(net, x, y, loss), accepted(accept)
        problem = replace(problem, masks=next(draw_masks(problem, problem.rows, dropout)))
        return check_core(problem) if backward is None else _check_backward(problem, backward, accept)


def check_core(problem: Problem) -> CheckResult:
    faults = tuple(_plugin_faults(problem))
    everything, right = run_core(problem), reference(problem)
    agreement = compare(problem, claimed(problem, everything), right, all_noise=True)
    return replace(_result(problem, right, everything, agreement), plugin_faults=faults)


def _check_backward(problem: Problem, backward: Backward, accept: set[str]) -> CheckResult:
    """It doesn't call a plug-in's derivative, so a wrong one is no finding here."""
    list(_plugin_faults(problem))
    right = reference(problem)
    found, style = run_backward(backward, problem, right.tensors)
    notes = [f"It was given {style}."] if str(style) else []

    def judged(convention: Convention) -> tuple[Tensors, Agreement]:
        undone = convention.undone(problem, found)
        agreement = compare(problem, claimed(problem, undone), right, all_noise=True)
        return undone, agreement.with_noise(right.tensors, [convention.rounded(problem, right.tensors)], [0])

    fitting = list(conventions(problem, right.tensors, found))
    allowed = [each for each in fitting if set(each.names) <= accept]
    convention, right_for = allowed[0] if allowed else Convention((), 1, 0), ""
    undone, agreement = judged(convention)
    if allowed:
        notes.append(f"It is taken to be for {convention}, which is accepted.")
    elif fitting and agreement.wrong.any() and not judged(fitting[0])[1].wrong.any():
        convention = fitting[0]
        names = ",".join(convention.names)
        right_for = f"The gradients are right for {convention}. To let that pass, accept {names}."
    result = _result(problem, right, undone, agreement, right_for)
    return replace(result, notes=(*result.notes, *notes), conventions=convention.names)


def _result(
    problem: Problem, right: Reference, everything: Tensors, agreement: Agreement, right_for: str = ""
) -> CheckResult:
    found = claimed(problem, everything)
    approximate = dict.fromkeys(place.layer for place in everything if place not in found)
    return CheckResult(
        network=describe(problem),
        tensors=comparisons(agreement),
        differences=finite_differences(
            problem, right, found, set(compress(agreement.places, agreement.tested[:, 0]))
        ),
        angles={layer: _angle(everything, right.tensors, layer) for layer in approximate},
        diagnosis=diagnose(problem, right, found, agreement, right_for) if agreement.wrong.any() else None,
        notes=tuple(_notes(problem)),
    )


def _plugin_faults(problem: Problem) -> Iterator[str]:
    """A wrong derivative is a finding. A plug-in that can't be run or checked raises `InputError`."""
    for plugin in problem.plugins:
        try:
            check_plugin(plugin, problem.model.output == "linear", problem.model.values)
        except WrongDerivative as fault:
            yield str(fault)[0].upper() + str(fault)[1:]


def describe(problem: Problem) -> str:
    model, rows = problem.model, problem.rows
    parts = [
        _shape(model.sizes),
        "/".join(dict.fromkeys(model.activations)),
        f"{model.norm} norm" * (model.norm != "none"),
        "residual links" * model.residual,
        "no biases" * (not model.bias),
        f"{model.output} output",
        model.losses[0],
        f"{rows} row{'s' * (rows > 1)}",
    ]
    return ", ".join(part for part in parts if part)


def _shape(sizes: Sequence[int]) -> str:
    hidden = sizes[1:-1]
    middle = [f"({len(hidden)} × {hidden[0]})"] if len(hidden) > 4 and len(set(hidden)) == 1 else hidden
    return "-".join(map(str, [sizes[0], *middle, sizes[-1]]))


def _notes(problem: Problem) -> Iterator[str]:
    for name in dict.fromkeys(problem.model.activations):
        if ACTIVATIONS[name].surrogate:
            yield f"{name} declares a surrogate derivative, so it is tested against that, not its true one."
    if is_approximate(problem):
        yield f"{problem.model.rule} declares itself approximate, so only the output layer must be exact."
    if problem.masks:
        yield "Both sides used the same dropout mask."


def _angle(found: Tensors, right: Tensors, layer: int) -> float:
    """Degrees between the layer's two gradients, W and b together. NaN if either is zero."""

    places = [place for place in found if place.layer == layer and place.tensor in ("W", "b")]

    def direction(tensors: Tensors) -> Tensor:
        gradient = torch.cat([tensors[place].flatten() for place in places])
        gradient = gradient / gradient.abs().max()  # the norm of a vanished gradient would underflow
        return gradient / gradient.norm()

    u, v = direction(found), direction(right)
    return math.degrees(2 * math.atan2((u - v).norm(), (u + v).norm()))  # acos loses small angles
