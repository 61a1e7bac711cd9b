"""What the curves that an experiment points to show, in words."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Measure
from bpexp.analysis.phrases import Section, describe, label, score, significant
from bpexp.analysis.selected import Curve
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import turning_points

MOST_SETTINGS = 4  # with more, the figure has to speak for itself
SMALL_MOVE = 0.15

_PLAIN_DESCENT = {
    "optimizer": "sgd",
    "schedule": "constant",
    "batch_size": "full",
    "parametrization": "standard",
    "rule": "backprop",
}


def courses(findings: Findings) -> Iterator[Section]:
    """Describe each curve by the median of its seeds."""
    settings = [setting for setting in findings.grid.settings if setting.chosen]
    for name in findings.grid.question.get("plots", ()):
        if name == "gradient_by_layer" and findings.tags("gradient_norm"):
            yield Section("Gradients before training", [_gradients(findings, settings)])
        elif findings.tags(name) and len(settings) <= MOST_SETTINGS:
            lines = list(_curve_lines(findings, settings, name))
            yield Section(f"The course of {label(Measure(name).noun)}", lines)


def stability_edge(setting: TunedSetting) -> float | None:
    """Return 2/η, the sharpness above which plain descent on all rows at one fixed rate is unstable."""
    row = setting.runs[0].row
    plain = all(row[key] == value for key, value in _PLAIN_DESCENT.items())
    return 2 / setting.rate if plain and len(setting.rates) == 1 and setting.rate > 0 else None


def _curve_lines(findings: Findings, settings: list[TunedSetting], name: str) -> Iterator[str]:
    """Yield a line for each setting. A family of layers is told by the layer that moves most."""
    medians: dict[TunedSetting, dict[str, Curve]] = defaultdict(dict)
    widest = 0.0
    for setting, tag in itertools.product(settings, findings.tags(name)):
        epochs, values = findings.curves(setting, tag)
        if len(epochs) and np.isfinite(values).all():
            median = np.median(values, axis=1)
            medians[setting][tag] = epochs, median
            widest = max(widest, np.ptp(median))

    for setting, curves in medians.items():
        tags = list(curves)
        if "/layer_" in tags[0]:
            tags = [max(tags, key=lambda tag: np.ptp(curves[tag][1]))]
        text = "; ".join(_course(setting, Measure.of(tag), curves[tag], widest) for tag in tags)
        if name == "sharpness" and (edge := stability_edge(setting)):
            text += f"; 2/η is {significant(edge, 4)}"
        yield f"{describe(setting.values)}: {text}." if setting.values else f"{text}."


def _course(setting: TunedSetting, measure: Measure, curve: Curve, widest: float) -> str:
    """Moves that are small beside the `widest` curve's aren't worth telling."""
    epochs, values = curve
    shown = [
        score(value, setting.task, measure) if measure.percent else significant(value, 3) for value in values
    ]
    subject = label(measure.noun)
    if np.ptp(values) <= SMALL_MOVE * widest:
        extremes = f"{shown[values.argmin()]} and {shown[values.argmax()]}"
        return f"{subject} stays between {extremes}, and ends at {shown[-1]}"
    if turns := turning_points(values):
        stops = ", then ".join(f"{shown[place]} at epoch {epochs[place]:,}" for place in turns)
        return f"{subject} goes from {shown[0]} to {stops}, and ends at {shown[-1]}"
    halfway = np.argmax(np.abs(values - values[0]) >= np.abs(values[-1] - values[0]) / 2)
    return f"{subject} goes from {shown[0]} to {shown[-1]}, halfway by epoch {epochs[halfway]:,}"


def _gradients(findings: Findings, settings: list[TunedSetting]) -> str:
    ratios = {}
    for setting in settings:
        layers = [findings.curves(setting, tag)[1] for tag in findings.tags("gradient_norm")]
        norms = [np.median(values[0]) for values in layers if len(values)]
        if norms and norms[-1] > 0:
            ratios[describe(setting.values) or "this setting"] = norms[0] / norms[-1]
    ends = dict.fromkeys(pick(ratios, key=ratios.__getitem__) for pick in (min, max) if ratios)
    cases = ", and ".join(f"{significant(ratios[name], 2)} times at {name}" for name in ends)
    return f"The first layer's gradient, against the last one's: {cases or 'both are zero'}."
