"""The settings in order of their validation scores. The report, `best`, `predict` and `export` all use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bpexp.analysis.ranking import rank_settings
from bpexp.analysis.runs import ScoredRun
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import ALPHA, holm, mean, paired


@dataclass(frozen=True, eq=False)
class Place:
    """A setting at its best rate."""

    setting: TunedSetting
    rate: float
    runs: list[ScoredRun]  # one for each seed

    @property
    def score(self) -> float:
        return mean([run.val for run in self.runs])


def leaderboard(settings: Sequence[TunedSetting]) -> list[Place]:
    """Rank the settings that have a result, best first. Scores on different data sets can't be ranked."""
    results = [result for setting in settings for result in setting.results]
    if len({setting.task for setting, *_ in results}) > 1:
        return []
    return [Place(setting, rate, setting.at_rate(rate)) for setting, rate in rank_settings(results).items()]


def rivals(places: Sequence[Place]) -> list[Place]:
    """Return the places that can't be told from the first, by paired tests with Holm's adjustment."""
    if not places:
        return []
    best, *others = places
    adjusted = holm([_p_value(best, other) for other in others])
    return [other for other, p in zip(others, adjusted, strict=True) if not p < ALPHA]


def _p_value(best: Place, other: Place) -> float:
    """Only a lower score tells a setting from the best, which may owe its place to having more seeds."""
    task = best.setting.task
    theirs = {run.seed: run.val for run in other.runs}
    gaps = [task.score.sign * (run.val - theirs[run.seed]) for run in best.runs if run.seed in theirs]
    estimate = paired(gaps, task.overlap("val"), 1 / task.size("val") if task.score.percent else 0.0)
    if math.isnan(estimate.p):
        return math.nan
    return estimate.p if estimate.mean > 0 else 1.0
