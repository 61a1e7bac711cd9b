"""What is measured while a stack trains, and at which epochs. None of it changes a run's result."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

HISTOGRAMS = ("weights", "gradients", "activations")
BY_LAYER = ("activation_mean", "activation_std")
OF_GRADIENTS = ("gradient_noise", "sharpness")
BUILT_IN = ("nll", "ece", *BY_LAYER, *OF_GRADIENTS)
ALWAYS = ("loss", "accuracy", "rmse", "lr", "balanced_accuracy", "baseline_rmse")
"""What `metrics` needn't name, and a plug-in can't be named."""
_POINTS_A_DECADE = 20
_NEVER = np.zeros(0, int)


class Measured(NamedTuple):
    """One of the values of a metric that sees the run."""

    metric: str
    name: str
    is_number: bool


@dataclass(frozen=True)
class LogConfig:
    check: bool
    check_every: int
    diagnostics_every: int | None
    histograms: bool
    eval_every: int | str = 1
    metrics: tuple[tuple[str, str], ...] = ()
    """Each one's name, and its fingerprint if it is a plug-in."""
    measured: tuple[Measured, ...] = ()
    """What those of them that have a method `measure` return."""
    copied_columns: tuple[str, ...] = ()
    copied_curves: tuple[str, ...] = ()
    """What a run that is trained again keeps of its earlier result, since the metric's code isn't at hand."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        metrics = tuple((name, fingerprint) for name, fingerprint in stored.get("metrics", ()))
        measured = tuple(Measured(*value) for value in stored.get("measured", ()))
        return replace(
            cls(**stored),
            metrics=metrics,
            measured=measured,
            copied_columns=tuple(stored.get("copied_columns", ())),
            copied_curves=tuple(stored.get("copied_curves", ())),
        )

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.metrics]

    @property
    def run_metrics(self) -> list[str]:
        """The names of the metrics that see the run."""
        return list(dict.fromkeys(value.metric for value in self.measured))

    @property
    def columns(self) -> list[str]:
        """The columns of runs.csv that its metrics have."""
        columns = []
        for name, fingerprint in self.metrics:
            is_built_in = not fingerprint
            if name in self.run_metrics:
                columns += [value.name for value in self.measured if value.metric == name and value.is_number]
            elif is_built_in and name in OF_GRADIENTS:
                columns.append(f"train_{name}")
            elif not (is_built_in and name in BY_LAYER):
                columns += [f"val_{name}", f"test_{name}"]
        return [*columns, *self.copied_columns]

    @property
    def curves(self) -> list[str]:
        """The tags of the curves that its metrics on rows, and those that see the run, have."""
        on_rows = [f"val/{name}" for name in self.names if name not in self.run_metrics]
        return [*on_rows, *(value.name for value in self.measured), *self.copied_curves]

    def evaluated(self, epochs: int) -> np.ndarray:
        return _marks(self.eval_every, epochs)

    def diagnosed(self, epochs: int) -> np.ndarray:
        """Return ten epochs or so, a power of two apart: a longer run needs none that a shorter lacks."""
        every = self.diagnostics_every
        return _marks(2 ** max(math.ceil(math.log2(epochs / 10)), 0) if every is None else every, epochs)

    def due(self, tag: str, epochs: int) -> np.ndarray:
        """Return the epochs at which a run of this length may have a point on that curve."""
        family, _, member = tag.partition("/")
        if not member:
            return self.evaluated(epochs) if any(value.name == tag for value in self.measured) else _NEVER
        if family in ("train", "val", *BY_LAYER):
            name = family if family in BY_LAYER else member
            return self.evaluated(epochs) if name in (*ALWAYS, *self.names) else _NEVER
        if family == "check":
            return _marks(1, epochs)
        return _NEVER if family in HISTOGRAMS and not self.histograms else self.diagnosed(epochs)

    def covers(self, other: Self, epochs: int, other_epochs: int | None = None) -> bool:
        """Tell whether a run of this length has all the points that `other` gives to its own."""
        needs = (other.evaluated(other_epochs or epochs), other.diagnosed(other_epochs or epochs))
        has = (self.evaluated(epochs), self.diagnosed(epochs))
        return (
            set(other.metrics) <= set(self.metrics)
            and other.histograms <= self.histograms
            and all(np.isin(due[due <= epochs], logged).all() for due, logged in zip(needs, has, strict=True))
        )

    def can_follow(self, earlier: Self, start: int, epochs: int) -> bool:
        """Tell whether a run of `start` epochs under `earlier` has measured all that this one would have."""
        same_checks = (self.check, self.check_every) == (earlier.check, earlier.check_every)
        return same_checks and earlier.covers(self, start, other_epochs=epochs)

    def widened(self, earlier: Self, epochs: int) -> Self:
        """Add what `earlier` measured, so that training a run again loses none of it."""
        metrics = dict((*earlier.metrics, *self.metrics))
        only_earlier = [value for value in earlier.measured if value.metric in metrics.keys() - self.names]
        return replace(
            self,
            check=self.check or earlier.check,
            check_every=math.gcd(self.check_every, earlier.check_every),
            diagnostics_every=self._finer("diagnostics_every", earlier, epochs),
            histograms=self.histograms or earlier.histograms,
            eval_every=self._finer("eval_every", earlier, epochs),
            metrics=tuple(metrics.items()),
            measured=(*only_earlier, *self.measured),
        )

    def _finer(self, key: str, earlier: Self, epochs: int) -> Any:
        """Return the coarsest spacing for this key that has all the points of both."""
        spacing = getattr(self, key)
        earlier_spacing = getattr(earlier, key)
        choices = [spacing, earlier_spacing]
        if type(spacing) is int and type(earlier_spacing) is int:
            choices.append(math.gcd(spacing, earlier_spacing))
        for choice in choices:
            chosen = replace(self, **{key: choice})
            if chosen.covers(self, epochs) and chosen.covers(replace(self, **{key: earlier_spacing}), epochs):
                return choice
        return 1


def next_after(epoch: int, marks: np.ndarray) -> float:
    place = marks.searchsorted(epoch, "right")
    return int(marks[place]) if place < len(marks) else math.inf


@lru_cache(64)
def _marks(every: int | str, epochs: int) -> np.ndarray:
    """Return the multiples of `every`, or epochs evenly spaced on a log axis, with the first and the last."""
    if isinstance(every, str):
        powers = np.arange(_POINTS_A_DECADE * math.log10(epochs)) / _POINTS_A_DECADE
        return np.union1d((10**powers).round().astype(int), [0, 1, epochs])
    return np.union1d(np.arange(0, epochs, every), [1, epochs]) if every else _NEVER
