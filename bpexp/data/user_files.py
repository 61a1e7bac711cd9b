"""A user's file, and their test file if they give one, as a data set."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bpexp.data.arrays import load_numbers
from bpexp.data.cells import filled_rows, filled_width, text
from bpexp.data.dataset import Dataset
from bpexp.data.formats import read_file
from bpexp.data.info import Layout, Notation
from bpexp.data.named import pairs
from bpexp.data.options import DataOptions, listed
from bpexp.data.table import Table
from bpexp.data.tabular import from_table
from bpexp.errors import InputError

_TOTAL = r"(?i)((grand )?totals?|sum|summe|合计|总计):?"


def load_file(options: DataOptions) -> Dataset:
    path = Path(str(options.path)).expanduser()
    test_path = Path(options.test_path).expanduser() if options.test_path else None
    if test_path and test_path.resolve() == path.resolve():
        raise InputError(
            "data.test_path is the training file itself. Leave it out to have test rows set aside."
        )
    dataset = _load(path, test_path, options)
    pa.default_memory_pool().release_unused()  # the cells' text is several times the size of the data set
    return dataset


def _load(path: Path, test_path: Path | None, options: DataOptions) -> Dataset:
    found = read_file(path, options, Layout(columns=tuple(map(str, listed(options.target)))))
    known = Layout()
    if isinstance(found, Table):
        found = _trimmed(found)
        known = Layout(found.names, notation=Notation(encoding=found.encoding))
    test = read_file(test_path, options, known) if test_path else None
    if isinstance(found, Table) and not isinstance(test, dict):
        targets = found.select("data.target", listed(options.target))
        return from_table(found, options, targets, test and _trimmed(test))
    if isinstance(found, Table) or isinstance(test, Table):
        raise InputError(f"one of {path} and {test_path} is a table, and one holds arrays. Save both alike.")
    options.refuse(("decimal", "drop", "numeric", "categorical", "missing", "group"), path)
    train, own_test = pairs(path, found, options.target)
    given = pairs(test_path, test, options.target)[0] if test_path and test is not None else own_test
    return load_numbers(*train, options, given)


def _trimmed(table: Table) -> Table:
    """The table without what spreadsheets add: empty rows and columns, and a last row of totals."""
    width = filled_width(table)
    table = replace(table, header=table.header[:width], columns=table.columns[:width]).keep(
        filled_rows(table)
    )
    for column in table.columns:
        last = str(column[-1].as_py()).strip()
        if re.fullmatch(_TOTAL, last) and text(column[:-1], [last]).null_count == column[:-1].null_count:
            note = f"Skipped the last row, which is marked {last!r}."
            return replace(table, columns=[cells[:-1] for cells in table.columns], notes=(*table.notes, note))
    return table
