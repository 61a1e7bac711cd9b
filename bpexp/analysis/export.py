"""Results for spreadsheets, LaTeX and HTML. Text stays text in all three."""

from typing import Any

import jinja2
import pandas as pd

from bpexp.analysis.tabulation import Cells
from bpexp.spreadsheet import as_text

_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # after \\ or a rule they would be read as arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
)
_ENGINE = (
    "% Has letters that pdflatex lacks. Compile with xelatex and a font for them: for Chinese, Japanese\n"
    r"% or Korean, \usepackage{xeCJK}; otherwise \usepackage{fontspec} and \setmainfont{NAME}."
)


def to_csv(frame: pd.DataFrame) -> str:
    guarded = frame.astype(object).map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return guarded.to_csv(index=False, lineterminator="\n")


def fill(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bpexp.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def to_latex(shown: Cells) -> str:
    def line(row: list[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"

    columns = "l" * shown.keys + "r" * (len(shown.header) - shown.keys)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *([_ENGINE] if _needs_unicode(shown) else []),
        f"% {shown.legend}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(shown.header),
        r"\midrule",
        *map(line, shown.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _needs_unicode(shown: Cells) -> bool:
    """pdflatex knows ASCII, and most of Latin-1's accented letters."""
    letters = "".join(map("".join, [shown.header, *shown.rows])).translate(_LATEX)
    return any(not letter.isascii() and (not "À" <= letter <= "ÿ" or letter in "ÐÞðþ") for letter in letters)
