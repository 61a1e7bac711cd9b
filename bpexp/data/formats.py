"""A file as a table or as named arrays, by its extension."""

import bz2
import gzip
import lzma
import math
import re
import zipfile
import zlib
from dataclasses import replace
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine
from pyarrow.json import ReadOptions, read_json

from bpexp.data.delimited import decode, read_arff, read_delimited
from bpexp.data.header import SAMPLE_ROWS, find_top
from bpexp.data.info import Layout
from bpexp.data.options import DataOptions
from bpexp.data.sources import from_arrow, from_python
from bpexp.data.table import Table
from bpexp.data.wording import count, some
from bpexp.errors import InputError, unknown

MAX_FILE_BYTES = 1 << 31

Arrays = dict[str, np.ndarray]

_PACKED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FOREIGN = (
    r"\.(json|xml|html?|ya?ml|toml|md|tex|pdf|docx?|pkl|pickle|joblib|pth?|h5|hdf5?|nc|feather|arrow|orc|avro"
    r"|sav|dta|sas7bdat|rds|rdata|rda|db|sqlite3?|sql|libsvm|numbers|tar|tgz|7z|rar|zst|zip|gz|png|jpe?g)"
)
_ERRORS = (OSError, EOFError, ValueError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)


def read_file(path: Path, options: DataOptions, expected: Layout) -> Table | Arrays:
    """`expected` has whatever is known of the columns already."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"no such file: {path}")
    try:
        return _parse(str(path), *_unpacked(path), options, expected)
    except InputError:
        raise
    except (*_ERRORS, lzma.LZMAError, pa.ArrowException, python_calamine.CalamineError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _unpacked(path: Path) -> tuple[str, bytes]:
    """The extension and the content of the file, or of the one that is packed in it."""
    _limit_size(path, path.stat().st_size)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [
                name for name in archive.namelist() if not re.search(r"(^|/)(\.|readme|$)", name.lower())
            ]
            if len(names) != 1:
                raise InputError(
                    f"{path} holds {count(len(names), 'file')}: {some(names)}. Unpack the table."
                )
            name, stream = names[0], archive.open(names[0])
    elif opener := _PACKED.get(path.suffix.lower()):
        name, stream = path.stem, opener(path)
    else:
        return path.suffix.lower(), path.read_bytes()
    with stream, BytesIO() as content:
        while content.write(stream.read(1 << 20)):
            _limit_size(path, content.tell())
        return PurePath(name).suffix.lower(), content.getvalue()


def _limit_size(source: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{source} holds more than the limit of 2 GiB. Use a sample of its rows.")


def _parse(source: str, kind: str, content: bytes, options: DataOptions, expected: Layout) -> Table | Arrays:
    if re.fullmatch(_FOREIGN, kind):
        raise InputError(f"{source}: bpexp doesn't read {kind} files. Save the table as CSV or Parquet.")
    if kind in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        options.refuse(("delimiter", "encoding"), source)
        return _read_sheet(source, BytesIO(content), options, expected)
    if kind not in (".parquet", ".pq", ".jsonl", ".ndjson", ".arff", ".npy", ".npz", ".mat"):
        options.refuse(("sheet",), source)
        return read_delimited(source, content, options, expected)
    options.refuse(("delimiter", "header", "skip_rows", "sheet"), source)
    if kind in (".jsonl", ".ndjson", ".arff"):
        text, _ = decode(source, content, options.encoding, expected.notation.encoding)
        if kind == ".arff":
            return read_arff(source, text)
        return from_arrow(source, read_json(pa.BufferReader(text), ReadOptions(False, 1 << 24)))
    options.refuse(("encoding",), source)
    if kind in (".parquet", ".pq"):
        from pyarrow.parquet import ParquetFile

        return from_arrow(source, ParquetFile(pa.BufferReader(content)).read(use_threads=False))
    arrays = _read_mat(source, BytesIO(content)) if kind == ".mat" else _read_numpy(source, BytesIO(content))
    return arrays if len(arrays) != 1 else replace(from_python(source, *arrays.values()), typed=False)


def _read_sheet(source: str, file: BytesIO, options: DataOptions, expected: Layout) -> Table:
    with python_calamine.CalamineWorkbook.from_filelike(file) as book:
        sheets = book.sheet_names
        by_key = {str(index): name for index, name in enumerate(sheets)} | {name: name for name in sheets}
        name = sheets[0] if options.sheet is None else by_key.get(str(options.sheet))
        if name is None:
            raise unknown("data.sheet", options.sheet, sheets)
        grid = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    rows = {n: row for n, row in enumerate(grid, 1) if n > (options.skip_rows or 0) and set(row) != {""}}
    if not rows:
        raise InputError(f"sheet {name!r} of {source} is empty. Its sheets (data.sheet): {some(sheets)}.")
    margin = next(index for index in range(len(grid[0])) if any(row[index] != "" for row in rows.values()))
    cells, numbers = [list(map(_cell_text, row[margin:])) for row in rows.values()], list(rows)
    names, first, notes = find_top(source, cells[:SAMPLE_ROWS], options.header, expected)
    if len(sheets) > 1:
        source = f"{source} (data.sheet={name})"
        notes = (f"Read sheet {name!r}, of {some(sheets)} (data.sheet).", *notes)
    columns = [pa.chunked_array([column]) for column in zip(*cells[first:], strict=True)]
    return Table(source, names, columns, lambda row: f"row {numbers[first + row]}", False, notes=notes)


def _cell_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _read_numpy(source: str, file: BytesIO) -> Arrays:
    if not zipfile.is_zipfile(file):
        return {"x": np.lib.format.read_array(BytesIO(file.getvalue()), allow_pickle=False)}
    with zipfile.ZipFile(file) as members, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        _limit_size(source, sum(member.file_size for member in members.infolist()))
        return {name.lower(): np.asarray(archive[name]) for name in archive.files}


def _read_mat(source: str, file: BytesIO) -> Arrays:
    from scipy.io import loadmat, matlab, whosmat

    try:
        _limit_size(source, sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)))
        found = loadmat(file, squeeze_me=True)
    except (matlab.MatReadError, NotImplementedError, IndexError, TypeError) as error:
        raise InputError(f"{source} is not a MAT-file of version 7 or below. Save it with -v7.") from error
    return {name.lower(): np.asarray(array) for name, array in found.items() if not name.startswith("__")}
