"""Reading a study. It takes no lock, so it works while a sweep runs, and it runs no code from the study."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open

from bpexp.config.sweep_record import SweepRecord
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError, unknown
from bpexp.study.checkpoints import load_checkpoint
from bpexp.study.datasets import load_info
from bpexp.study.files import Folder, read_json
from bpexp.study.format_1 import spoils_predictions
from bpexp.study.index import Entry, Index, Sources
from bpexp.study.run_table import Row, RunTable, settings_of
from bpexp.study.selection import by_arm, merged, narrowed, of_latest_code

if TYPE_CHECKING:
    import pandas as pd

    from bpexp.study.models import Predictor


class StoredStudy:
    """What the folder held when it was first looked at.

    `latest` and `latest_runs` are the latest sweep, or else what `select` chose.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.folder = Folder(self.path)
        self.folder.require_study()
        self._numbers = self.folder.numbers("sweeps", ".json")
        if not self._numbers:
            raise InputError(f"{path} has no sweep yet")
        self._last = self.latest = self._sweep(self._numbers[-1])
        self.selected: tuple[int, ...] = (self._numbers[-1],)
        """The numbers of the sweeps that `latest` is drawn from."""
        self.where: dict[str, Any] = {}
        """The values that `latest` is narrowed to."""

    @cached_property
    def sweeps(self) -> dict[int, SweepRecord]:
        """Every command that wrote to the study, by its number, from 1."""
        return {number: self._sweep(number) for number in self._numbers}

    def select(
        self, sweep: int | None = None, all: bool = False, where: Mapping[str, Any] | None = None
    ) -> Self:
        """Return the same study, with an earlier sweep or all runs in place of the latest sweep.

        `where` keeps the runs with these values, as in `{"depth": 2, "lr": [0.1, 1]}`. `all` leaves out
        flawed runs, unless there are no others, and a setting's runs with an earlier version of a plug-in.
        """
        if all and sweep is not None:
            raise InputError("a selection is of one sweep or of all. Leave one out.")
        if sweep is not None and sweep not in self._numbers:
            raise InputError(f"{self.path} has no sweep {sweep}. Its sweeps go up to {self._numbers[-1]}.")
        index = self._index  # read before the copy, which then shares it
        part = copy.copy(self)
        vars(part).pop("latest_runs", None)
        if sweep is not None:
            part.latest = self._sweep(sweep)
            part.selected = (sweep,)
            part.where = {}
        elif all:
            part.latest = self._last
            part.selected = tuple(self._numbers)
            part.where = {}
            left_out = index.flaws().keys() | self._last.superseded
            runs = [run for run in index.runs() if run.id not in left_out] or index.runs()
            sweeps = list(self.sweeps.values())
            part.latest = merged(sweeps, settings_of(of_latest_code(sweeps, runs), part._sources))
        if where:
            part.where = part.where | dict(where)
            part.latest = narrowed(part.latest, settings_of(index.runs(), part._sources), where)
        return part

    @cached_property
    def runs(self) -> "pd.DataFrame":
        """A row for every finished run, with the columns of runs.csv."""
        sources = self._index.sources(self._numbers[-1]) | self._last.sources
        table = RunTable(self._index, sources, self._last.superseded)
        return _frame(table.rows(), table.columns, table.metrics)

    @cached_property
    def latest_runs(self) -> "pd.DataFrame":
        """The rows of the runs that the latest sweep named. A run that serves two arms has two."""
        table = RunTable(self._index, self._sources)
        columns = list(table.columns)
        if self.latest.arms:
            columns.insert(2, "arm")  # after the id and the status
        return _frame(by_arm(self.latest, table.rows()), columns, table.metrics)

    def flaw(self, run_id: str) -> str | None:
        """Say why a run that an earlier release trained can't be trusted, as a sentence."""
        return self._index.flaw(self.entry(run_id))

    def curves(self, run_ids: Iterable[str], tag: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the epochs and values of a TensorBoard tag, such as "val/loss", for runs that have it."""
        by_stack = defaultdict(list)
        curves = {}
        for run_id in [run_ids] if isinstance(run_ids, str) else run_ids:
            by_stack[self.entry(run_id).plan.number].append(run_id)
        for number, ids in by_stack.items():
            if all(self.entry(run_id).result.status == "failed" for run_id in ids):
                continue  # a run that raised left no curves
            state, history = load_checkpoint(
                self.folder.outcome(number), ("last_epoch", f"epochs/{tag}", f"values/{tag}")
            )
            if tag not in history:
                continue
            epochs, values = history[tag]
            for run_id in ids:
                place = self.entry(run_id).place
                end = np.searchsorted(epochs, state.last_epochs[place], side="right")
                curves[run_id] = epochs[:end], values[place, :end]
        if by_stack and not curves and self.tags and tag not in self.tags:
            raise unknown("tag", tag, self.tags)
        return curves

    @cached_property
    def tags(self) -> list[str]:
        """List the tags that any of the study's runs has a curve of."""
        numbers = {entry.plan.number for entry in self._index.finished.values()}
        return sorted({tag for number in numbers for tag in _tags(self.folder.outcome(number))})

    def info(self, run_id: str) -> DatasetInfo:
        """Return the description of a run's data."""
        return load_info(self.folder, self.entry(run_id).plan.config.data_id)[0]

    def points(self, run_id: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Return some rows and their targets, if the run's data has two features and it can predict them."""
        if spoils_predictions(self.flaw(run_id)):
            return None
        return load_info(self.folder, self.entry(run_id).plan.config.data_id)[1]

    def outputs(self, run_id: str, x: np.ndarray) -> np.ndarray:
        """Run a network on unscaled rows, for class scores or a regression's values in their own units."""
        return self.model(run_id)(x)

    def model(self, run_id: str) -> "Predictor":
        from bpexp.study.models import load_model  # imports torch, which a report can do without

        flaw = self.flaw(run_id)
        if spoils_predictions(flaw):
            raise InputError(
                f"run {run_id}, from bpexp 0.1, would predict wrongly. {flaw}\nRepeat its sweep."
            )
        return load_model(self.folder, self.entry(run_id))

    def read_new_runs(self) -> None:
        """Let `entry` and `curves` see the runs that have finished since. The tables stay as they were."""
        self._index.read_new()

    def __contains__(self, run_id: object) -> bool:
        """Tell whether the study has this run, finished."""
        return run_id in self._index.finished

    def entry(self, run_id: str) -> Entry:
        if run_id not in self._index.finished:
            raise InputError(f"{self.path} has no finished run {run_id!r}. The ids are in its runs.csv.")
        return self._index.finished[run_id]

    @cached_property
    def _index(self) -> Index:
        return Index(self.folder)

    @property
    def _sources(self) -> Sources:
        return self._index.sources(self.selected[-1]) | self.latest.sources

    def _sweep(self, number: int) -> SweepRecord:
        return read_json(self.folder.sweep(number), SweepRecord.from_json, "Delete it and repeat the sweep.")


def _tags(path: Path) -> list[str]:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:  # a stack that raised has none
        names = file.keys()
        return [name.removeprefix("epochs/") for name in names if name.startswith("epochs/")]
    return []


def _frame(rows: list[Row], columns: list[str], metrics: list[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(metrics, float))
