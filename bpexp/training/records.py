"""The plain data that training hands to a study."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from bpexp.config.run_config import Run, RunConfig
from bpexp.training.log_config import LogConfig

Status = Literal["done", "diverged", "failed"]

COLUMNS = (
    "kept_epoch",
    "train_loss",
    "val_loss",
    "test_loss",
    "train_accuracy",
    "val_accuracy",
    "test_accuracy",
    "val_balanced_accuracy",
    "test_balanced_accuracy",
    "train_rmse",
    "val_rmse",
    "test_rmse",
    "val_baseline_rmse",
    "test_baseline_rmse",
    "grad_error",
)
"""Of runs.csv: the results that a run may have without asking for a metric."""
BY_SEED = ("shift", "scale", "target_mean", "target_std")
"""The arrays of a state that scale a prediction. The others have an entry for each run."""


@dataclass(frozen=True)
class Plan:
    """One stack: its runs in their order, seed by seed."""

    number: int
    runs: tuple[Run, ...]
    log_config: LogConfig

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(run.seed for run in self.runs))

    @property
    def config(self) -> RunConfig:
        """The first run's, for what all of its runs have in common."""
        return self.runs[0].config

    def to_json(self) -> dict[str, Any]:
        configs = {config: i for i, config in enumerate(dict.fromkeys(run.config for run in self.runs))}
        return {
            "recipes": [config.to_json() for config in configs],
            "runs": [{"id": run.id, "recipe": configs[run.config], "seed": run.seed} for run in self.runs],
            "monitor": vars(self.log_config),
        }

    @classmethod
    def from_json(cls, number: int, stored: dict[str, Any]) -> Self:
        configs = [RunConfig.from_json(config) for config in stored["recipes"]]
        runs = tuple(Run(configs[run["recipe"]], run["seed"]) for run in stored["runs"])
        if [run.id for run in runs] != [run["id"] for run in stored["runs"]]:
            raise ValueError("the runs' settings don't match their ids")
        return cls(number, runs, LogConfig.from_json(stored["monitor"]))


@dataclass(frozen=True)
class Result:
    status: Status
    metrics: dict[str, float] = field(default_factory=dict)
    """Those of `COLUMNS` that the run has, and those that its log_config names."""
    error: str = ""

    @property
    def val_error(self) -> float:
        """What a search minimises: 1 − accuracy, or the RMSE. Infinite without one: NaN crashes Optuna."""
        if "val_accuracy" in self.metrics:
            return 1 - self.metrics["val_accuracy"]
        return self.metrics.get("val_rmse", math.inf)


@dataclass(frozen=True)
class Verdict:
    """What a check found for one run."""

    error: float
    """The worst relative error of a tested tensor, and NaN if nothing could be tested."""
    failure: str | None


class Checks(NamedTuple):
    """What judges a stack's gradients and its step. A sweep's worker passes `checking.monitoring.CHECKS`."""

    gradients: Callable[..., list[Verdict]]
    step: Callable[..., list[Verdict]]


class Series(NamedTuple):
    epochs: np.ndarray
    values: np.ndarray
    """[runs, epochs]. A histogram or a stored tensor has further axes."""


History = dict[str, Series]


def joined(*histories: History) -> History:
    """Put histories end to end."""
    pieces: dict[str, list[Series]] = {}
    for history in histories:
        for tag, series in history.items():
            pieces.setdefault(tag, []).append(series)
    return {tag: _concatenated(series) for tag, series in pieces.items()}


def _concatenated(pieces: list[Series]) -> Series:
    if len(pieces) == 1:
        return pieces[0]
    epochs = np.concatenate([piece.epochs for piece in pieces])
    return Series(epochs, np.concatenate([piece.values for piece in pieces], axis=1))


def thinned(history: History, plan: Plan) -> History:
    """Keep only the points that the plan asks to have logged."""
    kept = {}
    for tag, (epochs, values) in history.items():
        is_due = np.isin(epochs, plan.log_config.due(tag, plan.config.epochs))
        if is_due.any():
            kept[tag] = Series(epochs[is_due], values[:, is_due])
    return kept


@dataclass(frozen=True)
class State:
    """A stack after `epoch` epochs: all that it takes to go on. Random streams follow from the epoch."""

    epoch: int
    arrays: dict[str, np.ndarray]
    failures: dict[int, str]
    """Why a run, by its place in the stack, has failed."""
    step: int = 0
    """How many steps it is into the next epoch, if that is a long one."""

    @property
    def last_epochs(self) -> np.ndarray:
        """The epoch at which each run's curves end: early if it diverged, failed or was stopped."""
        return self.arrays["last_epoch"]


@dataclass(frozen=True)
class Progress:
    """What a few seconds of training gave."""

    state: State
    history: History
    """Of these seconds alone."""
    results: list[Result] | None = None
    """Once the stack has finished."""
