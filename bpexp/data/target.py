"""The target: which column it is, and whether it holds classes or values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bpexp.data.cells import Categories, checked, matched, merged, present, read_numbers, spellings, text
from bpexp.data.dataset import Target
from bpexp.data.features import RESPELLED, Input, LeftOut
from bpexp.data.info import Label, Notation
from bpexp.data.table import Table
from bpexp.data.wording import brief, some
from bpexp.errors import InputError

MAX_CLASSES = 1000
FEW_CLASSES = 20  # whole numbers with no more values than this are classes
_TARGET_NAME = r"(?i)^(target|label|class|classe|species|outcome|diagnosis|survived|标签|类别)(es|s)?$"


def guess_target(table: Table, columns: dict[int, Input | LeftOut]) -> int:
    """The last column, if nothing speaks against it."""
    last = max(columns)
    usable = {index: column for index, column in columns.items() if not isinstance(column, LeftOut)}
    classes = {index: number for index, column in usable.items() if (number := _class_count(column))}
    objection = _objection(table, columns, classes)
    if objection is None:
        return last
    varied = [index for index, column in usable.items() if not _constant(column)]
    likely = sorted({*classes.keys() & varied, *varied[:1], *varied[-1:]})
    kinds = {index: f"{classes[index]} classes" if index in classes else "regression" for index in likely}
    candidates = [f"{table.header[index] or index} ({kind})" for index, kind in kinds.items()]
    raise InputError(
        f"which column of {table.source} is the target? It may not be the last: {objection}.\n"
        f"Set data.target to its name, or its number from 0. Candidates: {some(candidates, 12) or 'none'}."
    )


def _objection(table: Table, columns: dict[int, Input | LeftOut], classes: dict[int, int]) -> str | None:
    last, column = max(columns.items())
    if re.match(_TARGET_NAME, table.names[last]) or table.names[last] in ("y", "Y"):
        return None
    if isinstance(column, LeftOut):
        return f"that column is {column.reason}"
    if _constant(column):
        return "that column never varies"
    if named := [table.names[index] for index in columns if re.match(_TARGET_NAME, table.names[index])]:
        return f"another is called {named[0]!r}"
    if (column.codes < 0 if isinstance(column, Categories) else np.isnan(column)).any():
        return "that column has empty cells"
    first = min(index for index in columns if not isinstance(columns[index], LeftOut))
    worded = [index for index in classes if isinstance(columns[index], Categories)]
    if last not in classes:
        rivals = [first] if first in classes else worded
    else:
        fewer = first != last and first in classes and classes[first] <= classes[last]
        rivals = [first] if fewer or (first in worded and last not in worded) else []
    return f"{brief(table.names[rivals[0]])} looks more like classes" if rivals else None


def _constant(column: Input) -> bool:
    return not isinstance(column, Categories) and bool(np.fmin.reduce(column) == np.fmax.reduce(column))


def _class_count(column: Input) -> int:
    """How many classes a column holds; 0 if it holds values."""
    if isinstance(column, Categories):
        return len(column.names)
    if (column > np.floor(column)).any():
        return 0
    values, rows = np.unique(column[~np.isnan(column)], return_counts=True)
    few = len(values) <= min(FEW_CLASSES, max(2, rows.sum() / 2))
    # Many classes give themselves away as consecutive codes of about the same frequency.
    coded = len(values) <= MAX_CLASSES and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return len(values) if few or (coded and rows.min() >= max(5, rows.max() / 2)) else 0


def labelled(table: Table, columns: Sequence[int], notation: Notation) -> np.ndarray:
    """Which rows have a target."""
    rows = np.ones(table.rows, dtype=bool)
    for column in columns:
        numbers = read_numbers(table.columns[column], notation)
        all_numbers = not len(numbers.unreadable) and not np.isnan(numbers.values).all()
        rows &= ~np.isnan(numbers.values) if all_numbers else present(table.columns[column], notation)
    if not rows.any():
        raise InputError(
            f"no row of {table.source} has a value for {some([table.names[c] for c in columns])}."
        )
    return rows


def read_target(table: Table, columns: Sequence[int], task: str, notation: Notation) -> Target:
    """The target of a table whose rows all have one."""
    names = tuple(table.names[column] for column in columns)
    if len(columns) > 1 and task == "classification":
        raise InputError(f"classes come from one column, but {len(columns)} were given: {some(names)}.")
    if len(columns) > 1 or task == "regression":
        return Target(names, _values(table, columns, notation))
    target = _single_target(table, columns[0], task == "classification", notation)
    if len(target.classes) > min(MAX_CLASSES, max(FEW_CLASSES, table.rows / 2)):
        raise InputError(
            f"the target {names[0]!r} has {len(target.classes):,} different values in {table.rows:,} rows: "
            "too many for classes.\nChoose another target or, for numbers, set data.task=regression."
        )
    return target


def target_like(known: Target, table: Table, columns: Sequence[int], notation: Notation) -> np.ndarray:
    """The target of a test table, in the classes of the training table."""
    if not known.classes:
        return _values(table, columns, notation)
    y = matched(spellings(table.columns[columns[0]], notation), [str(label) for label in known.classes]).codes
    if len(strangers := np.flatnonzero(y == len(known.classes))):
        problem = f"is not a class of the training rows.\nThose have: {some(known.classes)}."
        raise table.cell_error(strangers[0], columns[0], problem)
    return y


def _values(table: Table, columns: Sequence[int], notation: Notation) -> np.ndarray:
    attempts = {column: read_numbers(table.columns[column], notation) for column in columns}
    y = np.stack([checked(numbers, table, column) for column, numbers in attempts.items()], axis=1)
    for row, index in np.argwhere(np.isnan(y))[:1]:
        raise table.cell_error(row, columns[index], "is not a number.\nCorrect it or empty the cell.")
    return y


def _single_target(table: Table, column: int, insist: bool, notation: Notation) -> Target:
    """Classes, labelled as the user wrote them, if the column looks like classes or the user insists."""
    cells, names = table.columns[column], (table.names[column],)
    if pa.types.is_dictionary(cells.type):
        cells, insist = cells.cast(cells.type.value_type), True
    if pa.types.is_boolean(cells.type) or pa.types.is_integer(cells.type):
        values = cells.to_numpy()
    elif (numbers := _numeric_target(table, column, insist, notation)) is not None:
        values = numbers
    else:
        found = merged(spellings(cells, notation))
        notes = (RESPELLED.format(some(found.respelled)),) if found.respelled else ()
        return Target(names, found.codes, tuple(found.names), notes)
    if not insist and not _class_count(values.astype(np.float64)):
        return Target(names, values.astype(np.float64)[:, None])
    labels, first_rows, y = np.unique(values, return_index=True, return_inverse=True)
    if table.typed:
        return Target(names, y, tuple(labels.tolist()))
    return Target(names, y, tuple(map(_label, text(cells, []).take(first_rows).to_pylist())))


def _numeric_target(table: Table, column: int, insist: bool, notation: Notation) -> np.ndarray | None:
    """The column as numbers, unless it holds names, even ones like "007"."""
    cells = table.columns[column]
    if pa.types.is_dictionary(cells.type) and not table.typed:  # an ARFF file's {0,1}
        cells = cells.cast(pa.string())
    numbers = read_numbers(cells, notation)
    if pa.types.is_floating(cells.type):
        return checked(numbers, table, column)
    if not numbers.meant or (np.isnan(numbers.values).any() and (insist or not len(numbers.unreadable))):
        return None
    values = checked(numbers, table, column, "If it is a class, set data.task=classification.")
    if insist or _class_count(values):
        names = spellings(cells, notation).names
        if table.typed or any(re.match(r"0\d|\d{16}", name) for name in names):
            return None
    return values


def _label(spelled: str) -> Label:
    """A number where it prints as it was written, else the text."""
    if re.fullmatch(r"-?\d+(\.\d+)?", spelled):
        number = float(spelled) if "." in spelled else int(spelled)
        if str(number) == spelled:
            return number
    return spelled
