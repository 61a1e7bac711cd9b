"""From a sweep to an answer."""

import io
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bpexp.analysis.caveats import caveats
from bpexp.analysis.export import fill
from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Clock
from bpexp.analysis.phrases import Section, label
from bpexp.analysis.tabulation import Cells, cells, differences_frame, settings_frame
from bpexp.analysis.verdict import answer
from bpexp.data.wording import count

if TYPE_CHECKING:
    from bpexp.study.reader import StoredStudy

WIDTH = 100

# The lines of the verdict and the rows of the table that the terminal shows. The page has the rest.
COMPARISON = 32, 18
RANKING = 22, 8
CAVEAT_LINES = 5  # of those lines, which the answer may not take

CARE = "Read with care"


@dataclass(frozen=True, repr=False)
class Comparison:
    """A sweep compared along one key. Print it for the answer, the table and the caveats."""

    findings: Findings

    @property
    def key(self) -> str | None:
        return self.findings.grid.key

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per setting of the swept keys, with the rate tuned. Accuracies are fractions."""
        return settings_frame(self.findings)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """A row per pair of arms and measure: `arm` minus `reference`, paired by seed."""
        return differences_frame(self.findings)

    @property
    def question(self) -> str:
        """What the experiment asks, if it says."""
        return label(self.findings.grid.question.get("question", ""))

    @property
    def verdict(self) -> str:
        """The answer and all its caveats, with a line to each."""
        lines = []
        for section in self._answer:
            lines += [section.title, *section.lines]
        if self._caveats:
            lines += [CARE, *self._caveats]
        return "\n".join(lines)

    @cached_property
    def _answer(self) -> list[Section]:
        return answer(self.findings, self.findings.study.path)

    @cached_property
    def _caveats(self) -> list[str]:
        return caveats(self.findings, self.findings.study.path)

    def __repr__(self) -> str:
        most_lines, most_rows = RANKING if self.findings.grid.ranked else COMPARISON
        parts = [textwrap.fill(self.question, WIDTH)] if self.question else []
        parts.append(_within(self._answer, most_lines - CAVEAT_LINES))
        room = most_lines - len("\n\n".join(parts).splitlines())
        parts.append(_table_text(cells(self.findings), most_rows))
        if self._caveats:
            parts.append(_within([Section(CARE, self._caveats)], room))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        care = Section(CARE, self._caveats)
        table = cells(self.findings)
        return fill("notebook.html", question=self.question, answer=self._answer, table=table, care=care)


def compare(
    study: "StoredStudy", key: str | None = None, metric: str | None = None, speed: Clock = "epochs"
) -> Comparison:
    """Compare the selected runs along `key`: by default the experiment's, `arm`, `loss`, or the first."""
    return Comparison(Findings(study, key, metric, speed))


def section_text(section: Section) -> str:
    lines = [section.title]
    for line in section.lines:
        words, *commands = line.split("\n")
        lines += textwrap.wrap(
            words, WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
        )
        lines += [f"    {command}" for command in commands]  # never wrapped, so that it can be pasted
    return "\n".join(lines)


def _within(sections: list[Section], most_lines: int) -> str:
    """Cut the longest sections short until all fit into so many lines. Each keeps its first sentence."""
    for kept in range(max(len(section.lines) for section in sections), 0, -1):
        parts = []
        for section in sections:
            lines = section.lines[:kept]
            if left_out := len(section.lines) - len(lines):
                lines.append(f"The report's page has {left_out:,} more.")
            parts.append(section_text(Section(section.title, lines)))
        text = "\n\n".join(parts)
        if len(text.splitlines()) <= most_lines:
            break
    return text


def _table_text(shown: Cells, most_rows: int) -> str:
    table = Table(box=None, pad_edge=False, collapse_padding=False)
    for index, name in enumerate(shown.header):
        is_key = index < shown.keys
        table.add_column(
            Text(name), justify="left" if is_key else "right", no_wrap=not is_key, overflow="fold"
        )
    for row in shown.rows[:most_rows]:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=WIDTH, color_system=None, force_jupyter=False, legacy_windows=False).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    if len(shown.rows) > most_rows:
        lines.append(f"... and {count(len(shown.rows) - most_rows, 'more row')}, in the report")
    return "\n".join([*lines, textwrap.fill(shown.legend, WIDTH)])
