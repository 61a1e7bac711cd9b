"""The rows, initial weights and batch order that all peers train on, as numpy arrays."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload
from bpexp.data.dataset import Dataset
from bpexp.data.info import DatasetInfo
from bpexp.streams import Stream, generator


def initial_weights(workload: Workload, info: DatasetInfo, depth: int, seed: int) -> list[np.ndarray]:
    """Draw each W [out, in] from N(0, 1 / in), as bpexp does. Biases, their last column, start at zero."""
    rng = generator(seed, Stream.WEIGHTS)
    return [
        (rng.standard_normal((outputs, inputs + 1))[:, :-1] * inputs**-0.5).astype(np.float32)
        for inputs, outputs, _ in workload.layers(info, depth)
    ]


def shuffles(workload: Workload, rows: np.ndarray, seed: int) -> np.ndarray:
    """Return `rows` in a new order for each epoch: [epochs, rows]."""
    return generator(seed, Stream.ORDER).permuted(np.tile(rows, (workload.epochs, 1)), axis=1)


def one_hot(dataset: Dataset) -> np.ndarray:
    return np.eye(dataset.info.outputs, dtype=np.float32)[dataset.y]


def scaled_parts(dataset: Dataset, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the scaled inputs and one-hot targets to train on, to validate on and to test on."""
    split = dataset.split(seed)
    y = one_hot(dataset)
    parts = []
    for rows in (split.train, split.val, split.test):
        x = dataset.x[rows].astype(np.float32, copy=False)
        x -= split.shift.astype(np.float32)
        x *= split.scale.astype(np.float32)
        parts.append((x, y[rows]))
    return parts


class Grid(NamedTuple):
    """What a peer needs to train all seeds and settings at once. The arrays are numpy's, torch's or JAX's.

    The data is held once, unscaled. Each seed gathers and scales its own batch, which its runs share.
    """

    x: Any  # [rows, features]
    y: Any  # [rows, outputs]
    shift: Any  # [seeds, 1, features]
    scale: Any  # [seeds, 1, features]
    batches: Any  # [epochs, steps, seeds, batch] row numbers; a short last batch is padded to one shape
    shares: Any  # [steps, batch] each row's share of its batch's mean; 0 for padding
    val: Any  # [seeds, rows]
    test: Any  # [seeds, rows]
    rates: Any  # [settings]
    cross_entropy: Any  # [settings], False for squared error


def make_grid(workload: Workload, dataset: Dataset, seeds: Sequence[int]) -> Grid:
    splits = [dataset.split(seed) for seed in seeds]
    rows = len(splits[0].train)
    batch = workload.batch_size
    steps = ceil(rows / batch)
    order = np.zeros((len(seeds), workload.epochs, steps * batch), np.int32)
    for place, seed in enumerate(seeds):
        order[place, :, :rows] = shuffles(workload, splits[place].train, seed)
    real = (np.arange(steps * batch) < rows).reshape(steps, batch)
    return Grid(
        x=dataset.x if dataset.x.dtype == np.uint8 else dataset.x.astype(np.float32),
        y=one_hot(dataset),
        shift=np.array([[split.shift] for split in splits], np.float32),
        scale=np.array([[split.scale] for split in splits], np.float32),
        batches=order.reshape(len(seeds), workload.epochs, steps, batch).transpose(1, 2, 0, 3).copy(),
        shares=(real / real.sum(axis=1, keepdims=True)).astype(np.float32),
        val=np.array([split.val for split in splits], np.int32),
        test=np.array([split.test for split in splits], np.int32),
        rates=np.array([rate for _, rate in workload.settings], np.float32),
        cross_entropy=np.array([loss == "cross_entropy" for loss, _ in workload.settings]),
    )


def one_run(grid: Grid, seed: int, setting: int | np.ndarray) -> Grid:
    """Pick the run at these places. Given an array of settings, it keeps their axis."""
    by_seed = {name: getattr(grid, name)[seed] for name in ("shift", "scale", "val", "test")}
    by_setting = {name: getattr(grid, name)[setting] for name in ("rates", "cross_entropy")}
    return grid._replace(batches=grid.batches[:, :, seed], **by_seed, **by_setting)


def gather(grid: Grid, rows: Any) -> tuple[Any, Any]:
    """Return the scaled inputs and targets of `rows` [seeds, rows], as [seeds, rows, features or outputs]."""
    return (grid.x[rows] - grid.shift) * grid.scale, grid.y[rows]


def stacked_weights(workload: Workload, info: DatasetInfo, depth: int) -> list[np.ndarray]:
    """Return each layer's first weights as [seeds, 1, out, in]: a seed's settings all start alike."""
    by_seed = [initial_weights(workload, info, depth, seed) for seed in range(workload.seeds)]
    return [np.stack(layer)[:, None] for layer in zip(*by_seed, strict=True)]
