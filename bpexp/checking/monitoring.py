"""The checks that every run gets while it trains: a whole stack against autograd, in one pass."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model
from bpexp.backprop.parts import Parameters
from bpexp.checking.agreement import RELATIVE, Agreement, compare
from bpexp.checking.core import claimed, is_approximate, run_core
from bpexp.checking.moves import Moves, Update
from bpexp.checking.problem import Problem
from bpexp.checking.reference import reference
from bpexp.training.records import Checks, Verdict


def check_stack(
    model: Model, params: Sequence[Parameters], x: Tensor, y: Tensor, masks: Sequence[Tensor] = ()
) -> list[Verdict]:
    """The pure passes in float64, for each run, on x [runs, in, rows] and y [runs, out, rows]."""
    without_memories = [{name: tensor for name, tensor in p.items() if "." not in name} for p in params]
    problem = Problem.of(model, without_memories, x, y, masks)
    # What an approximate rule sends down isn't compared, and it might draw on the run's random numbers.
    found = run_core(problem.with_model(rule="backprop") if is_approximate(problem) else problem)
    agreement = compare(problem, claimed(problem, found), reference(problem))
    failures = {run: _failure(agreement, run) for run in np.flatnonzero(agreement.wrong.any(0)).tolist()}
    return [Verdict(error, failures.get(run)) for run, error in enumerate(agreement.worst.tolist())]


def check_step(
    model: Model,
    before: Sequence[Parameters],
    after: Sequence[Parameters],
    x: Tensor,
    y: Tensor,
    share: Tensor,
    masks: Sequence[Tensor],
    update: Update,
) -> list[Verdict]:
    """One step of the code that trains, in its own dtype, against `update` with autograd's gradients.

    `update` works in float64, and must have the step's settings and clocks as that dtype rounded them.
    """
    problem = Problem.of(model, before, x, y, masks, share, after[0].W.dtype)
    with torch.no_grad():
        return [Verdict(*each) for each in Moves(problem, after, update).judge()]


CHECKS = Checks(check_stack, check_step)


def _failure(agreement: Agreement, run: int) -> str:
    first = int(agreement.wrong[:, run].argmax())
    place = agreement.places[first]
    return (
        f"{place.symbol} of layer {place.layer} differs from autograd's: the relative error is "
        f"{agreement.error[first, run]:.1e}, and the limit is {RELATIVE:.0e}."
    )
