"""The checks that every run gets while it trains: a whole stack against autograd, in one pass.

The sweep's worker hands `CHECKS` to the trainer, and `training.self_check` calls it with a sample of rows.
`check_step` leaves the verdict to `UpdateCheck`. The whole epochs of `steps` are only for `bpexp check`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Masks, Model
from bpexp.backprop.step import Batch, Descent, TrainState
from bpexp.backprop.structure import is_built_in
from bpexp.backprop.whole_step import WholeDescent
from bpexp.checking.agreement import RELATIVE, compare
from bpexp.checking.blame import blame
from bpexp.checking.by_hand import claimed, hand_gradients, is_approximate
from bpexp.checking.problem import Problem, by_path
from bpexp.checking.redoing import Layers, redo, redo_one_run, redo_rounded, state_by_path
from bpexp.checking.reference import forward, reference
from bpexp.checking.update_check import UNTESTED, Update, UpdateCheck
from bpexp.config.plugins.seeding import seeded_generator
from bpexp.training.network import first_tensor
from bpexp.training.records import Checks, Verdict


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

    update: Update = partial(redo, descent, before)
    is_users = not is_built_in(descent.optimizer)
    if is_users:
        update = partial(redo_rounded, dtype, descent, before)
    if _forward_is_random(problem) or (is_users and _update_is_random(problem, update)):
        return [UNTESTED] * len(problem.x)
    return UpdateCheck(problem, state_by_path(before), state_by_path(after), update).judge()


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
    redo_run = partial(redo_one_run, problem.dtype, descent, before)
    first = problem.select([0])
    is_random = _forward_is_random(first) or _update_is_random(first, partial(redo_run, 0))
    # Any layer's move may depend on what an approximate rule sends down, which autograd doesn't know.
    can_be_redone = not is_random and not is_approximate(problem)
    verdicts = []
    asked: list[tuple[int, Problem]] = []
    for run in range(len(problem.x)):
        one = problem.select([run])
        new = {path: tensor[run, None] for path, tensor in by_path(after.params).items()}
        with seeded_generator(0, problem.x.device):
            check = UpdateCheck(one, by_path(one.params), new, partial(redo_run, run))
        verdicts += check.judge() if can_be_redone else [UNTESTED]
        asked += [(run, there.problem) for there in check.visited]

    # A step at the run's own rate shows only a few digits of a gradient, and a noisy step shows none.
    runs = [run for run, _ in asked]
    weights = [by_path(there.params) for _, there in asked]
    stacked = {path: torch.cat([tensors[path] for tensors in weights]) for path in weights[0]}
    everywhere = replace(problem.select(runs).with_tensors(stacked), sample_weights=None, dtype=torch.float64)
    for run, verdict in zip(runs, _check_equations(everywhere), strict=True):
        if verdict.failure:
            verdicts[run] = Verdict(verdict.error, f"at weights that the optimizer tried, {verdict.failure}")
    return verdicts


def _forward_is_random(problem: Problem) -> bool:
    return problem.runs_users_code and _is_random(problem, lambda: [forward(problem).logits])


def _update_is_random(problem: Problem, update: Update) -> bool:
    def gradient(params: Layers) -> Layers:
        return problem.by_layer(reference(replace(problem, params=params)).gradients)

    return _is_random(problem, lambda: list(update(gradient).values()))


def _is_random(problem: Problem, compute: Callable[[], list[Tensor]]) -> bool:
    """Tell whether the result depends on torch's generator. A step that draws noise can't be redone."""
    results = []
    for seed in (1, 2):
        with seeded_generator(seed, problem.x.device):
            results.append(compute())
    return not all(torch.allclose(u, v, 0, 0, equal_nan=True) for u, v in zip(*results, strict=True))
