"""Keeping a pool busy with stacks, and the study up to date with what comes back."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from bpexp.study.writer import StudyWriter
from bpexp.sweeps.pools import Outcome, Pool
from bpexp.sweeps.worker import Crash
from bpexp.training.records import Plan, Progress, State

MAX_DEATHS = 3  # of workers, in a row, for one stack


class Scheduler:
    """Trains stacks on a pool. One that crashes is halved, which finds a run that raises, or makes room."""

    def __init__(
        self,
        pool: Pool,
        study: StudyWriter,
        halve: Callable[[Plan], list[Plan]],
        report: Callable[[Plan, float], None],
        has_fallback: bool,
    ) -> None:
        """`report` hears how much of a stack is done.

        With `has_fallback`, another device will train what is left, so no run is marked as failed here.
        """
        self._pool = pool
        self._study = study
        self._halve = halve
        self._report = report
        self._has_fallback = has_fallback
        self._fresh = deque[Plan]()
        self._paused = deque[tuple[Plan, State | None]]()
        self._running: dict[int, tuple[Plan, State | None]] = {}
        self._deaths = Counter[int]()
        self._origins: dict[int, int] = {}
        """For each stack, the number of the one that it was cut from at first, or else its own."""
        self.halved: list[tuple[Plan, Crash]] = []
        self.unfinished: list[tuple[Plan, str]] = []
        """The stacks that were given up, each with the reason."""

    def train(self, plans: Iterable[Plan]) -> None:
        self._fresh.extend(plans)
        self._origins |= {plan.number: plan.number for plan in self._fresh}
        while self._running or self._paused or self._fresh:
            self._fill_pool()
            number, outcome = self._pool.collect()
            self._handle(*self._running.pop(number), outcome)

    def _fill_pool(self) -> None:
        while (self._paused or self._fresh) and self._pool.has_room():
            if self._paused:
                plan, state = self._paused.popleft()
            else:
                plan = self._fresh.popleft()
                state = self._study.resume(plan)
            self._pool.submit(plan, state)
            self._running[plan.number] = plan, state

    def _handle(self, plan: Plan, state: State | None, outcome: Outcome) -> None:
        if outcome is None:
            self._worker_died(plan, state)
        elif isinstance(outcome, Crash):
            self._crashed(plan, outcome)
        elif self._has_fallback and (error := _first_failure(outcome)):
            self.unfinished.append((plan, error))
        else:
            self._progressed(plan, outcome)

    def _worker_died(self, plan: Plan, state: State | None) -> None:
        self._deaths[plan.number] += 1
        if self._deaths[plan.number] < MAX_DEATHS:
            self._paused.append((plan, state))
        else:
            self.unfinished.append((plan, f"the worker died {MAX_DEATHS} times in a row"))

    def _crashed(self, plan: Plan, crash: Crash) -> None:
        if len(plan.runs) > 1 and (crash.out_of_memory or not self._has_fallback):
            halves = self._halve(plan)
            self._origins |= {half.number: self._origins[plan.number] for half in halves}
            self._fresh.extendleft(halves)
            self.halved.append((plan, crash))
            self._report(plan, 0)
        elif self._has_fallback:
            self._give_up_with_siblings(plan, crash.summary)
        else:
            self._study.fail(plan, crash.summary, crash.traceback)
            self._report(plan, 1)

    def _give_up_with_siblings(self, plan: Plan, reason: str) -> None:
        """If the device has no room for one run of a stack, it has none for the other pieces either."""
        origin = self._origins[plan.number]
        siblings = [other for other in self._fresh if self._origins[other.number] == origin]
        for sibling in siblings:
            self._fresh.remove(sibling)
        self.unfinished += [(piece, reason) for piece in (plan, *siblings)]

    def _progressed(self, plan: Plan, progress: Progress) -> None:
        self._deaths[plan.number] = 0
        if progress.results is None:
            self._paused.appendleft((plan, progress.state))
        try:
            self._fill_pool()  # the workers needn't wait for the disk
        finally:
            self._study.record(plan, progress)
        self._report(plan, 1 if progress.results else progress.state.epoch / plan.config.epochs)


def _first_failure(progress: Progress) -> str | None:
    """Return the error of a run that failed its check against autograd, if one did."""
    for result in progress.results or ():
        if result.status == "failed":
            return result.error
    return None
