"""The results as DataFrames, and as the cells that the terminal, the page and LaTeX all show."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import BALANCED, Measure
from bpexp.analysis.pairs import Difference, Outcome
from bpexp.analysis.phrases import MISSING, label, score, significant
from bpexp.analysis.progress import Stage
from bpexp.analysis.searches import searches
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import mean_and_deviation

DIFFERENCE_COLUMNS = (
    *("measure", "arm", "reference", "seeds", "difference", "low", "high"),
    *("p", "p_holm", "outcome", "winner", "arm_missed", "reference_missed", "converged", "seeds_needed"),
)
_LAST = ("diverged", "failed", "flawed", "stage")  # cells that only some rows have


@dataclass(frozen=True)
class Cells:
    """A table as text. The first `keys` columns name the setting, and the rest are numbers."""

    header: list[str]
    rows: list[list[str]]
    keys: int
    legend: str


def settings_frame(findings: Findings) -> pd.DataFrame:
    return pd.DataFrame([_setting_row(findings, setting) for setting in findings.grid.settings])


def differences_frame(findings: Findings) -> pd.DataFrame:
    rows = [_difference_row(findings, difference) for difference in findings.differences]
    context = ["named_arm" if key == "arm" else key for key in findings.grid.context]
    return pd.DataFrame(rows, columns=[*context, *DIFFERENCE_COLUMNS])


def cells(findings: Findings) -> Cells:
    grid = findings.grid
    rows = [_setting_cells(findings, setting) for setting in grid.settings]
    header = list(dict.fromkeys(name for row in rows for name in row))
    header.sort(key=lambda name: _LAST.index(name) if name in _LAST else -1)
    shown = [[row.get(name, MISSING) for name in header] for row in rows]
    return Cells(header, shown, len(grid.keys), _legend(findings))


def _measures(findings: Findings, setting: TunedSetting) -> list[Measure]:
    return list(dict.fromkeys([setting.task.score, *findings.grid.measures(setting.task)]))


def _setting_row(findings: Findings, setting: TunedSetting) -> dict[str, Any]:
    task, progress = setting.task, findings.progress[setting]
    row: dict[str, Any] = {**setting.values, "lr": setting.values.get("lr", setting.rate)}
    for measure in _measures(findings, setting):
        if measure != BALANCED:
            row[measure.validation.column], _ = mean_and_deviation(setting.scores(measure.validation))
        row[measure.column], row[f"{measure.column}_sd"] = mean_and_deviation(setting.scores(measure))
    return row | {
        "baseline": task.baseline(),
        "level": task.level,
        "epochs_to_level": progress.median_epochs,
        "steps_to_level": progress.median_epochs * setting.steps,
        "fastest_lr": progress.rate,
        "stage": progress.stage.value,
        "seeds": len(setting.chosen),
        "runs": len(setting.runs),
        **_mishaps(setting),
    }


def _mishaps(setting: TunedSetting) -> dict[str, int]:
    statuses = ["flawed" if run.flaw else run.status for run in setting.runs]
    return {status: statuses.count(status) for status in ("diverged", "failed", "flawed")}


def _difference_row(findings: Findings, difference: Difference) -> list[Any]:
    estimate, sides = difference.estimate, (difference.arm, difference.reference)
    won = difference.outcome is Outcome.DETECTED and difference.measure.sign and not difference.trend
    return [
        *difference.arm.context.values(),
        difference.measure.column + ("_trend" if difference.trend else ""),
        *(value for side in sides for value in side.arm.values()),
        len(difference.by_seed),
        *(estimate.mean, estimate.low, estimate.high, estimate.p, difference.p_holm),
        difference.outcome.value,
        *(difference.ranked[0].arm.values() if won else [None]),
        *(difference.missed.get(side, 0) for side in sides),
        all(findings.progress[side].stage is Stage.CONVERGED for side in difference.trend or sides),
        findings.seeds_to_settle(difference) if difference.outcome is Outcome.UNSETTLED else None,
    ]


def _setting_cells(findings: Findings, setting: TunedSetting) -> dict[str, str]:
    task, progress, chosen = setting.task, findings.progress[setting], setting.chosen
    row = {key: label(value) for key, value in setting.values.items()}
    row.setdefault("lr", MISSING if math.isnan(setting.rate) else label(setting.rate))
    for measure in _measures(findings, setting):
        row["balanced" if measure == BALANCED else label(measure.noun)] = _spread(setting, measure)
    if task.info.unbalanced:
        row["majority"] = score(task.baseline(), task)
    ticks = setting.steps if findings.clock == "steps" else 1
    row["steps to level" if findings.clock == "steps" else "to level"] = _time(
        progress.median_epochs * ticks, setting.epochs * ticks
    )
    lost = len(chosen) < len(setting.by_seed)
    row["seeds"] = f"{len(chosen)} of {len(setting.by_seed)}" if lost else str(len(chosen))
    if progress.stage not in (Stage.CONVERGED, Stage.NO_RESULT):
        row["stage"] = progress.stage.value
    return row | {status: f"{n} of {len(setting.runs)}" for status, n in _mishaps(setting).items() if n}


def _spread(setting: TunedSetting, measure: Measure) -> str:
    mean, deviation = mean_and_deviation(setting.scores(measure))
    shown = score(mean, setting.task, measure)
    if math.isnan(deviation):
        return shown
    spread = (
        score(deviation, setting.task, measure).rstrip("%") if measure.percent else significant(deviation, 2)
    )
    return f"{shown} ± {spread}"


def _time(median: float, budget: int) -> str:
    if math.isnan(median):
        return MISSING
    return f">{budget:,}" if math.isinf(median) else f"{median:,.10g}"


def _legend(findings: Findings) -> str:
    grid = findings.grid
    task, *others = grid.tasks
    level = "the data set's common validation level"
    if not others and task.levels:
        level = f"a {task.score.validation.noun} of about {score(task.level, task)}"
    parts = ["± is the standard deviation over seeds."] if len({run.seed for run in grid.runs}) > 1 else []
    if folds := dict.fromkeys(str(each.info.folds) for each in grid.tasks if each.info.folds):
        parts.append(f"Each seed tests on one of {' or '.join(folds)} folds, and all are pooled.")
    budgets = [each["epochs"] for search in searches(findings.study) for each in search["budgets"]]
    if budgets:
        parts.append(f"epochs=auto came to {' and '.join(f'{n:,}' for n in dict.fromkeys(budgets))} epochs.")
    if grid.rates:
        scores = " or ".join(dict.fromkeys(each.score.validation.noun for each in grid.tasks))
        parts.append(f"lr: the median of the rates chosen by each seed's {scores}, unless none learned.")
    if any(each.levels for each in grid.tasks):
        rate = ", at the fastest rate" if grid.rates else ""
        parts.append(f"to level: the median {findings.clock} to {level}{rate}.")
    else:
        parts.append("to level: there is no level to reach, as no usable run beat chance.")
    if any(each.stage not in (Stage.CONVERGED, Stage.NO_RESULT) for each in findings.progress.values()):
        parts.append("stage: where a setting stood at the end, unless it had converged.")
    if any(each.info.unbalanced for each in grid.tasks):
        parts += [] if grid.metric else ["balanced: test accuracy with every class weighted alike."]
        parts.append("majority: the test accuracy of always answering with training's largest class.")
    return " ".join(parts)
