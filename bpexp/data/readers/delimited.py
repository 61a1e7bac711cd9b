"""CSV, TSV, ARFF and columns lined up with spaces. chardet decodes, CleverCSV sniffs, and Arrow parses.

Arrow takes rows of one width and counts no lines, so `csv` looks at the top, and finds a faulty row's line.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from itertools import chain, islice, tee
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from bpexp.data.cells import filled_rows
from bpexp.data.info import Layout
from bpexp.data.options import DELIMITERS, DataOptions
from bpexp.data.readers.header import SAMPLE_ROWS, Row, find_top
from bpexp.data.table import Table
from bpexp.data.wording import count
from bpexp.errors import InputError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii")
_MARKUP = r'(?i)[\s\[]*\{\s*"|\s*<([?!]|html)|@relation'
_LIBSVM_LINE = r"[-+\d.,eE]+(\s+(qid|\d+):[-+\d.eE]+)*\s*(#.*)?"


def read_delimited(source: str, content: bytes, options: DataOptions, expected: Layout) -> Table:
    text, encoding = decode(source, content, options.encoding, expected.notation.encoding)
    skip = options.skip_rows or 0
    sample = "".join(line for line in islice(_lines(text, skip), SAMPLE_ROWS) if line.strip())[:20_000]
    _refuse_other_formats(source, sample)
    delimiter = DELIMITERS.get(options.delimiter or "", options.delimiter) or _delimiter(sample)
    text = _unpadded(text, delimiter, '"')

    top: dict[int, Row] = {}  # by line number
    for line, row in _records(source, text, skip, delimiter=delimiter):
        if len(row) > 1 or not row[0].isspace():
            top[line] = row
        if len(top) == SAMPLE_ROWS:
            break
    names, first, notes = find_top(source, list(top.values()), options.header, expected)
    lines_above = list(top)[first] - 1 if first < len(top) else len(text)
    table = _table(source, names, text, lines_above, delimiter, quote='"', escape=None)
    if not options.encoding and encoding not in _UNICODE:
        notes = (f"Read as {encoding} (data.encoding).", *notes)
    return replace(table, encoding=encoding, notes=notes)


def read_arff(source: str, text: bytes) -> Table:
    """Read Weka's CSV below a line for each column. SciPy's reader fails on quotes, text and accents."""
    text = re.sub(rb"(?m)^[ \t]*%.*", b"", text)
    head, *body = re.split(r"(?im)^[ \t]*@data[ \t]*$", text.decode(), maxsplit=1)
    attributes = re.findall(r"""(?i)@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{?)""", head)
    if not attributes or not body or "\n{" in body[0]:
        raise InputError(f"{source} lacks @attribute and @data lines, or is sparse. Save it as CSV.")
    names = [name.strip("'\"") for name, _ in attributes]
    quote = '"' if re.search(r'[\n,] *"', body[0]) else "'"
    table = _table(source, names, _unpadded(text, ",", quote), head.count("\n") + 1, ",", quote, escape="\\")
    columns = []
    for cells, (_, nominal) in zip(table.columns, attributes, strict=True):
        columns.append(cells.dictionary_encode() if nominal else cells)
    return replace(table, columns=columns)


def decode(source: str, content: bytes, given: str | None, trained_on: str) -> tuple[bytes, str]:
    """Return the content as UTF-8, and the encoding that it had.

    A few rows to predict can't tell legacy encodings apart, so the one that was `trained_on` is preferred.
    """
    found = given
    if not found:
        found = chardet.detect(
            content,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=1 << 22,
            prefer_superset=False,
            include_encodings=None if trained_on in _UNICODE else (*_UNICODE, trained_on),
        )["encoding"]
    if found is None:
        raise InputError(f"{source} is not text. Give it the extension of its format, or save it as CSV.")
    try:
        encoding = given or ("utf-8" if found == "ascii" else codecs.lookup(found).name)
        text = TextIOWrapper(BytesIO(content), encoding).read()
        if text.endswith("\n\n") or not text.endswith("\n"):
            text = text.rstrip("\n") + "\n"
        return text.replace("\0", "").removeprefix("\ufeff").encode(), encoding
    except (UnicodeError, LookupError) as error:
        raise InputError(f"cannot read {source} as {found}: {error}.\nSet data.encoding.") from error


def _refuse_other_formats(source: str, sample: str) -> None:
    if re.match(_MARKUP, sample):
        raise InputError(
            f"{source} is JSON, XML, HTML or ARFF. End its name in .jsonl or .arff, or save it as CSV."
        )
    lines = [line.strip() for line in sample.splitlines()[:5] if not line.startswith("#")]
    has_pairs = re.search(r"\s\d+:(?!\d\d\s)", sample)  # other than times of day
    if has_pairs and all(re.fullmatch(_LIBSVM_LINE, line) for line in lines):
        raise InputError(
            f"{source} is in the LIBSVM (svmlight) format, which bpexp doesn't read.\n"
            "Load it with sklearn.datasets.load_svmlight_file, and save it as CSV or NPZ."
        )


def _delimiter(sample: str) -> str:
    import clevercsv  # which takes a tenth of a second, so not for arrays

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(DELIMITERS.values()))
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    return " " if delimiter == "\t" and _tabs_only_align(sample) else delimiter


def _tabs_only_align(sample: str) -> bool:
    """Tell whether runs of tabs and spaces part the columns, which is no CSV dialect."""

    def agreeing_lines(mark: str | None) -> int:
        widths = Counter(len(line.split(mark)) for line in sample.splitlines())
        return max(widths.values())

    spaced_numbers = re.match(r"\s*([-+\d.?]+ +){2}[-+\d.?]+\s", sample)
    return agreeing_lines(None) > agreeing_lines("\t") or bool(spaced_numbers)


def _unpadded(text: bytes, delimiter: str, quote: str) -> bytes:
    """Remove the spaces that Arrow can't skip: those that line columns up, or come before a quoted cell."""
    quoted = f"(?:{quote}[^{quote}]*{quote})+"
    if delimiter == " ":
        cell = re.compile(rf"{quoted}\S*|\S+".encode())
        lines = []
        for line in BytesIO(text.replace(b"\t", b" ")):
            cells = cell.findall(line) if b'"' in line else line.split()
            lines.append(b" ".join(cells) + b"\n")
        return b"".join(lines)
    up_to_last_quote = text[: text.rfind(quote.encode()) + 1]  # often the header alone
    if f" {quote}".encode() not in up_to_last_quote:
        return text
    padded = f"(?m)(^|{re.escape(delimiter)}) *({quoted}|{quote})"
    return re.sub(padded.encode(), rb"\1\2", text)


def _table(
    source: str, names: Row, text: bytes, skip: int, delimiter: str, quote: str, escape: str | None
) -> Table:
    """Parse the lines after the first `skip`."""
    keys = [str(index) for index in range(len(names))]
    start = sum(map(len, islice(BytesIO(text), skip)))
    cells = read_csv(
        pa.py_buffer(text)[max(start - 1, 0) :],
        ReadOptions(use_threads=False, block_size=1 << 24, column_names=keys),
        ParseOptions(
            delimiter=delimiter,
            quote_char=quote,
            escape_char=escape or False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip",
        ),
        ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    lines: Sequence[int] = range(skip + 1, skip + 1 + text.count(b"\n", start))
    # Unless each line is one row, and the last has closed its quotes:
    if len(lines) != len(cells) or not lines or "\n" in str(cells.columns[-1][-1]):
        records = _records(source, text, skip, delimiter=delimiter, quotechar=quote, escapechar=escape)
        lines = _line_numbers(source, records, len(names))
    table = Table(source, names, cells.columns, lambda row: f"line {lines[row]}", typed=False)
    end = len(np.trim_zeros(filled_rows(table), "b"))  # spreadsheets leave bare delimiters below the data
    return replace(table, columns=cells[:end].columns)


def _line_numbers(source: str, records: Iterator[tuple[int, Row]], width: int) -> list[int]:
    """Return the line that each row starts on, and refuse a row of another width."""
    lines = []
    for line, row in records:
        if len(row) == width:
            lines.append(line)
        elif any(map(str.strip, row)):
            raise InputError(
                f"{source}, line {line}: {count(len(row), 'cell')} where most rows have {width}.\n"
                "Correct or remove that line, or set data.delimiter."
            )
    return lines


def _lines(text: bytes, skip: int) -> Iterator[str]:
    return map(bytes.decode, islice(BytesIO(text), skip, None))


def _records(source: str, text: bytes, skip: int, **dialect: Any) -> Iterator[tuple[int, Row]]:
    """Yield each row that isn't an empty line, with the number of its first line."""
    fed, behind = tee(chain(_lines(text, skip), "\n"))
    reader = csv.reader(fed, **dialect)
    start = 0
    try:
        for row in reader:
            lines = list(islice(behind, reader.line_num - start))
            if len(lines) > 1:  # a quote that spans lines could swallow rows, so it must be well formed
                next(csv.reader(lines, strict=True, **dialect))
            if row:
                yield skip + start + 1, row
            start = reader.line_num
    except csv.Error as error:
        line = skip + start + 1
        raise InputError(f"{source}, line {line}: a quote is probably not closed ({error}).") from error
