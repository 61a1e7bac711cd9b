"""The results as DataFrames, and as the cells that the terminal, the page and LaTeX all show.

The user's text stays text in a spreadsheet and in LaTeX.
"""

import io
import math
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import BALANCED, Measure
from bpexp.analysis.pairs import Difference, Outcome
from bpexp.analysis.phrases import MISSING, label, listed, score, significant
from bpexp.analysis.progress import Stage
from bpexp.analysis.ranking import Place
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import deviation, mean
from bpexp.data.info import DatasetInfo
from bpexp.data.wording import count
from bpexp.spreadsheet import as_text

DIFFERENCE_COLUMNS = (
    *("measure", "arm", "reference", "seeds", "difference", "low", "high"),
    *("p", "p_holm", "outcome", "winner", "arm_missed", "reference_missed", "converged", "seeds_needed"),
)
MISHAPS = ("diverged", "failed", "flawed")
WIDTH = 100  # of the terminal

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


@dataclass(frozen=True)
class Cells:
    """A table as text. The first `keys` columns name the setting, and the rest are numbers."""

    header: list[str]
    rows: list[list[str]]
    keys: int
    legend: str

    @property
    def letters(self) -> int:
        """About how wide it is, if its headers may wrap."""
        words = [max(name.split(), key=len) for name in self.header]
        return sum(max(map(len, column)) + 2 for column in zip(words, *self.rows, strict=True))


def settings_frame(findings: Findings) -> pd.DataFrame:
    settings = findings.grid.settings
    frame = pd.DataFrame([_setting_row(findings, setting) for setting in settings])
    ranks = {place.setting: rank for rank, place in enumerate(findings.leaderboard, 1)}
    near_best = {place.setting for place in (*findings.leaderboard[:1], *findings.rivals)}
    frame["rank"] = pd.array([ranks.get(setting) for setting in settings], dtype="Int64")
    frame["near_best"] = [setting in near_best for setting in settings]
    return frame


def differences_frame(findings: Findings) -> pd.DataFrame:
    rows = [_difference_row(findings, difference) for difference in findings.differences]
    context = ["named_arm" if key == "arm" else key for key in findings.grid.context]
    return pd.DataFrame(rows, columns=[*context, *DIFFERENCE_COLUMNS])


def cells(findings: Findings) -> Cells:
    """A sweep that looks for the best setting is listed best first."""
    grid = findings.grid
    scores = {place.setting: score(place.score, place.setting.task) for place in findings.leaderboard}
    for place in _marked(findings):
        scores[place.setting] = f"≈ {scores[place.setting]}"
    rows = []
    for setting in findings.best_first if grid.ranked else grid.settings:
        values = findings.as_swept(setting) if grid.ranked else setting.values
        row = {key: label(value) for key, value in values.items()}
        row.setdefault("lr", MISSING if math.isnan(setting.rate) else label(setting.rate))
        if grid.ranked:
            row["validation"] = scores.get(setting, MISSING)
        rows.append(row | _result_cells(findings, setting))
    frame = pd.DataFrame(rows).fillna(MISSING)
    header = sorted(frame, key=lambda name: (name == "stage", name in MISHAPS))  # only some rows have these
    return Cells(header, frame[header].to_numpy().tolist(), len(grid.keys), _legend(findings))


def _marked(findings: Findings) -> list[Place]:
    """List the rivals that get a ≈. On one seed that would be every setting, however bad."""
    return findings.rivals if findings.rivals and len(findings.leaderboard[0].runs) > 1 else []


def _measures(findings: Findings, setting: TunedSetting) -> list[Measure]:
    return list(dict.fromkeys([setting.task.score, *findings.grid.measures(setting.task)]))


def _setting_row(findings: Findings, setting: TunedSetting) -> dict[str, Any]:
    pace = findings.progress[setting]
    row: dict[str, Any] = {**setting.values, "lr": setting.values.get("lr", setting.rate)}
    for measure in _measures(findings, setting):
        if measure != BALANCED:
            row[measure.validation.column] = mean(setting.scores(measure.validation))
        row[measure.column] = mean(setting.scores(measure))
        row[f"{measure.column}_sd"] = deviation(setting.scores(measure))
    return row | {
        "baseline": setting.task.baseline(),
        "level": setting.task.level,
        "epochs_to_level": pace.median_epochs,
        "steps_to_level": pace.median_epochs * setting.ticks("steps"),
        "fastest_lr": pace.rate,
        "stage": pace.stage.value,
        "seeds": len(setting.chosen),
        "runs": len(setting.runs),
        **_mishaps(setting),
    }


def _mishaps(setting: TunedSetting) -> dict[str, int]:
    statuses = Counter("flawed" if run.flaw else run.status for run in setting.runs)
    return {status: statuses[status] for status in MISHAPS}


def _difference_row(findings: Findings, difference: Difference) -> list[Any]:
    estimate = difference.estimate
    sides = (difference.arm, difference.reference)
    won = difference.outcome is Outcome.DETECTED and difference.measure.sign and not difference.trend
    return [
        *difference.arm.context.values(),
        difference.measure.column + ("_trend" if difference.trend else ""),
        *difference.arm.arm.values(),
        *difference.reference.arm.values(),
        len(difference.by_seed),
        *(estimate.mean, estimate.low, estimate.high, estimate.p, difference.p_holm),
        difference.outcome.value,
        *(difference.ranked[0].arm.values() if won else [None]),
        *(difference.missed.get(side, 0) for side in sides),
        all(findings.progress[side].stage is Stage.CONVERGED for side in difference.trend or sides),
        findings.seeds_to_settle(difference) if difference.outcome is Outcome.UNSETTLED else None,
    ]


def _result_cells(findings: Findings, setting: TunedSetting) -> dict[str, str]:
    task = setting.task
    pace = findings.progress[setting]
    row = {}
    for measure in _measures(findings, setting):
        row["balanced" if measure == BALANCED else label(measure.noun)] = _spread(setting, measure)
    if _shows_majority(task.info):
        row["majority"] = score(task.baseline(), task)
    if not findings.grid.ranked:
        ticks = setting.ticks(findings.clock)
        name = "steps to level" if findings.clock == "steps" else "to level"
        row[name] = _time(pace.median_epochs * ticks, setting.epochs * ticks)
    row["seeds"] = str(len(setting.chosen))
    if len(setting.chosen) < len(setting.by_seed):
        row["seeds"] += f" of {len(setting.by_seed)}"
    if pace.stage not in (Stage.CONVERGED, Stage.NO_RESULT):
        row["stage"] = pace.stage.value
    return row | {status: f"{n} of {len(setting.runs)}" for status, n in _mishaps(setting).items() if n}


def _shows_majority(info: DatasetInfo) -> bool:
    """Accuracy deceives where one answer is much commoner than the others."""
    return info.unbalanced or (info.multilabel and not info.soft_labels)


def _spread(setting: TunedSetting, measure: Measure) -> str:
    scores = setting.scores(measure)
    shown = score(mean(scores), setting.task, measure)
    if len(scores) < 2:
        return shown
    if measure.percent:
        return f"{shown} ± {score(deviation(scores), setting.task, measure).removesuffix('%')}"
    return f"{shown} ± {significant(deviation(scores), 2)}"


def _time(median: float, budget: int) -> str:
    if math.isnan(median):
        return MISSING
    return f">{budget:,}" if math.isinf(median) else f"{median:,.10g}"


def _legend(findings: Findings) -> str:
    grid = findings.grid
    infos = [task.info for task in grid.tasks]
    parts = []
    if len({run.seed for run in grid.runs}) > 1:
        parts.append("± is the standard deviation over seeds.")
    if grid.ranked and _marked(findings):
        parts.append("≈ can't be told from the best.")
    if folds := [str(info.folds) for info in infos if info.folds]:
        parts.append(f"Each seed tests on one of {listed(folds)} folds, and all are pooled.")
    budgets = [f"{budget['epochs']:,}" for search in findings.searches for budget in search["budgets"]]
    if budgets:
        parts.append(f"epochs=auto came to {listed(budgets)} epochs.")
    if grid.rates:
        parts.append("lr: the best on validation over all seeds; each seed is tested at its own best.")
    if not grid.ranked:
        parts.append(f"to level: {_level(findings)}.")
    if any(info.unbalanced for info in infos) and not grid.metric:
        parts.append("balanced: test accuracy with every class weighted alike.")
    if any(map(_shows_majority, infos)):
        parts.append("majority: the test accuracy of always giving training's commonest answer.")
    if baselines := [score(task.baseline(), task) for task in grid.tasks if not task.score.percent]:
        parts.append(f"Always answering with the training mean has a test RMSE of {listed(baselines)}.")
    return " ".join(parts)


def _level(findings: Findings) -> str:
    task, *others = findings.grid.tasks
    if not any(task.levels for task in findings.grid.tasks):
        return "there is no level to reach, as no usable run beat chance"
    level = f"a {task.score.validation.noun} of about {score(task.level, task)}"
    if others:
        level = "the data set's common validation level"
    return f"the median {findings.clock} to {level}{', at the fastest rate' if findings.grid.rates else ''}"


def to_text(shown: Cells, most_rows: int) -> str:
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


def to_csv(frame: pd.DataFrame) -> str:
    guarded = frame.astype(object).map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return guarded.to_csv(index=False, lineterminator="\n")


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
