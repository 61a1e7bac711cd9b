"""What a check is made on, and the names of the tensors that it compares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bpexp.backprop.stack import Stack, Trace

SYMBOLS = {"delta": "δ", "weights": "∂C/∂W", "biases": "∂C/∂b"}


class Place(NamedTuple):
    layer: int
    """From 1, the first hidden layer, to L, the output layer."""
    tensor: str
    """A key of `SYMBOLS`."""

    def __str__(self) -> str:
        return f"{SYMBOLS[self.tensor]} of layer {self.layer}"


Tensors = dict[Place, Tensor]
"""Each is [runs, out, ...]. They are listed as backpropagation meets them, the output layer's δ first."""


def by_place(**tensors: Sequence[Tensor]) -> Tensors:
    """From lists that run from the first layer to the output layer."""
    layers = range(len(tensors["weights"]), 0, -1)
    return {Place(layer, name): values[layer - 1] for layer in layers for name, values in tensors.items()}


def from_trace(trace: Trace) -> Tensors:
    return by_place(
        delta=[layer.delta for layer in trace.layers],
        weights=[gradient[:, :, :-1] for gradient in trace.gradients],
        biases=[gradient[:, :, -1:] for gradient in trace.gradients],
    )


@dataclass(frozen=True)
class Problem:
    """Networks and their batches in float64. Every tensor has the runs as its first axis."""

    weights: list[Tensor]
    """[runs, out, in]"""
    biases: list[Tensor]
    """[runs, out, 1]"""
    activations: Sequence[str]
    output: str
    losses: Sequence[str]
    """One name for each run."""
    numbers: Mapping[str, Tensor]
    x: Tensor
    """[runs, in, rows]"""
    y: Tensor
    """[runs, out, rows]"""
    masks: Sequence[Tensor]

    @classmethod
    def of(cls, stack: Stack, x: Tensor, y: Tensor, masks: Sequence[Tensor] = ()) -> Self:
        """From the arguments of `trace`. They are copied: autograd can't use tensors of inference mode."""

        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().to(torch.float64, copy=True, memory_format=torch.contiguous_format)

        def for_each_run(batch: Tensor) -> Tensor:
            return own(batch.mT[:, None].expand(-1, stack.runs // len(batch), -1, -1)).flatten(0, 1)

        with torch.inference_mode(False):
            return cls(
                [own(w[:, :, :-1]) for w in stack.weights],
                [own(w[:, :, -1:]) for w in stack.weights],
                stack.activations,
                stack.output,
                list(stack.losses) * stack.groups,
                {key: own(value) for key, value in stack.numbers.items()},
                for_each_run(x),
                for_each_run(y),
                [own(mask.expand(stack.runs, -1, -1)) for mask in masks],
            )

    @property
    def layers(self) -> int:
        return len(self.weights)

    @property
    def rows(self) -> int:
        return self.x.shape[2]

    def select(self, runs: Sequence[int]) -> Self:
        with torch.inference_mode(False):
            index = torch.tensor(runs, device=self.x.device)
            chosen = self._map(lambda tensor: tensor[index])
        return replace(chosen, losses=[self.losses[run] for run in runs])

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(
            self,
            weights=[function(w) for w in self.weights],
            biases=[function(b) for b in self.biases],
            numbers={key: function(value) for key, value in self.numbers.items()},
            x=function(self.x),
            y=function(self.y),
            masks=[function(mask) for mask in self.masks],
        )
