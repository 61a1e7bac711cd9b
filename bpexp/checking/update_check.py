"""Whether one step, taken in float32 or float64, moved each tensor as autograd's gradients would.

Most runs match at once, within `ALWAYS_ALLOWED`. For the others, rounding gets a chance to explain the gap:

noise   how far a gradient moves when the reference is rerun with jitter
doubt   how far rounding may have moved that gradient: a few roundings, or a multiple of its noise
push    one way to move each entry of a gradient within its doubt
slack   how far the pushes move each entry of the step's result. A gap within the slack is excused

The optimizer is in the loop because a step may be the sign of a gradient: where that is all but 0 either sign
is right, and elsewhere only one is.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.step import Gradient
from bpexp.checking.agreement import disturbed, largest
from bpexp.checking.by_hand import claimed, hand_gradients, is_approximate
from bpexp.checking.problem import DELTA, ParameterPath, Problem, TensorsByPath, by_path
from bpexp.checking.reference import Reference, reference
from bpexp.checking.rounding import Jitter, mirrored
from bpexp.training.records import Verdict

Update = Callable[[Gradient], TensorsByPath]
"""Takes one step with this source of gradients, and returns the new parameters and memories.

The memory "mean" of a parameter W has the name "mean.W".
"""
Push = Callable[[Tensor, Tensor], Tensor]
"""Takes a gradient and its doubt, and returns how far to move the gradient."""

ALWAYS_ALLOWED = {torch.float32: 2e-4, torch.float64: 1e-9}
"""The error that is always allowed, as a share of a tensor's largest move."""
LEAST_DOUBT = 32  # roundings of a gradient's largest entry
JITTER = 4  # roundings in one disturbance
STORED = 4  # roundings of a stored value
MARGIN = 3  # on a measured noise, and on what it does to a step
ATTEMPTS = 8  # pairs of disturbed reruns, before a run is failed

UNTESTED = Verdict(math.nan, None)


class UpdateCheck:
    """`before` and `after` hold the tensors around the step that is checked. `update` redoes that step."""

    def __init__(self, problem: Problem, before: TensorsByPath, after: TensorsByPath, update: Update) -> None:
        self.problem = problem
        self.before = before
        self.after = after
        self.update = update
        self.limits = torch.finfo(problem.dtype)
        self.start = reference(problem)
        self.visited = [self.start]
        """The reference at the first weights, and at all others whose gradient the optimizer asks for."""

        self.expected = claimed(problem, update(self._true_gradient))
        if is_approximate(problem) and problem.model.values.get("clip") is not None:
            self.expected = {}  # clipping ties the output layer's step to gradients unknown to autograd
        self.expected |= self.start.running_stats
        self.paths = sorted(self.expected, key=lambda path: -path.place)

    def judge(self) -> list[Verdict]:
        """Return each run's worst relative error, and what is wrong."""
        if not self.paths:
            return [UNTESTED] * len(self.problem.x)
        relative = ALWAYS_ALLOWED[self.problem.dtype]
        gaps = largest(self.after[path] - self.expected[path] for path in self.paths)
        moves = largest(self.expected[path] - self.before[path] for path in self.paths)
        sizes = largest(self.before[path] for path in self.paths)
        allowed = relative * moves + STORED * (self.limits.eps * sizes + self.limits.tiny)
        wrong = ~(gaps <= allowed)  # [tensors, runs], as those above
        if wrong.any():
            wrong = self._beyond_doubt(wrong & self._in_range(moves), allowed)

        errors = (gaps / moves).cpu().numpy()
        failed = wrong.cpu().numpy()
        errors[failed & np.isnan(errors)] = np.inf
        worst = np.fmax.reduce(np.where(failed | (errors <= relative), errors, np.nan))
        verdicts = [Verdict(error, None) for error in worst.tolist()]
        for run in np.flatnonzero(failed.any(0)):
            first = failed[:, run].argmax()
            verdicts[run] = replace(
                verdicts[run], failure=self._failure(self.paths[first], errors[first, run])
            )
        return verdicts

    def _failure(self, path: ParameterPath, error: float) -> str:
        return (
            f"one step of the code that trains moved {path.name} of {self.problem.title(path.place)} "
            f"otherwise than autograd's gradients would: the relative error is {error:.1e}, which rounding "
            "doesn't explain."
        )

    def _reference_at(self, params: list[dict[str, Tensor]]) -> Reference:
        first = by_path(self.problem.params)
        if all(w is first[path] or torch.equal(w, first[path]) for path, w in by_path(params).items()):
            return self.start
        return reference(replace(self.problem, params=params))

    def _true_gradient(self, params: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        there = self._reference_at(params)
        if there is not self.start:
            self.visited.append(there)
        return self.problem.by_layer(there.gradients)

    @cached_property
    def _sizes(self) -> TensorsByPath:
        """[runs]: the largest magnitude in each δ and gradient, wherever the optimizer asked."""
        sizes = reduce(torch.maximum, (largest(there.gradients.values()) for there in self.visited))
        return dict(zip(self.problem.paths, sizes, strict=True))

    def _in_range(self, moves: Tensor) -> Tensor:
        """Tell for each run whether the step could square its numbers without overflow."""
        sizes = torch.cat([moves, torch.stack(list(self._sizes.values())), largest(self.start.z)])
        return (sizes < self.limits.max**0.5 / 1024).all(0)

    def _beyond_doubt(self, wrong: Tensor, allowed: Tensor) -> Tensor:
        """Keep the `wrong` tensors that rounding doesn't explain. The first attempt reruns nothing."""
        doubts = self._least_doubts()
        for attempt in range(ATTEMPTS + 1):
            runs = wrong.any(0).nonzero()[:, 0].tolist()
            if not runs:
                break
            for noises in self._noises(runs, attempt):
                for path in doubts.keys() & noises.keys():
                    doubts[path][runs] = doubts[path][runs].maximum(MARGIN * noises[path])
            pushed = [self._pushed_step(push, doubts) for push in _pushes(attempt)]
            for row in wrong.any(1).nonzero()[:, 0].tolist():
                path = self.paths[row]
                slack = self._slack(path, pushed, doubts, attempt)
                gap = (self.after[path] - self.expected[path]).abs()
                excused = (gap <= allowed[row, :, None, None] + slack) | ~slack.isfinite()
                wrong[row] &= ~excused.flatten(1).all(1)
        return wrong

    def _least_doubts(self) -> TensorsByPath:
        """Return [runs] for each gradient and running statistic, before any noise is measured."""
        too_faint_to_square = 16 * self.limits.tiny**0.5
        doubts = {path: self.problem.x.new_zeros(len(self.problem.x)) for path in self.start.running_stats}
        for path in self._sizes:
            if path.name != DELTA:
                size = self._sizes.get(path.summed_from or path, self._sizes[path])
                doubts[path] = LEAST_DOUBT * self.limits.eps * size + too_faint_to_square
        return doubts

    def _noises(self, runs: list[int], attempt: int) -> Iterator[TensorsByPath]:
        """Yield how far these runs' gradients and running statistics move when rounded in other ways."""
        for there in self.visited if attempt else ():
            problem = there.problem.select(runs)
            exact = {path: tensor[runs] for path, tensor in (there.gradients | there.running_stats).items()}
            undisturbed_z = [z[runs] for z in there.z]
            for jitter in mirrored(attempt, JITTER * self.limits.eps):
                yield _distances(exact, disturbed(problem, jitter, undisturbed_z))
            if attempt == 1 and problem.runs_users_code:
                # Only running a user's code in the run's dtype shows where it cancels or overflows.
                problem = problem.with_model(rule="backprop")
                yield _distances(hand_gradients(problem), hand_gradients(problem.rounded()))

    def _pushed_step(self, push: Push, doubts: TensorsByPath) -> TensorsByPath:
        """Redo the step with each gradient pushed within its doubt."""

        def gradient(params: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
            pushed = {}
            for path, g in self._reference_at(params).gradients.items():
                if path in doubts:
                    doubt = doubts[path].nan_to_num(0, 0)  # a user's optimizer may raise on infinity
                    pushed[path] = g + push(g, doubt.view(-1, 1, 1))
            return self.problem.by_layer(pushed)

        return self.update(gradient)

    def _slack(
        self, path: ParameterPath, pushed: list[TensorsByPath], doubts: TensorsByPath, attempt: int
    ) -> Tensor:
        """Return how far from its expected value the doubts could take each entry of a tensor."""
        if path in self.start.running_stats:
            return doubts[path].view(-1, 1, 1)
        shifts = [(step[path] - self.expected[path]).abs() for step in pushed]
        slack = reduce(torch.maximum, shifts)
        if attempt:  # an optimizer may mix entries, so any may move as far as a typical one did at random
            slack = slack + shifts[-1].flatten(1).median(1).values.view(-1, 1, 1)
        is_all_rounding = self._sizes[path.parameter] < doubts[path.parameter]
        is_all_rounding |= ~torch.stack(list(doubts.values())).isfinite().all(0)
        return (MARGIN * slack).where(~is_all_rounding.view(-1, 1, 1), torch.inf)


def _pushes(attempt: int) -> list[Push]:
    """List the ways to move a gradient within its doubt. If there is a random one, it comes last."""

    def away_from_zero(g: Tensor, doubt: Tensor) -> Tensor:
        return doubt.copysign(g)

    def across_zero(g: Tensor, doubt: Tensor) -> Tensor:
        return -doubt.copysign(g)

    def up_to_zero(g: Tensor, doubt: Tensor) -> Tensor:
        return -g.clamp(-doubt, doubt)  # this makes the norm of a clipped step least

    def at_random(g: Tensor, doubt: Tensor) -> Tensor:
        return doubt * jitter.draw(g)

    if attempt == 0:
        return [away_from_zero, across_zero]
    jitter = Jitter(attempt, 1)
    return [away_from_zero, across_zero, up_to_zero, at_random]


def _distances(tensors: TensorsByPath, others: TensorsByPath) -> TensorsByPath:
    distances = largest(tensor - others[path] for path, tensor in tensors.items())
    return dict(zip(tensors, distances.nan_to_num(torch.inf, torch.inf), strict=True))
