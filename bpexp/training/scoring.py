"""A stack's loss, and its accuracy or RMSE, summed over rows."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.metrics import is_right, squared_miss
from bpexp.backprop.parts import ROWS, UNITS
from bpexp.backprop.passes import predict
from bpexp.engine.loops import Call, Loop
from bpexp.engine.native.engine import Native
from bpexp.training.batches import Batches
from bpexp.training.source import Batch, Source
from bpexp.training.stack import Matrices, Stack

_LAYER_VALUES = {"cpu": 1 << 18, "cuda": 1 << 25}  # that the torch engine takes at once


class Totals:
    """Sums over `count` rows, for each run and epoch."""

    def __init__(self, stack: Stack, source: Source, epochs: int, count: int) -> None:
        self.count = count
        self.score = (
            "accuracy" if "labels" in source.held else "rmse" if "target_std" in source.held else None
        )
        self.sums = {
            name: stack.like.new_zeros(stack.runs, epochs, 1, 1, dtype=torch.float64)
            for name in ("loss", self.score)
            if name
        }

    def means(self) -> dict[str, Tensor]:
        """[runs, epochs] by name. An RMSE is in the target's own units."""
        return {name: self.mean(name, total).flatten(1) for name, total in self.sums.items()}

    def mean(self, name: str, total: Any) -> Any:
        return (total / self.count).sqrt() if name == "rmse" else total / self.count


def added(given: Matrices, losses: Any, z: Any, batch: Batch) -> dict[str, Any]:
    """The sums of `Totals`, with one more batch."""
    rows = {"loss": losses.unsqueeze(UNITS)}
    if "accuracy" in given:
        rows["accuracy"] = is_right(z, batch.label, given["classes"])
    if "rmse" in given:
        rows["rmse"] = squared_miss(z.double(), batch.y.double(), given["target_std"])
    weight = given["weight"]
    return {
        name: given[name] + (each * weight).double().sum(ROWS, keepdim=True) for name, each in rows.items()
    }


class Scorer:
    """For rows that the stack doesn't train on."""

    def __init__(self, stack: Stack, source: Source, count: int, batch_rows: int) -> None:
        """It will mostly be given `count` rows, after training on `batch_rows` at a time."""
        self._stack, self._source, self._size = stack, source, rows_at_once(stack, count, batch_rows)
        self.steps = math.ceil(count / self._size)
        steps = stack.runs * (stack.config.epochs + 2) * self.steps
        self._loop = Loop(partial(_score, stack, source), stack.held | source.held, steps)

    def operands(self, rows: np.ndarray, weights: np.ndarray | None = None) -> tuple[dict[str, Tensor], int]:
        """For `rows` [groups, count], and their `weights`, which average 1."""
        batches = Batches(rows.shape[1], self._size, self._stack.like)
        operands = batches.operands(rows[:, None], None if weights is None else weights[:, None])
        return {name: operands[name] for name in ("index", "weight")}, batches.count

    def call(self, operands: dict[str, Tensor], count: int, epochs: int = 1) -> tuple[Call, Totals]:
        totals = Totals(self._stack, self._source, epochs, count)
        return (self._loop, operands | totals.sums), totals

    def __call__(self, rows: np.ndarray, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """[runs] by name, now."""
        call, totals = self.call(*self.operands(rows, weights))
        self._stack.engine.run([call], self._stack.runs)
        return {name: values[:, 0].cpu().numpy() for name, values in totals.means().items()}


def rows_at_once(stack: Stack, count: int, batch_rows: int = 0) -> int:
    """Native code takes the same number in any grid. As many as in training share its kernels."""
    if isinstance(stack.engine, Native):
        return batch_rows if 8 <= batch_rows <= 128 else 64 if count > 32 else 32
    fitting = max(_LAYER_VALUES.get(stack.like.device.type, 1) // (stack.runs * max(stack.sizes)), 64)
    return math.ceil(count / math.ceil(count / fitting))


def _score(stack: Stack, source: Source, given: Matrices) -> dict[str, Any]:
    model, batch = stack.model(given), source.batch(given)
    z = predict(model.layers, stack.params(given), batch.x)
    return added(given, model.loss.rows(z, batch.y), z, batch)
