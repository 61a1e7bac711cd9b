"""From inputs and targets that come as separate arrays to a data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from bpexp.data.building import assemble
from bpexp.data.builtin import numbered
from bpexp.data.cells import LARGEST
from bpexp.data.dataset import Dataset, Pair
from bpexp.data.info import Notation
from bpexp.data.options import DataOptions
from bpexp.data.sources import as_matrix, from_python
from bpexp.data.table import Table
from bpexp.data.tabular import from_table
from bpexp.data.target import labelled, read_target, target_like
from bpexp.data.wording import count
from bpexp.errors import InputError


def load_arrays(x: Any, y: Any, options: DataOptions, test: Pair | None = None) -> Dataset:
    """Numbers are used as they are. DataFrames, and arrays that hold text or groups, are read as tables."""
    if not hasattr(x, "iloc") and options.group is None and as_matrix("x", x).dtype.kind in "biuf":
        return load_numbers(x, y, options, test)
    inputs = from_python("x", x)
    targets = _target_table(y, inputs.rows, options.task)
    table = _joined("the data", (x, y), inputs, targets)
    test_table = None
    if test is not None:
        test_inputs = from_python("the test x", test[0])
        test_targets = _test_target_table(test[1], test_inputs.rows, options.task, targets)
        if not any(test_inputs.header):
            _require_width(len(test_inputs.columns), len(inputs.columns))
            test_inputs = replace(test_inputs, header=inputs.names)
        test_table = _joined("the test data", test, test_inputs, test_targets)
    return from_table(table, options, list(range(len(inputs.columns), len(table.columns))), test_table)


def load_numbers(x: Any, y: Any, options: DataOptions, test: Pair | None = None) -> Dataset:
    given = _finite("x", x)
    table = _target_table(y, len(given), options.task)
    columns = range(len(table.columns))
    rows = labelled(table, columns, Notation())
    target = read_target(table.keep(rows), columns, options.task, Notation())
    images, test_rows = given.dtype == np.uint8 and np.ndim(x) > 2, 0
    if test is not None:
        test_x = _finite("the test x", test[0])
        _require_width(test_x.shape[1], given.shape[1])
        test_table = _test_target_table(test[1], len(test_x), options.task, table)
        tested = labelled(test_table, columns, Notation())
        test_y = target_like(target, test_table.keep(tested), columns, Notation())
        given, rows = np.concatenate([given, test_x]), np.concatenate([rows, tested])
        target, test_rows = replace(target, y=np.concatenate([target.y, test_y])), len(test_y)
    notes = []
    if missing := np.isnan(given).sum():
        notes.append(f"Missing cells get the mean of the training rows: {missing:,}.")
    if skipped := int((~rows).sum()):
        notes.append(f"Skipped {count(skipped, 'row')} without a target.")
        given = given[rows]
    # bpexp 0.1 rounded the mean to the data's own type, and took only NumPy's arrays for images.
    widened = not images and _too_narrow_for_its_mean(given)
    return assemble(
        options,
        given.astype(np.float64) if widened else given,
        target,
        numbered("x", given.shape[1], *target.names),
        test_rows=test_rows,
        white=255 if images else None,
        misscaled=given if widened or (images and not isinstance(x, np.ndarray)) else None,
        notes=tuple(notes),
    )


def _too_narrow_for_its_mean(x: np.ndarray) -> bool:
    if x.dtype != np.float32:
        return x.dtype == np.uint8
    low, high = np.fmin.reduce(x), np.fmax.reduce(x)
    return bool(((high > low) & (np.spacing(np.abs(high)) > 1e-3 * (high - low))).any())


def _joined(source: str, pair: Pair, inputs: Table, targets: Table) -> Table:
    if shared := set(inputs.names) & set(targets.header):
        raise InputError(f"x has a column named {shared.pop()!r}, like the target. Drop it, or rename y.")
    if all(hasattr(part, "iloc") for part in pair) and _reordered(pair[0].index, pair[1].index):
        raise InputError("x and y have the same index in different orders. Use y.loc[x.index].")
    return Table(source, [*inputs.header, *targets.header], [*inputs.columns, *targets.columns])


def _require_width(test: int, training: int, what: str = "x") -> None:
    if test != training:
        raise InputError(
            f"the test {what} has {count(test, 'column')}, but the training {what} has {training}."
        )


def _test_target_table(y: Any, rows: int, task: str, training: Table) -> Table:
    table = _target_table(y, rows, task, "the test ")
    _require_width(len(table.columns), len(training.columns), "y")
    if set(table.header) == set(training.header):
        table = replace(table, columns=[table.columns[table.header.index(name)] for name in training.header])
    return replace(table, header=training.header)


def _reordered(index: Any, other: Any) -> bool:
    return not index.equals(other) and bool(index.isin(other).all())


def _finite(name: str, values: Any) -> np.ndarray:
    x = as_matrix(name, values)
    if x.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must hold numbers, not {x.dtype}. Save a table with text as CSV or Parquet."
        )
    x = x if x.dtype in (np.uint8, np.float32, np.float64) else x.astype(np.float64)
    for row, column in np.argwhere((x > LARGEST) | (x < -LARGEST))[:1]:
        raise InputError(
            f"{name}[{row}, {column}] is {x[row, column]}: infinite, or beyond {LARGEST:g}.\n"
            "Correct it, or make it NaN to have it imputed."
        )
    return x


def _target_table(y: Any, rows: int, task: str, which: str = "") -> Table:
    table = from_python(f"{which}y", y)
    if table.rows != rows:
        raise InputError(f"{which}x has {count(rows, 'row')}, but y has {table.rows:,}.")
    if len(table.columns) == 1:
        return replace(table, header=[table.header[0] or "target"])
    matrix = as_matrix("y", y)
    one_hot = (
        matrix.dtype.kind in "biuf" and np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all()
    )
    if one_hot and task != "regression":
        hot = matrix.argmax(axis=1)
        return _target_table(np.array(table.names)[hot] if any(table.header) else hot, rows, task, which)
    return replace(table, header=[name or f"target{index}" for index, name in enumerate(table.header)])
