"""runs.csv: a row for each finished run. What a config's seeds share is worked out once."""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from bpexp.config.run_config import Run
from bpexp.spreadsheet import as_text
from bpexp.study.index import Index, Sources
from bpexp.training.records import COLUMNS

Row = dict[str, Any]


class RunTable:
    def __init__(self, index: Index, sources: Sources, hidden: Collection[str] = ()) -> None:
        self._finished, self._flaws = index.finished, index.flaws()
        self._groups = _grouped(
            (each.run for key, each in index.finished.items() if key not in hidden), sources
        )
        self._settings = list(dict.fromkeys(key for settings, _ in self._groups for key in settings))
        measured = dict.fromkeys(tuple(entry.result.metrics) for entry in index.finished.values())
        self.metrics = list(dict.fromkeys((*COLUMNS, *(name for names in measured for name in names))))
        remarks = ["error", "flaw"] if self._flaws else ["error"]
        self.columns = ["id", "status", *self._settings, "seed", *self.metrics, *remarks]

    def rows(self) -> list[Row]:
        return [
            {
                "id": run.id,
                "status": (result := self._finished[run.id].result).status,
                **settings,
                "seed": run.seed,
                **result.metrics,
                "error": result.error or None,
                "flaw": str(self._flaws.get(run.id, "")) or None,
            }
            for settings, runs in self._groups
            for run in runs
        ]

    def csv(self) -> str:
        return "".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"{_cells(self.columns)}\n"
        no_metrics, no_remarks = dict.fromkeys(self.metrics, ""), "," if self._flaws else ""
        for settings, runs in self._groups:
            shared = _cells(map(settings.get, self._settings))
            for run in runs:
                result, remarks = self._finished[run.id].result, no_remarks
                if result.error or run.id in self._flaws:
                    remarks = _cells(
                        [result.error, self._flaws.get(run.id)] if self._flaws else [result.error]
                    )
                metrics = ",".join(map(str, (no_metrics | result.metrics).values()))
                yield f"{run.id},{result.status},{shared},{run.seed},{metrics},{remarks}\n"


def settings_of(runs: Iterable[Run], sources: Sources) -> list[Row]:
    """The id and settings of each run."""
    groups = _grouped(runs, sources)
    return [{"id": run.id, **settings, "seed": run.seed} for settings, group in groups for run in group]


def _grouped(runs: Iterable[Run], sources: Sources) -> list[tuple[Row, list[Run]]]:
    """Each config's settings and runs, in order. A data set goes under one path, wherever it once was."""
    by_recipe = defaultdict(list)
    for run in runs:
        by_recipe[run.config.digest].append(run)
    groups = []
    for group in by_recipe.values():
        config = group[0].config
        if (source := sources.get(config.data_id, config.data)) != config.data:
            config = replace(config, data=source)
        groups.append((config.columns, sorted(group, key=attrgetter("seed"))))
    return sorted(groups, key=lambda group: _sort_key(group[0]))


def _sort_key(columns: Mapping[str, Any]) -> list[tuple[bool, Any]]:
    return [(isinstance(value, str), value or 0) if value != "" else (True, "") for value in columns.values()]


def _cells(values: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(as_text(value) if isinstance(value, str) else value for value in values)
    return text.getvalue().removesuffix("\r\n")
