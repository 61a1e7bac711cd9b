"""What each setting's network answers across a plane of two features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bpexp.analysis.findings import Findings
from bpexp.analysis.grid import Grid
from bpexp.analysis.phrases import describe, label
from bpexp.analysis.plots import canvas
from bpexp.analysis.plots.style import class_colour
from bpexp.analysis.setting import TunedSetting

STEPS = 160  # along each side of the plane
PERCENTILES = (2, 98)  # of the target, at the colours' ends: an outlier would leave the rest all one colour


def flat_settings(grid: Grid) -> list[TunedSetting]:
    """List the settings whose answer is one class or value at each point of a plane."""
    flat = [setting for setting in grid.settings if len(setting.task.info.features) == 2]
    return [setting for setting in flat if setting.chosen and not setting.task.info.multilabel]


def draw(findings: Findings) -> Figure:
    groups = canvas.choose(findings, [[setting] for setting in flat_settings(findings.grid)])
    shown = [setting for (setting,) in groups]
    infos = {setting.task.info for setting in shown}
    classes = shown[0].task.info.classes if len({info.classes for info in infos}) == 1 else ()
    legend = [
        Line2D(
            [], [], linestyle="", marker="o", color=class_colour(index), label=canvas.shortened(label(name))
        )
        for index, name in enumerate(classes if len(classes) <= canvas.SERIES else ())
    ]
    shared = len(infos) == 1
    figure, stacks = canvas.panels(
        titles=[describe(setting.values) for setting in shown],
        legend=legend,
        heights=[{1: 3.4, 2: 2.9, 3: 1.95}.get(len(shown), 1.5)],
        shared=shared,
        note=canvas.shown_note(findings, groups),
    )
    planes = [axes for (axes,) in stacks]
    for setting, axes in zip(shown, planes, strict=True):
        values = _plane(axes, findings, setting)
        if values and (axes is planes[-1] or not shared):
            bar = figure.colorbar(values, ax=planes if shared else axes, extend="both")
            bar.set_label(canvas.shortened(label(setting.task.info.targets[0]), 24))
    return figure


def _plane(axes: Axes, findings: Findings, setting: TunedSetting) -> AxesImage | None:
    """Draw one panel. A regression returns its image, for a colour bar."""
    run = next(iter(setting.chosen.values()))
    info = setting.task.info
    points = findings.study.points(run.id)
    if points is None or not len(points[0]):  # every row has a missing value
        return None
    x = points[0].astype(float)
    y = points[1]
    across, up = (_side(column) for column in x.T)
    plane = np.stack(np.meshgrid(across, up), axis=-1)
    outputs = findings.study.outputs(run.id, plane.reshape(-1, 2)).reshape(STEPS, STEPS, -1)
    extent = (across[0], across[-1], up[0], up[-1])
    size = float(np.clip(900 / len(x), 4, 36))
    values = None
    if info.regression:
        low, high = np.percentile(y[:, 0], PERCENTILES)
        scale: dict[str, Any] = {"cmap": "viridis", "norm": Normalize(low, high)}
        values = axes.imshow(outputs[..., 0], extent=extent, origin="lower", aspect="auto", **scale)
        axes.scatter(x[:, 0], x[:, 1], size, y[:, 0], edgecolors="white", linewidths=0.25, **scale)
    else:
        palette = to_rgba_array([class_colour(index) for index in range(info.outputs)])
        tints = 0.75 + 0.25 * palette
        axes.imshow(
            tints[outputs.argmax(axis=-1)],
            extent=extent,
            origin="lower",
            aspect="auto",
            interpolation="bilinear",
        )
        axes.scatter(x[:, 0], x[:, 1], size, palette[y], edgecolors="white", linewidths=0.25)
    axes.grid(False)
    for axis, feature in zip((axes.xaxis, axes.yaxis), info.features, strict=True):
        axis.set_label_text(canvas.shortened(label(feature), 24))
        axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    return values


def _side(column: np.ndarray) -> np.ndarray:
    margin = 0.1 * np.ptp(column) or 1
    return np.linspace(column.min() - margin, column.max() + margin, STEPS)
