"""Data whose inputs and targets come as separate arrays or DataFrames."""

from dataclasses import replace
from typing import Any

import numpy as np

from bpexp.data.cells import LARGEST
from bpexp.data.dataset import Pair, RawData
from bpexp.data.encode import require_same_axes
from bpexp.data.features import missing_note
from bpexp.data.info import Layout, Notation
from bpexp.data.options import DataOptions
from bpexp.data.sampling import Structure
from bpexp.data.table import Table, as_array, as_matrix, from_python
from bpexp.data.tabular import from_table
from bpexp.data.target import labelled, read_target, target_like
from bpexp.data.wording import count
from bpexp.errors import InputError


def from_pairs(x: Any, y: Any, options: DataOptions, given: dict[str, Pair]) -> RawData:
    """Use numbers as they are, and read anything else as a table. `given` may have "val", then "test"."""
    names_a_column = options.group is not None or options.order_column is not None
    if not hasattr(x, "iloc") and not names_a_column and as_matrix("x", x).dtype.kind in "biuf":
        return from_numbers(x, y, options, given)

    inputs = _input_table("x", x)
    targets = _target_table("y", y, inputs.rows, options.task)
    table = _joined("the data", (x, y), inputs, targets)
    given_tables = {}
    for part, pair in given.items():
        part_inputs = _input_table(f"the {part} x", pair[0])
        part_targets = _given_target_table(part, pair[1], part_inputs.rows, options.task, targets)
        if not any(part_inputs.header):
            _require_width(part, "x", len(part_inputs.columns), len(inputs.columns))
            part_inputs = replace(part_inputs, header=inputs.names)
        given_tables[part] = _joined(f"the {part} data", pair, part_inputs, part_targets)
    target_columns = list(range(len(inputs.columns), len(table.columns)))
    return from_table(table, options, target_columns, given_tables)


def from_numbers(x: Any, y: Any, options: DataOptions, given: dict[str, Pair]) -> RawData:
    axes = as_array("x", x).shape[1:]
    inputs = _finite("x", x)
    is_image = inputs.dtype == np.uint8 and len(axes) > 1
    table = _target_table("y", y, len(inputs), options.task)
    columns = range(len(table.columns))
    kept = labelled(table, columns, Notation())
    target = read_target(table.keep(kept), columns, options.task, Notation())
    # One-hot rows that each name another class, as in an encoder, leave none to set aside.
    truth_table = not given and len(target.classes) == len(target.y) and as_matrix("y", y).shape[1] > 1

    given_rows = {"val": 0, "test": 0}
    for part, (part_x, part_y) in given.items():
        part_inputs = _finite(f"the {part} x", part_x)
        _require_width(part, "x", part_inputs.shape[1], inputs.shape[1])
        require_same_axes(f"the {part} x", as_array("x", part_x).shape[1:], axes)
        part_table = _given_target_table(part, part_y, len(part_inputs), options.task, table)
        part_kept = labelled(part_table, columns, Notation())
        part_target = target_like(target, part_table.keep(part_kept), columns, Notation())
        inputs = np.concatenate([inputs, part_inputs])
        kept = np.concatenate([kept, part_kept])
        target = replace(target, y=np.concatenate([target.y, part_target]))
        given_rows[part] = len(part_target)

    notes = []
    if missing := np.isnan(inputs).sum():
        notes.append(missing_note(f"{missing:,}", options))
    if skipped := int((~kept).sum()):
        notes.append(f"Skipped {count(skipped, 'row')} without a target.")
        inputs = inputs[kept]
    widened = not is_image and _too_narrow_for_its_mean(inputs)
    narrow = widened or (is_image and not isinstance(x, np.ndarray))
    return RawData(
        inputs.astype(np.float64) if widened else inputs,
        target,
        Layout.numbered("x", inputs.shape[1], *target.names),
        Structure(given_rows["val"], given_rows["test"], truth_table=truth_table),
        white=255 if is_image else None,
        axes=axes if len(axes) > 1 else (),
        notes=tuple(notes),
        narrow_x=inputs if narrow else None,
    )


def _finite(name: str, values: Any) -> np.ndarray:
    x = as_matrix(name, values)
    if x.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must hold numbers, not {x.dtype}. Save a table with text as CSV or Parquet."
        )
    if x.dtype not in (np.uint8, np.float32, np.float64):
        x = x.astype(np.float64)
    huge = np.argwhere((x > LARGEST) | (x < -LARGEST))
    if len(huge):
        row, column = huge[0]
        raise InputError(
            f"{name}[{row}, {column}] is {x[row, column]}: infinite, or beyond {LARGEST:g}.\n"
            "Correct it, or make it NaN to have it imputed."
        )
    return x


def _too_narrow_for_its_mean(x: np.ndarray) -> bool:
    if x.dtype != np.float32:
        return x.dtype == np.uint8
    high = np.fmax.reduce(x)
    spread = high - np.fmin.reduce(x)
    return bool(((spread > 0) & (np.spacing(np.abs(high)) > 1e-3 * spread)).any())


def _input_table(name: str, x: Any) -> Table:
    """Read the inputs as a table. A DataFrame's index of dates becomes a column, which may order the rows."""
    table = from_python(name, x)
    if not hasattr(x, "iloc") or x.index.inferred_type not in ("datetime64", "date", "period"):
        return table
    index_name = str(x.index.name or "index")
    if index_name in table.names or not any(table.header):
        return table
    dates = from_python(name, x.index.astype(str).to_numpy())
    return replace(table, header=[*table.header, index_name], columns=[*table.columns, *dates.columns])


def _target_table(name: str, y: Any, rows: int, task: str) -> Table:
    """Read the target as a table. One-hot rows become one column of classes."""
    table = from_python(name, y)
    if table.rows != rows:
        raise InputError(f"{name.removesuffix('y')}x has {count(rows, 'row')}, but y has {table.rows:,}.")
    if len(table.columns) == 1:
        return replace(table, header=[table.header[0] or "target"])
    matrix = as_matrix(name, y)
    if task in ("auto", "classification") and _is_one_hot(matrix):
        labels = np.array(table.names) if any(table.header) else np.arange(len(table.columns))
        classes = from_python(name, labels[matrix.argmax(axis=1)]).columns[0]
        return replace(table, header=["target"], columns=[classes.dictionary_encode()])
    return replace(table, header=[title or f"target{index}" for index, title in enumerate(table.header)])


def _is_one_hot(matrix: np.ndarray) -> bool:
    if matrix.dtype.kind not in "biuf":
        return False
    return bool(np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all())


def _given_target_table(part: str, y: Any, rows: int, task: str, training: Table) -> Table:
    """Read the target of a validation or test set, in the columns of training's."""
    if len(training.columns) > 1:
        task = "regression"  # these rows may be one-hot by chance
    table = _target_table(f"the {part} y", y, rows, task)
    _require_width(part, "y", len(table.columns), len(training.columns))
    if set(table.header) == set(training.header):
        table = replace(table, columns=[table.columns[table.header.index(name)] for name in training.header])
    return replace(table, header=training.header)


def _joined(source: str, pair: Pair, inputs: Table, targets: Table) -> Table:
    if shared := set(inputs.names) & set(targets.header):
        raise InputError(f"x has a column named {shared.pop()!r}, like the target. Drop it, or rename y.")
    x, y = pair
    both_indexed = hasattr(x, "iloc") and hasattr(y, "iloc")
    if both_indexed and not x.index.equals(y.index) and x.index.isin(y.index).all():
        raise InputError("x and y have the same index in different orders. Use y.loc[x.index].")
    return Table(source, [*inputs.header, *targets.header], [*inputs.columns, *targets.columns])


def _require_width(part: str, array: str, width: int, training: int) -> None:
    if width != training:
        raise InputError(
            f"the {part} {array} has {count(width, 'column')}, but the training {array} has {training}."
        )
