"""A sweep's runs, sorted into settings.

The compared key's values are the *arms*. The other swept keys, rate and seed aside, make up the *context*.
Arms are compared within a context, seed by seed.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from bpexp.analysis.measures import BALANCED, Measure
from bpexp.analysis.runs import Row, ScoredRun, Value, grouped, value_of
from bpexp.analysis.selected import add_metric, read_rows, read_tasks
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.task import Task
from bpexp.config.keys import RunKeys
from bpexp.config.sweep_record import Question, SweepRecord
from bpexp.errors import InputError, unknown
from bpexp.study.reader import StoredStudy
from bpexp.study.run_table import value_when_empty

Combination = tuple[Value, ...]  # a value for each swept key

_QUESTIONS = ("arm", "loss", "model")  # keys that are swept to be compared, rather than tuned


@dataclass(frozen=True)
class Grid:
    key: str | None  # None when nothing that can be paired is compared
    metric: Measure | None  # what is compared in place of the score
    question: Question  # the experiment's, unless the reader has asked for a key or a metric
    answering: dict[str, Measure]  # those of the question's metrics that the runs have, by name
    ranked: bool  # whether the sweep looks for the best setting, rather than comparing arms
    context: tuple[str, ...]
    rates: tuple[float, ...]  # those that the arms are tuned over; empty without tuning
    settings: tuple[TunedSetting, ...]  # by context, then by arm
    runs: tuple[ScoredRun, ...]  # each once, though a run may serve several settings
    unfinished: int  # runs that the sweep named and the study lacks
    order: dict[str, list[Value]]  # each key's values: numbers rising, the rest as they were given

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.context, self.key) if self.key else self.context

    @cached_property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys(setting.task for setting in self.settings))

    @property
    def all_diverged(self) -> bool:
        return all(run.status == "diverged" for run in self.runs)

    def measures(self, task: Task) -> list[Measure]:
        """List what arms are compared on, besides speed. The first is the one that the figures show."""
        if self.metric:
            return [self.metric]
        scores = [task.score, BALANCED] if task.info.unbalanced else [task.score]
        return list(dict.fromkeys([*self.answering.values(), *scores]))

    @cached_property
    def contexts(self) -> list[list[TunedSetting]]:
        return [list(arms) for _, arms in itertools.groupby(self.settings, lambda setting: setting.context)]

    def is_ordered(self, key: str | None) -> bool:
        """Tell whether the key's values lie on a scale."""
        if key is None or key.endswith("seed"):
            return False
        return all(type(value) in (int, float) or value == "full" for value in self.order[key])

    @cached_property
    def tunings(self) -> Sequence[TunedSetting]:
        """The settings, each with all its rates, whichever key is compared."""
        if self.key != "lr":
            return self.settings
        tunings = []
        for arms in self.contexts:
            runs = tuple(run for arm in arms for run in arm.runs)
            tunings.append(TunedSetting(arms[0].context, {}, arms[0].task, runs))
        return tunings


def is_data_key(key: str) -> bool:
    return key in ("data", "data_id") or key.startswith("data.")


def build_grid(study: StoredStudy, key: str | None = None, metric: str | None = None) -> Grid:
    sweep = study.latest
    rows = read_rows(study)
    question: Question = {} if key or metric else sweep.question
    measure = add_metric(study, rows, metric) if metric else None
    answering = {}
    for name in question.get("compare_metrics", ()):
        with suppress(InputError):  # the command may have changed the experiment; the verdict says so
            answering[name] = add_metric(study, rows, name)

    if key is None and question.get("compare_by") in set(sweep.swept) - {"seed"}:
        key = question["compare_by"]
    asked = bool(key or metric or question)
    key = _checked(key, sweep.swept) if key else _default_key(sweep)
    context = _context(study, key)
    if key and is_data_key(key):
        key = None
    keys = [*context, key] if key else context

    tasks = read_tasks(study, rows)
    runs = {run.id: run for task in tasks.values() for run in task.runs}
    order, members = _assign(rows, keys)
    settings = []
    for combination, group in members.items():
        values = dict(zip(keys, combination, strict=True))
        arm = {key: values.pop(key)} if key else {}
        task = tasks[group[0]["data_id"]]
        settings.append(TunedSetting(values, arm, task, tuple(runs[row["id"]] for row in group)))
    tuned = "lr" in sweep.swept and "lr" not in keys
    return Grid(
        key=key,
        metric=measure,
        question=question,
        answering=answering,
        ranked=not asked and len(tasks) == 1 and _looks_for_best(sweep, keys),
        context=tuple(context),
        rates=tuple(sorted({run.lr for run in runs.values()})) if tuned else (),
        settings=tuple(settings),
        runs=tuple(runs.values()),
        unfinished=len(set(sweep.run_ids) - runs.keys()),
        order=order,
    )


def _default_key(sweep: SweepRecord) -> str | None:
    """A sweeper's trials are no grid, so they can't be paired."""
    if sweep.other_sweeper:
        return None
    keys = [key for key in sweep.swept if key != "seed"]
    if sweep.search and sweep.search["rates"]:
        keys = [key for key in keys if key != "lr"]
    preferred = [key for key in _QUESTIONS if key in keys]
    others = sorted(keys, key=lambda key: (is_data_key(key), key == "lr"))
    return next(iter(preferred or others), None)


def _checked(key: str, swept: Sequence[str]) -> str:
    if key == "seed":
        raise InputError(
            "cannot compare by 'seed': seeds are the repeats that every comparison is paired over.\n"
            "Compare by another swept key. Each seed's scores are in runs.csv."
        )
    if not swept:
        raise InputError(f"cannot compare by {key!r}: the selected runs vary in nothing.")
    if key not in swept:
        raise unknown("swept key", key, swept)
    return key


def _context(study: StoredStudy, key: str | None) -> list[str]:
    """List the keys that tell the comparisons apart. Data sets are never paired, so they are among them."""
    sweep = study.latest
    frame = study.latest_runs

    def varies(column: str, within: list[str]) -> bool:
        if not within:
            return frame[column].nunique(dropna=False) > 1
        return frame.groupby(within, dropna=False)[column].nunique(dropna=False).max() > 1

    repeats = ["seed"] if sweep.other_sweeper and key is None else ["seed", "lr"]
    context = [name for name in sweep.swept if name in frame and name not in (key, *repeats)]
    if "arm" in sweep.swept:  # the keys that an arm sets are no context for it
        context = [name for name in context if name == "arm" or is_data_key(name) or varies(name, ["arm"])]
    if key and is_data_key(key) and key in frame:
        context.append(key)
    if varies("data_id", [name for name in context if is_data_key(name)]):
        context.append("data_id")
    return context


def _looks_for_best(sweep: SweepRecord, keys: Sequence[str]) -> bool:
    """A sweep along one key compares its values, and so does one that sets a question beside it."""
    if keys and (sweep.other_sweeper or keys[-1] == "lr"):
        return True
    return len(keys) > (2 if set(keys) & set(_QUESTIONS) else 1)


def _assign(
    rows: Sequence[Row], keys: Sequence[str]
) -> tuple[dict[str, list[Value]], dict[Combination, list[Row]]]:
    """Return each key's values in order, and the rows of each combination of them, in order too.

    A run on which a key has no effect, such as momentum under sgd, serves every value of that key.
    """
    stored = grouped(rows, lambda row: tuple(_cell(row, key) for key in keys))

    order: dict[str, list[Value]] = {}
    served: dict[Combination, list[list[Value]]] = defaultdict(list)
    for index, key in enumerate(keys):
        idle = {values for values in _idle(list(stored), index) if not may_be_null(key, stored[values][0])}
        order[key] = _in_order(values[index] for values in stored if values not in idle) or [None]
        for values in stored:
            served[values].append(order[key] if values in idle else [values[index]])

    members: dict[Combination, list[Row]] = defaultdict(list)
    for values, group in stored.items():
        for combination in itertools.product(*served[values]):
            members[combination] += group

    def places(values: Combination) -> list[int]:
        return [order[key].index(value) for key, value in zip(keys, values, strict=True)]

    return order, {values: members[values] for values in sorted(members, key=places)}


def may_be_null(key: str, row: Row) -> bool:
    """Tell whether an empty cell is a value like any other, as in `patience=null` or under `hidden=[8,4]`."""
    if key == "width":
        return bool(value_of(row.get("depth")))
    if key in ("depth", "hidden"):
        return False  # the model has no use for them
    return key.startswith("data.") or (key in RunKeys.settings and RunKeys.settings[key].default is None)


def _cell(row: Row, key: str) -> Value:
    value = value_of(row.get(key))
    return value_when_empty(key) if value is None else value


def _idle(combinations: Sequence[Combination], index: int) -> Iterable[Combination]:
    """Yield the combinations whose cell at `index` is empty, and that never occur with it filled."""

    @cache
    def with_it_filled(places: tuple[int, ...]) -> set[Combination]:
        return {_at(places, values) for values in combinations if values[index] is not None}

    for values in combinations:
        if values[index] is None:
            places = tuple(place for place, value in enumerate(values) if value is not None)
            if _at(places, values) not in with_it_filled(places):
                yield values


def _at(places: Sequence[int], values: Combination) -> Combination:
    return tuple(values[place] for place in places)


def _in_order(values: Iterable[Value]) -> list[Value]:
    """Sort the numbers, and put the rest after them as they came."""
    distinct = list(dict.fromkeys(values))
    numbers = sorted(value for value in distinct if isinstance(value, int | float))
    return [*numbers, *(value for value in distinct if not isinstance(value, int | float))]
