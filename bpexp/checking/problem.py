"""What a check is made on, and the names of the tensors that it compares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model
from bpexp.backprop.parts import UNITS, Parameters
from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.errors import InputError
from bpexp.streams import Stream, generator
from bpexp.training.arguments import as_inputs, as_targets
from bpexp.training.network import Network


class Place(NamedTuple):
    layer: int
    """From 1, the first hidden layer, to L, the output layer."""
    tensor: str
    """ "delta", or the name of one of the layer's tensors, such as "W"."""

    @property
    def symbol(self) -> str:
        return "δ" if self.tensor == "delta" else f"∂C/∂{self.tensor}"


Tensors = dict[Place, Tensor]
"""Each is [runs, ..., ...]. They are listed as backpropagation meets them, the output layer's first."""


def by_place(layers: Sequence[Mapping[str, Tensor]]) -> Tensors:
    """From a list that runs from the first layer to the output layer."""
    return {Place(n, name): t for n in range(len(layers), 0, -1) for name, t in layers[n - 1].items()}


def of_layer(tensors: Tensors, layer: int) -> dict[str, Tensor]:
    return {place.tensor: tensor for place, tensor in tensors.items() if place.layer == layer}


@dataclass(frozen=True)
class Problem:
    """Networks and their batches in float64. Every tensor has the runs as its first axis."""

    model: Model
    params: list[Parameters]
    x: Tensor
    """[runs, in, rows]"""
    y: Tensor
    """[runs, out, rows]"""
    masks: Sequence[Tensor] = ()
    share: Tensor | None = None
    """[runs, 1, rows]: each row's part in C, unless C is their mean."""
    dtype: torch.dtype = torch.float64
    """Of the code that is being checked."""

    @classmethod
    def of(cls, *fields: Any) -> Self:
        """From tensors of any dtype and mode. Those of inference mode are copied: autograd can't use them."""
        with torch.inference_mode(False):
            problem = cls(*fields)._map(lambda t: t.detach().to(torch.float64, copy=t.is_inference()))
            if problem.model.output != "softmax":
                return problem
            sums = problem.y.sum(UNITS, keepdim=True)  # δ = a − y needs 1, which float32 misses by 1e-7
            return replace(problem, y=problem.y / sums.where((sums - 1).abs() < 1e-4, 1))

    @classmethod
    def of_network(cls, net: Network, x: Any, y: Any, loss: str) -> Self:
        """From a caller's arguments: x is [rows, features], and y [rows, outputs] or class indices."""
        model, params = net.model(loss), net.parameters()
        model.loss  # noqa: B018  # refuses an unknown loss, or one that doesn't suit the output
        x = as_inputs(x, params[0].W.double())
        y = as_targets(y, len(x), model, x)
        return cls.of(model, [{name: t[None] for name, t in p.items()} for p in params], x.T[None], y.T[None])

    @property
    def layers(self) -> int:
        return len(self.params)

    @property
    def rows(self) -> int:
        return self.x.shape[2]

    @property
    def plugins(self) -> list[Plugin]:
        """Those that the passes call."""
        model = self.model
        keys = [("activation", name) for name in dict.fromkeys(model.activations)]
        keys += [("layer", model.norm), *(("loss", name) for name in model.losses), ("rule", model.rule)]
        return [PLUGINS[key] for key in keys if key in PLUGINS]

    def plugin(self, kind: str, name: str) -> Any:
        """The user's object of that name, with its settings in force, or None for a built-in part."""
        plugin = PLUGINS.get((kind, name))
        return plugin and plugin.instance(self.model.values)

    def is_linked(self, layer: int) -> bool:
        """Whether this layer's input is added to its output."""
        sizes = self.model.sizes
        return self.model.residual and layer < self.layers and sizes[layer - 1] == sizes[layer]

    def with_model(self, **changes: Any) -> Self:
        return replace(self, model=replace(self.model, **changes))

    def select(self, runs: Sequence[int]) -> Self:
        with torch.inference_mode(False):
            index = torch.tensor(runs, device=self.x.device)
            return self._map(lambda tensor: tensor[index])

    def repeated(self, copies: int) -> Self:
        """Of its one run."""
        return self._map(lambda tensor: tensor.expand(copies, -1, -1))

    def rounded(self) -> Self:
        """As the code that is being checked had it."""
        return self._map(lambda tensor: tensor.to(self.dtype))

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        def each(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: function(v) if isinstance(v, Tensor) else v for key, v in values.items()}

        return replace(
            self,
            model=replace(self.model, values=each(self.model.values)),
            params=[Parameters(each(p)) for p in self.params],
            masks=[function(mask) for mask in self.masks],
            **each({"x": self.x, "y": self.y, "share": self.share}),
        )


def draw_masks(
    problem: Problem, rows: int, dropout: float, seed: int = 0, epoch: int = 0
) -> Iterator[list[Tensor]]:
    """For each batch of an epoch, the mask [1, units, rows] that training draws for each hidden layer."""
    if not 0 <= dropout < 1:
        raise InputError(f"dropout must be at least 0 and below 1; got {dropout}")
    hidden = [p.W for p in problem.params[:-1]] if dropout else []
    streams = [generator(seed, Stream.DROPOUT, epoch, layer) for layer in range(len(hidden))]
    while True:
        yield [
            (w.new_tensor(stream.random((1, w.shape[1], rows), np.float32)) >= dropout).to(w) / (1 - dropout)
            for w, stream in zip(hidden, streams, strict=True)
        ]
