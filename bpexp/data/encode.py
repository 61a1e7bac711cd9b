"""New rows as the inputs of a network that was trained on a data set."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bpexp.data.cells import checked, filled_width, matched, read_numbers, spellings, with_decimal_mark
from bpexp.data.features import Input, input_matrix
from bpexp.data.formats import read_file
from bpexp.data.info import DatasetInfo, Layout, Notation
from bpexp.data.named import inputs_of
from bpexp.data.options import DataOptions
from bpexp.data.sources import as_matrix, from_python
from bpexp.data.table import Table
from bpexp.data.units import without_units
from bpexp.data.wording import brief, count, some
from bpexp.errors import InputError

_log = logging.getLogger(__name__)


def encode_new(info: DatasetInfo, source: Any) -> np.ndarray:
    """Unscaled inputs, [rows, features], from a path, a DataFrame or an array: a row for each of its rows."""
    table = _new_table(source, info.layout)
    positions = align(table, info.layout, info.targets, info.layout.inputs)
    table, notation = in_training_notation(table, positions, info.layout)
    return encode(table, positions, info.layout, notation)


def in_training_notation(table: Table, positions: dict[str, int], layout: Layout) -> tuple[Table, Notation]:
    """The table without training's units, and how it spells the rest."""
    table = without_units(
        table, {positions[name]: unit for name, unit in layout.units.items() if name in positions}
    )
    return table, with_decimal_mark(table, layout.notation)


def _new_table(source: Any, layout: Layout) -> Table:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        found = read_file(path, DataOptions("file", str(path)), layout)
        if isinstance(found, Table):
            return found
        source = inputs_of(path, found)
    if not hasattr(source, "iloc") and len(layout.inputs) > 1:
        matrix = as_matrix("the input", source)
        source = matrix.T if matrix.shape[1] == 1 else matrix  # a flat list is one row
    return from_python("the input", source)


def align(table: Table, layout: Layout, targets: Sequence[str], needed: Sequence[str]) -> dict[str, int]:
    """Where each needed column is: by name if there is a header, else by position."""
    if any(table.header):
        found = {name: column for name in needed if (column := table.find(name)) is not None}
        if found or layout.named:
            return _complete(table, found, needed)
    wanted = set(needed)
    orders = [layout.columns, [name for name in layout.columns if name not in targets], layout.inputs]
    for width in (len(table.columns), filled_width(table)):
        for order in orders:
            if len(order) == width and wanted <= set(order):
                return {name: position for position, name in enumerate(order)}
    raise InputError(
        f"{table.source} has {count(len(table.columns), 'column')}, and no header that names them.\n"
        f"Add one, or give these {len(needed)} in this order: "
        f"{some([name for name in layout.columns if name in wanted], 20)}."
    )


def _complete(table: Table, found: dict[str, int], needed: Sequence[str]) -> dict[str, int]:
    # Where two names loosely match one column, it belongs to the one that it spells exactly.
    owners = {column: name for name, column in found.items()}
    owners |= {column: name for name, column in found.items() if table.names[column] == name}
    if missing := [name for name in needed if name not in found or owners[found[name]] != name]:
        raise InputError(
            f"{table.source} lacks {count(len(missing), 'column')} that training used: {some(missing)}.\n"
            f"It has: {some(table.names, 20)}."
        )
    return found


def encode(table: Table, positions: dict[str, int], layout: Layout, notation: Notation) -> np.ndarray:
    inputs: list[Input] = []
    for name in layout.inputs:
        column = positions[name]
        if name in layout.categories:
            found = matched(spellings(table.columns[column], notation), layout.categories[name])
            if len(unseen := np.flatnonzero(found.codes == len(found.names))):
                example = brief(table.columns[column][int(unseen[0])])
                message = (
                    "%s: %s with a category that training never saw, such as %r, read as none of the known."
                )
                _log.warning(message, brief(name), count(len(unseen), "row"), example)
            inputs.append(found)
        else:
            inputs.append(checked(read_numbers(table.columns[column], notation), table, column))
    return input_matrix(inputs, table.rows)
