"""The networks that `bpexp check` tries a backward pass on, and their results, a line each."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpexp.backprop.model import FIXED
from bpexp.checking.backward import Backward, takes_norms
from bpexp.checking.full_check import check
from bpexp.checking.pages import aligned
from bpexp.checking.result import CheckResult, worst
from bpexp.training.network import Network

MOST_DETAILS = 3  # one fault tends to fail many networks in the same way


@dataclass(frozen=True)
class Checked:
    label: str
    """The settings that tell it from the others."""
    settings: dict[str, Any]
    result: CheckResult

    def to_json(self) -> dict[str, Any]:
        return {"settings": self.settings} | self.result.to_json()


@dataclass(frozen=True)
class Trial:
    label: str
    settings: dict[str, Any]
    """The run's columns."""
    net: Network
    x: np.ndarray
    y: np.ndarray

    def shaken(self, norms: bool = True) -> Network:
        """Most biases start at 0 and gains at 1, where a pass that forgets them would be right."""
        net, random = deepcopy(self.net), np.random.default_rng(self.settings["seed"])
        of_norms = [t for norm in net.norms for name, t in norm.items() if norms and name not in FIXED]
        for tensor in (*net.biases, *of_norms):
            tensor += tensor.new_tensor(random.normal(0, 0.1, tensor.shape))
        return net

    def run(self, backward: Backward | None = None, accept: Collection[str] = ()) -> Checked:
        net, dropout = self.shaken(backward is None or takes_norms(backward)), self.settings["dropout"] or 0
        result = check(net, self.x, self.y, self.settings["loss"], backward, dropout=dropout, accept=accept)
        return Checked(self.label, self.settings, result)


def summarise(checks: Sequence[Checked], verbose: bool = False) -> str:
    if len(checks) == 1:
        return str(checks[0].result)
    bad = [check for check in checks if not check.result.passed]
    details = [f"── {check.label}\n{check.result}" for check in (checks if verbose else bad[:MOST_DETAILS])]
    heading = ["worst relative error against", "autograd", "differences", "torch.optim", ""]
    lines = aligned([heading, *map(_line, checks)])
    notes = dict.fromkeys(note for check in checks for note in check.result.notes)
    verdict = (
        f"FAILED: {len(bad)} of {len(checks)} networks" if bad else f"PASSED: all {len(checks)} networks"
    )
    return "\n\n".join(filter(None, ["\n".join(lines), "\n".join(notes), *details, verdict]))


def _line(check: Checked) -> list[str]:
    result = check.result
    probed = [probes.error for probes in result.differences.values() if not math.isnan(probes.error)]
    errors = [
        result.error,
        max(probed, default=math.nan),
        worst([each for steps in result.steps for each in steps.tensors]),
    ]
    angles = ", ".join(f"{angle:.0f}° in layer {layer}" for layer, angle in result.angles.items())
    verdict = f"{result.verdict}; {angles}" if angles else result.verdict
    return [check.label, *("–" if math.isnan(error) else f"{error:.1e}" for error in errors), verdict]
