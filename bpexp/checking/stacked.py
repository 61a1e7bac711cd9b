"""The check that every run gets while it trains: a whole stack against autograd, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.stack import Stack, Trace, trace
from bpexp.checking.agreement import RELATIVE, Agreement, compare
from bpexp.checking.problem import Problem, Tensors, from_trace
from bpexp.checking.reference import reference


@dataclass(frozen=True)
class Verdict:
    error: float
    """The worst relative error of a tested tensor, and NaN if nothing could be tested."""
    failure: str | None


def check_stack(stack: Stack, x: Tensor, y: Tensor, masks: Sequence[Tensor] = ()) -> list[Verdict]:
    """A verdict for each run, on x [groups, rows, in] and y [groups, rows, out], in float64."""
    problem = Problem.of(stack, x, y, masks)
    found = claimed(stack, from_trace(run_core(stack, x, y, masks)))
    agreement = compare(problem, found, reference(problem))
    failures = {run: _failure(agreement, run) for run in np.flatnonzero(agreement.wrong.any(0)).tolist()}
    return [Verdict(error, failures.get(run)) for run, error in enumerate(agreement.worst.tolist())]


@torch.no_grad()
def run_core(stack: Stack, x: Tensor, y: Tensor, masks: Sequence[Tensor] = ()) -> Trace:
    """The passes that train, in float64."""
    return trace(stack.to(torch.float64), x.double(), y.double(), [mask.double() for mask in masks])


def claimed(stack: Stack, tensors: Tensors) -> Tensors:
    """Those that are meant to be true gradients: under an approximate rule, only the output layer's."""
    lowest = len(stack.weights) if stack.learning_rule().approximate else 1
    return {place: tensor for place, tensor in tensors.items() if place.layer >= lowest}


def _failure(agreement: Agreement, run: int) -> str:
    first = int(agreement.wrong[:, run].argmax())
    return (
        f"{agreement.places[first]} differs from autograd's: the relative error is "
        f"{agreement.error[first, run]:.1e}, and the limit is {RELATIVE:.0e}."
    )
