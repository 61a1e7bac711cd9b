"""What an axis is called, how far it runs, and its ticks."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bpexp.analysis.measures import Measure
from bpexp.analysis.phrases import label
from bpexp.analysis.plots.canvas import shortened
from bpexp.analysis.plots.style import FAINT
from bpexp.analysis.task import Task

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def name_axis(axes: Axes, measure: Measure, task: Task) -> float:
    """Label the y axis, and return the factor that values are drawn at."""
    name = shortened(label(measure.noun), 32)
    if measure.name == "rmse":
        targets = task.info.targets
        name += f"\nof {shortened(label(targets[0]), 24) if len(targets) == 1 else f'{len(targets)} targets'}"
    axes.set_ylabel(f"{name} (%)" if measure.percent else name)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return 100 if measure.percent else 1


def bound(axes: Axes, measure: Measure, task: Task) -> None:
    """Limit the y axis, once all is drawn. An RMSE on its way to infinity would flatten all the others."""
    low, high = axes.get_ylim()
    if measure.percent:
        axes.set_ylim(max(low, 0), min(high, 100))
        for line in axes.lines:
            line.set(clip_on=False, in_layout=False)  # so that a marker at 100% is whole
    elif measure.name == "rmse" and high > 2 * task.baseline():
        axes.set_ylim(0, 2 * task.baseline())


def draw_baseline(axes: Axes, task: Task, rows: str) -> None:
    percent = task.score.percent
    height = task.baseline(rows) * (100 if percent else 1)
    if math.isnan(height):
        return
    axes.axhline(height, color=FAINT, linewidth=0.8, linestyle=":")
    axes.annotate(
        f"baseline: {'commonest answer' if percent else 'the mean'}",
        xy=(0.02, height),
        xycoords=axes.get_yaxis_transform(),
        xytext=(0, 2 if percent else -2),  # towards the scores
        textcoords="offset points",
        va="bottom" if percent else "top",
        color=FAINT,
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5},
        zorder=1,
        in_layout=False,
    )


def whole_numbers(axis: Axis, ticks: int = 4) -> None:
    axis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def logarithmic(axes: Axes, name: str) -> None:
    """Make an axis logarithmic, once all is drawn. Matplotlib's own ticks would need its TeX parser."""
    axis = axes.xaxis if name == "x" else axes.yaxis
    (axes.set_xscale if name == "x" else axes.set_yscale)("log", nonpositive="mask")
    axes.autoscale(axis="x" if name == "x" else "y")
    decades = np.ptp(np.log10(axis.get_view_interval()))
    digits = [1]
    if decades < 2:
        digits = [1, 3] if decades > 0.8 else list(range(1, 10))
    axis.set_major_locator(LogLocator(subs=digits, numticks=5 if name == "x" else 7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _power(value, digits == [1])))


def _power(value: float, whole_decades: bool) -> str:
    digits, _, exponent = f"{value:.2e}".partition("e")
    if -2 <= int(exponent) <= 3:
        return f"{value:.4g}"
    if whole_decades:
        return f"10{str(int(exponent)).translate(_SUPERSCRIPT)}"
    return f"{float(digits):g}e{int(exponent)}"
