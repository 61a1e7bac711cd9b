"""The full check of one network: autograd, finite differences and, if they object, a diagnosis."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.checking.agreement import Agreement, compare
from bpexp.checking.blame import blame
from bpexp.checking.by_hand import claimed, hand_gradients, is_approximate
from bpexp.checking.diagnosis.calling import SIGNATURE, Backward, run_backward
from bpexp.checking.diagnosis.conventions import accepted
from bpexp.checking.diagnosis.evidence import diagnose
from bpexp.checking.diagnosis.judging import judge
from bpexp.checking.finite_differences import finite_differences
from bpexp.checking.problem import Block, Problem, TensorsByPath, draw_masks
from bpexp.checking.reference import Reference, autograd, reference
from bpexp.checking.result import CheckResult, Diagnosis, tensor_checks
from bpexp.config.plugins.validation import wrong_derivatives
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

    The gradients are those of the network's layers. For an mlp they may instead be those of
    `backward(weights, biases, x, y)`, which returns `(weight_grads, bias_grads)` for the mean loss of the
    rows, or under the conventions that you `accept`, such as "sum,l2". Dropout gets the same mask on both
    sides. Read `result.passed`, or print the result for a table and a diagnosis.
    """
    accept = accepted(accept)
    if backward is not None:
        require_fit_for_backward(net, dropout)
    with autograd():
        problem = Problem.of_network(net, x, y, loss, dropout)
        problem = replace(problem, masks=next(draw_masks(problem, problem.rows)))
        if backward is None:
            return check_layers(problem)
        return _check_backward(problem, backward, accept)


def require_fit_for_backward(net: Network, dropout: float) -> None:
    """Refuse a network that somebody else's backward pass can't be written for."""
    if net.model().structure.chain is None:
        raise InputError(
            f"{SIGNATURE} is for an mlp, and this network is another list of layers.\n"
            "Check it without that function: each layer's own backward is then compared with autograd."
        )
    if dropout:
        raise InputError(f"{SIGNATURE} gets no dropout mask, so check it without dropout")


def check_layers(problem: Problem) -> CheckResult:
    """Check the backward pass of the problem's own layers."""
    faults = tuple(fault[0].upper() + fault[1:] for fault in wrong_derivatives(problem.model))
    gradients = hand_gradients(problem)
    exact = claimed(problem, gradients)
    expected = reference(problem)
    agreement = compare(problem, exact, expected, all_noise=True)
    wrong = agreement.paths_where(agreement.wrong)
    diagnosis = None
    if wrong and problem.is_mlp:
        diagnosis = diagnose(problem, expected, exact, agreement)
    elif wrong:
        diagnosis = blame(problem, wrong[0])
    return replace(_result(expected, gradients, agreement, diagnosis), plugin_faults=faults)


def _check_backward(problem: Problem, backward: Backward, accept: set[str]) -> CheckResult:
    wrong_derivatives(problem.model)  # a plug-in must run, but this pass doesn't call its derivative
    expected = reference(problem)
    answer = run_backward(backward, problem, expected.gradients)
    judgement = judge(expected, answer.gradients, accept)
    reading = judgement.reading
    result = _result(reading.reference, reading.gradients, reading.agreement, judgement.diagnosis)
    notes = list(result.notes)
    if str(answer.style):
        notes.append(f"It was given {answer.style}.")
    if reading.convention.names:
        notes.append(f"It is taken to be for {reading.convention}, which is accepted.")
    return replace(result, notes=tuple(notes), conventions=judgement.conventions)


def _result(
    expected: Reference, gradients: TensorsByPath, agreement: Agreement, diagnosis: Diagnosis | None
) -> CheckResult:
    problem = expected.problem
    tested = set(agreement.paths_where(agreement.tested))
    approximate = problem.blocks[-2::-1] if is_approximate(problem) else []
    return CheckResult(
        network=describe(problem),
        tensors=tensor_checks(problem, agreement),
        differences=finite_differences(problem, expected, claimed(problem, gradients), tested),
        angles={block.number: _angle(gradients, expected.gradients, block) for block in approximate},
        diagnosis=diagnosis,
        notes=tuple(_notes(problem, diagnosis)),
        layers=() if problem.is_mlp else tuple(type(slot.layer).__name__ for slot in problem.slots),
    )


def describe(problem: Problem) -> str:
    """Sum the problem up in a line."""
    model = problem.model
    parts = _describe_mlp(problem) if problem.is_mlp else [_describe_list(problem)]
    rows = "1 row" if problem.rows == 1 else f"{problem.rows} rows"
    return ", ".join([*parts, f"{model.output} output", model.losses[0], rows])


def _describe_mlp(problem: Problem) -> list[str]:
    mlp = problem.mlp
    inputs, *hidden, outputs = map(str, mlp.sizes)
    if len(hidden) > 4 and len(set(hidden)) == 1:
        hidden = [f"({len(hidden)} × {hidden[0]})"]
    parts = ["-".join([inputs, *hidden, outputs])]
    if mlp.activations:
        parts.append("/".join(dict.fromkeys(mlp.activations)))
    if mlp.norm != "none":
        parts.append(f"{mlp.norm} norm")
    if mlp.residual:
        parts.append("residual links")
    if not mlp.bias:
        parts.append("no biases")
    return parts


def _describe_list(problem: Problem) -> str:
    structure = problem.model.structure
    names = [problem.activations.get(slot.place, type(slot.layer).__name__) for slot in structure.slots]
    nested = structure.nested(names, lambda inner: f"Residual({' → '.join(inner)})")
    return " → ".join([str(list(structure.input_shape)), *nested, str(problem.model.sizes[-1])])


def _notes(problem: Problem, diagnosis: Diagnosis | None) -> Iterator[str]:
    for name in dict.fromkeys(problem.activations.values()):
        if ACTIVATIONS[name].surrogate:
            yield f"{name} declares a surrogate derivative, so it is tested against that, not its true one."
    if is_approximate(problem):
        yield f"{problem.model.rule} declares itself approximate, so only the output layer must be exact."
    if problem.masks:
        yield "Both sides used the same dropout mask."
    if diagnosis and not problem.is_mlp:
        yield "Known mistakes are looked for only in an mlp."


def _angle(found: TensorsByPath, expected: TensorsByPath, block: Block) -> float:
    """Return the degrees between a layer's two gradients, W and b together. It is NaN if either is zero."""

    def direction(tensors: TensorsByPath) -> Tensor:
        gradient = torch.cat([tensors[path].flatten() for path in (block.W, block.b) if path in found])
        gradient = gradient / gradient.abs().max()  # the norm of a vanished gradient would underflow
        return gradient / gradient.norm()

    u = direction(found)
    v = direction(expected)
    return math.degrees(2 * math.atan2((u - v).norm(), (u + v).norm()))  # acos loses small angles
