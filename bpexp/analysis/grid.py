"""A sweep's runs, sorted into settings.

The compared key's values are the *arms*. The other swept keys, rate and seed aside, make up the *context*.
Arms are compared within a context, seed by seed.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from bpexp.analysis.combinations import Row, Value, assign, value_of
from bpexp.analysis.measures import BALANCED, Measure
from bpexp.analysis.ranking import rank
from bpexp.analysis.runs import ScoredRun
from bpexp.analysis.selected import add_metric, read_rows, read_tasks
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.task import Task
from bpexp.errors import InputError, unknown

if TYPE_CHECKING:
    from bpexp.study.reader import StoredStudy


@dataclass(frozen=True)
class Grid:
    key: str | None  # None when nothing that can be paired is compared
    metric: Measure | None  # what is compared in place of the score
    context: tuple[str, ...]
    rates: tuple[float, ...]  # those that the arms are tuned over; empty without tuning
    settings: tuple[TunedSetting, ...]  # by context, then by arm
    runs: tuple[ScoredRun, ...]  # each once, though a run may serve several settings
    unfinished: int  # runs that the sweep named and the study lacks
    order: dict[str, list[Value]]  # each key's values: numbers rising, the rest as they were given

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.context, self.key) if self.key else self.context

    @property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys(setting.task for setting in self.settings))

    @property
    def all_diverged(self) -> bool:
        return all(run.status == "diverged" for run in self.runs)

    def measures(self, task: Task) -> list[Measure]:
        """What arms are compared on, besides speed. The first is the one that the figures show."""
        return [self.metric] if self.metric else [task.score, *([BALANCED] if task.info.unbalanced else [])]

    def contexts(self) -> list[list[TunedSetting]]:
        return [list(arms) for _, arms in itertools.groupby(self.settings, lambda setting: setting.context)]

    def is_ordered(self, key: str | None) -> bool:
        """Whether the key's values lie on a scale."""
        if key is None or key.endswith("seed"):
            return False
        return all(type(value) in (int, float) or value == "full" for value in self.order[key])

    def leaders(self) -> list[TunedSetting]:
        """In each context, the best arm on validation, if it learned."""
        best = [min(arms, key=lambda arm: rank(arm.chosen.values())) for arms in self.contexts()]
        return [setting for setting in best if setting.learned]

    @cached_property
    def tunings(self) -> Sequence[TunedSetting]:
        """The settings, each with all its rates, whichever key is compared."""
        if self.key != "lr":
            return self.settings
        return [
            TunedSetting(arms[0].context, {}, arms[0].task, tuple(run for arm in arms for run in arm.runs))
            for arms in self.contexts()
        ]

    def fully_tuned(self, setting: TunedSetting) -> set[int]:
        """The seeds with a result and no gap in their rates. A gap would handicap the arm."""
        needed = len(self.rates) if self.unfinished else 0
        whole = {seed: runs for seed, runs in setting.by_seed.items() if len(runs) >= needed}
        sound = {
            seed for seed, runs in whole.items() if not any(r.status == "failed" or r.flaw for r in runs)
        }
        return sound & setting.chosen.keys()


def is_data_key(key: str) -> bool:
    return key in ("data", "data_id") or key.startswith("data.")


def build_grid(study: "StoredStudy", key: str | None, metric: str | None) -> Grid:
    rows = read_rows(study)
    measure = add_metric(study, rows, metric) if metric else None
    swept = study.latest.swept
    search = study.latest.search
    key = _compared_key(swept, key, ("seed", "lr") if search and search["rates"] else ("seed",))
    tuned = "lr" in swept and key != "lr"
    context = [name for name in swept if name in rows[0] and name not in (key, "lr", "seed")]
    if "arm" in swept:  # the keys that an arm sets are no context for it
        context = [
            name for name in context if name == "arm" or is_data_key(name) or _varies(rows, name, ["arm"])
        ]
    if key is not None and is_data_key(key):
        context, key = [*context, *([key] if key in rows[0] else [])], None
    if _varies(rows, "data_id", [name for name in context if is_data_key(name)]):
        context.append("data_id")
    keys = [*context, key] if key else context

    tasks = read_tasks(study, rows)
    runs = {run.id: run for task in tasks.values() for run in task.runs}
    order, members = assign(rows, keys)
    settings = tuple(
        TunedSetting(
            context=dict(zip(context, values, strict=False)),
            arm={key: values[-1]} if key else {},
            task=tasks[group[0]["data_id"]],
            runs=tuple(runs[row["id"]] for row in group),
        )
        for values, group in members.items()
    )
    rates = tuple(sorted({run.lr for run in runs.values()})) if tuned else ()
    unfinished = len(set(study.latest.run_ids) - runs.keys())
    return Grid(key, measure, tuple(context), rates, settings, tuple(runs.values()), unfinished, order)


def _compared_key(swept: Sequence[str], key: str | None, unasked: Sequence[str]) -> str | None:
    if key is None:
        ranked = sorted(
            swept, key=lambda name: (name != "arm", name != "loss", is_data_key(name), name == "lr")
        )
        return next((name for name in ranked if name not in unasked), None)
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


def _varies(rows: Sequence[Row], column: str, within: Sequence[str]) -> bool:
    """Whether rows that agree in the columns `within` can differ in this one."""
    described = {tuple(value_of(row[key]) for key in (*within, column)) for row in rows}
    return len(described) > len({values[:-1] for values in described})
