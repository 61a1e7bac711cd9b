"""The statistics of the training rows, without a copy of them."""

from collections.abc import Iterator

import numpy as np

_CHUNK_CELLS = 1 << 16  # fits the cache


def moments(values: np.ndarray, rows: np.ndarray, positions: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and deviation over `rows`, NaN aside. A constant's deviation is exactly 0.

    Each `positions` columns in a row are one channel, and share their statistics.
    """

    def pooled(by_column: np.ndarray, reduce: np.ufunc = np.add) -> np.ndarray:
        return reduce.reduce(by_column.reshape(-1, positions), axis=1).repeat(positions)

    count, total, squares = np.zeros((3, values.shape[1]))
    low, high = np.full((2, values.shape[1]), np.nan)
    for chunk in _chunks(values, rows):
        low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
        count += (~np.isnan(chunk)).sum(axis=0)
        total += np.nansum(chunk, axis=0)
    count = np.maximum(pooled(count), 1)
    mean = pooled(total) / count
    for chunk in _chunks(values, rows):
        squares += np.nansum((chunk - mean) ** 2, axis=0)
    varies = pooled(high, np.fmax) > pooled(low, np.fmin)
    return mean, np.where(varies, np.sqrt(pooled(squares) / count), 0.0)


def _chunks(values: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _CHUNK_CELLS // values.shape[1])
    for start in range(0, len(rows), step):
        yield values.take(rows[start : start + step], axis=0).astype(np.float64, copy=False)
