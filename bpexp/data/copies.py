"""Rows that are copies of one another, as opposed to rows that agree by chance."""

import numpy as np
import xxhash

from bpexp.data.info import Layout
from bpexp.errors import InputError

_FEW_PATTERNS = 16  # in each half of the row, as in eight yes/no columns: the data is a tally of cases


def copied(x: np.ndarray, y: np.ndarray, layout: Layout) -> np.ndarray | None:
    """A number for each row, shared by its copies. None if chance explains the repeats, or there are none."""
    inputs = _patterns(x)
    if inputs.max() + 1 == len(x):
        return None
    rows = _joint(inputs, _patterns(y))
    left, right = (_patterns(half) for half in np.array_split(x, 2, axis=1))
    one_category = len(layout.inputs) == len(layout.categories) == 1
    if one_category or max(left.max(), right.max()) < _FEW_PATTERNS or _targets_differ(inputs, rows):
        return None
    strata = [np.zeros_like(rows), *([y] if y.ndim == 1 else [])]  # all rows together, and class by class
    by_chance = max(_chance_repeats(left, right, within, rows) for within in strata)
    repeats = len(x) - (rows.max() + 1)
    return rows if repeats > 2 * by_chance + 5 * by_chance**0.5 else None


def leaked(x: np.ndarray, y: np.ndarray, layout: Layout, test_rows: int) -> np.ndarray:
    """Which of the last `test_rows` rows are copies of earlier ones. If most are, they are no test set."""
    train, test = np.split(_joint(_patterns(x), _patterns(y)), [len(x) - test_rows])
    shared = np.isin(test, train)
    if shared.any() and not np.array_equal(np.sort(train), np.sort(test)) and copied(x, y, layout) is None:
        return np.zeros(test_rows, dtype=bool)
    if shared.mean() > 0.5:
        raise InputError(
            f"{shared.sum():,} of the {test_rows:,} test rows are copies of training rows.\n"
            "Give other test rows, or none to have some set aside."
        )
    return shared


def _patterns(values: np.ndarray) -> np.ndarray:
    """A number for each row, the same for equal rows. They count up in the order of first appearance."""
    if values.ndim == 1:
        return values
    hashes = np.empty(len(values), dtype=np.uint64)
    step = max(1, (1 << 16) // max(values.shape[1], 1))
    for start in range(0, len(values), step):
        chunk = values[start : start + step] + values.dtype.type(0)  # in which -0.0 has become 0.0
        hashes[start : start + step] = list(map(xxhash.xxh3_64_intdigest, chunk))
    if np.diff(np.sort(hashes)).all():  # the usual case, which is much quicker to see
        return np.arange(len(values))
    _, first, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]  # hashes differ between dtypes, and a split must not


def _joint(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.unique(one * (other.max() + 1) + other, return_inverse=True)[1]


def _targets_differ(inputs: np.ndarray, rows: np.ndarray) -> bool:
    """Whether equal inputs often come with different targets, which copies never do."""
    targets = np.bincount(inputs[np.unique(rows, return_index=True)[1]])
    return bool((targets > 1).sum() > (np.bincount(inputs) > 1).sum() / 10)


def _chance_repeats(left: np.ndarray, right: np.ndarray, within: np.ndarray, rows: np.ndarray) -> float:
    """How many rows would repeat an earlier one if, in each stratum, their two halves were unrelated."""

    def others(pattern: np.ndarray) -> np.ndarray:
        """For each row, how many share its pattern without being equal to it."""
        return np.bincount(pattern)[pattern] - np.bincount(rows)[rows]

    same_left, same_right = others(_joint(left, within)), others(_joint(right, within))
    twins = same_left * same_right / np.maximum(others(within) - same_left - same_right, 1)
    twins = twins[twins > 0]
    return float((1 + np.expm1(-twins) / twins).sum())  # a row with k twins is k / (k + 1) of a repeat
