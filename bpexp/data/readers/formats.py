"""A file as a table or as named arrays, by its extension."""

import lzma
import re
import zipfile
import zlib
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import pyarrow as pa
import python_calamine
from pyarrow.json import ReadOptions, read_json

from bpexp.data.info import Layout
from bpexp.data.options import DataOptions
from bpexp.data.readers.array_files import Arrays, read_mat, read_numpy
from bpexp.data.readers.delimited import decode, read_arff, read_delimited
from bpexp.data.readers.header import SAMPLE_ROWS, find_top
from bpexp.data.readers.packed import unpacked
from bpexp.data.table import Table, from_arrow, from_python
from bpexp.data.wording import some
from bpexp.errors import InputError, unknown

_FOREIGN = (
    r"\.(json|xml|html?|ya?ml|toml|md|tex|pdf|docx?|pkl|pickle|joblib|pth?|h5|hdf5?|nc|feather|arrow|orc|avro"
    r"|sav|dta|sas7bdat|rds|rdata|rda|db|sqlite3?|sql|libsvm|numbers|tar|tgz|7z|rar|zst|zip|gz|png|jpe?g)"
)
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
    python_calamine.CalamineError,
)
_LAYOUT_KEYS = ("delimiter", "header", "skip_rows", "sheet")  # needless where a format names its columns


def read_file(path: Path, options: DataOptions, expected: Layout) -> Table | Arrays:
    """Read a file. `expected` has whatever is known of its columns already."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"no such file: {path}")
    try:
        extension, content = unpacked(path)
        return _parse(str(path), extension, content, options, expected)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _parse(
    source: str, extension: str, content: bytes, options: DataOptions, expected: Layout
) -> Table | Arrays:
    if re.fullmatch(_FOREIGN, extension):
        raise InputError(f"{source}: bpexp doesn't read {extension} files. Save the table as CSV or Parquet.")
    match extension:
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            options.refuse(("delimiter", "encoding"), source)
            return _read_sheet(source, content, options, expected)
        case ".jsonl" | ".ndjson" | ".arff":
            options.refuse(_LAYOUT_KEYS, source)
            text, _ = decode(source, content, options.encoding, expected.notation.encoding)
            if extension == ".arff":
                return read_arff(source, text)
            reading = ReadOptions(use_threads=False, block_size=1 << 24)
            return from_arrow(source, read_json(pa.BufferReader(text), reading))
        case ".parquet" | ".pq":
            from pyarrow.parquet import ParquetFile

            options.refuse((*_LAYOUT_KEYS, "encoding"), source)
            return from_arrow(source, ParquetFile(pa.BufferReader(content)).read(use_threads=False))
        case ".npy" | ".npz" | ".mat":
            options.refuse((*_LAYOUT_KEYS, "encoding"), source)
            arrays = read_mat(source, content) if extension == ".mat" else read_numpy(source, content)
            if len(arrays) == 1:  # a table without a header
                return replace(from_python(source, *arrays.values()), typed=False)
            return arrays
    options.refuse(("sheet",), source)
    return read_delimited(source, content, options, expected)


def _read_sheet(source: str, content: bytes, options: DataOptions, expected: Layout) -> Table:
    with python_calamine.CalamineWorkbook.from_filelike(BytesIO(content)) as book:
        sheets = book.sheet_names
        sheet = _chosen_sheet(sheets, options.sheet)
        grid = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
    first_number = (options.skip_rows or 0) + 1
    numbers = [number for number in range(first_number, len(grid) + 1) if set(grid[number - 1]) != {""}]
    if not numbers:
        raise InputError(f"sheet {sheet!r} of {source} is empty. Its sheets (data.sheet): {some(sheets)}.")
    margin = 0
    while all(grid[number - 1][margin] == "" for number in numbers):
        margin += 1
    rows = [list(map(_cell_text, grid[number - 1][margin:])) for number in numbers]

    names, first, notes = find_top(source, rows[:SAMPLE_ROWS], options.header, expected)
    if len(sheets) > 1:
        source = f"{source} (data.sheet={sheet})"
        notes = (f"Read sheet {sheet!r}, of {some(sheets)} (data.sheet).", *notes)
    columns = [pa.chunked_array([column]) for column in zip(*rows[first:], strict=True)]
    return Table(source, names, columns, lambda row: f"row {numbers[first + row]}", typed=False, notes=notes)


def _chosen_sheet(sheets: list[str], wanted: object) -> str:
    if wanted is None:
        return sheets[0]
    if str(wanted) in sheets:
        return str(wanted)
    if str(wanted).isdecimal() and int(str(wanted)) < len(sheets):
        return sheets[int(str(wanted))]
    raise unknown("data.sheet", wanted, sheets)


def _cell_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
