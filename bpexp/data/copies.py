"""Copies of a row, which a network could score by memory if they lay on both sides of a split.

A copy has the same inputs and the same target. Where there are any, all rows with the same inputs stay
together: parting only those that disagree would test each on the opposite of what it had learned.
A tally, whose few cases are meant to repeat, is exempt.
"""

import math

import numpy as np
import xxhash

from bpexp.data.info import Layout
from bpexp.errors import InputError

MAX_TALLY_CASES = 256  # as in eight yes/no columns


def find_copies(x: np.ndarray, y: np.ndarray, layout: Layout) -> np.ndarray | None:
    """Number the rows, alike for those that must stay together. Return None if none must."""
    inputs = _number_rows(x)
    if inputs.max() + 1 == len(x) or _repeats_naturally(x, inputs, layout):
        return None
    has_copies = len(np.unique(_with_targets(inputs, y))) < len(x)
    return inputs if has_copies else None


def find_leaks(x: np.ndarray, y: np.ndarray, layout: Layout, given: int, part: str) -> np.ndarray:
    """Mark those of the last `given` rows that repeat earlier ones. If most do, refuse them as a `part`."""
    inputs = _number_rows(x)
    earlier, later = np.split(_with_targets(inputs, y), [len(x) - given])
    same_table = np.array_equal(np.sort(earlier), np.sort(later))
    has_copies = np.isin(later, earlier).any()
    if not has_copies or (_repeats_naturally(x, inputs, layout) and not same_table):
        return np.zeros(given, dtype=bool)
    leaks = np.isin(inputs[-given:], inputs[:-given])
    if leaks.mean() > 0.5:
        raise InputError(
            f"{leaks.sum():,} of the {given:,} {part} rows are copies of rows that training has seen.\n"
            f'Give other {part} rows, or none. To score the training rows, set "data.split=[1,0,0]".'
        )
    return leaks


def _repeats_naturally(x: np.ndarray, inputs: np.ndarray, layout: Layout) -> bool:
    """Tell a tally of few cases from a table that is merely short, and may have been oversampled."""
    _, first_rows = np.unique(inputs, return_index=True)
    cases = len(first_rows)
    if cases > MAX_TALLY_CASES:
        return False
    columns = np.split(x[first_rows], np.cumsum(layout.widths)[:-1], axis=1)
    values = [int(_number_rows(column).max()) + 1 for column in columns]
    few_are_possible = math.prod(values) <= MAX_TALLY_CASES
    much_repeated = len(x) > 10 * cases
    rounded_alike = 50 * (len(x) - cases) <= len(x) and 2 * max(values) <= cases  # as a few irises are
    return few_are_possible or much_repeated or rounded_alike


def _number_rows(values: np.ndarray) -> np.ndarray:
    """Give equal rows the same number. The numbers count up in the order of first appearance."""
    hashes = np.empty(len(values), dtype=np.uint64)
    step = max(1, (1 << 16) // values.shape[1])
    for start in range(0, len(values), step):
        chunk = np.add(values[start : start + step], 0, order="C")  # in which -0.0 has become 0.0
        hashes[start : start + step] = list(map(xxhash.xxh3_64_intdigest, chunk))
    if np.diff(np.sort(hashes)).all():  # the usual case, which is much quicker to see
        return np.arange(len(values))
    _, first_rows, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[numbers]  # hashes differ between dtypes, and a split must not


def _with_targets(inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give rows the same number if both their inputs and their targets are equal."""
    targets = y if y.ndim == 1 else _number_rows(y)
    return inputs * (targets.max() + 1) + targets
