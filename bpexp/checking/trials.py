"""The networks that `bpexp check` tries a backward pass on, and their results, a line each."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpexp.checking.diagnosis.calling import Backward, takes_norms
from bpexp.checking.full_check import check
from bpexp.checking.pages import aligned
from bpexp.checking.result import CheckResult, worst_error
from bpexp.training.network import Network

MOST_DETAILS = 3  # one fault tends to fail many networks in the same way


@dataclass(frozen=True)
class Checked:
    """A trial's result."""

    label: str
    settings: dict[str, Any]
    result: CheckResult

    def to_json(self) -> dict[str, Any]:
        return {"settings": self.settings} | self.result.to_json()


@dataclass(frozen=True)
class Trial:
    """A network with a batch."""

    label: str
    """The settings that tell it from the other trials."""
    settings: dict[str, Any]
    """The run's columns."""
    net: Network
    x: np.ndarray
    y: np.ndarray

    @property
    def dropout(self) -> float:
        """An mlp's rate of dropout. Any other list has its own Dropout layers."""
        chain = self.net.model().structure.chain
        return chain.dropout if chain else 0

    def shaken(self, norms: bool = True) -> Network:
        """Return a copy with noise on the biases, and on each parameter that starts as a constant.

        Most biases start at 0 and gains at 1, where a pass that forgets them would be right.
        """
        net = deepcopy(self.net)
        random = np.random.default_rng(self.settings["seed"])
        structure = net.model().structure
        for slot in structure.slots:
            if not norms and slot not in structure.heads:
                continue
            for name in slot.trained:
                tensor = net.params[slot.place][name]
                if name == "b" or (tensor == tensor.flatten()[0]).all():
                    tensor += tensor.new_tensor(random.normal(0, 0.1, tensor.shape))
        return net

    def run(self, backward: Backward | None = None, accept: Collection[str] = ()) -> Checked:
        net = self.shaken(norms=backward is None or takes_norms(backward))
        loss = self.settings["loss"]
        result = check(net, self.x, self.y, loss, backward, dropout=self.dropout, accept=accept)
        return Checked(self.label, self.settings, result)


def summarise(checks: Sequence[Checked], verbose: bool = False) -> str:
    """Return a line for each network, then the tables of the first that failed, or of all."""
    if len(checks) == 1:
        return str(checks[0].result)
    failures = [checked for checked in checks if not checked.result.passed]
    heading = ["worst relative error against", "autograd", "differences", "torch.optim", ""]
    paragraphs = ["\n".join(aligned([heading, *map(_line, checks)]))]
    notes = dict.fromkeys(note for checked in checks for note in checked.result.notes)
    if notes:
        paragraphs.append("\n".join(notes))
    for checked in checks if verbose else failures[:MOST_DETAILS]:
        paragraphs.append(f"── {checked.label}\n{checked.result}")
    if failures:
        paragraphs.append(f"FAILED: {len(failures)} of {len(checks)} networks")
    else:
        paragraphs.append(f"PASSED: all {len(checks)} networks")
    return "\n\n".join(paragraphs)


def _line(checked: Checked) -> list[str]:
    result = checked.result
    probed = [probes.error for probes in result.differences.values() if not math.isnan(probes.error)]
    stepped = [tensor for steps in result.steps for tensor in steps.tensors]
    errors = [result.error, max(probed, default=math.nan), worst_error(stepped)]
    verdict = result.verdict
    if result.angles:
        verdict += "; " + ", ".join(f"{angle:.0f}° in layer {n}" for n, angle in result.angles.items())
    return [checked.label, *("–" if math.isnan(error) else f"{error:.1e}" for error in errors), verdict]
