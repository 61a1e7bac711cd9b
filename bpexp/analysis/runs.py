"""The part of a run's row that the analysis uses, whether it classifies or regresses."""

import math
from dataclasses import dataclass
from typing import Self

from bpexp.analysis.combinations import Row, Value, value_of
from bpexp.analysis.measures import Measure
from bpexp.data.info import DatasetInfo


@dataclass(frozen=True, eq=False)
class ScoredRun:
    id: str
    status: str
    flaw: str  # why its result can't be trusted, if a fault that was since fixed touched it
    seed: int
    lr: float
    epochs: int
    steps: int  # in each epoch
    score: Measure  # test accuracy, or test RMSE in a regression
    row: Row

    @classmethod
    def from_row(cls, row: Row, info: DatasetInfo) -> Self:
        flaw, steps = str(value_of(row.get("flaw")) or ""), _steps(row, info.sizes[0])
        seed, lr, epochs = int(row["seed"]), float(row["lr"]), int(row["epochs"])
        return cls(row["id"], row["status"], flaw, seed, lr, epochs, steps, score_of(info), row)

    def __getitem__(self, measure: Measure) -> float:
        return self.row.get(measure.column, math.nan)

    @property
    def usable(self) -> bool:
        return self.status == "done" and not self.flaw

    @property
    def val(self) -> float:
        return self[self.score.validation]

    @property
    def objective(self) -> dict[str, Value]:
        """The settings that define its loss. Two runs' losses can be compared only where these agree."""
        keys = ("loss", "output", "class_weight", "label_smoothing")
        own = f"{self.row['loss']}."
        return {key: value_of(cell) for key, cell in self.row.items() if key in keys or key.startswith(own)}


def score_of(info: DatasetInfo) -> Measure:
    return Measure("rmse" if info.regression else "accuracy", "test")


def _steps(row: Row, rows: int) -> int:
    if row["batch_size"] == "full":
        return 1
    rounded = math.floor if row.get("last_batch") == "drop" else math.ceil
    return max(rounded(rows / int(row["batch_size"])), 1)
