"""CSV, TSV, ARFF and columns lined up with spaces. chardet decodes, CleverCSV sniffs, and Arrow parses.

Arrow takes rows of one width and counts no lines, so `csv` looks at the top, and finds a faulty row's line.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from itertools import chain, islice, tee
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from bpexp.data.cells import filled_rows
from bpexp.data.header import SAMPLE_ROWS, Row, find_top
from bpexp.data.info import Layout
from bpexp.data.options import DELIMITERS, DataOptions
from bpexp.data.table import Table
from bpexp.data.wording import count
from bpexp.errors import InputError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii")


def read_delimited(source: str, content: bytes, options: DataOptions, expected: Layout) -> Table:
    text, encoding = decode(source, content, options.encoding, expected.notation.encoding)
    skip = options.skip_rows or 0
    sample = "".join(line for line in islice(_lines(text, skip), SAMPLE_ROWS) if line.strip())[:20_000]
    if re.match(r'[\s\[]*\{\s*"|\s*<([?!]|html)|@relation', sample, re.IGNORECASE):
        raise InputError(
            f"{source} is JSON, XML, HTML or ARFF. End its name in .jsonl or .arff, or save it as CSV."
        )
    delimiter = DELIMITERS.get(options.delimiter or "", options.delimiter) or _delimiter(sample)
    text = _unpadded(text, delimiter, '"')
    records = _records(source, text, skip, delimiter=delimiter)
    top = dict(islice(((n, row) for n, row in records if row[1:] or not row[0].isspace()), SAMPLE_ROWS))
    names, first, notes = find_top(source, list(top.values()), options.header, expected)
    above = list(top)[first] - 1 if first < len(top) else len(text)
    table = _table(source, names, text, above, delimiter, '"', None)
    guessed = () if options.encoding or encoding in _UNICODE else (f"Read as {encoding} (data.encoding).",)
    return replace(table, encoding=encoding, notes=(*guessed, *notes))


def read_arff(source: str, text: bytes) -> Table:
    """Weka's format: CSV below a line for each column. SciPy's reader fails on quotes, text and accents."""
    text = re.sub(rb"(?m)^[ \t]*%.*", b"", text)
    head, *body = re.split(r"(?im)^[ \t]*@data[ \t]*$", text.decode(), maxsplit=1)
    attributes = re.findall(r"""(?i)@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{?)""", head)
    if not attributes or not body or "\n{" in body[0]:
        raise InputError(f"{source} lacks @attribute and @data lines, or is sparse. Save it as CSV.")
    names = [name.strip("'\"") for name, _ in attributes]
    quote = '"' if re.search(r'[\n,] *"', body[0]) else "'"
    table = _table(source, names, _unpadded(text, ",", quote), head.count("\n") + 1, ",", quote, "\\")
    typed = zip(table.columns, attributes, strict=True)
    return replace(
        table, columns=[cells.dictionary_encode() if nominal else cells for cells, (_, nominal) in typed]
    )


def decode(source: str, content: bytes, given: str | None, trained_on: str) -> tuple[bytes, str]:
    """As UTF-8, and from what. A few rows to predict can't tell legacy encodings apart; training's could."""
    found = (
        given
        or chardet.detect(
            content,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=1 << 22,
            prefer_superset=False,
            include_encodings=None if trained_on in _UNICODE else (*_UNICODE, trained_on),
        )["encoding"]
    )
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


def _delimiter(sample: str) -> str:
    import clevercsv  # which takes a tenth of a second, so not for arrays

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(DELIMITERS.values()))
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    return " " if delimiter == "\t" and _tabs_only_align(sample) else delimiter


def _tabs_only_align(sample: str) -> bool:
    """Whether runs of tabs and spaces part the columns, which is no CSV dialect."""
    widths = [Counter(len(line.split(mark)) for line in sample.splitlines()) for mark in (None, "\t")]
    spaced_numbers = re.match(r"\s*([-+\d.?]+ +){2}[-+\d.?]+\s", sample)
    return max(widths[0].values()) > max(widths[1].values()) or bool(spaced_numbers)


def _unpadded(text: bytes, delimiter: str, quote: str) -> bytes:
    """Without the spaces that Arrow can't skip: those that line columns up, or come before a quoted cell."""
    quoted = f"(?:{quote}[^{quote}]*{quote})+"
    if delimiter == " ":
        cells, lines = re.compile(rf"{quoted}\S*|\S+".encode()).findall, BytesIO(text.replace(b"\t", b" "))
        return b"".join(b" ".join(cells(line) if b'"' in line else line.split()) + b"\n" for line in lines)
    padded = f"(?m)(^|{re.escape(delimiter)}) *({quoted}|{quote})".encode()
    quoting = text[: text.rfind(quote.encode()) + 1]  # often the header alone
    return re.sub(padded, rb"\1\2", text) if f" {quote}".encode() in quoting else text


def _table(source: str, names: Row, text: bytes, skip: int, delimiter: str, quote: str, escape: Any) -> Table:
    """From the lines after `skip`."""
    keys, start = [str(n) for n in range(len(names))], sum(map(len, islice(BytesIO(text), skip)))
    reading = ReadOptions(use_threads=False, block_size=1 << 24, column_names=keys)
    parsing = ParseOptions(delimiter=delimiter, quote_char=quote, escape_char=escape or False)
    parsing.newlines_in_values, parsing.invalid_row_handler = True, lambda row: "skip"
    as_text = ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
    cells = read_csv(pa.py_buffer(text)[max(start - 1, 0) :], reading, parsing, as_text)
    lines: Any = range(skip + 1, skip + 1 + text.count(b"\n", start))
    # Unless each line is one row, and the last has closed its quotes:
    if len(lines) != len(cells) or not lines or "\n" in str(cells.columns[-1][-1]):
        lines, dialect = [], {"delimiter": delimiter, "quotechar": quote, "escapechar": escape}
        for line, row in _records(source, text, skip, **dialect):
            if len(row) == len(names):
                lines.append(line)
            elif any(map(str.strip, row)):
                raise InputError(
                    f"{source}, line {line}: {count(len(row), 'cell')} where most rows have {len(names)}.\n"
                    "Correct or remove that line, or set data.delimiter."
                )
    table = Table(source, names, cells.columns, lambda row: f"line {lines[row]}", typed=False)
    end = len(np.trim_zeros(filled_rows(table), "b"))  # spreadsheets leave bare delimiters below the data
    return replace(table, columns=cells[:end].columns)


def _lines(text: bytes, skip: int) -> Iterator[str]:
    return map(bytes.decode, islice(BytesIO(text), skip, None))


def _records(source: str, text: bytes, skip: int, **dialect: Any) -> Iterator[tuple[int, Row]]:
    """Each row that isn't an empty line, with the number of its first line."""
    fed, behind = tee(chain(_lines(text, skip), "\n"))
    reader, start = csv.reader(fed, **dialect), 0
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
