"""Keeping a pool busy with stacks, and the study up to date with what comes back."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from bpexp.errors import RunError
from bpexp.study.records import Plan, Progress, State
from bpexp.study.writer import StudyWriter
from bpexp.training.pools import InProcess, Pool
from bpexp.training.worker import Crash

_MAX_DEATHS = 3  # in a row, for one stack


def train(
    plans: Iterable[Plan],
    pool: Pool,
    study: StudyWriter,
    split: Callable[[Plan], list[Plan]],
    report: Callable[[Plan, float], None],
) -> None:
    """Train until every plan has results. `report` hears what fraction of a plan is done."""
    fresh, begun = deque(plans), deque[tuple[Plan, State | None]]()
    running: dict[Future[Progress | Crash], tuple[Plan, State | None]] = {}
    deaths = Counter[int]()

    def fill() -> None:
        while len(running) < pool.slots and (begun or fresh):
            plan, state = begun.popleft() if begun else (fresh[0], study.resume(fresh.popleft()))
            running[pool.submit(plan, state)] = plan, state

    while running or begun or fresh:
        fill()
        future = wait(running, return_when=FIRST_COMPLETED).done.pop()
        plan, state = running.pop(future)
        try:
            outcome = future.result()
        except BrokenExecutor:
            deaths[plan.number] += 1
            if deaths[plan.number] == _MAX_DEATHS:
                raise RunError(
                    f"a worker process died {_MAX_DEATHS} times in a row, perhaps for lack of memory.\n"
                    "What had finished is kept. Repeat the command, with fewer workers if memory is short."
                ) from None
            begun.append((plan, state))
            continue
        if isinstance(outcome, Crash):
            # Halving finds the run that raised, and makes room if it was memory that ran out.
            if len(plan.runs) > 1:
                fresh.extendleft(split(plan))
            else:
                study.fail(plan, outcome.summary, outcome.traceback)
            report(plan, float(len(plan.runs) == 1))
            continue
        deaths.pop(plan.number, None)
        if outcome.results is None:
            begun.append((plan, outcome.state))
        if not isinstance(pool, InProcess):
            fill()  # the workers needn't wait for the disk
        study.record(plan, outcome)
        report(plan, 1.0 if outcome.results else outcome.state.epoch / plan.recipe.epochs)
