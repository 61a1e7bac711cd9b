"""The part of a run's row that the analysis uses, whether it classifies or regresses."""

import math
from dataclasses import dataclass
from typing import Any, Self

from bpexp.data.card import Card


@dataclass(frozen=True)
class Run:
    id: str
    status: str
    seed: int
    lr: float
    epochs: int
    val_loss: float
    val: float  # accuracy, or RMSE in a regression
    test: float
    val_baseline: float  # the scores of always answering with the largest class, or with the training mean
    test_baseline: float
    balanced: float  # test accuracy with every class weighted alike; NaN unless the classes are unbalanced

    @classmethod
    def from_row(cls, row: dict[str, Any], card: Card) -> Self:
        metric = metric_of(card)
        return cls(
            id=row["id"],
            status=row["status"],
            seed=int(row["seed"]),
            lr=float(row["lr"]),
            epochs=int(row["epochs"]),
            val_loss=row["val_loss"],
            val=row.get(f"val_{metric}", math.nan),
            test=row.get(f"test_{metric}", math.nan),
            val_baseline=row["val_baseline_rmse"] if card.regression else card.majority,
            test_baseline=row["test_baseline_rmse"] if card.regression else card.majority,
            balanced=row.get("test_balanced_accuracy", math.nan),
        )

    @property
    def done(self) -> bool:
        return self.status == "done"


def metric_of(card: Card) -> str:
    return "rmse" if card.regression else "accuracy"
