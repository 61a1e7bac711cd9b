"""How results on one data set are judged: by which score, what chance is, and how much seeds overlap."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from bpexp.analysis.measures import Measure
from bpexp.analysis.ranking import best_by_seed
from bpexp.analysis.runs import ScoredRun, score_of
from bpexp.analysis.statistics import mean_and_deviation
from bpexp.data.info import DatasetInfo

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
        return score_of(self.info)

    @cached_property
    def levels(self) -> dict[int, float]:
        """By seed, the validation score that every setting races to. There is none if nothing learned."""
        if not self._best or self.at_chance(self._best.values(), "val"):
            return {}
        better = min if self.info.regression else max
        starts = {run: self._baseline(run, "val") for run in self._best.values()}
        return {run.seed: better(start, start + LEVEL * (run.val - start)) for run, start in starts.items()}

    @property
    def level(self) -> float:
        return mean_and_deviation(list(self.levels.values()))[0]

    def baseline(self, rows: str = "test") -> float:
        """The score of always answering with training's largest class, or its mean. A mean over seeds."""
        if self.info.regression:
            return mean_and_deviation([self._baseline(run, rows) for run in self._best.values()])[0]
        return self.info.test_baseline if rows == "test" else self.info.val_baseline

    def size(self, rows: str) -> int:
        return self.info.sizes[("train", "val", "test").index(rows)]

    def overlap(self, rows: str) -> float:
        """The Nadeau-Bengio term: zero unless seeds draw these rows anew, as they do under folds too."""
        drawn = ("random",) if rows == "test" else ("random", "fixed_test")
        held_out = self.size("test" if rows == "test" else "val")
        return held_out / self.size("train") if self.info.folds or self.info.splitting in drawn else 0.0

    def at_chance(self, runs: Collection[ScoredRun], rows: str) -> bool:
        """Whether these runs, on average, do no better on those rows than ignoring the inputs."""
        info, size = self.info, self.size(rows)
        score = statistics.fmean(run[Measure(self.score.name, rows)] for run in runs)
        baseline = statistics.fmean(self._baseline(run, rows) for run in runs)
        if info.regression:
            return score >= CHANCE_RMSE * baseline
        # Class weights trade accuracy for balanced accuracy, so either may show that something was learned.
        balanced = statistics.fmean(run[Measure("balanced_accuracy", rows)] for run in runs)
        counts = rows == "test" or info.trains_unbalanced  # test labels have no say about the other rows
        return not (_beats(score, baseline, size) or (counts and _beats(balanced, 1 / info.outputs, size)))

    @cached_property
    def _best(self) -> dict[int, ScoredRun]:
        return best_by_seed(self.runs)

    def _baseline(self, run: ScoredRun, rows: str) -> float:
        return run[Measure("baseline_rmse", rows)] if self.info.regression else self.baseline(rows)


def _beats(accuracy: float, chance: float, rows: int) -> bool:
    noise = CHANCE_ERRORS * math.sqrt(chance * (1 - chance) / rows)
    return accuracy > chance + min(noise, CHANCE_CAP * (1 - chance))
