"""The part of a run's row that the analysis uses, whether it classifies or regresses."""

import math
from dataclasses import dataclass
from typing import Any, Self

from bpexp.analysis.measures import Measure
from bpexp.data.info import DatasetInfo

Value = str | int | float | None
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ScoredRun:
    id: str
    status: str
    flaw: str  # why its result can't be trusted, if a fault that was since fixed touched it
    seed: int
    lr: float
    epochs: int
    steps: int  # in each epoch
    score: Measure  # test accuracy, or test RMSE
    val: float  # the score on the validation rows
    row: Row

    @classmethod
    def from_row(cls, row: Row, info: DatasetInfo) -> Self:
        return cls(
            id=row["id"],
            status=row["status"],
            flaw=str(value_of(row.get("flaw")) or ""),
            seed=int(row["seed"]),
            lr=float(row["lr"]),
            epochs=int(row["epochs"]),
            steps=_steps(row, info.sizes[0]),
            score=Measure(info.score, "test"),
            val=row.get(f"val_{info.score}", math.nan),
            row=row,
        )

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


def _steps(row: Row, rows: int) -> int:
    if row["batch_size"] == "full":
        return 1
    rounded = math.floor if row.get("last_batch") == "drop" else math.ceil
    return max(rounded(rows / int(row["batch_size"])), 1)
