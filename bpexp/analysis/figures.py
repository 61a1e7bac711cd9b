"""The report's figures, by name, and a figure for any stored curve."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

from matplotlib.figure import Figure

from bpexp.analysis.findings import Findings
from bpexp.analysis.phrases import describe, label
from bpexp.analysis.plots import boundaries, histories, profiles, scores
from bpexp.analysis.plots.histories import Log
from bpexp.analysis.plots.style import style
from bpexp.analysis.selected import not_measured
from bpexp.analysis.tags import choices
from bpexp.errors import InputError, unknown
from bpexp.training.log_config import BUILT_IN

DPI = 200
SUFFIXES = ("pdf", "png")


def _has_results(findings: Findings) -> bool:
    return any(run.usable for run in findings.grid.runs)


def _has_gradients(findings: Findings) -> bool:
    return bool(findings.tags("gradient_norm"))


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[..., Figure]
    applies: Callable[[Findings], bool] = _has_results
    needs: str = "a run that finished without diverging"
    over_time: bool = False  # then `draw` also takes `log`


@dataclass(frozen=True)
class Image:
    """A figure as files. They hold no date: same results, same bytes."""

    plot: Plot
    files: dict[str, bytes]  # by suffix
    inches: float  # across


FIGURES = {
    "scores": Plot(
        "Test scores",
        "Small dots are seeds, each at the rate chosen on its validation rows, and large markers are "
        "means. Where arms are compared, the lower panel has each seed's difference from the first arm, "
        "with the mean and its 95% interval. That marker is filled if the difference holds after Holm's "
        "adjustment.",
        scores.draw,
    ),
    "rate_sensitivity": Plot(
        "Sensitivity to the rate",
        "The validation score at each rate: the median and the middle half of the seeds that finished. "
        "A cross marks a rate at which some seed diverged.",
        profiles.rate_sensitivity,
        applies=lambda findings: len(findings.grid.rates) > 1 and _has_results(findings),
        needs="finished runs at several rates, compared along a key other than lr",
    ),
    "learning_curves": Plot(
        "Learning curves",
        "The median and the middle half of the seeds, each at its chosen rate. Speed is measured at the "
        "fastest rate, which may reach the common level sooner.",
        histories.learning_curves,
        over_time=True,
    ),
    "gradient_by_layer": Plot(
        "Gradient size by layer",
        "The norm of each layer's weight gradient: the median and the middle half of the seeds. A line that "
        "falls towards the input is a vanishing gradient.",
        profiles.gradient_by_layer,
        applies=_has_gradients,
        needs="a finished run with diagnostics, which diagnostics_every=0 turns off",
    ),
    "gradient_history": Plot(
        "Gradient size over training",
        "The norm of every layer's weight gradient, on one logarithmic scale. Layer 1 is next to the input.",
        histories.gradient_history,
        applies=lambda findings: len(findings.grid.settings) == 1 and _has_gradients(findings),
        needs="one setting, with diagnostics. For several, plot 'gradient_norm'",
        over_time=True,
    ),
    "decision_boundaries": Plot(
        "Decision boundaries",
        "The answer of the first seed's network at its chosen rate, under the data's own points.",
        boundaries.draw,
        applies=lambda findings: bool(boundaries.flat_settings(findings.grid)),
        needs="a finished run on data with exactly two features",
    ),
}


def plot(findings: Findings, name: str, log: Log = "") -> Figure:
    """One of FIGURES, a stored tag, or a family of tags."""
    chosen = _find(findings, name)
    if log and not chosen.over_time:
        raise InputError(f"log is for curves over training, and {name!r} isn't one.")
    with style(_labels(findings)):
        return _draw(chosen, findings, log)


def render(findings: Findings, extra: Sequence[str] = (), log: Log = "") -> dict[str, Image]:
    """By the stem of its files, each curve in `extra`, and every figure that applies."""
    asked = {name: _find(findings, name) for name in extra}
    plots = {_stem(name): each for name, each in asked.items() if name not in FIGURES}
    plots |= {name: each for name, each in FIGURES.items() if each.applies(findings)}
    images = {}
    with style(_labels(findings)):
        for stem, each in plots.items():
            figure = _draw(each, findings, log)
            files = {suffix: _saved(figure, suffix) for suffix in SUFFIXES}
            images[stem] = Image(each, files, figure.get_figwidth())
    return images


def _find(findings: Findings, name: str) -> Plot:
    if name in FIGURES:
        if not FIGURES[name].applies(findings):
            raise InputError(f"the figure {name!r} needs {FIGURES[name].needs}.")
        return FIGURES[name]
    if not findings.tags(name):
        if name in BUILT_IN:
            raise not_measured(name)
        raise unknown(
            "figure or curve", name, [*FIGURES, *filter(findings.tags, choices(findings.study.tags))]
        )
    caption = "The median and the middle half of the seeds, each at its chosen rate."
    return Plot(label(name), caption, partial(histories.draw, name=name), over_time=True)


def _draw(chosen: Plot, findings: Findings, log: Log) -> Figure:
    if log not in get_args(Log):
        raise unknown("log axes", log, get_args(Log)[1:])
    return chosen.draw(findings, log=log) if chosen.over_time else chosen.draw(findings)


def _stem(name: str) -> str:
    return "curve-" + "".join(letter if letter.isalnum() or letter == "_" else "-" for letter in name)[:60]


def _saved(figure: Figure, suffix: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=DPI, metadata={"CreationDate": None} if suffix == "pdf" else None)
    return file.getvalue()


def _labels(findings: Findings) -> list[str]:
    """The user's texts that a figure may show."""
    infos = [task.info for task in findings.grid.tasks]
    planes = [(*info.features, *info.classes) for info in infos if len(info.features) == 2]
    targets = [info.targets for info in infos if info.regression]
    settings = [describe(setting.values) for setting in findings.grid.settings]
    return settings + findings.study.tags + [label(text) for texts in (*planes, *targets) for text in texts]
