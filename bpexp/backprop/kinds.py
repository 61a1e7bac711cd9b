"""The kinds of plug-in. Registration, the config's keys, validation and identity all walk this one table."""

from dataclasses import dataclass
from typing import Any

from bpexp.backprop.activations import ACTIVATIONS, Activation
from bpexp.backprop.architectures import MODELS, Architecture
from bpexp.backprop.callbacks import CALLBACKS, Callback
from bpexp.backprop.inits import INITS, Init
from bpexp.backprop.layers import NORMS, Norm
from bpexp.backprop.losses import LOSSES, Loss
from bpexp.backprop.metrics import METRICS, Metric, RunMetric
from bpexp.backprop.optimizers import OPTIMIZERS, Optimizer, WholeOptimizer
from bpexp.backprop.outputs import Linear
from bpexp.backprop.parts import UNITS, Registry, Tensor
from bpexp.backprop.rules import RULES, Rule
from bpexp.backprop.schedules import SCHEDULES, Schedule


class OnOutputs(Loss):
    """A loss given as `value(a, y)` and `derivative(a, y)`, which is ∂/∂a, unit by unit."""

    value: Any
    derivative: Any

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        return self.value(self._outputs(z), y).sum(UNITS)

    def delta(self, z: Tensor, y: Tensor) -> Tensor:
        a = self._outputs(z)
        return self.output.pull_back(a, self.derivative(a, y))

    def _outputs(self, z: Tensor) -> Tensor:
        """A probability never quite reaches 0 or 1, so that a logarithm's 1 / a still cancels against σ′."""
        from torch import finfo

        a = self.output.forward(z)
        if isinstance(self.output, Linear):
            return a
        limits = finfo(z.dtype)
        return a.clamp(limits.tiny**0.5, 1 - limits.eps / 2)


@dataclass(frozen=True)
class Contract:
    """One way to write a plug-in of some kind."""

    base: type
    """The built-in class whose place it takes."""
    samples: str
    """The function in `config.plugins.samples` that makes its sample uses. It is named, as it needs torch."""
    required: tuple[str, ...]
    """The methods that it must have."""
    optional: tuple[str, ...] = ()
    """The methods and attributes that it may have."""


@dataclass(frozen=True)
class Kind:
    registry: Registry[Any]
    """The table of this kind's parts by name, which a plug-in joins."""
    key: str | None
    """The key that chooses a run's part of this kind. A metric has none, since it is no part of a run."""
    contracts: list[Contract]


_OF_A_LAYER = ("parameters", "predict", "remember", "fixed", "decayed", "surrogate")
_OF_AN_OPTIMIZER = ("decoupled", "adaptive", "reach")

KINDS = {
    "model": Kind(MODELS, "model", [Contract(Architecture, "model", ("layers",))]),
    "activation": Kind(
        ACTIVATIONS,
        "activation",
        [Contract(Activation, "activation", ("forward", "derivative"), ("surrogate",))],
    ),
    # A layer needs a name only to be chosen by `norm=`. One in a model's list is a part of that model.
    "layer": Kind(NORMS, "norm", [Contract(Norm, "norm", ("forward", "backward"), _OF_A_LAYER)]),
    "loss": Kind(
        LOSSES,
        "loss",
        [
            Contract(OnOutputs, "loss_on_outputs", ("value", "derivative")),
            Contract(Loss, "loss", ("rows", "delta")),
        ],
    ),
    "rule": Kind(RULES, "rule", [Contract(Rule, "rule", ("send_back",), ("approximate", "direct"))]),
    "optimizer": Kind(
        OPTIMIZERS,
        "optimizer",
        [
            Contract(Optimizer, "optimizer", ("update",), ("memories", "clocks", "tick", *_OF_AN_OPTIMIZER)),
            Contract(
                WholeOptimizer, "whole_optimizer", ("step",), ("init", "eval_params", *_OF_AN_OPTIMIZER)
            ),
        ],
    ),
    "init": Kind(INITS, "init", [Contract(Init, "init", ("weights",), ("biases",))]),
    "schedule": Kind(SCHEDULES, "schedule", [Contract(Schedule, "schedule", ("factor",))]),
    "callback": Kind(CALLBACKS, "callback", [Contract(Callback, "watcher", ("before_epoch",))]),
    "metric": Kind(
        METRICS, None, [Contract(Metric, "metric", ("rows",)), Contract(RunMetric, "watcher", ("measure",))]
    ),
}
