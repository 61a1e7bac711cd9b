"""The data on the device: one unscaled copy, from which each group of runs fetches and scales its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.data.dataset import Dataset, Split, scaled
from bpexp.engine.loops import columns
from bpexp.training.stack import Stack


class Examples(NamedTuple):
    x: Any
    y: Any
    label: Any = None
    """Each row's class as [1, rows], or None if the targets are a matrix."""


class DeviceDataset(NamedTuple):
    """A table has a column for each row of the data. The scaling has an entry for each group of runs."""

    dtype: torch.dtype
    inputs: Tensor
    labels: Tensor | None = None
    classes: Any = None
    """The numbers from 0, as a column."""
    targets: Tensor | None = None
    has_missing: bool = False
    shift: Tensor | None = None
    """None for pixels and for data taken as given, which are scaled in the network's own dtype."""
    scale: Tensor | None = None
    target_mean: Any = None
    target_std: Any = None
    score: str | None = None
    """What is summed besides the loss: "accuracy" or "rmse"."""

    def fetch(self, index: Any) -> Examples:
        """Return the scaled rows `index` [1, rows]."""
        x = self.fetch_inputs(index)
        if self.labels is not None:
            label = columns(self.labels, index)
            return Examples(x, (label == self.classes).to(self.dtype), label)
        y = columns(self.targets, index)
        if self.target_mean is not None:
            y = (y - self.target_mean) / self.target_std
        return Examples(x, y.to(self.dtype))

    def fetch_inputs(self, index: Any) -> Any:
        x = columns(self.inputs, index)
        if self.shift is None:
            x = x.to(self.dtype)
        if self.scale is not None:
            x = scaled(x, self.shift, self.scale, self.has_missing)
        return x.to(self.dtype)


class Carry(NamedTuple):
    """What most compiled functions are given at every step."""

    stack: Stack
    data: DeviceDataset


def as_given(stack: Stack, x: Tensor, y: Tensor | None = None) -> DeviceDataset:
    """Take x [rows, in] unscaled, and y as class indices [rows] or targets [rows, out]."""
    data = DeviceDataset(stack.dtype, _table(x))
    if y is None:
        return data
    if y.ndim == 2:
        return data._replace(targets=_table(y))
    classes = stack.upload(np.arange(stack.shared_model.sizes[-1]).reshape(1, -1, 1))
    return data._replace(labels=_table(y.to(stack.dtype)[:, None]), classes=stack.engine.hold(classes))


def of_splits(stack: Stack, dataset: Dataset, splits: Sequence[Split]) -> DeviceDataset:
    """Take a data set, which each group of runs scales as its split says."""
    x = torch.from_numpy(dataset.x).to(stack.device)
    y = torch.from_numpy(dataset.y).to(stack.device)
    data = as_given(stack, x, y)._replace(has_missing=dataset.has_missing, score=dataset.info.score)
    shift = np.stack([split.shift for split in splits])
    scale = np.stack([split.scale for split in splits])
    data = with_scaling(stack, data, None if dataset.white else shift, scale)
    if y.ndim == 1:
        return data
    return data._replace(
        target_mean=_held_columns(stack, np.stack([split.target_mean for split in splits])),
        target_std=_held_columns(stack, np.stack([split.target_std for split in splits])),
    )


def with_scaling(
    stack: Stack, data: DeviceDataset, shift: np.ndarray | None, scale: np.ndarray
) -> DeviceDataset:
    """Add the inputs' scaling [groups, in]. Pixels have no shift, and need no float64 to be scaled."""
    if shift is None:
        return data._replace(scale=_held_columns(stack, scale, stack.dtype))
    return data._replace(shift=_held_columns(stack, shift), scale=_held_columns(stack, scale))


def _held_columns(stack: Stack, values: np.ndarray, dtype: torch.dtype = torch.float64) -> Tensor:
    return stack.engine.hold(stack.upload(values[..., None], dtype))


def _table(rows: Tensor) -> Tensor:
    """Turn [rows, values] into [1, values, rows], so that each example is a column. Nothing is copied."""
    return rows.contiguous().T[None]
