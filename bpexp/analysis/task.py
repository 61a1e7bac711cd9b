"""How results on one data set are judged: by which score, what chance is, and how much seeds overlap."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from bpexp.analysis.measures import Measure
from bpexp.analysis.ranking import best_by_seed
from bpexp.analysis.runs import ScoredRun
from bpexp.analysis.statistics import Estimate, mean, paired
from bpexp.data.info import PARTS, DatasetInfo

LEVEL = 0.9  # speed is the time taken to go this share of the way from the baseline to the best score
CHANCE_RMSE = 0.97  # a regression is at chance unless its RMSE is below this share of the baseline's
CHANCE_ERRORS = 2  # a classifier is at chance within this many standard errors of guessing,
CHANCE_CAP = 0.25  # which with a handful of rows may reach no further than this towards 100%


@dataclass(frozen=True, eq=False)
class Task:
    """A data set with all the runs on it. Below, `rows` is "train", "val" or "test"."""

    info: DatasetInfo
    runs: Sequence[ScoredRun]

    @cached_property
    def score(self) -> Measure:
        return Measure(self.info.score, "test")

    @cached_property
    def levels(self) -> dict[int, float]:
        """The validation score that every setting races to, by seed. There is none if nothing learned."""
        if not self._best or self.at_chance(self._best.values(), "val"):
            return {}
        better = max if self.score.percent else min
        levels = {}
        for seed, run in self._best.items():
            start = self._baseline(run, "val")
            levels[seed] = better(start, start + LEVEL * (run.val - start))
        return levels

    @property
    def level(self) -> float:
        return mean(list(self.levels.values()))

    def baseline(self, rows: str = "test") -> float:
        """Return the score of always giving training's commonest answer, or its mean, over all seeds."""
        if not self.score.percent:
            return mean([self._baseline(run, rows) for run in self._best.values()])
        return self.info.test_baseline if rows == "test" else self.info.val_baseline

    def size(self, rows: str) -> int:
        return self.info.sizes[PARTS.index(self.info.rows_of(rows))]

    def overlap(self, rows: str) -> float:
        """Return the Nadeau-Bengio term. It is zero unless seeds draw these rows anew, as under folds too."""
        held_out = "test" if rows == "test" else "val"
        if self.info.folds or self.info.is_drawn(held_out):
            return self.size(held_out) / self.size("train")
        return 0.0

    def resolution(self, measure: Measure) -> float:
        """Return a measure's smallest step: one row of an accuracy, and zero for any other."""
        return 1 / self.size(measure.rows or "test") if measure.percent else 0.0

    def estimate(self, gaps: Sequence[float], measure: Measure) -> Estimate:
        """Estimate the mean gap on a measure, from one gap for each seed."""
        return paired(gaps, self.overlap(measure.rows or "test"), self.resolution(measure))

    def at_chance(self, runs: Collection[ScoredRun], rows: str) -> bool:
        """Tell whether these runs, on average, do no better on those rows than ignoring the inputs."""
        score = statistics.fmean(run[Measure(self.score.name, rows)] for run in runs)
        baseline = statistics.fmean(self._baseline(run, rows) for run in runs)
        if not self.score.percent:
            return score >= CHANCE_RMSE * baseline
        if _beats(score, baseline, self.size(rows)):
            return False
        if rows != "test" and not self.info.trains_unbalanced:  # test labels have no say about other rows
            return True
        # Class weights trade accuracy for balanced accuracy, so that too may show that something was learned.
        balanced = statistics.fmean(run[Measure("balanced_accuracy", rows)] for run in runs)
        return not _beats(balanced, 1 / self.info.outputs, self.size(rows))

    @cached_property
    def _best(self) -> dict[int, ScoredRun]:
        return best_by_seed(self.runs)

    def _baseline(self, run: ScoredRun, rows: str) -> float:
        return self.baseline(rows) if self.score.percent else run[Measure("baseline_rmse", rows)]


def _beats(accuracy: float, chance: float, rows: int) -> bool:
    noise = CHANCE_ERRORS * math.sqrt(chance * (1 - chance) / rows)
    return accuracy > chance + min(noise, CHANCE_CAP * (1 - chance))
