"""What the validation curves say about a setting: how soon it learned, and whether it had finished."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bpexp.analysis.measures import Measure
from bpexp.analysis.runs import ScoredRun
from bpexp.analysis.selected import Curve
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.task import Task
from bpexp.study.reader import StoredStudy

WINDOW = 0.2  # the closing share of the epochs, which is set against the same share before it
GAIN = 0.05  # the share by which the validation loss or error falls between the two, if it falls fast
SLOW_GAIN = 0.005
DOUBLING_GAIN = 0.01  # epochs=auto goes on while a doubling gains more accuracy than this,
DOUBLING_RMSE_GAIN = 0.02  # or this share of the RMSE
NEXT_RATE = 4  # a rate up to this many times another shows what the other would do with more epochs
FITS = 0.9  # a run fits its training rows if it gets this share of them right,
FITS_LOSS = 0.25  # or else if their loss is under this share of its first value, and of validation's lowest

_TRAIN_LOSS = Measure("loss", "train")
_VAL_LOSS = Measure("loss", "val")


class Stage(StrEnum):
    """Where a setting stood when training ended."""

    CONVERGED = "converged"
    IMPROVING = "improving"
    CHANCE = "at chance"
    MEMORISED = "memorised"
    NO_RESULT = "no result"


class Arrival(NamedTuple):
    """When a run reached the common level."""

    epoch: float  # inf for never
    after: float  # the last epoch at which it was seen short of it


@dataclass(frozen=True)
class Pace:
    arrivals: dict[int, Arrival]  # by seed, of the rate that got there first
    rate: float  # the typical one of those rates
    stage: Stage
    improving: bool  # by the validation rows alone, whereas test rows say whether the stage is chance
    stopped: bool  # whether patience ended the chosen run of every seed
    median_epochs: float  # NaN where there is no level


def measure_progress(study: StoredStudy, settings: Sequence[TunedSetting]) -> dict[TunedSetting, Pace]:
    scores: dict[str, Curve] = {}
    losses: dict[str, Curve] = {}
    for task in dict.fromkeys(setting.task for setting in settings):
        if ids := [run.id for run in task.runs if run.usable]:
            scores |= study.curves(ids, task.score.tag)
            losses |= study.curves(ids, "val/loss")
    return {setting: _progress(study, setting, scores, losses) for setting in settings}


def _progress(
    study: StoredStudy, setting: TunedSetting, scores: dict[str, Curve], losses: dict[str, Curve]
) -> Pace:
    """Speed is tuned for by itself: the rate that ends best is often needlessly slow, and by luck."""
    times = {run: _arrival(run, scores[run.id], setting.task) for run in setting.usable}
    fastest: dict[int, ScoredRun] = {}
    for run in sorted(times, key=lambda run: (run.seed, times[run].epoch, run.lr)):
        fastest.setdefault(run.seed, run)
    epochs = [times[run].epoch for run in fastest.values()]
    rates = [run.lr for run in fastest.values() if times[run].epoch < math.inf and setting.learned]
    improving = bool(setting.chosen) and _improving(setting, scores, losses)
    return Pace(
        arrivals={seed: times[run] for seed, run in fastest.items()},
        rate=statistics.median_low(rates) if rates else math.nan,
        stage=_stage(study, setting, improving, losses),
        improving=improving,
        stopped=all(losses[run.id][0][-1] < run.epochs for run in setting.chosen.values()),
        median_epochs=statistics.median(epochs) if epochs and setting.task.levels else math.nan,
    )


def _arrival(run: ScoredRun, curve: Curve, task: Task) -> Arrival:
    """The curve is taken to be straight between two validations that are epochs apart."""
    epochs, values = curve
    ahead = task.score.sign * (values - task.levels.get(run.seed, math.nan))
    if not (ahead >= 0).any():
        return Arrival(math.inf, run.epochs)
    at = int((ahead >= 0).argmax())
    if at == 0:
        return Arrival(max(int(epochs[0]), 1), 0)
    share = ahead[at - 1] / (ahead[at - 1] - ahead[at])
    return Arrival(
        int(epochs[at - 1]) + math.ceil(share * (epochs[at] - epochs[at - 1])), int(epochs[at - 1])
    )


def _stage(study: StoredStudy, setting: TunedSetting, improving: bool, losses: dict[str, Curve]) -> Stage:
    if not setting.chosen:
        return Stage.NO_RESULT
    if setting.at_chance:
        training = study.curves([run.id for run in setting.usable], "train/loss")
        fitted = {run.seed for run in setting.usable if _fits(run, training[run.id][1], losses[run.id][1])}
        return Stage.MEMORISED if 2 * len(fitted) > len(setting.chosen) else Stage.CHANCE
    return Stage.IMPROVING if improving else Stage.CONVERGED


def _fits(run: ScoredRun, train_losses: np.ndarray, val_losses: np.ndarray) -> bool:
    if math.isnan(accuracy := run[Measure("accuracy", "train")]):
        return run[_TRAIN_LOSS] < FITS_LOSS * min([*train_losses[:1], *val_losses])
    return accuracy >= FITS


def _improving(setting: TunedSetting, scores: dict[str, Curve], losses: dict[str, Curve]) -> bool:
    """A score can rest on a plateau while the loss falls, and near chance take off while it hardly moves.

    So a fast fall of the loss is enough, and otherwise two of three weaker signs are.
    """
    task = setting.task
    ids = [run.id for run in setting.chosen.values()]
    if setting.perfect or 2 * sum(_outrun(setting, seed) for seed in setting.chosen) >= len(ids):
        return False
    windows = [_closing_means(losses[run_id]) for run_id in ids]
    fall = statistics.median((before - after) / abs(before) if before else 0 for before, after in windows)
    before, after = np.mean([_closing_means(scores[run_id]) for run_id in ids], axis=0)
    # A fair share of the error that is left, or of the way come so far if that is less.
    enough = GAIN * min(1 - before if task.score.percent else before, abs(before - task.baseline("val")))
    gained = task.score.sign * (after - before) > max(enough, task.resolution(task.score.validation))
    short = task.score.sign * (after - task.level) < 0
    return fall > GAIN or sum([fall > SLOW_GAIN, gained, short]) >= 2


def _outrun(setting: TunedSetting, seed: int) -> bool:
    """Tell whether the next rate up has shown where more training leads: to overfitting.

    Among rates that score alike the slowest is chosen, and its loss is falling however long it trains.
    """
    chosen = setting.chosen[seed]
    return any(
        run[_TRAIN_LOSS] < (1 - GAIN) * chosen[_TRAIN_LOSS] and run[_VAL_LOSS] > chosen[_VAL_LOSS]
        for run in setting.by_seed[seed]
        if run.usable and chosen.lr < run.lr <= NEXT_RATE * chosen.lr
    )


def _closing_means(curve: Curve) -> tuple[float, float]:
    """Return the means over the curve's last window but one and over its last, by epoch."""
    end = int(curve[0][-1])
    width = max(1, round(WINDOW * (end + 1)))
    closing = np.interp(np.arange(end + 1 - 2 * width, end + 1), *curve)
    return float(closing[:width].mean()), float(closing[width:].mean())
