"""The target: which column it is, and whether it holds classes, values or several labels."""

import re
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bpexp.data.cells import (
    FEW_CLASSES,
    Categories,
    checked,
    matched,
    merged,
    present,
    read_numbers,
    spellings,
    text,
)
from bpexp.data.dataset import Target
from bpexp.data.features import RESPELLED, Input, LeftOut, missing_cells
from bpexp.data.info import Label, Notation
from bpexp.data.table import Table
from bpexp.data.wording import brief, some
from bpexp.errors import InputError

MAX_CLASSES = 1000
_TARGET_NAME = r"(?i)^(target|label|class|classe|species|outcome|diagnosis|survived|标签|类别)(es|s)?$"
_TIME_OF_DAY = r"\d\d?[:.]\d\d[:.]\d\d|\d\d?:\d\d"


def guess_target(table: Table, columns: dict[int, Input | LeftOut]) -> int:
    """Return the last column, if nothing speaks against it."""
    usable = {index: column for index, column in columns.items() if _may_be_the_target(column)}
    classes = {index: number for index, column in usable.items() if (number := _class_count(column))}
    objection = _objection(table, columns, usable, classes)
    if objection is None:
        return max(columns)

    varied = [index for index, column in usable.items() if not _constant(column)]
    likely = [*varied[-1:], *varied[:1], *(index for index in varied if index in classes)]
    candidates = []
    for index in dict.fromkeys(likely):
        kind = f"{classes[index]} classes" if index in classes else "regression"
        candidates.append(f"{table.header[index] or index} ({kind})")
    raise InputError(
        f"which column of {table.source} is the target? It may not be the last: {objection}.\n"
        f"Set data.target to its name, or its number from 0. Candidates: {some(candidates, 12) or 'none'}."
    )


def _may_be_the_target(column: Input | LeftOut) -> TypeGuard[Input]:
    if isinstance(column, Categories):
        return not column.ticks and not all(re.fullmatch(_TIME_OF_DAY, name) for name in column.names)
    return not isinstance(column, LeftOut)


def _objection(
    table: Table, columns: dict[int, Input | LeftOut], usable: dict[int, Input], classes: dict[int, int]
) -> str | None:
    last = max(columns)
    column = columns[last]
    if re.match(_TARGET_NAME, table.names[last]) or table.names[last] in ("y", "Y"):
        return None
    if isinstance(column, LeftOut):
        return f"that column is {column.reason}"
    if _constant(column):
        return "that column never varies"
    for index in columns:
        if re.match(_TARGET_NAME, table.names[index]):
            return f"another is called {table.names[index]!r}"
    if missing_cells(column).any() or (isinstance(column, Categories) and column.ticks):
        return "that column has empty cells"
    if last not in usable:
        return "that column holds times of day"
    rival = _rival(usable, classes)
    return None if rival is None else f"{brief(table.names[rival])} looks more like classes"


def _rival(usable: dict[int, Input], classes: dict[int, int]) -> int | None:
    """Find a column that looks more like classes than the last does."""
    first = min(usable)
    last = max(usable)
    worded = [index for index in classes if isinstance(usable[index], Categories)]
    if last not in classes:
        return first if first in classes else min(worded, default=None)
    has_fewer = first != last and first in classes and classes[first] <= classes[last]
    return first if has_fewer or (first in worded and last not in worded) else None


def _constant(column: Input) -> bool:
    return not isinstance(column, Categories) and bool(np.fmin.reduce(column) == np.fmax.reduce(column))


def _class_count(column: Input) -> int:
    """Count the classes in a column, or return 0 if it holds values."""
    if isinstance(column, Categories):
        return len(column.names)
    if (column > np.floor(column)).any():
        return 0
    values, rows = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) <= min(FEW_CLASSES, max(2, rows.sum() / 2)):
        return len(values)
    # Many classes give themselves away as consecutive codes of about the same frequency.
    coded = len(values) <= MAX_CLASSES and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return len(values) if coded and rows.min() >= max(5, rows.max() / 2) else 0


def labelled(table: Table, columns: Sequence[int], notation: Notation, advice: str = "") -> np.ndarray:
    """Mark the rows that have a target. If none has, the error ends with the `advice`."""
    rows = np.ones(table.rows, dtype=bool)
    for column in columns:
        numbers = read_numbers(table.columns[column], notation)
        all_numbers = not len(numbers.unreadable) and not np.isnan(numbers.values).all()
        rows &= ~np.isnan(numbers.values) if all_numbers else present(table.columns[column], notation)
    if not rows.any():
        names = some([table.names[column] for column in columns])
        raise InputError(f"no row of {table.source} has a value for {names}.\n{advice}".rstrip())
    return rows


def read_target(table: Table, columns: Sequence[int], task: str, notation: Notation) -> Target:
    """Read the target of a table whose rows all have one."""
    names = tuple(table.names[column] for column in columns)
    if task == "multilabel":
        return Target(names, _labels(table, columns, notation), multilabel=True)
    if len(columns) > 1 and task == "classification":
        raise InputError(
            f"classes come from one column, but {len(columns)} were given: {some(names)}.\n"
            "If each is a label that a row may have, set data.task=multilabel."
        )
    if len(columns) > 1 or task == "regression":
        return Target(names, _values(table, columns, notation))

    declared = pa.types.is_dictionary(table.columns[columns[0]].type)  # one-hot, or pandas' categories
    target = _single_target(table, columns[0], declared or task == "classification", notation)
    most = MAX_CLASSES if declared else min(MAX_CLASSES, max(FEW_CLASSES, table.rows / 2))
    if len(target.classes) > most:
        raise InputError(
            f"the target {names[0]!r} has {len(target.classes):,} different values in {table.rows:,} rows: "
            "too many for classes.\nChoose another target or, for numbers, set data.task=regression."
        )
    return target


def target_like(known: Target, table: Table, columns: Sequence[int], notation: Notation) -> np.ndarray:
    """Read the target of a validation or test table, in the classes of the training table."""
    if known.multilabel:
        return _labels(table, columns, notation)
    if not known.classes:
        return _values(table, columns, notation)
    found = spellings(table.columns[columns[0]], notation)
    y = matched(found, [str(label) for label in known.classes]).codes
    strangers = np.flatnonzero(y == len(known.classes))
    if len(strangers):
        problem = f"is not a class of the training rows.\nThose have: {some(known.classes)}."
        raise table.cell_error(strangers[0], columns[0], problem)
    return y


def _values(table: Table, columns: Sequence[int], notation: Notation) -> np.ndarray:
    return np.stack([_numbers(table, column, table.columns[column], notation) for column in columns], axis=1)


def _labels(table: Table, columns: Sequence[int], notation: Notation) -> np.ndarray:
    """Read a matrix from 0 to 1, in which true and yes are 1, and false and no are 0."""
    y = np.empty((table.rows, len(columns)))
    for index, column in enumerate(columns):
        cells = table.columns[column]
        if pa.types.is_string(cells.type):
            cells = pc.replace_substring_regex(cells, r"(?i)^\s*(true|yes)\s*$", "1")
            cells = pc.replace_substring_regex(cells, r"(?i)^\s*(false|no)\s*$", "0")
        values = _numbers(table, column, cells, notation)
        outside = np.flatnonzero((values < 0) | (values > 1))
        if len(outside):
            problem = "is not from 0 to 1, as multilabel targets are.\nScale it, or set data.task=regression."
            raise table.cell_error(outside[0], column, problem)
        y[:, index] = values
    return y


def _numbers(table: Table, column: int, cells: pa.ChunkedArray, notation: Notation) -> np.ndarray:
    values = checked(read_numbers(cells, notation), table, column)
    gaps = np.flatnonzero(np.isnan(values))
    if len(gaps):
        raise table.cell_error(gaps[0], column, "is not a number.\nCorrect it or empty the cell.")
    return values


def _single_target(table: Table, column: int, as_classes: bool, notation: Notation) -> Target:
    """Read classes, labelled as the user wrote them, if told to or if they look so. Else read values."""
    names = (table.names[column],)
    cells = table.columns[column]
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_boolean(cells.type) or pa.types.is_integer(cells.type):
        values = cells.to_numpy()
    elif (numbers := _numeric_target(table, column, as_classes, notation)) is not None:
        values = numbers
    else:
        found = merged(spellings(cells, notation))
        notes = (RESPELLED.format(some(found.respelled)),) if found.respelled else ()
        return Target(names, found.codes, tuple(found.names), notes)

    if not as_classes and not _class_count(values.astype(np.float64)):
        return Target(names, values.astype(np.float64)[:, None])
    labels, first_rows, y = np.unique(values, return_index=True, return_inverse=True)
    if table.typed:
        return Target(names, y, tuple(labels.tolist()))
    written = text(cells, []).take(first_rows).to_pylist()
    return Target(names, y, tuple(map(_label, written)))


def _numeric_target(table: Table, column: int, as_classes: bool, notation: Notation) -> np.ndarray | None:
    """Read the column as numbers, unless it holds names, even ones like "007"."""
    cells = table.columns[column]
    if pa.types.is_dictionary(cells.type) and not table.typed:  # an ARFF file's {0,1}
        cells = cells.cast(pa.string())
    numbers = read_numbers(cells, notation)
    if pa.types.is_floating(cells.type):
        return checked(numbers, table, column)
    if not numbers.meant:
        return None
    # Every row has a target, so a NaN is a word: a class such as "-" or "None", or perhaps a slip.
    has_words = np.isnan(numbers.values).any()
    if has_words and (as_classes or not len(numbers.unreadable)):
        return None
    values = checked(numbers, table, column, "If it is a class, set data.task=classification.")
    if as_classes or _class_count(values):
        names = spellings(cells, notation).names
        if table.typed or any(re.match(r"0\d|\d{16}", name) for name in names):
            return None
    return values


def _label(spelled: str) -> Label:
    """Return a number if it prints as it was written, and else the text."""
    if re.fullmatch(r"-?\d+(\.\d+)?", spelled):
        number = float(spelled) if "." in spelled else int(spelled)
        if str(number) == spelled:
            return number
    return spelled
