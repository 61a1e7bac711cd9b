"""New rows as the inputs of a network that was trained on a data set."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bpexp.data.cells import (
    Categories,
    as_ticks,
    checked,
    filled_width,
    matched,
    read_numbers,
    spellings,
    with_decimal_mark,
    without_units,
)
from bpexp.data.features import Input, input_matrix
from bpexp.data.info import DatasetInfo, Layout, Notation
from bpexp.data.options import DataOptions
from bpexp.data.readers.array_files import inputs_of
from bpexp.data.readers.formats import read_file
from bpexp.data.table import Table, as_array, from_python
from bpexp.data.wording import brief, count, some
from bpexp.errors import InputError

_log = logging.getLogger(__name__)


def encode_new(info: DatasetInfo, source: Any) -> np.ndarray:
    """Return unscaled inputs, [rows, features], with a row for each row of a file, DataFrame or array."""
    return encode_table(info, read_new(info, source))


def encode_table(info: DatasetInfo, table: Table) -> np.ndarray:
    positions = align(table, info.layout, info.targets, info.layout.inputs)
    table, notation = in_training_notation(table, positions, info.layout)
    x = encode(table, positions, info.layout, notation)
    return x.take(info.permutation, axis=1) if info.permutation else x


def read_new(info: DatasetInfo, source: Any) -> Table:
    """Read new rows as a table. An array's rows may be flat or in their shape."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        found = read_file(path, DataOptions("file", str(path)), info.layout)
        if isinstance(found, Table):
            return found
        source = inputs_of(path, found)
    if hasattr(source, "iloc") or len(info.layout.inputs) == 1:
        return from_python("the input", source)
    array = as_array("the input", source)
    axes = info.array_shape or info.shape
    is_one_row = array.size == len(array) or (len(axes) > 1 and _long(array.shape) == _long(axes))
    if is_one_row:
        return from_python("the input", array.reshape(1, -1))
    require_same_axes("the input", array.shape[1:], axes)
    return from_python("the input", array)


def require_same_axes(name: str, axes: tuple[int, ...], training: tuple[int, ...]) -> None:
    """Refuse rows with training's axes in another order, which would flatten to the wrong features."""
    if _long(axes) != _long(training) and sorted(_long(axes)) == sorted(_long(training)):
        raise InputError(
            f"the rows of {name} have the shape {list(axes)}, and training's had {list(training)}. "
            "Transpose them."
        )


def _long(axes: tuple[int, ...]) -> list[int]:
    return [length for length in axes if length > 1]


def in_training_notation(table: Table, positions: dict[str, int], layout: Layout) -> tuple[Table, Notation]:
    """Take training's units off the table, and find how it spells the rest."""
    units = {positions[name]: unit for name, unit in layout.units.items() if name in positions}
    table = without_units(table, units)
    return table, with_decimal_mark(table, layout.notation)


def align(table: Table, layout: Layout, targets: Sequence[str], needed: Sequence[str]) -> dict[str, int]:
    """Find where each needed column is: by name if there is a header, else by position."""
    if any(table.header):
        found = {name: column for name in needed if (column := table.find(name)) is not None}
        if found or layout.named:
            _require_all(table, found, needed)
            return found
    wanted = set(needed)
    without_targets = [name for name in layout.columns if name not in targets]
    for width in (len(table.columns), filled_width(table)):
        for order in (layout.columns, without_targets, layout.inputs):
            if len(order) == width and wanted <= set(order):
                return {name: position for position, name in enumerate(order)}
    raise InputError(
        f"{table.source} has {count(len(table.columns), 'column')}, and no header that names them.\n"
        f"Add one, or give these {len(needed)} in this order: "
        f"{some([name for name in layout.columns if name in wanted], 20)}."
    )


def _require_all(table: Table, found: dict[str, int], needed: Sequence[str]) -> None:
    # Where two names loosely match one column, it belongs to the one that it spells exactly.
    owners = {column: name for name, column in found.items()}
    owners |= {column: name for name, column in found.items() if table.names[column] == name}
    if missing := [name for name in needed if name not in found or owners[found[name]] != name]:
        raise InputError(
            f"{table.source} lacks {count(len(missing), 'column')} that training used: {some(missing)}.\n"
            f"It has: {some(table.names, 20)}."
        )


def encode(table: Table, positions: dict[str, int], layout: Layout, notation: Notation) -> np.ndarray:
    inputs: list[Input] = []
    for name in layout.inputs:
        column = positions[name]
        cells = table.columns[column]
        if name in layout.categories:
            found = matched(spellings(cells, notation), layout.categories[name])
            _warn_of_unseen(table, column, found)
            inputs.append(as_ticks(found) if name in layout.ticks else found)
        else:
            inputs.append(checked(read_numbers(cells, notation), table, column))
    return input_matrix(inputs, table.rows)


def _warn_of_unseen(table: Table, column: int, found: Categories) -> None:
    unseen = np.flatnonzero(found.codes == len(found.names))
    if len(unseen):
        _log.warning(
            "%s: %s with a category that training never saw, such as %r, read as none of the known.",
            brief(table.names[column]),
            count(len(unseen), "row"),
            brief(table.columns[column][int(unseen[0])]),
        )
