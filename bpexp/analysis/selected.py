"""The selected runs of a study, read as `ScoredRun`s."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bpexp.analysis.combinations import Row
from bpexp.analysis.measures import Measure
from bpexp.analysis.runs import ScoredRun
from bpexp.analysis.tags import family
from bpexp.analysis.task import Task
from bpexp.errors import InputError, unknown
from bpexp.training.log_config import BUILT_IN

if TYPE_CHECKING:
    from bpexp.study.reader import StoredStudy

Curve = tuple[np.ndarray, np.ndarray]  # epochs, values


def read_rows(study: "StoredStudy") -> list[Row]:
    """In the order in which the sweep named them. A run has a row for each named arm that it serves."""
    rows = study.latest_runs.to_dict("records")
    if not rows:
        raise InputError(
            f"no run of this sweep in {study.path} has finished.\n"
            f"To train them, run it again: {study.latest.command}"
        )
    places = {run_id: place for place, run_id in enumerate(dict.fromkeys(study.latest.run_ids))}
    return sorted(rows, key=lambda row: places[row["id"]])


def read_tasks(study: "StoredStudy", rows: Sequence[Row]) -> dict[str, Task]:
    """By the data's fingerprint."""
    by_data: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        by_data[row["data_id"]].setdefault(row["id"], row)
    infos = {data_id: study.info(next(iter(group))) for data_id, group in by_data.items()}
    return {
        data_id: Task(info, [ScoredRun.from_row(row, info) for row in by_data[data_id].values()])
        for data_id, info in infos.items()
    }


def scalar_curves(study: "StoredStudy", run_ids: Sequence[str], tag: str) -> dict[str, Curve]:
    """Of those runs that have a point on it. A histogram is no such curve."""
    curves = study.curves(run_ids, tag) if tag in study.tags else {}
    return {run_id: curve for run_id, curve in curves.items() if curve[1].ndim == 1 and len(curve[1])}


def not_measured(name: str) -> InputError:
    return InputError(f"the runs were trained without {name}.\nRepeat the sweep with 'metrics=[{name}]'.")


def add_metric(study: "StoredStudy", rows: Sequence[Row], name: str) -> Measure:
    """The measure that `name` stands for. One that has a curve and no column is entered in the rows."""
    frame = study.latest_runs
    columns = [key for key in frame if Measure.of(key).rows and frame[key].notna().any()]
    for column in (f"test_{name}", name, f"train_{name}"):
        if column in columns:
            return Measure.of(column)
    ids = [row["id"] for row in rows if row["status"] == "done"]
    if not (curves := scalar_curves(study, ids, name)):
        if (asked := Measure.of(name).name.partition("/")[0]) in BUILT_IN and not any(
            scalar_curves(study, ids, tag) for tag in family(asked, study.tags)
        ):
            raise not_measured(asked)
        metrics = [key.removeprefix("test_") for key in columns if not key.startswith("val_")]
        tags = [
            tag
            for tag in study.tags
            if Measure.of(tag).column not in columns and scalar_curves(study, ids, tag)
        ]
        raise unknown("metric", name, [each for each in (*metrics, *tags) if "baseline" not in each])
    measure = Measure.of(name)
    for row in rows:
        if row["id"] in curves:
            row[measure.column] = float(np.interp(row["kept_epoch"], *curves[row["id"]]))
    return measure
