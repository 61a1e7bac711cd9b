"""A stack of networks, and one batch's way through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from bpexp.backprop.activations import ACTIVATIONS, Activation
from bpexp.backprop.layers import Layer
from bpexp.backprop.losses import Losses
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.passes import Backprop, backward, forward, gradient
from bpexp.backprop.rules import RULES


@dataclass(frozen=True)
class Stack:
    weights: list[Tensor]
    activations: Sequence[str]
    """One name for each hidden layer."""
    output: str
    losses: Sequence[str]
    """One name for each run of a group."""
    rule: str = "backprop"
    numbers: Mapping[str, Tensor] = field(default_factory=dict)
    """The activations' settings ("slope", "leak"), run by run. A missing one has its default."""
    feedback: Sequence[Tensor] = ()
    """For each hidden layer, if the rule needs it: [runs, units that δ comes from, units]."""

    @property
    def runs(self) -> int:
        return self.weights[0].shape[0]

    @property
    def groups(self) -> int:
        return self.runs // len(self.losses)

    def loss(self) -> Losses:
        return Losses(self.losses, OUTPUTS[self.output]())

    def learning_rule(self) -> Backprop:
        return RULES[self.rule]()

    def to(self, dtype: torch.dtype) -> Self:
        return replace(
            self,
            weights=[w.to(dtype) for w in self.weights],
            numbers={key: value.to(dtype) for key, value in self.numbers.items()},
            feedback=[matrix.to(dtype) for matrix in self.feedback],
        )

    def layers(self, rows: int, masks: Sequence[Tensor] = ()) -> list[Layer]:
        """Buffers for a batch of `rows`, with a dropout mask for each hidden layer or for none."""
        empty, runs = self.weights[0].new_empty, self.runs
        scratch = {units: empty(runs, units, rows) for units in {w.shape[1] for w in self.weights}}
        layers, a_in = [], empty(0)  # `forward` gives the first layer its input
        for i, weights in enumerate(self.weights):
            units, hidden = weights.shape[1], i < len(self.activations)
            above = empty(runs, units + hidden, rows)
            a_out = above
            if hidden:
                a_out, ones = above.split_with_sizes((units, 1), 1)
                ones.fill_(1)
            z, delta = empty(runs, units, rows), empty(runs, units, rows)
            mask = masks[i] if masks and hidden else None
            a = a_out if mask is None else torch.empty_like(z)
            feedback = self.feedback[i] if self.feedback and hidden else None
            layers.append(
                Layer(weights, self._unit(i), a_in, z, a, a_out, delta, scratch[units], mask, feedback)
            )
            a_in = above
        return layers

    def _unit(self, layer: int) -> Activation:
        if layer == len(self.activations):
            return OUTPUTS[self.output]()
        kind = ACTIVATIONS[self.activations[layer]]
        return kind(**{key: self.numbers[key] for key in kind.uses if key in self.numbers})


@dataclass(frozen=True)
class Trace:
    """All that the passes computed for one batch."""

    layers: list[Layer]
    loss: Tensor
    """[runs], the mean over the rows"""
    gradients: list[Tensor]
    """Of that mean, shaped like the weights: the last column is ∂C/∂b."""


def trace(stack: Stack, x: Tensor, y: Tensor, masks: Sequence[Tensor] = ()) -> Trace:
    """Pass x [groups, rows, in] and y [groups, rows, out] forward and back. The weights stay as they are."""
    rows, loss = x.shape[1], stack.loss()
    layers, y = stack.layers(rows, masks), y.mT.contiguous()
    forward(layers, torch.cat([x, x.new_ones(len(x), rows, 1)], dim=2).mT)
    backward(layers, y, loss, stack.learning_rule())
    gradients = [gradient(layer, out=torch.empty_like(layer.weights)).div_(rows) for layer in layers]
    return Trace(layers, loss.value(layers[-1].z, y).mean(1), gradients)
