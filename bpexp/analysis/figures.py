"""The report's figures, by name, and a figure for any stored curve."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Measure
from bpexp.analysis.phrases import describe, label
from bpexp.analysis.plots import boundaries, curves, scores
from bpexp.analysis.plots.curves import Log
from bpexp.analysis.plots.style import style
from bpexp.analysis.selected import not_measured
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
    worthwhile: Callable[[Findings], bool] = lambda _: True  # whether a report has it unasked


@dataclass(frozen=True)
class Image:
    """A figure as files. They hold no date: same results, same bytes."""

    plot: Plot
    files: dict[str, bytes]  # by suffix
    inches: float  # across
    asked: bool  # for by the experiment or the reader, so that the page shows it with the answer

    @property
    def address(self) -> str:
        """The PNG as a page can hold it."""
        return f"data:image/png;base64,{base64.b64encode(self.files['png']).decode()}"


FIGURES = {
    "scores": Plot(
        "Test scores",
        "Small dots are seeds, each at the rate chosen on its validation rows, and large markers are "
        "means. Where arms are compared, the lower panel has each seed's difference from the first arm, "
        "with the mean and its 95% interval. That marker is filled if the difference holds after Holm's "
        "adjustment.",
        scores.scores,
        worthwhile=lambda findings: len(findings.grid.runs) > 1 and not findings.study.latest.other_sweeper,
    ),
    "speed": Plot(
        "Speed and final score",
        "Above: the time that each seed takes to reach the common level at its fastest rate, and the median. "
        "Seeds that never do are left out. Below: each seed's test score at the end, and the mean.",
        scores.speed,
        applies=lambda findings: any(task.levels for task in findings.grid.tasks),
        needs="a run that did better than chance",
        worthwhile=lambda _: False,
    ),
    "rate_sensitivity": Plot(
        "Sensitivity to the rate",
        "The validation score at each rate: the median and the middle half of the seeds that finished. "
        "A cross marks a rate at which some seed diverged.",
        curves.rate_sensitivity,
        applies=lambda findings: len(findings.grid.rates) > 1 and _has_results(findings),
        needs="finished runs at several rates, compared along a key other than lr",
    ),
    "learning_curves": Plot(
        "Learning curves",
        "The median and the middle half of the seeds, each at its chosen rate. Speed is measured at the "
        "fastest rate, which may reach the common level sooner.",
        curves.learning_curves,
        over_time=True,
    ),
    "gradient_by_layer": Plot(
        "Gradient size by layer",
        "The norm of each layer's weight gradient: the median and the middle half of the seeds. A line that "
        "falls towards the input is a vanishing gradient. Only layers with weights are counted.",
        curves.gradient_by_layer,
        applies=_has_gradients,
        needs="a finished run with diagnostics, which diagnostics_every=0 turns off",
    ),
    "gradient_history": Plot(
        "Gradient size over training",
        "The norm of every layer's weight gradient, on one logarithmic scale. Layer 1 is next to the input.",
        curves.gradient_history,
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
    """Draw one of FIGURES, a stored tag, or a family of tags."""
    chosen = _find(findings, name)
    if log and not chosen.over_time:
        raise InputError(f"log is for curves over training, and {name!r} isn't one.")
    with style(_labels(findings)):
        return _draw(chosen, findings, log)


def can_draw(findings: Findings, name: str) -> bool:
    return FIGURES[name].applies(findings) if name in FIGURES else bool(findings.tags(name))


def render(findings: Findings, extra: Sequence[str] = (), log: Log = "") -> dict[str, Image]:
    """Draw the experiment's figures, those in `extra`, and all others that are worthwhile, by file stem."""
    question = findings.grid.question
    logs: dict[str, Log] = {}
    for name in question.get("plots", ()):
        if can_draw(findings, name):
            logs[name] = log or question.get("log_axes", "")
    logs |= dict.fromkeys(extra, log)
    asked = set(logs)
    for name, figure in FIGURES.items():
        if figure.applies(findings) and figure.worthwhile(findings):
            logs.setdefault(name, log)

    images = {}
    with style(_labels(findings)):
        for name, axes in logs.items():
            chosen = _find(findings, name)
            drawn = _draw(chosen, findings, axes)
            images[_stem(name)] = Image(chosen, _files(drawn), drawn.get_figwidth(), name in asked)
    return images


def _find(findings: Findings, name: str) -> Plot:
    if name in FIGURES:
        if not FIGURES[name].applies(findings):
            raise InputError(f"the figure {name!r} needs {FIGURES[name].needs}.")
        return FIGURES[name]
    if not findings.tags(name):
        if name in BUILT_IN:
            raise not_measured(name)
        families = dict.fromkeys(tag.partition("/layer_")[0] for tag in findings.study.tags)
        raise unknown("figure or curve", name, [*FIGURES, *filter(findings.tags, families)])
    caption = "The median and the middle half of the seeds, each at its chosen rate."
    noun = label(Measure.of(name).noun)
    return Plot(noun[0].upper() + noun[1:], caption, partial(curves.history, name=name), over_time=True)


def _draw(chosen: Plot, findings: Findings, log: Log) -> Figure:
    if log not in get_args(Log):
        raise unknown("log axes", log, get_args(Log)[1:])
    return chosen.draw(findings, log=log) if chosen.over_time else chosen.draw(findings)


def _stem(name: str) -> str:
    return name if name in FIGURES else "curve-" + re.sub(r"\W", "-", name)[:60]


def _files(figure: Figure) -> dict[str, bytes]:
    """Lay the figure out once, where `savefig` would draw it twice for each file."""
    figure.set_dpi(DPI)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
    # Publishers refuse Type 3 fonts, and embedding any other takes longer than drawing. So text is outlines.
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()])
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def _labels(findings: Findings) -> list[str]:
    """List the user's texts that a figure may show."""
    infos = [task.info for task in findings.grid.tasks]
    planes = [(*info.features, *info.classes) for info in infos if len(info.features) == 2]
    targets = [info.targets for info in infos if info.regression]
    settings = [describe(setting.values) for setting in findings.grid.settings]
    return settings + findings.study.tags + [label(text) for texts in (*planes, *targets) for text in texts]
