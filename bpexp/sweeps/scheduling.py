"""Keeping a pool busy with stacks, and the study up to date with what comes back."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from bpexp.study.writer import StudyWriter
from bpexp.sweeps.pools import Pool
from bpexp.sweeps.worker import Crash
from bpexp.training.records import Plan, State

MAX_DEATHS = 3  # in a row, for one stack


def train(
    plans: Iterable[Plan],
    pool: Pool,
    study: StudyWriter,
    split: Callable[[Plan], list[Plan]],
    report: Callable[[Plan, float], None],
) -> list[Plan]:
    """Train the plans, and return those whose workers kept dying. `report` hears how much of one is done."""
    fresh, begun = deque(plans), deque[tuple[Plan, State | None]]()
    running: dict[int, tuple[Plan, State | None]] = {}
    deaths, given_up = Counter[int](), []

    def fill() -> None:
        while (begun or fresh) and pool.has_room():
            plan, state = begun.popleft() if begun else (fresh[0], study.resume(fresh.popleft()))
            pool.submit(plan, state)
            running[plan.number] = plan, state

    while running or begun or fresh:
        fill()
        number, outcome = pool.collect()
        plan, state = running.pop(number)
        if outcome is None:
            deaths[number] += 1
            if deaths[number] < MAX_DEATHS:
                begun.append((plan, state))
            else:
                given_up.append(plan)
        elif isinstance(outcome, Crash) and len(plan.runs) > 1:
            # Halving finds the run that raised, and makes room if it was memory that ran out.
            fresh.extendleft(split(plan))
            report(plan, 0)
        elif isinstance(outcome, Crash):
            study.fail(plan, outcome.summary, outcome.traceback)
            report(plan, 1)
        else:
            deaths[number] = 0
            if outcome.results is None:
                begun.appendleft((plan, outcome.state))
            try:
                fill()  # the workers needn't wait for the disk
            finally:
                study.record(plan, outcome)
            report(plan, 1 if outcome.results else outcome.state.epoch / plan.config.epochs)
    return given_up
