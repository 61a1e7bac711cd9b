"""The plug-ins that some of the workloads give to bpexp."""

from collections.abc import Sequence
from typing import Any

import bpexp
from benchmarks.workloads import WORKLOADS
from bpexp.layers import Activate, Conv, Dense, MaxPool


@bpexp.model("convolutions")
class Convolutions:
    workload: str = "lenet"

    def layers(self, outputs: int, hidden: Sequence[int], activation: str) -> list[Any]:
        layers: list[Any] = []
        for conv in WORKLOADS[self.workload].convolutions:
            layers += [Conv(conv.channels, conv.kernel, conv.stride, conv.padding), Activate(activation)]
            if conv.pool > 1:
                layers.append(MaxPool(conv.pool))
        for units in hidden:
            layers += [Dense(units), Activate(activation)]
        return [*layers, Dense(outputs)]


@bpexp.callback("idle_callback")
class IdleCallback:
    def before_epoch(self, run: Any) -> None:
        """Do nothing, so that only the cost of being called is left."""


@bpexp.metric("idle_measure")
class IdleMeasure:
    def measure(self, run: Any) -> float:
        return 0.0
