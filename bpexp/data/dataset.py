"""A data set: one unscaled copy of the rows, which every seed splits and scales in its own way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bpexp.data.info import DatasetInfo, Label, Layout
from bpexp.data.sampling import Sampling, Structure

Pair = tuple[Any, Any]  # inputs and a target, as a user holds them

_CHUNK_CELLS = 1 << 16  # fits the cache


def scaled(x: Any, shift: Any, scale: Any, missing: bool = True) -> Any:
    """Return what a network sees of unscaled arrays or tensors. A `missing` value becomes 0.

    The shift is in float64, and so comes off before anything is rounded: a timestamp doesn't fit in float32.
    """
    values = (x if shift is None else x - shift) * scale
    if not missing:
        return values
    return np.nan_to_num(values, copy=False) if isinstance(values, np.ndarray) else values.nan_to_num()


@dataclass(frozen=True)
class Target:
    names: tuple[str, ...]
    y: np.ndarray  # as in Dataset
    classes: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    multilabel: bool = False


@dataclass(frozen=True)
class RawData:
    """A data set as it was read or generated, before the settings have had their say."""

    x: np.ndarray  # [rows, features]
    target: Target
    layout: Layout
    structure: Structure = field(default_factory=Structure)
    white: int | None = None  # for images, the pixel value that scales to 1
    axes: tuple[int, ...] = ()  # of a row, if it had several before it was flattened
    notes: tuple[str, ...] = ()
    narrow_x: np.ndarray | None = None  # x as it came, if its type is too narrow to scale it in


@dataclass(frozen=True)
class Split:
    """One seed's rows and scaling. A part without rows of its own holds those that stand in for it."""

    train: np.ndarray  # row indices
    val: np.ndarray
    test: np.ndarray
    shift: np.ndarray  # [features]
    scale: np.ndarray
    target_mean: np.ndarray  # [outputs]; a regression learns (y - target_mean) / target_std
    target_std: np.ndarray

    def inputs(self, x: np.ndarray) -> np.ndarray:
        return scaled(x, self.shift, self.scale)


@dataclass(frozen=True)
class Dataset:
    """The rows of a data set, and how seeds split them.

    Under label noise, each row that may train is there again at the end, with a wrong label. A split names
    those among its training rows, so x[rows] and y[rows] are right for every part.
    """

    info: DatasetInfo
    x: np.ndarray  # [rows, features], unscaled; NaN is a missing value
    y: np.ndarray  # class indices [rows], or values [rows, targets]
    has_missing: bool
    sampling: Sampling
    white: int | None = None  # if inputs are only divided, by what: an image's white, or 1 to leave them
    unmended: RawData | None = None  # as it was read, if it had copies or too narrow a type

    @property
    def rows(self) -> int:
        """Count the rows, without those that label noise adds."""
        return len(self.sampling.classes)

    def split(self, seed: int, by_channel: bool = False) -> Split:
        """Draw a seed's rows, and fit its scaling. `by_channel` scales a channel's positions alike."""
        train, val, test = self.sampling.rows(seed, mislabelled=True)
        return Split(train, val, test, *self._input_scaling(train, by_channel), *self._target_scaling(train))

    def sizes(self, seed: int) -> tuple[int, ...]:
        """Count a seed's training, validation and test rows. Only seeds that agree can share a stack."""
        if self.sampling.sizes_may_vary:
            return tuple(map(len, self.sampling.rows(seed)))
        return self.info.sizes

    def baseline_rmse(self, split: Split, part: str) -> float:
        """Return the RMSE on a part's rows of always answering with the mean of the training rows."""
        mean, _ = moments(self.y, split.train)
        return float(np.sqrt(np.square(self.y[getattr(split, part)] - mean).mean()))

    def _input_scaling(self, train: np.ndarray, by_channel: bool) -> tuple[np.ndarray, np.ndarray]:
        if self.white:
            return np.zeros(self.x.shape[1]), np.full(self.x.shape[1], 1 / self.white)
        positions = math.prod(self.info.shape[1:]) if by_channel else 1
        mean, std = moments(self.x, train, positions)
        unit = std
        if positions == 1:
            # One-hot inputs are only centred: dividing by its deviation would blow a rare category up.
            unit = np.where(self.info.one_hot, 1.0, std)
        return mean, np.divide(1, unit, out=np.zeros_like(unit), where=std > 0)

    def _target_scaling(self, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not (self.info.regression and self.info.scaled):
            return np.zeros(self.info.outputs), np.ones(self.info.outputs)
        mean, std = moments(self.y, train)
        return mean, np.where(std > 0, std, 1.0)


def moments(values: np.ndarray, rows: np.ndarray, positions: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and deviation over `rows`, NaN aside. A constant's deviation is exactly 0.

    Each `positions` columns in a row are one channel, and share their statistics.
    """

    def pooled(by_column: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        return operation.reduce(by_column.reshape(-1, positions), axis=1).repeat(positions)

    count, total, squares = np.zeros((3, values.shape[1]))
    low, high = np.full((2, values.shape[1]), np.nan)
    for chunk in _chunks(values, rows):
        low = np.fmin(low, np.fmin.reduce(chunk))
        high = np.fmax(high, np.fmax.reduce(chunk))
        count += (~np.isnan(chunk)).sum(axis=0)
        total += np.nansum(chunk, axis=0)
    count = np.maximum(pooled(count), 1)
    mean = pooled(total) / count
    for chunk in _chunks(values, rows):
        squares += np.nansum((chunk - mean) ** 2, axis=0)
    varies = pooled(high, np.fmax) > pooled(low, np.fmin)
    return mean, np.where(varies, np.sqrt(pooled(squares) / count), 0.0)


def _chunks(values: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows a few at a time, so that no copy of them all is made."""
    step = max(1, _CHUNK_CELLS // values.shape[1])
    for start in range(0, len(rows), step):
        yield values.take(rows[start : start + step], axis=0).astype(np.float64, copy=False)
