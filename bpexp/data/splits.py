"""Dealing rows out to training, validation and test, and the statistics of the training rows."""

from collections.abc import Iterator

import numpy as np

TRAIN, VAL, TEST = range(3)

# Rows are dealt in these cycles, class after class. Every other turn or more is training's, so a class of
# two rows is always learned from.
SIXTY_TWENTY_TWENTY = (TRAIN, VAL, TRAIN, TEST, TRAIN)
EIGHTY_TWENTY = (TRAIN, VAL, TRAIN, TRAIN, TRAIN)

_CHUNK_CELLS = 1 << 16  # fits the cache


def turns(counts: np.ndarray, cycle: tuple[int, ...]) -> np.ndarray:
    """The part that each row goes to, with rows sorted by class. No seed enters, so sizes never vary."""
    dealt = np.repeat(counts > 1, counts)  # a class of one row goes to training
    parts = np.full(len(dealt), TRAIN, dtype=np.uint8)
    parts[dealt] = np.array(cycle, dtype=np.uint8)[np.arange(dealt.sum()) % len(cycle)]
    return parts


def deal(strata: np.ndarray, cycle: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The part of each row in one stratified split."""
    counts = np.bincount(strata)
    shuffled = rng.permutation(len(strata))
    keys = strata.astype(np.min_scalar_type(len(counts)))[shuffled]  # narrow keys get a radix sort
    parts = np.empty(len(strata), dtype=np.uint8)
    parts[shuffled[np.argsort(keys, kind="stable")]] = turns(counts, cycle)
    return parts


def moments(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation over `rows`, NaN aside. A constant's deviation is exactly 0."""
    count, total, squares = np.zeros((3, values.shape[1]))
    low, high = np.full((2, values.shape[1]), np.nan)
    for chunk in _chunks(values, rows):
        low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
        count += (~np.isnan(chunk)).sum(axis=0)
        total += np.nansum(chunk, axis=0)
    count = np.maximum(count, 1)
    mean = total / count
    for chunk in _chunks(values, rows):
        squares += np.nansum((chunk - mean) ** 2, axis=0)
    return mean, np.where(high > low, np.sqrt(squares / count), 0.0)


def _chunks(values: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _CHUNK_CELLS // values.shape[1])
    for start in range(0, len(rows), step):
        yield values.take(rows[start : start + step], axis=0).astype(np.float64, copy=False)
