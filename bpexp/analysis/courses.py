"""What the curves that an experiment points to show, in words."""

from collections.abc import Iterator

import numpy as np

from bpexp.analysis.findings import Findings
from bpexp.analysis.measures import Measure
from bpexp.analysis.phrases import Section, describe, label, score, significant
from bpexp.analysis.setting import TunedSetting
from bpexp.analysis.statistics import turning_points

MOST_SETTINGS = 4  # with more, the figure has to speak for itself


def courses(findings: Findings) -> Iterator[Section]:
    """Describe each curve by the median of its seeds."""
    settings = [setting for setting in findings.grid.settings if setting.chosen]
    for name in findings.grid.question.get("plots", ()):
        if name == "gradient_by_layer" and findings.tags("gradient_norm"):
            yield Section("Gradients before training", [_gradients(findings, settings)])
        elif findings.tags(name) and len(settings) <= MOST_SETTINGS:
            lines = [_setting_line(findings, setting, name) for setting in settings]
            yield Section(f"The course of {label(Measure(name).noun)}", list(filter(None, lines)))


def stability_edge(setting: TunedSetting) -> float | None:
    """Return 2/η, the sharpness above which plain descent on all rows at one fixed rate is unstable."""
    row = setting.runs[0].row
    plain = (row["optimizer"], row["schedule"], row["batch_size"]) == ("sgd", "constant", "full")
    return 2 / setting.rate if plain and len(setting.rates) == 1 and setting.rate > 0 else None


def _setting_line(findings: Findings, setting: TunedSetting, name: str) -> str:
    """A family of layers is told by the layer that moves most."""
    medians = {}
    for tag in findings.tags(name):
        epochs, values = findings.curves(setting, tag)
        if len(epochs) and np.isfinite(values).all():
            medians[tag] = epochs, np.median(values, axis=1)
    if not medians:
        return ""
    tags = list(medians)
    if "/layer_" in tags[0]:
        tags = [max(tags, key=lambda tag: np.ptp(medians[tag][1]))]
    text = "; ".join(_course(setting, Measure.of(tag), *medians[tag]) for tag in tags)
    if name == "sharpness" and (edge := stability_edge(setting)):
        text += f"; 2/η is {significant(edge, 4)}"
    return f"{describe(setting.values)}: {text}." if setting.values else f"{text}."


def _course(setting: TunedSetting, measure: Measure, epochs: np.ndarray, values: np.ndarray) -> str:
    def at(place: int) -> str:
        return (
            score(values[place], setting.task, measure) if measure.percent else significant(values[place], 3)
        )

    start = f"{label(measure.noun)} goes from {at(0)}"
    if turns := turning_points(values):
        stops = ", then ".join(f"{at(place)} at epoch {epochs[place]:,}" for place in turns)
        return f"{start} to {stops}, and ends at {at(-1)}"
    halfway = np.argmax(np.abs(values - values[0]) >= np.abs(values[-1] - values[0]) / 2)
    return f"{start} to {at(-1)}, halfway by epoch {epochs[halfway]:,}"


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
