"""What a check found, as data, as a table and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from bpexp.backprop.passes import Dense
from bpexp.checking.agreement import Agreement
from bpexp.checking.pages import Page, Section, TextTable
from bpexp.checking.problem import DELTA, Problem

Status = Literal["agrees", "blurred", "untested", "wrong"]

_PUBLIC_NAMES = {"W": "weights", "b": "biases"}  # of a Dense or Conv layer's parameters
_SYMBOLS = {"delta": "δ", "weights": "∂C/∂W", "biases": "∂C/∂b"}
_LEGENDS = {
    "blurred": "~ marks a tensor that agrees as far as it can: rounding leaves it fewer than nine digits.",
    "untested": "An untested tensor is zero, not finite, or left to rounding. It neither passes nor fails.",
}


@dataclass(frozen=True)
class TensorCheck:
    """One tensor against autograd's."""

    layer: int
    tensor: str
    """It is "delta", "weights", "biases", or the name of another parameter, such as "gain"."""
    status: Status
    error: float
    """max|g − r| / max|r|"""
    size: float
    """max|r|"""
    place: int
    """The index in `net.params` of the layer that owns it."""

    @property
    def symbol(self) -> str:
        return _SYMBOLS.get(self.tensor, f"∂C/∂{self.tensor}")

    def __str__(self) -> str:
        marks = {"agrees": "{:.1e}", "blurred": "~{:.1e}", "untested": "untested", "wrong": "{:.1e} WRONG"}
        return marks[self.status].format(self.error)


def tensor_checks(problem: Problem, agreement: Agreement) -> tuple[TensorCheck, ...]:
    """Describe each tensor of the agreement's first run."""
    cases = [agreement.wrong, agreement.blurred, agreement.tested]
    statuses = np.select(cases, ["wrong", "blurred", "agrees"], "untested")[:, 0].tolist()
    errors = agreement.error[:, 0].tolist()
    sizes = agreement.scale[:, 0].tolist()
    checks = []
    for (place, name), status, error, size in zip(agreement.paths, statuses, errors, sizes, strict=True):
        if name == DELTA:
            name = "delta"
        elif isinstance(problem.slots[place].layer, Dense):
            name = _PUBLIC_NAMES.get(name, name)
        number = problem.model.structure.numbers.get(place, 0)
        checks.append(TensorCheck(number, name, status, error, size, place))
    return tuple(checks)


def worst_error(tensors: Sequence[TensorCheck]) -> float:
    """Return the largest error that isn't down to rounding, or NaN."""
    return max((tensor.error for tensor in tensors if tensor.status in ("agrees", "wrong")), default=math.nan)


@dataclass(frozen=True)
class Differences:
    """What finite differences made of the entries that they probed in one layer."""

    error: float
    """The worst among those that agree or disagree, relative to the tensor's size. NaN if there is none."""
    agree: int
    disagree: int
    on_kink: int
    unresolved: int

    def __str__(self) -> str:
        counts = {
            "DISAGREE": self.disagree,
            "agree": self.agree,
            "skipped on a kink": self.on_kink,
            "unresolved": self.unresolved,
        }
        text = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
        return text if math.isnan(self.error) else f"{self.error:.1e} ({text})"


@dataclass(frozen=True)
class Diagnosis:
    layer: int
    """The first wrong layer, going backward."""
    equation: str | None
    """It is "BP2" or the like, or None if the numbers leave it open."""
    mistakes: tuple[str, ...]
    """The names of the known mistakes that fit: none, one, or several that give the same numbers."""
    text: str


@dataclass(frozen=True)
class Steps:
    """How far a few whole training steps moved each tensor, against `torch.optim`."""

    optimizer: str
    engine: str
    count: int
    tensors: tuple[TensorCheck, ...]

    @property
    def wrong(self) -> list[TensorCheck]:
        return [tensor for tensor in self.tensors if tensor.status == "wrong"]

    def __str__(self) -> str:
        lead = f"{self.count} whole steps of {self.optimizer} against torch.optim, engine={self.engine}"
        if self.wrong:
            first = self.wrong[0]
            return f"{lead}: WRONG by {first.error:.1e} in the {first.tensor} of layer {first.layer}."
        errors = [tensor.error for tensor in self.tensors if tensor.status != "untested"]
        if not errors:
            return f"{lead}: untested, because rounding decides them."
        return f"{lead}: {len(errors)} of {len(self.tensors)} tensors tested, and agree to {max(errors):.1e}."


@dataclass(frozen=True, repr=False)
class CheckResult(Page):
    network: str
    tensors: tuple[TensorCheck, ...]
    """They run from the output layer down."""
    differences: dict[int, Differences]
    angles: dict[int, float]
    """The degrees between each hidden layer's update and the true gradient, under an approximate rule."""
    diagnosis: Diagnosis | None
    notes: tuple[str, ...] = ()
    plugin_faults: tuple[str, ...] = ()
    conventions: tuple[str, ...] = ()
    """The conventions that somebody else's pass follows, where they aren't bpexp's, such as "sum"."""
    steps: tuple[Steps, ...] = ()
    """There is one for each engine."""
    layers: tuple[str, ...] = ()
    """The class of each layer in the list, unless the network is an mlp."""

    @property
    def failed(self) -> bool:
        """Something is wrong. A check in which nothing could be tested has neither failed nor passed.

        Finite differences don't count: a kink that they can't see may mislead them, so they only inform.
        """
        return bool(self.diagnosis or self.plugin_faults or any(steps.wrong for steps in self.steps))

    @property
    def passed(self) -> bool:
        return not self.failed and any(tensor.status != "untested" for tensor in self.tensors)

    @property
    def error(self) -> float:
        return worst_error(self.tensors)

    @property
    def verdict(self) -> str:
        if self.failed:
            return "FAILED"
        if not self.passed:
            return "NOT PASSED: nothing could be tested"
        untested = sum(tensor.status == "untested" for tensor in self.tensors)
        return f"PASSED, with {untested} of {len(self.tensors)} tensors untested" if untested else "PASSED"

    @property
    def findings(self) -> list[str]:
        lines = self.diagnosis.text.splitlines() if self.diagnosis else []
        return [*lines, *self.plugin_faults]

    def to_json(self) -> dict[str, Any]:
        """Return plain values that any JSON parser takes: NaN and infinity are None."""
        return _finite({"passed": self.passed, "error": self.error} | asdict(self))

    def __bool__(self) -> bool:
        """Let `assert bpexp.check(...)` fail."""
        return self.passed

    def sections(self) -> list[Section]:
        statuses = {tensor.status for tensor in self.tensors}
        legends = [text for status, text in _LEGENDS.items() if status in statuses]
        return [
            [self.network, "Relative error against autograd, in float64:"],
            self._row_for_each_tensor() if self.layers else self._row_for_each_layer(),
            [*legends, *self.notes, *map(str, self.steps)],
            [self.verdict, *self.findings],
        ]

    def _by_layer(self) -> dict[int, list[TensorCheck]]:
        layers: dict[int, list[TensorCheck]] = {}
        for tensor in self.tensors:
            layers.setdefault(tensor.layer, []).append(tensor)
        return layers

    def _row_for_each_layer(self) -> TextTable:
        """Lay out an mlp. Its output layer lacks only the last columns, which are a norm's."""
        layers = self._by_layer()
        symbols = [tensor.symbol for tensor in max(layers.values(), key=len)]
        rows = [["layer", *symbols, "max|∂C/∂W|", "finite differences"]]
        for number, tensors in layers.items():
            blanks = [""] * (len(symbols) - len(tensors))
            size = next(tensor.size for tensor in tensors if tensor.tensor == "weights")
            rows.append([str(number), *map(str, tensors), *blanks, f"{size:.1e}", self._opinion(number)])
        footer = []
        for number, degrees in self.angles.items():
            angle = "no angle" if math.isnan(degrees) else f"{degrees:.3f}° from the true gradient"
            footer.append(f"{number:<5}  approximate: {angle}")
        return TextTable(rows, footer=footer)

    def _row_for_each_tensor(self) -> TextTable:
        rows = [["layer", "in the list", "tensor", "error", "max|autograd|", "finite differences"]]
        for number, tensors in self._by_layer().items():
            for tensor in tensors:
                owner = f"{tensor.place} {self.layers[tensor.place]}"
                opinion = self._opinion(number) if tensor is tensors[0] else ""
                rows.append([str(number), owner, tensor.symbol, str(tensor), f"{tensor.size:.1e}", opinion])
        return TextTable(rows)

    def _opinion(self, number: int) -> str:
        return str(self.differences.get(number, "not taken"))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
