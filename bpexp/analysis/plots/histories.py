"""Stored curves over training: one tag with a line per arm, or a family of tags with a panel per setting."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bpexp.analysis.courses import stability_edge
from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Measure
from bpexp.analysis.phrases import describe, label
from bpexp.analysis.plots import canvas, scales
from bpexp.analysis.plots.style import FAINT, arm_look, colour, family_look
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.task import Task
from bpexp.errors import InputError

Log = Literal["", "x", "y", "xy"]

POINTS = 400  # along a curve


def learning_curves(findings: Findings, log: Log = "") -> Figure:
    """Draw the compared metric if it has a curve, and else the score."""
    metric = findings.grid.metric
    search = findings.study.latest.search
    if not log and search and search["budgets"]:
        log = "x"  # the epochs are the slowest setting's, and the others learn in the first few
    return _by_arm(findings, metric.tag if metric and findings.tags(metric.tag) else None, log)


def gradient_history(findings: Findings, log: Log = "") -> Figure:
    return draw(findings, "gradient_norm", "xy" if "x" in log else "y")


def draw(findings: Findings, name: str, log: Log = "") -> Figure:
    tags = findings.tags(name)
    return _by_arm(findings, tags[0], log) if len(tags) == 1 else _by_tag(findings, name, tags, log)


def _by_arm(findings: Findings, tag: str | None, log: Log) -> Figure:
    """Draw a tag, or else each data set's score with the level that speed is measured at."""
    grid = findings.grid
    raced = [task for task in grid.tasks if task.levels and tag in (None, task.score.tag)]
    edges = {}
    if tag and Measure.of(tag).name == "sharpness":
        edges = {setting: edge for setting in grid.settings if (edge := stability_edge(setting))}
    keys = [canvas.grey_key("common level", "--")] if raced else []
    if edges:
        keys.append(canvas.grey_key("2/η", ":"))

    figure, panels = canvas.by_context(findings, keys)
    drawn = []
    for (axes,), arms in panels:
        task = next(iter(arms.values())).task
        shown = tag or task.score.tag
        scale = scales.name_axis(axes, Measure.of(shown), task)
        for index, setting in arms.items():
            _curve(axes, findings, setting, shown, scale, arm_look(index) | {"marker": ""}, log)
            if setting in edges:
                axes.axhline(edges[setting], color=colour(index), linewidth=0.9, linestyle=":", gid="edge")
        if task in raced:
            axes.axhline(scale * task.level, color=FAINT, linewidth=0.8, linestyle="--")
        if shown == task.score.tag and not task.score.percent:
            scales.draw_baseline(axes, task, "val")
        drawn.append((axes, Measure.of(shown), task))
    for axes, measure, task in drawn:
        _finish(axes, findings, measure, task, log)
    return figure


def _by_tag(findings: Findings, name: str, tags: Sequence[str], log: Log) -> Figure:
    groups = canvas.choose(findings, [[setting] for setting in findings.grid.settings if setting.chosen])
    shown = [setting for (setting,) in groups]
    looks = {tag: family_look(index, len(tags)) for index, tag in enumerate(tags)}
    legend = [
        Line2D([], [], label=canvas.shortened(_member(tag)), **looks[tag])
        for tag in canvas.spread(tags, canvas.SERIES)
    ]
    figure, stacks = canvas.panels(
        titles=[describe(setting.values) for setting in shown],
        legend=legend,
        heights=[canvas.height(len(shown))],
        shared=len(findings.grid.tasks) == 1,
        note=canvas.shown_note(findings, groups),
    )
    for setting, (axes,) in zip(shown, stacks, strict=True):
        scale = scales.name_axis(axes, Measure(name), setting.task)
        for tag in tags:
            _curve(axes, findings, setting, tag, scale, looks[tag], log)
    for setting, (axes,) in zip(shown, stacks, strict=True):
        _finish(axes, findings, Measure(name), setting.task, log)
    return figure


def _member(tag: str) -> str:
    _, _, layer = tag.partition("/layer_")
    return label(f"layer {layer}" if layer else Measure.of(tag).noun)


def _curve(
    axes: Axes,
    findings: Findings,
    setting: TunedSetting,
    tag: str,
    scale: float,
    look: dict[str, Any],
    log: Log,
) -> None:
    epochs, values = findings.curves(setting, tag)
    places = np.flatnonzero(epochs > 0) if "x" in log else np.arange(len(epochs))
    if len(places) > POINTS:
        spaced = np.geomspace if "x" in log else np.linspace
        places = places[np.unique(spaced(1, len(places), POINTS).round().astype(int)) - 1]
    if len(places):
        time = epochs[places] * (setting.steps if findings.clock == "steps" else 1)
        canvas.band(axes, time, scale * values[places], look | ({"marker": "o"} if len(places) == 1 else {}))


def _finish(axes: Axes, findings: Findings, measure: Measure, task: Task, log: Log) -> None:
    axes.set_xlabel(findings.clock[:-1])
    scales.whole_numbers(axes.xaxis)
    for name in log:
        drawn = [sibling.dataLim for sibling in axes.get_shared_y_axes().get_siblings(axes)]
        if not any((box.x1 if name == "x" else box.y1) > 0 for box in drawn):
            raise InputError(f"this curve has no positive {name} to draw on a log axis. Leave {name} linear.")
        scales.logarithmic(axes, name)
    if "y" not in log:
        scales.bound(axes, measure, task)
