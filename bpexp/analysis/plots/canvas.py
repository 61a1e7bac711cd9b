"""A figure's panels and legend, and which settings get a place in it."""

import math
import textwrap
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bpexp.analysis.findings import Findings
from bpexp.analysis.grid import Grid
from bpexp.analysis.phrases import arm_name, describe
from bpexp.analysis.plots.style import FAINT, MARKERS, arm_look, drawable
from bpexp.analysis.runs import Value
from bpexp.analysis.setting import TunedSetting

T = TypeVar("T")

PANELS = 8
SERIES = len(MARKERS)
COLUMNS = 4

_PAGE_WIDTH = 7.0  # inches
_PANEL_WIDTH = 4.0  # of a panel that stands alone
_MARGINS = 0.65  # that a row of panels needs for its titles and labels
_LETTERS_AN_INCH = 14


def panels(
    titles: Sequence[str],
    legend: Sequence[Artist],
    heights: Sequence[float],
    shared: bool = True,
    note: str = "",
) -> tuple[Figure, list[list[Axes]]]:
    """Return a figure with a panel for each title, and each panel's axes from the top down.

    `heights` are those axes' inches, and `shared` gives all panels one y scale.
    """
    rows = math.ceil(len(titles) / COLUMNS)
    columns = math.ceil(len(titles) / rows)
    width = _PAGE_WIDTH if columns > 1 else _PANEL_WIDTH
    figure = Figure(figsize=(width, 0.3 + rows * (sum(heights) + _MARGINS)), layout="constrained")
    cells = figure.add_gridspec(rows * len(heights), columns, height_ratios=[*heights] * rows)

    stacks: list[list[Axes]] = []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        stack = []
        for level in range(len(heights)):
            first = stacks[0][level] if stacks and shared else None
            axes = figure.add_subplot(cells[row * len(heights) + level, column], sharey=first)
            labelled = column == 0 or not shared
            axes.tick_params(labelleft=labelled, labelbottom=level == len(heights) - 1)
            axes.yaxis.label.set_visible(labelled)
            stack.append(axes)
        stack[0].set_title(_wrapped(title, (width - _MARGINS) / columns))
        stacks.append(stack)

    if legend:
        # The labels are passed as well: matplotlib would otherwise skip any that begins with an underscore.
        labels = [str(handle.get_label()) for handle in legend]
        fitting = max(1, int(width * _LETTERS_AN_INCH / (max(map(len, labels)) + 7)))
        figure.legend(legend, labels, loc="outside upper left", ncols=fitting)
    if note:
        figure.supxlabel(note, x=0.99, ha="right", color=FAINT, fontsize="medium")
    return figure, stacks


def by_context(
    findings: Findings, extra_keys: Sequence[Artist] = (), rows: int = 1
) -> tuple[Figure, list[tuple[list[Axes], dict[int, TunedSetting]]]]:
    """Make a panel of `rows` axes for each context, and list its arms by the index of their colour."""
    grid = findings.grid
    arms = shown_arms(grid)
    contexts = [[setting for setting in context if setting.arm in arms] for context in grid.contexts]
    shown = choose(findings, [context for context in contexts if context])
    figure, stacks = panels(
        titles=[describe(context[0].context) for context in shown],
        legend=[*arm_keys(grid), *extra_keys],
        heights=[1.4] * rows if rows > 1 else [height(len(shown))],
        shared=len(grid.tasks) == 1,
        note=shown_note(findings, shown),
    )
    coloured = [{arms.index(setting.arm): setting for setting in context} for context in shown]
    return figure, list(zip(stacks, coloured, strict=True))


def choose(findings: Findings, groups: Sequence[list[TunedSetting]]) -> list[list[TunedSetting]]:
    """Choose the groups that get a panel: in a ranking the best, and otherwise an even spread."""
    if not findings.grid.ranked:
        return spread(groups, PANELS)
    ranks = {setting: rank for rank, setting in enumerate(findings.best_first)}
    best = sorted(groups, key=lambda group: min(ranks[setting] for setting in group))[:PANELS]
    return [group for group in groups if group in best]


def spread(items: Sequence[T], limit: int) -> list[T]:
    """Return at most `limit` items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(limit, len(items))).round().astype(int)
    return [items[place] for place in places]


def height(panel_count: int) -> float:
    return 1.75 if panel_count > 1 else 2.3


def shown_note(findings: Findings, groups: Sequence[Sequence[TunedSetting]]) -> str:
    shown = sum(map(len, groups))
    total = len(findings.grid.settings)
    return f"{shown:,} of {total:,} settings are shown." if shown < total else ""


def shown_arms(grid: Grid) -> list[dict[str, Value]]:
    """An arm's place in this list gives its colour, in every figure."""
    return [{grid.key: value} for value in spread(grid.order[grid.key], SERIES)] if grid.key else [{}]


def arm_keys(grid: Grid) -> list[Line2D]:
    arms = enumerate(shown_arms(grid))
    return [Line2D([], [], label=shortened(arm_name(arm)), **arm_look(index)) for index, arm in arms if arm]


def shortened(text: str, letters: int = 40) -> str:
    text = drawable(text)
    return text if len(text) <= letters else f"{text[: letters // 2 - 1]}…{text[-(letters // 2) :]}"


def _wrapped(text: str, inches: float) -> str:
    lines = textwrap.wrap(drawable(text), int(inches * _LETTERS_AN_INCH), break_on_hyphens=False)
    return "\n".join(lines if len(lines) <= 4 else [*lines[:2], "…", lines[-1]])
