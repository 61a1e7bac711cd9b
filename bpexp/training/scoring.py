"""Weighted means over rows: the loss, the accuracy or RMSE, and any other value that a row has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bpexp.backprop.metrics import is_right, labels_right, squared_miss
from bpexp.backprop.model import Model
from bpexp.backprop.parts import ROWS, UNITS, Tensors
from bpexp.engine.loops import Call
from bpexp.engine.native.engine import Native
from bpexp.training.batches import Batches, Rows
from bpexp.training.device_dataset import Carry, DeviceDataset, Examples
from bpexp.training.scan import Scan
from bpexp.training.stack import Stack

_LAYER_VALUES = {"cpu": 1 << 18, "cuda": 1 << 25}  # that the torch engine takes at once


class Summing(NamedTuple):
    rows: Rows
    sums: Tensors
    """Each is [runs, epochs, values, 1], in float64."""


RowValues = Callable[[Carry, Examples], Tensors]
"""It returns some values for each of a batch's rows, by name, as [values, rows]."""


def scores(model: Model, data: DeviceDataset, z: Any, examples: Examples) -> Tensors:
    """Return each row's loss, and its accuracy or its squared error."""
    values = {"loss": model.loss.rows(z, examples.y).unsqueeze(UNITS)}
    if data.score == "rmse":
        outputs = model.output_units.forward(z)
        values["rmse"] = squared_miss(outputs.double(), examples.y.double(), data.target_std)
    elif data.score == "accuracy" and examples.label is None:
        values["accuracy"] = labels_right(model.output_units.forward(z), examples.y)
    elif data.score == "accuracy":
        values["accuracy"] = is_right(z, examples.label, data.classes)
    return values


def added(sums: Tensors, values: Tensors, weight: Any) -> Tensors:
    """Return the sums with one more batch of rows in them."""
    return {name: sums[name] + (values[name] * weight).double().sum(ROWS, keepdim=True) for name in sums}


def mean(name: str, total: Any, count: int) -> Any:
    """Turn a sum over `count` rows into their score. An RMSE is in the target's own units."""
    return (total / count).sqrt() if name == "rmse" else total / count


def means(sums: Tensors, count: int) -> Tensors:
    """Return the scores as [runs, epochs]."""
    return {name: mean(name, total, count).flatten(1) for name, total in sums.items()}


def score_names(data: DeviceDataset) -> list[str]:
    return ["loss", data.score] if data.score else ["loss"]


class Scorer:
    """It adds up `row_values` over rows that the stack doesn't train on."""

    def __init__(
        self, carry: Carry, row_values: RowValues, heights: dict[str, int], size: int, expected_steps: int
    ) -> None:
        """`heights` says how many values a row has under each name. Rows are taken `size` at a time."""
        self.stack = carry.stack
        self.size = size
        self._heights = heights
        self._scan = Scan(partial(_add_batch, row_values), carry, self.stack.runs * expected_steps)

    def batches(self, indices: np.ndarray, weights: np.ndarray | None = None) -> Rows:
        """Cut the rows `indices` [groups, count] into batches. Their `weights` average 1."""
        batches = Batches(indices.shape[1], self.size, self.stack.dtype, self.stack.device)
        rows = batches.cut(indices[:, None], None if weights is None else weights[:, None])
        return Rows(rows.indices, rows.weight)

    def call(self, rows: Rows, epochs: int = 1) -> tuple[Call, Tensors]:
        """Return the call that follows each of so many epochs, and the sums that it will fill."""
        sums = {name: self.stack.zeros(epochs, height, 1) for name, height in self._heights.items()}
        return self._scan.over(Summing(rows, sums)), sums

    def sums(self, rows: Rows) -> Tensors:
        """Add the values up now."""
        call, sums = self.call(rows)
        self.stack.engine.run([call], self.stack.runs)
        return sums

    def scores(self, indices: np.ndarray, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return each run's scores on these rows, now."""
        found = means(self.sums(self.batches(indices, weights)), indices.shape[1])
        return {name: values[:, 0].cpu().numpy() for name, values in found.items()}


def new_scorer(carry: Carry, count: int, batch_rows: int) -> Scorer:
    """Prepare to score `count` rows after every epoch of training on `batch_rows` at a time."""
    size = rows_at_once(carry.stack, count, batch_rows)
    expected_steps = (carry.stack.config.epochs + 2) * math.ceil(count / size)
    return Scorer(carry, _predicted_scores, dict.fromkeys(score_names(carry.data), 1), size, expected_steps)


def rows_at_once(stack: Stack, count: int, batch_rows: int = 0) -> int:
    """Choose how many rows to predict at a time. Native code takes the same number in any grid."""
    if isinstance(stack.engine, Native):
        if 8 <= batch_rows <= 128:  # so that it shares training's kernels
            return batch_rows
        return 64 if count > 32 else 32
    structure = stack.shared_model.structure
    widest = max(structure.sizes[0], *(slot.units for slot in structure.slots))
    fitting = max(_LAYER_VALUES[stack.device.type] // (stack.runs * widest), 64)
    return math.ceil(count / math.ceil(count / fitting))


def _predicted_scores(carry: Carry, examples: Examples) -> Tensors:
    model = carry.stack.model
    z = model.predict(carry.stack.scored_params, examples.x)
    return scores(model, carry.data, z, examples)


def _add_batch(row_values: RowValues, carry: Carry, inputs: Summing) -> tuple[Carry, Summing]:
    values = row_values(carry, carry.data.fetch(inputs.rows.indices))
    return carry, inputs._replace(sums=added(inputs.sums, values, inputs.rows.weight))
