"""CSV, TSV and columns lined up with spaces. chardet finds the encoding, CleverCSV the delimiter."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import chardet
import clevercsv
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bpexp.data.card import Layout
from bpexp.data.header import SAMPLE_ROWS, Row, find_top
from bpexp.data.options import DELIMITERS, DataOptions
from bpexp.data.table import Table
from bpexp.data.wording import count
from bpexp.errors import InputError

_SAMPLE_BYTES = 20_000
_ENCODING_BYTES = 1 << 22
_BLOCK_BYTES = 1 << 24  # also the longest row
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii")


@dataclass(frozen=True)
class _Text:
    """A file's text in UTF-8, and how it divides into cells."""

    path: Path
    content: bytes
    delimiter: str
    skip: int

    def records(self, strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Each row that isn't an empty line, with the number of its first line."""
        lines = (line.decode() for line in islice(io.BytesIO(self.content), self.skip, None))
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = self.skip + 1
        try:
            for row in reader:
                if len(row) > 1 or "".join(row).strip():
                    yield line, row
                line = self.skip + reader.line_num + 1
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path}, line {line}: this is not UTF-8.\nSet data.encoding.") from error
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {line}: a quote is probably not closed ({error})."
            ) from error


def read_delimited(path: Path, options: DataOptions, layout: Layout) -> Table:
    encoding = options.encoding or _detect_encoding(path, layout.notation.encoding)
    text = _read(path, encoding, options)
    sample = list(islice(text.records(), SAMPLE_ROWS))
    if not any("".join(row).strip() for _, row in sample):
        raise InputError(f"{path} is empty.")
    top = find_top([row for _, row in sample], options.header, layout)
    columns = _parse(text, top.first, sample[top.first][0], len(top.header)) if sample[top.first :] else []

    def locate(row: int) -> str:
        # Read again rather than kept: only an error asks, and the text is as large as the table.
        line, _ = next(islice(_read(path, encoding, options).records(), top.first + row, None))
        return f"line {line}"

    guessed = () if options.encoding or encoding in _UNICODE else (f"Read as {encoding} (data.encoding).",)
    return Table(str(path), top.header, columns, locate, False, encoding, (*guessed, *top.notes))


def _detect_encoding(path: Path, trained_on: str) -> str:
    with path.open("rb") as file:
        start = file.read(2 * _ENCODING_BYTES)  # more than chardet looks at, so it knows of the cut
    # A few rows to predict are too little to tell legacy encodings apart; the training file was not.
    candidates = None if trained_on in _UNICODE else (*_UNICODE, trained_on)
    found = chardet.detect(
        start,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_ENCODING_BYTES,
        prefer_superset=False,
        include_encodings=candidates,
    )["encoding"]
    if found is None:
        raise InputError(f"{path} is not text.\nGive a CSV, TSV, xlsx, Parquet or NPZ file, unpacked.")
    return "utf-8" if found == "ascii" else codecs.lookup(found).name


def _read(path: Path, encoding: str, options: DataOptions) -> _Text:
    content = path.read_bytes()
    try:
        if encoding not in ("utf-8", "utf-8-sig"):  # which Arrow validates as it parses
            content = content.decode(encoding).encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(f"cannot read {path} as {encoding}: {error}.\nSet data.encoding.") from error
    content = content.removeprefix(codecs.BOM_UTF8)
    for old, new in ((b"\r\n", b"\n"), (b"\r", b"\n"), (b"\0", b"")):
        if old[:1] in content:
            content = content.replace(old, new)
    skip = options.skip_rows or 0
    given = DELIMITERS.get(options.delimiter or "", options.delimiter)
    return _Text(path, content, given or _detect_delimiter(content, skip), skip)


def _detect_delimiter(content: bytes, skip: int) -> str:
    lines = islice(io.BytesIO(content), skip, skip + SAMPLE_ROWS)
    sample = b"".join(line for line in lines if line.strip())[:_SAMPLE_BYTES].decode(errors="ignore")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(DELIMITERS.values()))
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    return " " if delimiter == "\t" and _tabs_only_align(sample) else delimiter


def _tabs_only_align(sample: str) -> bool:
    """Whether runs of tabs and spaces part the columns. In a TSV, two tabs would hold an empty cell."""
    lines = sample.splitlines()

    def agreeing(separator: str | None) -> int:
        return max(Counter(len(line.split(separator)) for line in lines).values())

    spaced_numbers = re.match(r"\s*([-+\d.?]+ +){2}[-+\d.?]+\s", sample)
    return agreeing(None) > agreeing("\t") or bool(spaced_numbers)


def _parse(text: _Text, first_record: int, first_line: int, width: int) -> list[pa.ChunkedArray]:
    """The columns of the rows of data, as text."""
    if text.delimiter == " " or f'{text.delimiter} "'.encode() in text.content[:_BLOCK_BYTES]:
        body, delimiter = _rewritten(islice(text.records(), first_record, None)), ","
    else:
        start = sum(map(len, islice(io.BytesIO(text.content), first_line - 1)))
        body, delimiter = pa.py_buffer(text.content)[start:], text.delimiter
    names = [str(index) for index in range(width)]
    try:
        columns = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid as error:
        _check_rows(text, first_record, width)
        raise InputError(f"cannot read {text.path}: {error}") from error
    # Arrow lets a quote that is never closed swallow the rows after it.
    rows_lost = b'"' in text.content and text.content.count(b"\n", 0, -1) + 1 >= first_line + len(columns[0])
    if rows_lost and any(pc.any(pc.match_substring(cells, "\n")).as_py() for cells in columns):
        _check_rows(text, first_record, width)
    return columns


def _rewritten(records: Iterator[tuple[int, Row]]) -> pa.Buffer:
    """The rows as plain CSV: Arrow's parser is much faster, but can't skip spaces after a delimiter."""
    content = io.BytesIO()
    csv.writer(codecs.getwriter("utf-8")(content)).writerows(row for _, row in records)
    return pa.py_buffer(content.getvalue())


def _skip_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _check_rows(text: _Text, first_record: int, width: int) -> None:
    for line, row in islice(text.records(strict=True), first_record, None):
        if len(row) != width:
            name = next((name for name, mark in DELIMITERS.items() if mark == text.delimiter), text.delimiter)
            raise InputError(
                f"{text.path}, line {line}: {count(len(row), 'cell')} where most rows have {width}.\n"
                f"Correct or remove that line, or set data.delimiter if it isn't {name}."
            )
