"""A run goes on from a stored one that differs only in having fewer epochs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from bpexp.backprop.schedules import SCHEDULES
from bpexp.config.run_config import Run, RunConfig
from bpexp.study.index import Entry, Index
from bpexp.training.log_config import LogConfig
from bpexp.training.records import BY_SEED, History, Plan, Series, State, thinned

Stored = tuple[State, History]


class _Source(NamedTuple):
    """A finished stack, from which some runs of a new stack go on."""

    state: State
    history: History
    old_places: list[int]
    new_places: list[int]


class Predecessors:
    """Finds runs' shorter forms, among those that had finished when it was made."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lengths = sorted({plan.config.epochs for plan in index.finished_plans()}, reverse=True)
        self._shorter_configs = cache(self._find_shorter_configs)
        self._can_follow = cache(LogConfig.can_follow)
        self._same_rates = cache(_same_rates)

    def start(self, run: Run, log_config: LogConfig) -> int:
        """Return the number of epochs that needn't be trained again."""
        entry = self._longest(run, log_config)
        return entry.plan.config.epochs if entry else 0

    def inherit(self, plan: Plan, load: Callable[[Plan], Stored | None]) -> Stored | None:
        """Make the checkpoint that the stack would have had, if all of its runs can start at one epoch."""
        start = self.start(plan.runs[0], plan.log_config)
        by_stack = defaultdict[int, dict[int, Entry]](dict)
        for place, run in enumerate(plan.runs):
            entry = self._longest(run, plan.log_config)
            if not entry or entry.plan.config.epochs != start:
                return None
            by_stack[entry.plan.number][place] = entry

        sources = []
        for by_place in by_stack.values():
            entries = list(by_place.values())
            stored = load(entries[0].plan)
            if not stored:
                return None
            state, history = stored
            sources.append(_Source(state, history, [entry.place for entry in entries], list(by_place)))
        return _joint_state(sources, plan, start), thinned(_joint_history(sources, len(plan.runs)), plan)

    def _longest(self, run: Run, log_config: LogConfig) -> Entry | None:
        if not self._lengths:
            return None
        for config in self._shorter_configs(run.config):
            entry = self._index.finished.get(Run(config, run.seed).id)
            if not entry or entry.result.status == "failed" or entry.plan in self._index.format_1:
                continue
            if self._can_follow(log_config, entry.plan.log_config, config.epochs, run.config.epochs):
                return entry
        return None

    def _find_shorter_configs(self, config: RunConfig) -> list[RunConfig]:
        settings = tuple((key, config.values[key]) for key in SCHEDULES[config.schedule].settings)
        return [
            replace(config, stored={**config.stored, "epochs": length})
            for length in self._lengths
            if length < config.epochs and self._same_rates(config.schedule, settings, length, config.epochs)
        ]


def _same_rates(name: str, settings: tuple[tuple[str, object], ...], shorter: int, longer: int) -> bool:
    """Tell whether a schedule gives a longer run the rates of a shorter one, as far as that went."""
    schedule = SCHEDULES[name](dict(settings))
    try:
        return all(schedule.factor(at, shorter) == schedule.factor(at, longer) for at in range(shorter))
    except Exception:  # a plug-in's, which training meets again and reports
        return False


def _joint_state(sources: Sequence[_Source], plan: Plan, start: int) -> State:
    """Gather the runs' arrays. What `keep` and `patience` follow is 0 where a stack had no need of it."""
    arrays: dict[str, np.ndarray] = {}
    for source in sources:
        for name, array in _as_checkpoint(source.state.arrays).items():
            if name not in arrays:
                arrays[name] = np.zeros((len(plan.runs), *array.shape[1:]), array.dtype)
            arrays[name][source.new_places] = array[source.old_places]
    going = (arrays["last_epoch"] == start) & (arrays["diverged_epoch"] < 0)
    arrays["last_epoch"][going] = plan.config.epochs
    return State(start, arrays, {})


def _as_checkpoint(finished: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Swap the latest weights back in. A finished stack has the kept ones in their place."""
    arrays = {name: array for name, array in finished.items() if name not in BY_SEED}
    for name in finished:
        if name.startswith("trained."):
            tensor = name.removeprefix("trained.")
            current = f"weights.{tensor}" if tensor.isdigit() else tensor
            arrays[f"kept.{tensor}"] = arrays[current]
            arrays[current] = arrays.pop(name)
    return arrays


def _joint_history(sources: Sequence[_Source], runs: int) -> History:
    """Gather the runs' curves. Those of a stack whose runs all stopped early end in NaN."""
    joint: History = {}
    for tag in dict.fromkeys(tag for source in sources for tag in source.history):
        having = [source for source in sources if tag in source.history]
        epochs = np.unique(np.concatenate([source.history[tag].epochs for source in having]))
        like = having[0].history[tag].values
        values = np.full((runs, len(epochs), *like.shape[2:]), np.nan, like.dtype)
        for source in having:
            series = source.history[tag]
            cells = np.ix_(np.array(source.new_places), epochs.searchsorted(series.epochs))
            values[cells] = series.values[source.old_places]
        joint[tag] = Series(epochs, values)
    return joint
