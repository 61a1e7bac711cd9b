"""runs.csv: a row for each finished run. What a config's seeds share is worked out once."""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any

from bpexp.config.run_config import Run
from bpexp.data.options import DataOptions
from bpexp.spreadsheet import as_text
from bpexp.study.index import Index, Sources
from bpexp.training.records import COLUMNS

Row = dict[str, Any]


def value_when_empty(key: str) -> str | float | None:
    """Return what an empty cell stands for: a data key is left empty where it has its default."""
    if not key.startswith("data."):
        return None
    default = getattr(DataOptions, key.removeprefix("data."), None)
    return default if isinstance(default, str | int | float) else None


class RunTable:
    def __init__(self, index: Index, sources: Sources, hidden: Collection[str] = ()) -> None:
        """Lay out the finished runs, but for the ids that are `hidden`."""
        self._finished = index.finished
        self._flaws = index.flaws()
        shown = [entry.run for run_id, entry in index.finished.items() if run_id not in hidden]
        self._groups = _grouped(shown, sources)
        self._settings = list(dict.fromkeys(key for settings, _ in self._groups for key in settings))
        measured = dict.fromkeys(tuple(entry.result.metrics) for entry in index.finished.values())
        self.metrics = list(dict.fromkeys(chain(COLUMNS, *measured)))
        self._remarks = ["error", "flaw"] if self._flaws else ["error"]
        self.columns = ["id", "status", *self._settings, "seed", *self.metrics, *self._remarks]

    def rows(self) -> list[Row]:
        rows = []
        for settings, runs in self._groups:
            for run in runs:
                result = self._finished[run.id].result
                row = {"id": run.id, "status": result.status, **settings, "seed": run.seed, **result.metrics}
                row["error"] = result.error or None
                row["flaw"] = str(self._flaws.get(run.id, "")) or None
                rows.append(row)
        return rows

    def csv(self) -> str:
        """Write the table. Only cells that can hold a user's text go through the slower `_cells`."""
        lines = [_cells(self.columns)]
        no_metrics = dict.fromkeys(self.metrics, "")
        no_remarks = "," * (len(self._remarks) - 1)
        for settings, runs in self._groups:
            shared = _cells(map(settings.get, self._settings))
            for run in runs:
                result = self._finished[run.id].result
                metrics = ",".join(map(str, (no_metrics | result.metrics).values()))
                remarks = no_remarks
                if result.error or run.id in self._flaws:
                    remarks = _cells([result.error, self._flaws.get(run.id)][: len(self._remarks)])
                lines.append(f"{run.id},{result.status},{shared},{run.seed},{metrics},{remarks}")
        return "\n".join(lines) + "\n"


def settings_of(runs: Iterable[Run], sources: Sources) -> list[Row]:
    """List the id and settings of each run."""
    rows = []
    for settings, group in _grouped(runs, sources):
        rows += [{"id": run.id, **settings, "seed": run.seed} for run in group]
    return rows


def _grouped(runs: Iterable[Run], sources: Sources) -> list[tuple[Row, list[Run]]]:
    """Sort the runs by config, each with its settings. A data set has one path, wherever it once was."""
    by_config = defaultdict(list)
    for run in runs:
        by_config[run.config.digest].append(run)
    groups = []
    for group in by_config.values():
        config = group[0].config
        source = sources.get(config.data_id, config.data)
        if source != config.data:
            config = replace(config, data=source)
        groups.append((config.columns, sorted(group, key=attrgetter("seed"))))
    return sorted(groups, key=lambda group: _sort_key(group[0]))


def _sort_key(columns: Mapping[str, Any]) -> list[tuple[bool, Any]]:
    """Put numbers before text in each column, with an unset value as 0."""
    return [(True, value) if isinstance(value, str) else (False, value or 0) for value in columns.values()]


def _cells(values: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(as_text(value) if isinstance(value, str) else value for value in values)
    return text.getvalue().removesuffix("\r\n")
