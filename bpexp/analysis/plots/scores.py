"""Test scores against depth or another key: every seed, the means, and the paired differences."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bpexp.analysis.combinations import Value
from bpexp.analysis.findings import Findings
from bpexp.analysis.grid import Grid, is_data_key
from bpexp.analysis.measures import Measure
from bpexp.analysis.pairs import Difference, Outcome
from bpexp.analysis.phrases import arm_name, describe, label
from bpexp.analysis.plots import canvas, scales
from bpexp.analysis.plots.style import FAINT, INK, MARKERS, arm_look, colour
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import mean_and_deviation

_LANE = 0.5  # the share of one step along x over which the series are spread
_LETTERS = 100  # that fit across the figure as tick labels
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


@dataclass(frozen=True)
class _Roles:
    """Which key runs along x. Arms have their colours, and the other keys tell the panels apart."""

    x: str | None
    x_values: list[Value]
    ordered: bool  # whether a line from one value of x to the next means something
    arms: list[dict[str, Value]]  # those that have a colour
    lanes: bool  # whether each arm has a line of its own along x

    @classmethod
    def of(cls, grid: Grid) -> Self:
        keys = [key for key in grid.keys if grid.is_ordered(key) or not is_data_key(key)]
        x = min(
            keys, key=lambda key: (key != "depth", not grid.is_ordered(key), key != grid.key), default=None
        )
        if x == grid.key and not grid.is_ordered(x):
            x = next(iter(keys), None)
        x_values: list[Value] = grid.order[x] if x else [None]
        return cls(x, x_values, grid.is_ordered(x), canvas.shown_arms(grid), grid.key not in (x, None))

    def panel(self, setting: TunedSetting) -> str:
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


def draw(findings: Findings) -> Figure:
    grid = findings.grid
    roles = _Roles.of(grid)
    groups = defaultdict(list)
    for setting in grid.settings:
        if setting.arm in roles.arms or not roles.lanes:
            groups[roles.panel(setting)].append(setting)
    titles = canvas.spread(list(groups), canvas.PANELS)
    gaps = _against_the_first(findings)
    ticks, tick_room = _ticks(roles, min(len(titles), canvas.COLUMNS))
    arrangement = canvas.Arrangement(
        titles,
        legend=canvas.arm_keys(grid) if roles.lanes else [],
        heights=[2.1, 1.15] if gaps else [2.3],
        shared=len({task.info.targets for task in grid.tasks}) == 1,
        note=canvas.shown_note(sum(len(groups[title]) for title in titles), len(grid.settings)),
        tick_room=tick_room,
    )
    figure, stacks = canvas.panels(arrangement)
    panels = [
        (stack, groups[title], groups[title][0].task) for title, stack in zip(titles, stacks, strict=True)
    ]
    for stack, settings, task in panels:
        _scores(stack[0], settings, grid.measures(task)[0], roles)
        if gaps:
            _differences(stack[1], [gaps[each] for each in settings if each in gaps], roles)
        for axes in stack:
            axes.set_xticks(list(ticks), ticks.values(), **(_SLANT if tick_room else {}))
            axes.set_xlim(-0.5, len(roles.x_values) - 0.5)
        stack[-1].set_xlabel(roles.x or "")
    for stack, _, task in panels:
        if (measure := grid.measures(task)[0]).percent:
            scales.bound(stack[0], measure, task)
    return figure


def _against_the_first(findings: Findings) -> dict[TunedSetting, Difference]:
    firsts = {arms[0]: findings.grid.measures(arms[0].task)[0] for arms in findings.grid.contexts()}
    return {
        each.arm: each
        for each in findings.differences
        if firsts.get(each.reference) == each.measure and each.by_seed and not each.trend
    }


def _scores(axes: Axes, settings: Sequence[TunedSetting], measure: Measure, roles: _Roles) -> None:
    task = settings[0].task
    scale = scales.name_axis(axes, measure, task)
    lines = defaultdict(list)
    for setting in sorted(settings, key=roles.place):
        seeds = [scale * value for value in setting.scores(measure)]
        point = roles.place(setting), mean_and_deviation(seeds)[0]
        _dots(axes, setting, seeds, roles)
        axes.plot(*point, linestyle="", ms=5, zorder=3, **roles.look(setting))
        lines[roles.arms.index(setting.arm) if roles.lanes else None].append(point)
    for index, points in lines.items() if roles.ordered else ():
        look = {"color": FAINT, "linewidth": 1} if index is None else arm_look(index) | {"marker": ""}
        axes.plot(*zip(*points, strict=True), gid="means", **look)
    # Far below every score, the baseline would only squash them, unless uneven classes make it deceptive.
    telling = task.info.unbalanced or task.info.regression or any(setting.at_chance for setting in settings)
    if telling and measure == task.score:
        scales.draw_baseline(axes, task, "test")


def _dots(axes: Axes, setting: TunedSetting, seeds: Sequence[float], roles: _Roles) -> None:
    """Side by side in the order of the seeds, so that equal scores don't hide each other."""
    width = 0.7 * _LANE / max(2, len(roles.arms) if roles.lanes else 1)
    x = [roles.place(setting) + width * ((at + 0.5) / len(seeds) - 0.5) for at in range(len(seeds))]
    axes.plot(x, seeds, "o", markersize=2.6, markeredgewidth=0, alpha=0.4, color=roles.look(setting)["color"])


def _differences(axes: Axes, differences: Sequence[Difference], roles: _Roles) -> None:
    axes.axhline(0, color=FAINT, linewidth=0.8)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if not differences:
        return
    scale, unit = (100, " (points)") if differences[0].measure.percent else (1, "")
    reference = canvas.shortened(arm_name(differences[0].reference.arm), 20)
    axes.set_ylabel(f"difference{unit}\nfrom {reference}")
    for each in differences:
        place, look, estimate = roles.place(each.arm), roles.look(each.arm), each.estimate
        _dots(axes, each.arm, [scale * gap for gap in each.by_seed], roles)
        axes.plot(
            [place] * 2, [scale * estimate.low, scale * estimate.high], color=look["color"], linewidth=1.2
        )
        face = look["color"] if each.outcome is Outcome.DETECTED else "white"
        axes.plot(place, scale * estimate.mean, linestyle="", ms=5, mfc=face, **look)


def _ticks(roles: _Roles, panels: int) -> tuple[dict[int, str], float]:
    """The labels along x by place, and the inches that they need below if they fit only at a slant."""
    room = _LETTERS // max(2, panels)
    names = [canvas.shortened(label(value), 20) if roles.x else "" for value in roles.x_values]
    longest = max(map(len, names))
    # Numbers can be thinned out, as the reader fills them in. Names cannot, until there are very many.
    places = canvas.spread(range(len(names)), max(2, room // (longest + 1 if roles.ordered else 3)))
    slanted = len(places) * (longest + 1) > room
    return {place: names[place] for place in places}, 0.045 * longest if slanted else 0.0
