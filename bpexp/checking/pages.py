"""Paragraphs and tables, which print as text and show as HTML in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_CELL_STYLE = "padding: 0.1em 0.7em; text-align: left; white-space: pre"
_ALARM_STYLE = "; color: #d32f2f; font-weight: bold"


@dataclass(frozen=True)
class TextTable:
    rows: Sequence[Sequence[str]]
    """The first row is the heading."""
    title: str = ""
    footer: Sequence[str] = ()


Section = TextTable | Sequence[str]
"""A table, or the lines of a paragraph."""


class Page:
    def sections(self) -> Sequence[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(_text(section) for section in self.sections() if section)

    def _repr_html_(self) -> str:
        return "\n".join(_html(section) for section in self.sections() if section)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each row, with the columns padded to one width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _text(section: Section) -> str:
    if not isinstance(section, TextTable):
        return "\n".join(section)
    lines = [*aligned(section.rows), *section.footer]
    if section.title:
        return "\n  ".join([section.title, *lines])
    return "\n".join(lines)


def _html(section: Section) -> str:
    if not isinstance(section, TextTable):
        lines = "\n".join(section).splitlines()
        return "<p>" + "<br>".join(map(escape, lines)) + "</p>"
    heading, *rows = section.rows
    body = "".join(_html_row(row, "td") for row in rows)
    parts = [
        f"<p><b>{escape(section.title)}</b></p>" if section.title else "",
        '<table style="margin-left: 0; font-variant-numeric: tabular-nums">',
        f"<thead>{_html_row(heading, 'th')}</thead><tbody>{body}</tbody></table>",
        _html(section.footer) if section.footer else "",
    ]
    return "".join(parts)


def _html_row(cells: Sequence[str], tag: str) -> str:
    html = ""
    for cell in cells:
        style = _CELL_STYLE + _ALARM_STYLE if "WRONG" in cell else _CELL_STYLE
        html += f'<{tag} style="{style}">{escape(cell)}</{tag}>'
    return f"<tr>{html}</tr>"
