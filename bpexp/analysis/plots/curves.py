"""Figures that draw the seeds as a median line in a band: over training, by rate, and by layer."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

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
    return history(findings, "gradient_norm", "xy" if "x" in log else "y")


def history(findings: Findings, name: str, log: Log = "") -> Figure:
    tags = findings.tags(name)
    return _by_arm(findings, tags[0], log) if len(tags) == 1 else _by_tag(findings, name, tags, log)


def _by_arm(findings: Findings, tag: str | None, log: Log) -> Figure:
    """Draw a tag, or else each data set's score with the level that speed is measured at."""
    grid = findings.grid
    raced = [task for task in grid.tasks if task.levels and tag in (None, task.score.tag)]
    edges = {}
    if tag and Measure.of(tag).name == "sharpness":
        edges = {setting: edge for setting in grid.settings if (edge := stability_edge(setting))}
    keys = [_grey_key("common level", "--")] if raced else []
    if edges:
        keys.append(_grey_key("2/η", ":"))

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
        time = epochs[places] * setting.ticks(findings.clock)
        _band(axes, time, scale * values[places], look | ({"marker": "o"} if len(places) == 1 else {}))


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


def rate_sensitivity(findings: Findings) -> Figure:
    grid = findings.grid
    rates = [rate for rate in grid.rates if rate > 0]
    cross = Line2D([], [], linestyle="", marker="x", color=FAINT, label="diverged")
    diverged = any(run.status == "diverged" for run in grid.runs)
    figure, panels = canvas.by_context(findings, [cross] if diverged else [])
    metric = grid.metric and grid.metric.validation
    if metric and not any(setting.scores(metric) for setting in grid.settings):
        metric = None
    for (axes,), arms in panels:
        task = next(iter(arms.values())).task
        measure = metric or task.score.validation
        for index, setting in arms.items():
            _by_rate(axes, setting, measure, index)
        if measure.name == "rmse":
            scales.draw_baseline(axes, task, "val")
        axes.update_datalim([(rates[0] / 1.3, 0), (rates[-1] * 1.3, 0)], updatey=False)
        scales.logarithmic(axes, "x")
        axes.set_xlabel("learning rate")
        if rates[-1] < 30 * rates[0]:  # too narrow a range for powers of ten
            ticks = canvas.spread(rates, 4)
            axes.set_xticks(ticks, [f"{rate:.2g}" for rate in ticks])
    for (axes,), arms in panels:
        task = next(iter(arms.values())).task
        scales.bound(axes, metric or task.score, task)
    return figure


def _by_rate(axes: Axes, setting: TunedSetting, measure: Measure, index: int) -> None:
    scale = scales.name_axis(axes, measure, setting.task)
    if rates := [rate for rate in setting.rates if rate > 0 and setting.at_rate(rate)]:
        scores = [[scale * run[measure] for run in setting.at_rate(rate)] for rate in rates]
        _band(axes, rates, scores, arm_look(index))
    if diverged := sorted({run.lr for run in setting.runs if run.status == "diverged"}):
        inset = 0.04 + 0.05 * index
        heights = [inset if measure.sign > 0 else 1 - inset] * len(diverged)  # at the worst end
        axes.plot(diverged, heights, "x", color=colour(index), ms=5, transform=axes.get_xaxis_transform())


def gradient_by_layer(findings: Findings) -> Figure:
    figure, panels = canvas.by_context(findings, rows=2)
    tags = findings.tags("gradient_norm")
    for stack, arms in panels:
        for index, setting in arms.items():
            layers = [findings.curves(setting, tag)[1] for tag in tags]
            for axes, when in zip(stack, (0, -1), strict=True):
                if norms := [values[when] for values in layers if len(values)]:
                    _band(axes, np.arange(1, len(norms) + 1), norms, arm_look(index))
        for axes, moment in zip(stack, ("before training", "at the end"), strict=True):
            axes.set_ylabel(f"‖∂C/∂W‖\n{moment}")
            scales.whole_numbers(axes.xaxis, ticks=5)
        stack[-1].set_xlabel("layer, from the input")
    for axes in [axes for stack, _ in panels for axes in stack if axes.dataLim.y1 > 0]:
        scales.logarithmic(axes, "y")
    return figure


def _grey_key(name: str, linestyle: Literal["-", "--", ":"]) -> Line2D:
    return Line2D([], [], color=FAINT, linestyle=linestyle, linewidth=1, label=name)


def _band(axes: Axes, x: ArrayLike, seeds: np.ndarray | list[Any], look: dict[str, Any]) -> None:
    """Draw the median and the middle half of the seeds' values, which come as a row for each x."""
    quartiles = [0.25, 0.5, 0.75]
    with np.errstate(invalid="ignore"):  # an infinite value leaves a gap
        if isinstance(seeds, np.ndarray):
            low, median, high = np.quantile(seeds, quartiles, axis=1)
        else:  # the rows may differ in length
            low, median, high = np.transpose([np.quantile(row, quartiles) for row in seeds])
    axes.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
    axes.plot(x, median, **look)
