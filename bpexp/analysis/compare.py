"""From a sweep to an answer."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import pandas as pd

from bpexp.analysis.caveats import caveats
from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Clock
from bpexp.analysis.phrases import Section, label
from bpexp.analysis.tables import WIDTH, cells, differences_frame, settings_frame, to_text
from bpexp.analysis.verdict import answer
from bpexp.study.reader import StoredStudy

# The lines of the verdict and the rows of the table that the terminal shows. The page has the rest.
COMPARISON = 32, 18
RANKING = 22, 8
CAVEAT_LINES = 5  # of those lines, which the answer may not take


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
        if self._caveats.lines:
            lines += [self._caveats.title, *self._caveats.lines]
        return "\n".join(lines)

    @cached_property
    def _answer(self) -> list[Section]:
        return answer(self.findings, self.findings.study.path)

    @cached_property
    def _caveats(self) -> Section:
        return caveats(self.findings, self.findings.study.path)

    def __repr__(self) -> str:
        most_lines, most_rows = RANKING if self.findings.grid.ranked else COMPARISON
        parts = [textwrap.fill(self.question, WIDTH)] if self.question else []
        parts.append(_within(self._answer, most_lines - CAVEAT_LINES))
        room = most_lines - len("\n\n".join(parts).splitlines())
        parts.append(to_text(cells(self.findings), most_rows))
        if self._caveats.lines:
            parts.append(_within([self._caveats], room))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        table = cells(self.findings)
        return fill(
            "notebook.html", question=self.question, answer=self._answer, table=table, care=self._caveats
        )


def compare(
    study: StoredStudy, key: str | None = None, metric: str | None = None, speed: Clock = "epochs"
) -> Comparison:
    """Compare the selected runs along `key`: by default the experiment's, `arm`, `loss`, or the first."""
    return Comparison(Findings(study, key, metric, speed))


def fill(template: str, **values: Any) -> str:
    """Fill an HTML template. The values are escaped, so the user's text stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bpexp.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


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
