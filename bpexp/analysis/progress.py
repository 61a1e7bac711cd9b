"""What the validation curves say about a setting: how soon it learned, and whether it had finished."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bpexp.analysis.grid import Grid, Setting, typical_rate
from bpexp.analysis.runs import Run
from bpexp.analysis.yardstick import Yardstick

if TYPE_CHECKING:
    from bpexp.study.reader import StoredStudy

Curve = tuple[np.ndarray, np.ndarray]  # epochs, values

WINDOW = 0.2  # the closing share of the epochs, which is set against the same share before it
GAIN = 0.05  # still improving: between the two, the validation error and loss both fell by this share


@dataclass(frozen=True)
class Progress:
    epochs: dict[int, float]  # by seed, the first epoch at the common level; inf if there is none
    rate: float  # the typical rate of the runs that got there first
    improving: bool

    @property
    def median_epochs(self) -> float:
        return statistics.median(self.epochs.values()) if self.epochs else math.nan


def measure_progress(study: "StoredStudy", grid: Grid) -> dict[Setting, Progress]:
    done = [run.id for run in grid.runs if run.done]
    scores: dict[str, Curve] = {}
    for metric in {yardstick.metric for yardstick in grid.yardsticks}:
        scores |= study.curves(done, f"val/{metric}")
    losses = study.curves(
        {run.id for setting in grid.settings for run in setting.chosen.values()}, "val/loss"
    )
    return {setting: _progress(setting, scores, losses) for setting in grid.settings}


def _progress(setting: Setting, scores: dict[str, Curve], losses: dict[str, Curve]) -> Progress:
    """Speed is tuned for by itself: the rate that ends best is often needlessly slow, and by luck."""
    times = {
        run: _epochs_to_level(run, scores[run.id], setting.yardstick) for run in setting.runs if run.done
    }
    fastest = {
        seed: min((run for run in setting.by_seed[seed] if run.done), key=lambda run: (times[run], run.lr))
        for seed in setting.chosen
    }
    return Progress(
        epochs={seed: math.inf if setting.at_chance else times[run] for seed, run in fastest.items()},
        rate=typical_rate(run for run in fastest.values() if times[run] < math.inf and not setting.at_chance),
        improving=_improving(setting, scores, losses),
    )


def _epochs_to_level(run: Run, curve: Curve, yardstick: Yardstick) -> float:
    epochs, values = curve
    reached = epochs[yardstick.sign * (values - yardstick.levels[run.seed]) >= 0]
    return max(int(reached[0]), 1) if len(reached) else math.inf


def _improving(setting: Setting, scores: dict[str, Curve], losses: dict[str, Curve]) -> bool:
    if not setting.chosen:
        return False
    errors = [scores[run.id][1] for run in setting.chosen.values()]
    if not setting.yardstick.card.regression:
        errors = [1 - accuracy for accuracy in errors]
    return _falling(errors) and _falling([losses[run.id][1] for run in setting.chosen.values()])


def _falling(curves: Sequence[np.ndarray]) -> bool:
    before = after = 0.0
    for values in curves:
        width = max(1, int(WINDOW * len(values)))
        before += values[-2 * width :][:width].mean()
        after += values[-width:].mean()
    return bool(after < (1 - GAIN) * before)
