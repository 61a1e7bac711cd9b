"""The one rule by which a run, a rate or a setting is called best. It sees validation rows alone."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

import numpy as np

from bpexp.analysis.runs import ScoredRun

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


def rank(runs: Collection[ScoredRun]) -> tuple[float, ...]:
    return standing([(run.score.sign * run.val, run.row["val_loss"], run.lr) for run in runs if run.usable])


def standing(results: Collection[tuple[float, float, float]], digits: int = 12) -> tuple[float, ...]:
    """Lowest is best: most seeds with a result, then the highest score, the lowest loss, the lowest rate.

    Scores count to so many `digits`: equal counts of right rows must tie, however they were summed.
    """
    score, loss, rate = (sum(result[i] for result in results) for i in range(3))
    return -len(results), -float(f"{score:.{digits}g}"), loss, rate


def best_run(runs: Iterable[ScoredRun]) -> ScoredRun | None:
    return min((run for run in runs if run.usable), key=lambda run: rank([run]), default=None)


def best_by_seed(runs: Iterable[ScoredRun]) -> dict[int, ScoredRun]:
    """Pooling seeds would leak: one's validation rows are another's test rows."""
    return {seed: best for seed, own in by_seed(runs).items() if (best := best_run(own))}


def by_seed(runs: Iterable[ScoredRun]) -> dict[int, list[ScoredRun]]:
    groups: dict[int, list[ScoredRun]] = {}
    for run in sorted(runs, key=lambda run: run.seed):
        groups.setdefault(run.seed, []).append(run)
    return groups
