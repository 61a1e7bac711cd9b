"""How many epochs the settings on one data set get next."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bpexp.analysis.progress import DOUBLING_GAIN, DOUBLING_RMSE_GAIN, Pace
from bpexp.analysis.runs import ScoredRun
from bpexp.analysis.selected import Curve
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.task import Task
from bpexp.limits import MAX_DOUBLINGS

STANDARD_ERRORS = 2  # one run's gain counts if it is this many standard errors of its validation score


@dataclass
class Budget:
    """The epochs start at half the default and are always doubled once, so they never end short of it."""

    first: int
    epochs: int

    @classmethod
    def for_default(cls, default_epochs: int) -> "Budget":
        half = math.ceil(default_epochs / 2)
        return cls(first=half, epochs=half)

    @property
    def cap(self) -> int:
        return self.first * 2**MAX_DOUBLINGS

    @property
    def doublings(self) -> list[int]:
        """The longer budgets, up to the cap."""
        budgets = [self.first * 2**times for times in range(MAX_DOUBLINGS + 1)]
        return [epochs for epochs in budgets if epochs > self.epochs]


def is_unfinished(setting: TunedSetting, pace: Pace, shorter: TunedSetting | None) -> bool:
    """Tell whether a setting needs more epochs.

    `shorter` is the setting on the budget before. It shows gains that a falling rate hides from the curves.
    """
    if not setting.chosen:
        return False  # what diverged stays diverged
    if shorter is None:
        return True
    if not pace.stopped and (pace.improving or not setting.learned):
        return True
    if setting.perfect or not shorter.chosen:
        return False
    before = _mean_score(shorter.chosen.values())
    after = _mean_score(setting.chosen.values())
    return _is_better(after, before, setting.task)


def highest_good_rate(setting: TunedSetting) -> float:
    """Return the highest rate that scores about as well as the best. It is the first off a plateau."""
    scores = {}
    for rate in setting.rates:
        runs = [run for run in setting.runs if run.lr == rate]
        if all(run.usable for run in runs):
            scores[rate] = _mean_score(runs)
    good = []
    for rate, score in scores.items():
        if not any(_is_better(other, score, setting.task) for other in scores.values()):
            good.append(rate)
    return max(good, default=setting.rates[0])


def score_to_beat(run: ScoredRun, task: Task) -> float:
    """Return the validation score that a longer run must pass to show that this one is on a plateau."""
    rows = task.size("val")
    errors = 0 if task.info.splitting == "all_rows" else STANDARD_ERRORS  # such rows are no sample
    if task.info.regression:
        return run.val * (1 - max(DOUBLING_RMSE_GAIN, errors / math.sqrt(2 * rows)))
    return run.val + max(DOUBLING_GAIN, errors * math.sqrt(run.val * (1 - run.val) / rows))


def first_budget_past(score: float, curve: Curve, budget: Budget, task: Task) -> int | None:
    """Return the shortest of the longer budgets at which a validation curve is better than `score`."""
    for epochs in budget.doublings:
        if task.score.sign * (np.interp(epochs, *curve) - score) > 0:
            return epochs
    return None


def _is_better(score: float, other: float, task: Task) -> bool:
    if task.info.regression:
        return score < (1 - DOUBLING_RMSE_GAIN) * other
    return score > other + DOUBLING_GAIN


def _mean_score(runs: Iterable[ScoredRun]) -> float:
    return statistics.fmean(run.val for run in runs)
