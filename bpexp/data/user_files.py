"""A user's file, and their test file if they give one."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bpexp.data.arrays import from_numbers
from bpexp.data.cells import filled_rows, filled_width, text
from bpexp.data.dataset import RawData
from bpexp.data.info import Layout, Notation
from bpexp.data.options import DataOptions, listed
from bpexp.data.readers.array_files import Arrays, given_pairs, training_pair
from bpexp.data.readers.formats import read_file
from bpexp.data.table import Table
from bpexp.data.tabular import from_table
from bpexp.errors import InputError

_TOTAL = r"(?i)((grand )?totals?|sum|summe|合计|总计):?"


def from_files(options: DataOptions) -> RawData:
    path = Path(str(options.path)).expanduser()
    test_path = Path(options.test_path).expanduser() if options.test_path else None
    if test_path and test_path.resolve() == path.resolve():
        raise InputError(
            "data.test_path is the training file itself. Leave it out to have test rows set aside."
        )
    found = read_file(path, options, Layout(columns=tuple(map(str, listed(options.target)))))
    if isinstance(found, Table):
        raw = _from_tables(_trimmed(found), test_path, options)
    else:
        raw = _from_arrays(path, found, test_path, options)
    del found
    pa.default_memory_pool().release_unused()  # the cells' text is several times the size of the data set
    return raw


def _from_tables(table: Table, test_path: Path | None, options: DataOptions) -> RawData:
    given = {}
    if test_path:
        test = read_file(test_path, options, Layout(table.names, notation=Notation(encoding=table.encoding)))
        if not isinstance(test, Table):
            raise InputError(f"{table.source} is a table, and {test_path} holds arrays. Save both alike.")
        given["test"] = _trimmed(test)
    return from_table(table, options, table.select("data.target", listed(options.target)), given)


def _from_arrays(path: Path, arrays: Arrays, test_path: Path | None, options: DataOptions) -> RawData:
    options.refuse(("decimal", "drop", "numeric", "categorical", "missing", "group"), path)
    if options.order_column is not None:
        raise InputError(f"data.order means nothing for {path}. Leave it out.")
    x, y = training_pair(path, arrays, options.target)
    given = given_pairs(arrays)
    if test_path:
        test = read_file(test_path, options, Layout())
        if isinstance(test, Table):
            raise InputError(f"{test_path} is a table, and {path} holds arrays. Save both alike.")
        given["test"] = training_pair(test_path, test, options.target)
    return from_numbers(x, y, options, given)


def _trimmed(table: Table) -> Table:
    """Take off what spreadsheets add: empty rows and columns, and a last row of totals."""
    width = filled_width(table)
    table = table.keep(filled_rows(table))
    table = replace(table, header=table.header[:width], columns=table.columns[:width])
    for column in table.columns:
        last = str(column[-1].as_py()).strip()
        if not re.fullmatch(_TOTAL, last):
            continue
        above = column[:-1]
        occurs_above = text(above, [last]).null_count > above.null_count
        if not occurs_above:
            note = f"Skipped the last row, which is marked {last!r}."
            return replace(table, columns=[cells[:-1] for cells in table.columns], notes=(*table.notes, note))
    return table
