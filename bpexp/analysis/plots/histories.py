"""Stored curves over training: one tag with a line per arm, or a family of tags with a panel per setting."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Measure
from bpexp.analysis.phrases import describe, label
from bpexp.analysis.plots import canvas, scales
from bpexp.analysis.plots.style import FAINT, arm_look, family_look
from bpexp.analysis.setting import TunedSetting
from bpexp.errors import InputError

Log = Literal["", "x", "y", "xy"]

POINTS = 400  # along a curve


def learning_curves(findings: Findings, log: Log = "") -> Figure:
    """Of the compared metric, if it has a curve."""
    metric = findings.grid.metric
    if not log and (search := findings.study.latest.search) and search["budgets"]:
        log = "x"  # the epochs are the slowest setting's, and the others learn in the first few
    return _by_arm(findings, metric.tag if metric and findings.tags(metric.tag) else None, log)


def gradient_history(findings: Findings, log: Log = "") -> Figure:
    return draw(findings, "gradient_norm", "xy" if "x" in log else "y")


def draw(findings: Findings, name: str, log: Log = "") -> Figure:
    tags = findings.tags(name)
    return _by_arm(findings, tags[0], log) if len(tags) == 1 else _by_tag(findings, name, tags, log)


def _by_arm(findings: Findings, tag: str | None, log: Log) -> Figure:
    """Without a tag, each data set's own score, with the level that speed is measured at."""
    raced = [task for task in findings.grid.tasks if task.levels and tag in (None, task.score.tag)]
    figure, panels = canvas.by_context(
        findings.grid, [canvas.grey_key("common level", "--")] if raced else []
    )
    for (axes,), arms in panels:
        task = next(iter(arms.values())).task
        own = tag or task.score.tag
        scale = scales.name_axis(axes, Measure.of(own), task)
        for index, setting in arms.items():
            _curve(axes, findings, setting, own, scale, arm_look(index) | {"marker": ""}, log)
        if task in raced:
            axes.axhline(scale * task.level, color=FAINT, linewidth=0.8, linestyle="--")
        if own == task.score.tag and task.info.regression:
            scales.draw_baseline(axes, task, "val")
    for (axes,), arms in panels:
        task = next(iter(arms.values())).task
        _finish(axes, findings, log)
        if "y" not in log:
            scales.bound(axes, Measure.of(tag or task.score.tag), task)
    return figure


def _by_tag(findings: Findings, name: str, tags: Sequence[str], log: Log) -> Figure:
    settings = [setting for setting in findings.grid.settings if setting.chosen]
    shown = canvas.spread(settings, canvas.PANELS)
    looks = {tag: family_look(index, len(tags)) for index, tag in enumerate(tags)}
    legend = [
        Line2D([], [], label=canvas.shortened(_member(name, tag)), **looks[tag])
        for tag in canvas.spread(tags, canvas.SERIES)
    ]
    figure, stacks = canvas.panels(
        canvas.Arrangement(
            titles=[describe(setting.values) for setting in shown],
            legend=legend,
            heights=[1.75 if len(shown) > 1 else 2.3],
            shared=len(findings.grid.tasks) == 1,
            note=canvas.shown_note(len(shown), len(settings)),
        )
    )
    for setting, (axes,) in zip(shown, stacks, strict=True):
        scale = scales.name_axis(axes, Measure(name), setting.task)
        for tag in tags:
            _curve(axes, findings, setting, tag, scale, looks[tag], log)
    for setting, (axes,) in zip(shown, stacks, strict=True):
        _finish(axes, findings, log)
        if "y" not in log:
            scales.bound(axes, Measure(name), setting.task)
    return figure


def _member(name: str, tag: str) -> str:
    return label(
        tag.removeprefix(f"{name}/").replace("layer_", "layer ") if "/layer_" in tag else Measure.of(tag).noun
    )


def _curve(
    axes: Axes, findings: Findings, setting: TunedSetting, tag: str, scale: float, look: dict, log: Log
) -> None:
    """A run that stopped early keeps its last value, so that the other seeds don't take over."""
    curves = findings.curves(setting, tag)
    epochs = max((epochs for epochs, _ in curves), key=len, default=np.zeros(0))
    epochs = epochs[epochs > 0] if "x" in log else epochs
    if len(epochs) > POINTS:
        places = (np.geomspace if "x" in log else np.linspace)(1, len(epochs), POINTS)
        epochs = epochs[np.unique(places.round().astype(int)) - 1]
    if len(epochs):
        values = scale * np.array([np.interp(epochs, *curve) for curve in curves])
        time = epochs * (setting.steps if findings.clock == "steps" else 1)
        canvas.band(axes, time, values.T, look | ({"marker": "o"} if len(epochs) == 1 else {}))


def _finish(axes: Axes, findings: Findings, log: Log) -> None:
    axes.set_xlabel(findings.clock[:-1])
    scales.whole_numbers(axes.xaxis)
    for name in log:
        drawn = [each.dataLim for each in axes.get_shared_y_axes().get_siblings(axes)]
        if not any((box.x1 if name == "x" else box.y1) > 0 for box in drawn):
            raise InputError(f"this curve has no positive {name} to draw on a log axis. Leave {name} linear.")
        scales.logarithmic(axes, name)
