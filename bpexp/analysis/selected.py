"""The selected runs of a study and their curves, as the analysis reads them."""

import re
import shlex
from collections.abc import Iterable, Sequence

import numpy as np

from bpexp.analysis.measures import Measure
from bpexp.analysis.runs import Row, ScoredRun, grouped
from bpexp.analysis.task import Task
from bpexp.config.quoting import command_line
from bpexp.errors import InputError, unknown
from bpexp.study.reader import StoredStudy
from bpexp.training.log_config import BUILT_IN

Curve = tuple[np.ndarray, np.ndarray]  # epochs, values


def read_rows(study: StoredStudy) -> list[Row]:
    """Return the rows in the order in which the sweep named them. A run has one for each arm it serves."""
    frame = study.latest_runs
    if frame.empty:
        raise InputError(
            f"no run of this sweep in {study.path} has finished.\n"
            f"To train them, run it again: {command_line(shlex.split(study.latest.command))}"
        )
    columns = list(frame)
    rows = [dict(zip(columns, cells, strict=True)) for cells in frame.to_numpy(object).tolist()]
    places = {run_id: place for place, run_id in enumerate(dict.fromkeys(study.latest.run_ids))}
    return sorted(rows, key=lambda row: places[row["id"]])


def rows_by_id(study: StoredStudy, run_ids: Iterable[str]) -> list[Row]:
    """Return the rows of some finished runs. This is much quicker than building the study's table."""
    rows = []
    for run_id in run_ids:
        entry = study.entry(run_id)
        state = {"id": run_id, "status": entry.result.status, "flaw": study.flaw(run_id)}
        rows.append(entry.run.columns | entry.result.metrics | state)
    return rows


def read_tasks(study: StoredStudy, rows: Sequence[Row]) -> dict[str, Task]:
    """Return each data set with its runs, by the data's fingerprint."""
    distinct: dict[str, Row] = {}
    for row in rows:
        distinct.setdefault(row["id"], row)
    tasks = {}
    for data_id, group in grouped(distinct.values(), lambda row: row["data_id"]).items():
        info = study.info(group[0]["id"])
        tasks[data_id] = Task(info, [ScoredRun(row, info) for row in group])
    return tasks


def scalar_curves(study: StoredStudy, run_ids: Sequence[str], tag: str) -> dict[str, Curve]:
    """Return the curves of those runs that have a point on it. A histogram or a tensor is no such curve."""
    curves = study.curves(run_ids, tag) if tag in study.tags else {}
    return {run_id: curve for run_id, curve in curves.items() if curve[1].ndim == 1 and len(curve[1])}


def family(name: str, tags: Sequence[str]) -> list[str]:
    """Return the tags that a name stands for: "dead" is each dead/layer_N, and "loss" is both parts' loss."""
    if name in tags:
        return [name]
    found = [tag for tag in tags if tag.startswith(f"{name}/layer_") or tag.partition("/")[2] == name]
    return sorted(found, key=lambda tag: re.sub(r"\d+", lambda digits: digits[0].zfill(9), tag))


def not_measured(name: str) -> InputError:
    return InputError(f'the runs were trained without {name}.\nRepeat the sweep with "metrics=[{name}]".')


def add_metric(study: StoredStudy, rows: Sequence[Row], name: str) -> Measure:
    """Return the measure that `name` stands for. One with a curve and no column is entered in the rows."""
    filled = study.latest_runs.dropna(axis="columns", how="all")
    columns = [column for column in filled if Measure.of(column).rows]
    if name in filled and name != "lr" and name in study.tags:
        return Measure(name)  # what a plug-in's `measure` returns goes by its bare name
    for column in (f"test_{name}", name, f"train_{name}"):
        if column in columns:
            return Measure.of(column)

    ids = [row["id"] for row in rows if row["status"] == "done"]
    curves = scalar_curves(study, ids, name)
    if not curves:
        raise _no_such_metric(study, ids, name, columns)
    measure = Measure.of(name)
    for row in rows:
        if row["id"] in curves:
            row[measure.column] = float(np.interp(row["kept_epoch"], *curves[row["id"]]))
    return measure


def _no_such_metric(study: StoredStudy, ids: Sequence[str], name: str, columns: list[str]) -> InputError:
    tags = [tag for tag in study.tags if scalar_curves(study, ids, tag)]
    metric = Measure.of(name).name.partition("/")[0]
    if metric in BUILT_IN and not family(metric, tags):
        return not_measured(metric)
    names = [column.removeprefix("test_") for column in columns if not column.startswith("val_")]
    names += [tag for tag in tags if Measure.of(tag).column not in columns]
    return unknown("metric", name, [choice for choice in names if "baseline" not in choice])
