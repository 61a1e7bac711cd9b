"""The part of a run's row that the analysis uses, whether it classifies or regresses."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from bpexp.analysis.measures import Measure
from bpexp.data.info import DatasetInfo

Value = str | int | float | None
Row = dict[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class ScoredRun:
    def __init__(self, row: Row, info: DatasetInfo) -> None:
        self.row = row
        self.id: str = row["id"]
        self.status: str = row["status"]
        self.flaw = str(value_of(row.get("flaw")) or "")  # why its result can't be trusted, if it can't
        self.seed = int(row["seed"])
        self.lr = float(row["lr"])
        self.epochs = int(row["epochs"])
        self.steps = _steps(row, info.sizes[0])  # in each epoch
        self.score = Measure(info.score, "test")  # test accuracy, or test RMSE
        self.val = self[self.score.validation]

    def __getitem__(self, measure: Measure) -> float:
        return self.row.get(measure.column, math.nan)

    @property
    def usable(self) -> bool:
        return self.status == "done" and not self.flaw

    @property
    def objective(self) -> dict[str, Value]:
        """The settings that define its loss. Two runs' losses can be compared only where these agree."""
        keys = ["loss", "output", "class_weight", "label_smoothing"]
        keys += [key for key in self.row if key.startswith(f"{self.row['loss']}.")]
        return {key: value_of(self.row.get(key)) for key in keys}


def value_of(cell: Any) -> Value:
    """Return a cell as the user wrote it: pandas turns a column of integers with gaps into floats."""
    if not isinstance(cell, float):
        return cell
    if math.isnan(cell):
        return None
    return int(cell) if cell.is_integer() else cell


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Sort items into groups by a key. The groups, and the items in each, stay in the order they came."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _steps(row: Row, rows: int) -> int:
    if row["batch_size"] == "full":
        return 1
    rounded = math.floor if row.get("last_batch") == "drop" else math.ceil
    return max(rounded(rows / int(row["batch_size"])), 1)
