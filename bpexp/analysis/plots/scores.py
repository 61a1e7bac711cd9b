"""Test scores against depth or another key: every seed and the means, beside the differences or the speed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bpexp.analysis.findings import Findings
from bpexp.analysis.grid import Grid, is_data_key
from bpexp.analysis.pairs import Difference, Outcome
from bpexp.analysis.phrases import arm_name, describe, label
from bpexp.analysis.plots import canvas, scales
from bpexp.analysis.plots.style import FAINT, INK, MARKERS, arm_look, colour
from bpexp.analysis.runs import Value, grouped
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import mean

Panel = tuple[list[Axes], list[TunedSetting]]

_LANE = 0.5  # the share of one step along x over which the arms are spread
_LETTERS = 100  # that fit across the figure as tick labels
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


class _Layout:
    """Which key runs along x. Arms have their colours, and the other keys tell the panels apart."""

    def __init__(self, grid: Grid) -> None:
        keys = [key for key in grid.keys if grid.is_ordered(key) or not is_data_key(key)]
        ordered = sorted(filter(grid.is_ordered, keys), key=lambda key: (key != "depth", key != grid.key))
        self.x = next(iter(ordered or keys), None)
        self.x_values: list[Value] = grid.order[self.x] if self.x else [None]
        self.ordered = bool(ordered)  # whether a line from one value of x to the next means something
        self.arms = canvas.shown_arms(grid)
        self.lanes = grid.key not in (self.x, None)  # whether each arm has a line of its own along x

    def title(self, setting: TunedSetting) -> str:
        return describe({key: value for key, value in setting.context.items() if key != self.x})

    def place(self, setting: TunedSetting) -> float:
        step = self.x_values.index(setting.values[self.x]) if self.x else 0
        if not self.lanes:
            return step
        return step + _LANE * ((self.arms.index(setting.arm) + 0.5) / len(self.arms) - 0.5)

    def look(self, setting: TunedSetting) -> dict[str, Any]:
        if setting.arm not in self.arms:
            return {"color": INK, "marker": "o"}
        index = self.arms.index(setting.arm)
        return {"color": colour(index), "marker": MARKERS[index]}


def scores(findings: Findings) -> Figure:
    grid = findings.grid
    firsts = {arms[0]: grid.measures(arms[0].task)[0] for arms in grid.contexts}
    gaps = {
        gap.arm: gap
        for gap in findings.differences
        if firsts.get(gap.reference) == gap.measure and gap.by_seed and not gap.trend
    }
    layout = _Layout(grid)
    figure, panels = _panels(findings, layout, [2.1, 1.15] if gaps else [2.3])
    _scores(findings, layout, panels, level=0)
    if gaps:
        for stack, settings in panels:
            _differences(stack[1], layout, [gaps[setting] for setting in settings if setting in gaps])
    return figure


def speed(findings: Findings) -> Figure:
    """Draw how soon each setting learned, above how well it ended."""
    layout = _Layout(findings.grid)
    figure, panels = _panels(findings, layout, [1.7, 1.5])
    for (axes, _), settings in panels:
        times, medians = {}, {}
        for setting in settings:
            pace = findings.progress[setting]
            ticks = setting.ticks(findings.clock)
            times[setting] = [arrival.epoch * ticks for arrival in pace.arrivals.values()]
            medians[setting] = pace.median_epochs * ticks
        _series(axes, layout, times, medians)
        axes.set_ylabel(f"{findings.clock} to learn\n(lower is faster)")
    for (axes, _), _ in panels:
        scales.logarithmic(axes, "y")
    _scores(findings, layout, panels, level=1)
    return figure


def _panels(findings: Findings, layout: _Layout, heights: list[float]) -> tuple[Figure, list[Panel]]:
    grid = findings.grid
    coloured = [setting for setting in grid.settings if setting.arm in layout.arms or not layout.lanes]
    shown = canvas.choose(findings, list(grouped(coloured, layout.title).values()))
    figure, stacks = canvas.panels(
        titles=[layout.title(settings[0]) for settings in shown],
        legend=canvas.arm_keys(grid) if layout.lanes else [],
        heights=heights,
        shared=len({task.info.targets for task in grid.tasks}) == 1,
        note=canvas.shown_note(findings, shown),
    )

    room = _LETTERS // min(max(len(shown), 2), canvas.COLUMNS)
    names = [canvas.shortened(label(value), 20) if layout.x else "" for value in layout.x_values]
    needed = max(map(len, names)) + 1
    # Numbers can be thinned out, as the reader fills them in. Names cannot, until there are very many.
    places = canvas.spread(range(len(names)), max(2, room // (needed if layout.ordered else 3)))
    slant = _SLANT if len(places) * needed > room else {}
    for stack in stacks:
        for axes in stack:
            axes.set_xticks(places if axes is stack[-1] else [])
            axes.set_xlim(-0.5, len(names) - 0.5)
        stack[-1].set_xticklabels([names[place] for place in places], **slant)
        stack[-1].set_xlabel(layout.x or "")
    return figure, list(zip(stacks, shown, strict=True))


def _scores(findings: Findings, layout: _Layout, panels: Sequence[Panel], level: int) -> None:
    """Fill the axes at this level of each panel."""
    drawn = []
    for stack, settings in panels:
        axes = stack[level]
        task = settings[0].task
        measure = findings.grid.measures(task)[0]
        scale = scales.name_axis(axes, measure, task)
        seeds = {setting: [scale * value for value in setting.scores(measure)] for setting in settings}
        _series(axes, layout, seeds, {setting: mean(values) for setting, values in seeds.items()})
        # Far from every score, the baseline would only squash them, unless uneven classes make it deceptive.
        if measure == task.score and (task.info.unbalanced or any(arm.at_chance for arm in settings)):
            scales.draw_baseline(axes, task, "test")
        drawn.append((axes, measure, task))
    for axes, measure, task in drawn:
        if measure.percent:
            scales.bound(axes, measure, task)


def _series(
    axes: Axes, layout: _Layout, seeds: dict[TunedSetting, list[float]], centres: dict[TunedSetting, float]
) -> None:
    """Draw each setting's seeds and their centre, and join the centres along an ordered key."""
    lines = defaultdict(list)
    for setting in sorted(seeds, key=layout.place):
        point = layout.place(setting), centres[setting] if math.isfinite(centres[setting]) else math.nan
        _dots(axes, layout, setting, seeds[setting])
        axes.plot(*point, linestyle="", ms=5, zorder=3, **layout.look(setting))
        lines[layout.arms.index(setting.arm) if layout.lanes else None].append(point)
    if layout.ordered:
        for index, points in lines.items():
            look = {"color": FAINT, "linewidth": 1} if index is None else arm_look(index) | {"marker": ""}
            axes.plot(*zip(*points, strict=True), gid="means", **look)


def _dots(axes: Axes, layout: _Layout, setting: TunedSetting, seeds: Sequence[float]) -> None:
    """Put the seeds side by side, so that equal scores don't hide each other."""
    width = 0.7 * _LANE / max(2, len(layout.arms) if layout.lanes else 1)
    x = [layout.place(setting) + width * ((at + 0.5) / len(seeds) - 0.5) for at in range(len(seeds))]
    axes.plot(x, seeds, "o", ms=2.6, markeredgewidth=0, alpha=0.4, color=layout.look(setting)["color"])


def _differences(axes: Axes, layout: _Layout, gaps: Sequence[Difference]) -> None:
    axes.axhline(0, color=FAINT, linewidth=0.8)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if not gaps:
        return
    scale, unit = (100, " (points)") if gaps[0].measure.percent else (1, "")
    axes.set_ylabel(f"difference{unit}\nfrom {canvas.shortened(arm_name(gaps[0].reference.arm), 20)}")
    for gap in gaps:
        place = layout.place(gap.arm)
        look = layout.look(gap.arm)
        _dots(axes, layout, gap.arm, [scale * value for value in gap.by_seed])
        interval = [scale * gap.estimate.low, scale * gap.estimate.high]
        axes.plot([place, place], interval, color=look["color"], linewidth=1.2)
        face = look["color"] if gap.outcome is Outcome.DETECTED else "white"
        axes.plot(place, scale * gap.estimate.mean, linestyle="", ms=5, mfc=face, **look)
