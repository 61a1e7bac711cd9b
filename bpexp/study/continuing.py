"""A run goes on from a stored one that differs only in having fewer epochs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from bpexp.backprop.schedules import SCHEDULES
from bpexp.config.run_config import Run, RunConfig
from bpexp.study.index import Entry, Index
from bpexp.training.log_config import LogConfig
from bpexp.training.records import BY_SEED, History, Plan, Series, State, thinned

Stored = tuple[State, History]
Source = tuple[State, History, list[int], list[int]]
"""A finished stack, some places in it, and the places in a new stack that they go to."""


class Predecessors:
    """Among the runs that had finished when it was made."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lengths = sorted({plan.config.epochs for plan in index.finished_plans()}, reverse=True)
        self._shorter, self._can_follow = cache(self._shorter_recipes), cache(LogConfig.can_follow)
        self._same_rates = cache(_same_rates)

    def start(self, run: Run, log_config: LogConfig) -> int:
        """The number of epochs that needn't be trained again."""
        entry = next(self._of(run, log_config), None) if self._lengths else None
        return entry.plan.config.epochs if entry else 0

    def inherit(self, plan: Plan, load: Callable[[Plan], Stored | None]) -> Stored | None:
        """The checkpoint that the stack would have had, if all of its runs can start at one epoch."""
        by_stack = defaultdict[int, dict[int, Entry]](dict)
        start = self.start(plan.runs[0], plan.log_config)
        for place, run in enumerate(plan.runs):
            entry = next(self._of(run, plan.log_config), None)
            if not entry or entry.plan.config.epochs != start:
                return None
            by_stack[entry.plan.number][place] = entry
        sources: list[Source] = []
        for entries in by_stack.values():
            if not (stored := load(next(iter(entries.values())).plan)):
                return None
            sources.append((*stored, [entry.place for entry in entries.values()], list(entries)))
        return _state(sources, plan, start), thinned(_history(sources, len(plan.runs)), plan)

    def _of(self, run: Run, log_config: LogConfig) -> Iterator[Entry]:
        """The longest first."""
        for config in self._shorter(run.config):
            entry = self._index.finished.get(Run(config, run.seed).id)
            if (
                entry
                and entry.result.status != "failed"
                and not self._index.in_format_1(entry.plan)  # it kept its weights alone
                and self._can_follow(log_config, entry.plan.log_config, config.epochs, run.config.epochs)
            ):
                yield entry

    def _shorter_recipes(self, config: RunConfig) -> list[RunConfig]:
        settings = tuple((key, config.values[key]) for key in SCHEDULES[config.schedule].settings)
        return [
            replace(config, stored={**config.stored, "epochs": length})
            for length in self._lengths
            if length < config.epochs and self._same_rates(config.schedule, settings, length, config.epochs)
        ]


def _same_rates(name: str, settings: tuple[tuple[str, object], ...], shorter: int, longer: int) -> bool:
    schedule = SCHEDULES[name](dict(settings))
    try:
        return all(schedule.factor(at, shorter) == schedule.factor(at, longer) for at in range(shorter))
    except Exception:  # a plug-in's, which training meets again and reports
        return False


def _state(sources: Sequence[Source], plan: Plan, start: int) -> State:
    """What `keep` and `patience` follow is 0 for a run whose stack had no need of it."""
    arrays: dict[str, np.ndarray] = {}
    for state, _, old, new in sources:
        for name, array in _unfinished(state.arrays).items():
            if name not in arrays:
                arrays[name] = np.zeros((len(plan.runs), *array.shape[1:]), array.dtype)
            arrays[name][new] = array[old]
    going = (arrays["last_epoch"] == start) & (arrays["diverged_epoch"] < 0)
    arrays["last_epoch"][going] = plan.config.epochs
    return State(start, arrays, {})


def _unfinished(finished: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A finished stack has its kept weights where a checkpoint has the latest."""
    arrays = {name: array for name, array in finished.items() if name not in BY_SEED}
    for rest in (name.removeprefix("trained.") for name in finished if name.startswith("trained.")):
        own = f"weights.{rest}" if rest.isdigit() else rest
        arrays[f"kept.{rest}"], arrays[own] = arrays[own], arrays.pop(f"trained.{rest}")
    return arrays


def _history(sources: Sequence[Source], runs: int) -> History:
    """A stack whose runs all stopped early has shorter curves than the others."""
    joint: History = {}
    for tag in dict.fromkeys(tag for _, history, _, _ in sources for tag in history):
        parts = [(history[tag], old, new) for _, history, old, new in sources if tag in history]
        epochs = np.unique(np.concatenate([series.epochs for series, _, _ in parts]))
        like = parts[0][0].values
        values = np.full((runs, len(epochs), *like.shape[2:]), np.nan, like.dtype)
        for series, old, new in parts:
            values[np.c_[new], epochs.searchsorted(series.epochs)] = series.values[old]
        joint[tag] = Series(epochs, values)
    return joint
