"""The checks that every run gets while it trains: a whole stack against autograd, in one pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop import optimizers
from bpexp.backprop.model import Masks, Model
from bpexp.backprop.step import Batch, Descent, Gradient, TrainState
from bpexp.backprop.whole_step import WholeDescent
from bpexp.checking.agreement import RELATIVE, compare
from bpexp.checking.blame import blame
from bpexp.checking.by_hand import claimed, hand_gradients, is_approximate
from bpexp.checking.problem import ParameterPath, Problem, Tensors, by_path
from bpexp.checking.reference import forward, reference
from bpexp.checking.update_check import Update, UpdateCheck
from bpexp.training.network import first_tensor
from bpexp.training.records import Checks, Verdict
from bpexp.training.scan import map_tensors
from bpexp.training.seeding import seeded_generator

UNTESTED = Verdict(math.nan, None)


def check_stack(
    model: Model, params: Sequence[dict[str, Tensor]], x: Tensor, y: Tensor, masks: Masks
) -> list[Verdict]:
    """Check each run's equations in float64, on x [runs, in, rows] and y [runs, out, rows]."""
    return _check_equations(Problem.of(model, list(params), x, y, masks))


@torch.no_grad()
def check_step(descent: Descent, before: TrainState, after: TrainState, batch: Batch) -> list[Verdict]:
    """Check one step of the code that trains, against the same descent with autograd's gradients.

    `after` has the run's own dtype. The rest is in float64, with the values that that dtype rounded them to.
    """
    dtype = first_tensor(after.params).dtype
    problem = Problem.of(descent.model, before.params, batch.x, batch.y, batch.masks, batch.share, dtype)
    before = before._replace(params=problem.params)
    if isinstance(descent, WholeDescent):
        return _check_whole_steps(problem, descent, before, after)
    is_built_in = type(descent.optimizer).__module__ == optimizers.__name__
    update = partial(_update if is_built_in else partial(_users_update, dtype), descent, before)
    with problem.same_noise() if is_built_in else seeded_generator(0, problem.x.device):
        check = UpdateCheck(problem, _by_path(before), _by_path(after), update)
        if _is_random(problem, None if is_built_in else update):
            return [UNTESTED] * len(problem.x)
        return check.judge()


CHECKS = Checks(check_stack, check_step)


def _check_equations(problem: Problem) -> list[Verdict]:
    # What an approximate rule sends down isn't compared, so the rule needn't run.
    exact = problem.with_model(rule="backprop") if is_approximate(problem) else problem
    agreement = compare(problem, claimed(problem, hand_gradients(exact)), reference(problem))
    verdicts = [Verdict(error, None) for error in agreement.worst.tolist()]
    wrong = agreement.wrong
    for run in np.flatnonzero(wrong.any(0)).tolist():
        first = wrong[:, run].argmax()
        path = agreement.paths[first]
        failure = (
            f"{path.symbol} of {problem.title(path.place)} differs from autograd's: the relative error is "
            f"{agreement.error[first, run]:.1e}, and the limit is {RELATIVE:.0e}."
        )
        if not problem.is_mlp:
            failure += " " + blame(problem.select([run]), path).text
        verdicts[run] = replace(verdicts[run], failure=failure)
    return verdicts


def _check_whole_steps(
    problem: Problem, descent: Descent, before: TrainState, after: TrainState
) -> list[Verdict]:
    """Check an optimizer that sees one whole network at a time, and may ask for gradients at any weights."""
    verdicts = []
    asked: list[tuple[int, Problem]] = []
    is_random = None
    with seeded_generator(0, problem.x.device):
        for run in range(len(problem.x)):
            one = problem.select([run])
            update = partial(_whole_update, problem.dtype, *_of_run(descent, before, run))
            new = map_tensors(lambda tensor: tensor[run, None], after.params)  # noqa: B023
            check = UpdateCheck(one, by_path(one.params), by_path(new), update)
            if is_random is None:
                is_random = _is_random(one, update)
            verdicts += [UNTESTED] if is_random else check.judge()
            asked += [(run, there.problem) for there in check.visited]

    # A step at the run's own rate shows only a few digits of a gradient, and a noisy step shows none.
    runs = [run for run, _ in asked]
    weights = [by_path(there.params) for _, there in asked]
    stacked = {path: torch.cat([tensors[path] for tensors in weights]) for path in weights[0]}
    everywhere = replace(problem.select(runs).with_tensors(stacked), sample_weights=None, dtype=torch.float64)
    for run, verdict in zip(runs, _check_equations(everywhere), strict=True):
        if verdict.failure:
            verdicts[run] = replace(
                verdict, failure=f"at weights that the optimizer tried, {verdict.failure}"
            )
    return verdicts


def _update(descent: Descent, state: TrainState, gradient: Gradient) -> Tensors:
    """Redo a step, and return the tensors that the optimizer moves."""
    new = _by_path(descent.step(state, gradient))
    trained = {(slot.place, name) for slot, name in descent.trained()}
    return {path: new[path] for path in new if (path.place, path.name.rpartition(".")[2]) in trained}


def _users_update(dtype: torch.dtype, descent: Descent, state: TrainState, gradient: Gradient) -> Tensors:
    """Redo a step in the run's own dtype: a user's optimizer may compute something else in another."""

    def rounded(tensor: Tensor) -> Tensor:
        return tensor.to(dtype, copy=True)

    def rounded_gradient(params: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        exact = state.params if params is start.params else map_tensors(Tensor.double, params)
        return map_tensors(rounded, gradient(exact))

    descent, start = _map_step(rounded, descent, state)
    return map_tensors(Tensor.double, _update(descent, start, rounded_gradient))


def _whole_update(dtype: torch.dtype, descent: Descent, state: TrainState, gradient: Gradient) -> Tensors:
    """Redo the step of one run, whose matrices have no axis of runs. Its optimizer's state isn't compared."""

    def plain_gradient(params: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        return map_tensors(lambda g: g[0], gradient(map_tensors(lambda tensor: tensor[None], params)))

    return map_tensors(lambda tensor: tensor[None], _users_update(dtype, descent, state, plain_gradient))


def _of_run(descent: Descent, state: TrainState, run: int) -> tuple[Descent, TrainState]:
    return _map_step(lambda tensor: tensor[run if len(tensor) > 1 else 0], descent, state)


def _map_step(
    function: Callable[[Tensor], Tensor], descent: Descent, state: TrainState
) -> tuple[Any, TrainState]:
    """Apply a function to every tensor that a step reads."""
    model = replace(descent.model, values=map_tensors(function, descent.model.values))
    descent = replace(descent, model=model, lr=map_tensors(function, descent.lr))
    return descent, map_tensors(function, state)


def _by_path(state: TrainState) -> Tensors:
    """Gather the parameters, and the memories that go with one: "mean.0.W" becomes layer 0's "mean.W"."""
    tensors = by_path(state.params)
    for key, tensor in state.optimizer.items():
        if not state.shapes and key.count(".") >= 2:
            memory, place, name = key.rsplit(".", 2)
            tensors[ParameterPath(int(place), f"{memory}.{name}")] = tensor
    return tensors


def _is_random(problem: Problem, users_update: Update | None) -> bool:
    """Tell whether users' code draws noise going forward or in the update. No such step can be redone."""
    if not (problem.runs_users_code or users_update):
        return False

    def stand_in(params: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        return problem.by_layer(by_path(params))  # any numbers will do for the gradients

    results = []
    for seed in (1, 2):
        with seeded_generator(seed, problem.x.device):
            results.append(
                [forward(problem).logits, *(users_update(stand_in).values() if users_update else ())]
            )
    return not all(torch.allclose(u, v, 0, 0, equal_nan=True) for u, v in zip(*results, strict=True))
