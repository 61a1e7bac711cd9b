"""The rules by which a setting, a rate or a run is called best. They see validation rows alone."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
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
    groups: dict[int, list[ScoredRun]] = {}
    for run in sorted(runs, key=lambda run: run.seed):
        groups.setdefault(run.seed, []).append(run)
    return groups
