"""The figures that have a panel per context and a line per arm: by rate, and by layer."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Measure
from bpexp.analysis.plots import canvas, scales
from bpexp.analysis.plots.style import FAINT, arm_look, colour
from bpexp.analysis.setting import TunedSetting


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
        canvas.band(axes, rates, scores, arm_look(index))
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
                    canvas.band(axes, np.arange(1, len(norms) + 1), norms, arm_look(index))
        for axes, moment in zip(stack, ("before training", "at the end"), strict=True):
            axes.set_ylabel(f"‖∂C/∂W‖\n{moment}")
            scales.whole_numbers(axes.xaxis, ticks=5)
        stack[-1].set_xlabel("layer, from the input")
    for axes in [axes for stack, _ in panels for axes in stack if axes.dataLim.y1 > 0]:
        scales.logarithmic(axes, "y")
    return figure
