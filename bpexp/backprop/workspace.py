"""Buffers that a `Network` keeps between calls, so that a call on a batch of the same size is a replay."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bpexp.backprop.passes import backward, forward, gradient
from bpexp.backprop.replay import Taped
from bpexp.backprop.stack import Stack


@dataclass(frozen=True)
class Gradients:
    """A batch's mean loss and its gradients. The lists run from the first layer to the output layer."""

    loss: Tensor
    weights: list[Tensor]
    biases: list[Tensor]
    deltas: list[Tensor]
    """[rows, units]: ∂C/∂z of each row's own loss, not divided by the number of rows."""


class Workspace:
    """For a stack of one. What its methods return is the caller's own."""

    def __init__(self, stack: Stack, rows: int) -> None:
        like, layers, loss, rule = stack.weights[0], stack.layers(rows), stack.loss(), stack.learning_rule()
        x, y, mean = like.new_ones(1, rows, like.shape[2]), torch.empty_like(layers[-1].z), like.new_empty(())
        sums = [torch.empty_like(layer.weights) for layer in layers]

        def both_passes() -> None:
            forward(layers, x.mT)
            backward(layers, y, loss, rule)
            for layer, out in zip(layers, sums, strict=True):
                gradient(layer, out)
            torch.mean(loss.value(layers[-1].z, y), (0, 1), out=mean)

        self._forward, self._both = Taped(lambda: forward(layers, x.mT)), Taped(both_passes)
        self._x, self._y, self._outputs = x[0, :, :-1], y[0].T, layers[-1].a[0].T
        self._mean, self._rows = mean, like.new_tensor(rows)
        self._sums, self._deltas = [each[0] for each in sums], [layer.delta[0].T for layer in layers]

    def outputs(self, x: Tensor) -> Tensor:
        self._x.copy_(x)
        self._forward()
        return self._outputs.clone(memory_format=torch.contiguous_format)

    def gradients(self, x: Tensor, y: Tensor) -> Gradients:
        self._x.copy_(x)
        self._y.copy_(y)
        self._both()
        means = [each / self._rows for each in self._sums]
        return Gradients(
            self._mean.clone(),
            [each[:, :-1] for each in means],
            [each.select(1, -1) for each in means],
            [delta.clone() for delta in self._deltas],
        )
