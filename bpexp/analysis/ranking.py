"""The rules by which a setting, a rate or a run is called best. They see validation rows alone.

The report, the board, `best`, `predict` and `export` all use them.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from bpexp.analysis.runs import ScoredRun, grouped
from bpexp.analysis.statistics import ALPHA, holm, mean

if TYPE_CHECKING:
    from bpexp.analysis.setting import TunedSetting

Setting = TypeVar("Setting", bound=Hashable)


def rank_settings(results: Iterable[tuple[Setting, float, float, float]]) -> dict[Setting, float]:
    """Return each setting's best rate, with the best setting first.

    A result is a run that finished well: its setting, its rate, its validation score (negated if lower is
    better) and its validation loss. The rate with results on the most seeds wins, then the one with the
    highest mean score, then the one with the lowest mean loss, and then the lowest. Settings rank likewise.
    """
    seeds = defaultdict(list)
    for setting, rate, score, loss in results:
        seeds[setting, rate].append((score, loss))

    def standing(candidate: tuple[Setting, float]) -> tuple[float, ...]:
        # TensorBoard's files hold float32, and equal counts of right rows must tie however they were summed.
        score, loss = np.array(seeds[candidate], np.float32).mean(axis=0, dtype=float)
        return -len(seeds[candidate]), -float(f"{score:.5g}"), loss, candidate[1]

    best_rates: dict[Setting, float] = {}
    for setting, rate in sorted(seeds, key=standing):
        best_rates.setdefault(setting, rate)
    return best_rates


def best_run(runs: Iterable[ScoredRun]) -> ScoredRun | None:
    """Return the run with the highest score, then the lowest loss, and then the lowest rate."""

    def standing(run: ScoredRun) -> tuple[float, ...]:
        return -run.score.sign * float(f"{run.val:.12g}"), run.row["val_loss"], run.lr

    return min((run for run in runs if run.usable), key=standing, default=None)


def best_by_seed(runs: Iterable[ScoredRun]) -> dict[int, ScoredRun]:
    """Choose within each seed. Pooled seeds would leak: one's validation rows are another's test rows."""
    best = {seed: best_run(group) for seed, group in by_seed(runs).items()}
    return {seed: run for seed, run in best.items() if run}


def by_seed(runs: Iterable[ScoredRun]) -> dict[int, list[ScoredRun]]:
    return grouped(sorted(runs, key=lambda run: run.seed), lambda run: run.seed)


@dataclass(frozen=True, eq=False)
class Place:
    """A setting at its best rate."""

    setting: "TunedSetting"
    rate: float
    runs: list[ScoredRun]  # one for each seed

    @property
    def score(self) -> float:
        return mean([run.val for run in self.runs])


def leaderboard(settings: Sequence["TunedSetting"]) -> list[Place]:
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
    estimate = task.estimate(gaps, task.score.validation)
    if math.isnan(estimate.p):
        return math.nan
    return estimate.p if estimate.mean > 0 else 1.0
