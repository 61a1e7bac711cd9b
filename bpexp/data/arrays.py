"""From inputs and targets that come as separate arrays to a data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from bpexp.data.builtin import numbered
from bpexp.data.card import Notation
from bpexp.data.cells import LARGEST
from bpexp.data.dataset import Dataset, assemble
from bpexp.data.options import DataOptions
from bpexp.data.sources import as_matrix, from_python
from bpexp.data.table import Table
from bpexp.data.tabular import from_table
from bpexp.data.target import labelled, read_target
from bpexp.data.wording import count
from bpexp.errors import InputError


def load_arrays(x: Any, y: Any, options: DataOptions) -> Dataset:
    """Numbers are used as they are. DataFrames, and arrays with text in them, are read as tables."""
    if not hasattr(x, "iloc") and as_matrix("x", x).dtype.kind in "biuf":
        return load_numbers(x, y, options)
    inputs = from_python("x", x)
    targets = _target_table(y, inputs.rows, options.task)
    if shared := set(inputs.names) & set(targets.header):
        raise InputError(f"x has a column named {shared.pop()!r}, like the target. Drop it, or rename y.")
    if hasattr(x, "iloc") and hasattr(y, "iloc") and _reordered(x.index, y.index):
        raise InputError("x and y have the same index in different orders. Use y.loc[x.index].")
    table = Table("the data", [*inputs.header, *targets.header], [*inputs.columns, *targets.columns])
    return from_table(table, options, list(range(len(inputs.columns), len(table.columns))))


def load_numbers(x: Any, y: Any, options: DataOptions, test_rows: int = 0) -> Dataset:
    """The last `test_rows` rows are a given test set."""
    images = np.ndim(x) > 2 and getattr(x, "dtype", None) == np.uint8
    matrix = _finite(as_matrix("x", x))
    table = _target_table(y, len(matrix), options.task)
    columns = range(len(table.columns))
    rows = labelled(table, columns, Notation())
    target = read_target(table.keep(rows), columns, options.task, Notation())
    notes = []
    if missing := np.isnan(matrix).sum():
        notes.append(f"Missing cells get the mean of the training rows: {missing:,}.")
    if skipped := int((~rows).sum()):
        notes.append(f"Skipped {count(skipped, 'row')} without a target.")
    test_rows = int(rows[len(rows) - test_rows :].sum())
    return assemble(
        options.name,
        matrix[rows] if skipped else matrix,
        target,
        numbered("x", matrix.shape[1], *target.names),
        test_rows=test_rows,
        white=255 if images else None,
        notes=tuple(notes),
    )


def _reordered(index: Any, other: Any) -> bool:
    return not index.equals(other) and bool(index.isin(other).all())


def _finite(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        raise InputError(f"x must hold numbers, not {x.dtype}. Save a table with text as CSV or Parquet.")
    x = x if x.dtype in (np.uint8, np.float32, np.float64) else x.astype(np.float64)
    for row, column in np.argwhere((x > LARGEST) | (x < -LARGEST))[:1]:
        raise InputError(
            f"x[{row}, {column}] is {x[row, column]}: infinite, or beyond {LARGEST:g}.\n"
            "Correct it, or make it NaN to have it imputed."
        )
    return x


def _target_table(y: Any, rows: int, task: str) -> Table:
    table = from_python("y", y)
    if table.rows != rows:
        raise InputError(f"x has {count(rows, 'row')}, but y has {table.rows:,}.")
    if len(table.columns) == 1:
        return replace(table, header=[table.header[0] or "target"])
    matrix = as_matrix("y", y)
    one_hot = (
        matrix.dtype.kind in "biuf" and np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all()
    )
    if one_hot and task != "regression":
        hot = matrix.argmax(axis=1)
        return _target_table(np.array(table.names)[hot] if any(table.header) else hot, rows, task)
    return replace(table, header=[name or f"target{index}" for index, name in enumerate(table.header)])
