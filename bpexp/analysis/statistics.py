"""The paired t interval, with Nadeau and Bengio's correction, and Holm's adjustment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

ALPHA = 0.05
POWER = 0.8  # the chance with which the seeds that "would settle" a gap do
MOST_SEEDS = 200
TURN = 0.25  # a curve rises and falls if both moves are more than this share of its range


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval and two-sided p. NaN stands for what the data cannot give."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    spread: float = math.nan  # over seeds
    overlap: float = 0.0

    def __neg__(self) -> "Estimate":
        return replace(self, mean=-self.mean, low=-self.high, high=-self.low)


def paired(differences: Sequence[float], overlap: float = 0.0, resolution: float = 0.0) -> Estimate:
    """Apply Student's t to one difference per seed, with the variance s² (1/n + overlap).

    `overlap` is n_test / n_train where the seeds re-split one data set: their results share rows, so more
    seeds cannot shrink the variance to nothing (Nadeau and Bengio, 2003).

    `resolution` is the measure's smallest step, such as one test row. Counts often agree on every seed by
    luck, and s = 0 would then claim certainty, so s is taken as if one seed had differed by one step.
    """
    from scipy.special import stdtr, stdtrit  # slow to import, and a search or a single run does without

    n = len(differences)
    if n < 2:
        return Estimate(*differences)
    centre = mean(differences)
    spread = deviation(differences)
    if spread <= 1e-4 * resolution:  # no more than the rounding of the stored scores
        spread = resolution / math.sqrt(n)
    error = spread * math.sqrt(1 / n + overlap)
    if error == 0:
        return Estimate(centre, centre, centre, p=float(centre == 0))
    margin = float(stdtrit(n - 1, 1 - ALPHA / 2)) * error
    p = 2 * float(stdtr(n - 1, -abs(centre) / error))
    return Estimate(centre, centre - margin, centre + margin, p, spread, overlap)


def seeds_needed(estimate: Estimate, tests: int) -> int | None:
    """Count the seeds that would establish a gap of this size and spread, as one of so many tests."""
    from scipy.special import stdtrit

    n = np.arange(2, MOST_SEEDS + 1)
    bar = stdtrit(n - 1, 1 - ALPHA / (2 * tests)) + stdtrit(n - 1, POWER)
    enough = abs(estimate.mean) >= bar * estimate.spread * np.sqrt(1 / n + estimate.overlap)
    return int(n[enough][0]) if enough.any() else None


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values, so that the chance of any false one below α is at most α. NaN is no test."""
    p = np.asarray(p_values, dtype=float)
    tests = int(np.isfinite(p).sum())
    rising = np.argsort(p)[:tests]
    adjusted = np.full(len(p), np.nan)
    adjusted[rising] = np.maximum.accumulate(p[rising] * np.arange(tests, 0, -1)).clip(max=1)
    return adjusted


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else math.nan


def deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation, or NaN where there are too few values for one."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan


def turning_points(values: Sequence[float] | np.ndarray) -> list[int]:
    """Return the places of the peaks and troughs of a curve that both rises and falls, and else none."""
    curve = np.asarray(values)
    least = TURN * np.ptp(curve)
    found = set()
    for signed in (curve, -curve):
        rises = signed - np.minimum.accumulate(signed)
        if not rises.max() > least:
            return []
        top = int(rises.argmax())
        found |= {int(signed[:top].argmin()), top}
    places = sorted(found)
    if abs(curve[places[0]] - curve[0]) <= least:  # it is the start, or no different from it
        places.pop(0)
    if abs(curve[places[-1]] - curve[-1]) <= least:
        places.pop()
    return places
