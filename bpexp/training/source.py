"""The data on the device: one unscaled copy, from which each group of runs fetches and scales its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.data.dataset import Dataset, Split, scaled
from bpexp.engine.loops import columns
from bpexp.training.stack import Matrices, Stack


class Batch(NamedTuple):
    x: Any
    y: Any
    label: Any
    """[1, rows], or None if the targets are values."""


class Source:
    def __init__(self, stack: Stack, x: Tensor, y: Tensor | None, has_missing: bool = False) -> None:
        """x is [rows, in], and y class indices [rows] or targets [rows, out]."""
        self._stack, self._has_missing = stack, has_missing
        self.held = {"inputs": _table(x)}
        if y is not None and y.ndim == 1:
            classes = torch.arange(stack.sizes[-1], device=y.device).to(stack.like).view(1, -1, 1)
            self.held |= {"labels": _table(y.to(stack.like)[:, None]), "classes": stack.engine.hold(classes)}
        elif y is not None:
            self.held["targets"] = _table(y)

    @classmethod
    def of(cls, stack: Stack, data: Dataset, splits: Sequence[Split]) -> Self:
        x, y = (torch.from_numpy(array).to(stack.like.device) for array in (data.x, data.y))
        source = cls(stack, x, y, data.has_missing)
        names = ("shift", "scale", "target_mean", "target_std")[: 4 if data.info.regression else 2]
        by_group = {name: np.stack([getattr(split, name) for split in splits]) for name in names}
        source.scale(bool(data.white), **by_group)
        return source

    def scale(self, pixels: bool, **by_group: np.ndarray) -> None:
        """`pixels` have no shift, and lose nothing by being scaled in the network's own dtype."""
        like = self._stack.like
        for name, values in by_group.items():
            if not (pixels and name == "shift"):
                dtype = like.dtype if pixels and name == "scale" else torch.float64
                column = torch.from_numpy(values[..., None]).to(like.device, dtype)
                self.held[name] = self._stack.engine.hold(column)

    def inputs(self, given: Matrices) -> Any:
        """Those of the rows `given["index"]`."""
        x, dtype = columns(given["inputs"], given["index"]), self._stack.like.dtype
        if "scale" in given:
            x = x if "shift" in given else x.to(dtype)
            x = scaled(x, given.get("shift"), given["scale"], self._has_missing)
        return x.to(dtype)

    def batch(self, given: Matrices) -> Batch:
        x = self.inputs(given)
        if "labels" in given:
            label = columns(given["labels"], given["index"])
            return Batch(x, (label == given["classes"]).to(x.dtype), label)
        y = columns(given["targets"], given["index"])
        if "target_mean" in given:
            y = (y - given["target_mean"]) / given["target_std"]
        return Batch(x, y.to(x.dtype), None)


def _table(rows: Tensor) -> Tensor:
    return rows.contiguous().T[None]
