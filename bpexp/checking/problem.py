"""What a check is made on, and the names of the tensors that it compares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.architectures import Chain
from bpexp.backprop.model import Masks, Model
from bpexp.backprop.parts import ROWS, UNITS
from bpexp.backprop.passes import Activate
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.structure import Slot, is_built_in
from bpexp.config.keys import checked
from bpexp.config.plugins.seeding import seeded_generator
from bpexp.streams import Stream, generator
from bpexp.training.arguments import as_inputs, as_targets
from bpexp.training.network import Network, first_tensor
from bpexp.training.scan import map_tensors

DELTA = "(delta)"
"""Stands in a path for ∂C/∂ of the layer's output. No parameter can have this name."""


class ParameterPath(NamedTuple):
    """Where a tensor is: `params[place][name]`."""

    place: int
    name: str

    @property
    def symbol(self) -> str:
        return "δ" if self.name == DELTA else f"∂C/∂{self.name}"

    @property
    def summed_from(self) -> "ParameterPath | None":
        """The δ whose mean is this bias's gradient, which is rounded at δ's size, even if the rows cancel."""
        return ParameterPath(self.place, DELTA) if self.name == "b" else None

    @property
    def parameter(self) -> "ParameterPath":
        """The parameter that an optimizer's memory, such as "mean.W", goes with. A parameter gives itself."""
        return ParameterPath(self.place, self.name.rpartition(".")[2])


TensorsByPath = dict[ParameterPath, Tensor]
"""Each is [runs, ..., ...]."""


def by_path(layers: Sequence[Mapping[str, Tensor]]) -> TensorsByPath:
    """Gather the tensors of a list with a dict for each layer."""
    tensors = {}
    for place, layer in enumerate(layers):
        for name in layer:
            tensors[ParameterPath(place, name)] = layer[name]
    return tensors


@dataclass(frozen=True)
class Block:
    """One of the structure's `blocks`, which a result numbers as one layer, with the paths of its tensors."""

    number: int
    """It runs from 1 to L, the output layer."""
    places: range
    norm: int | None
    """The place of the norm that follows the head."""
    has_skip: bool
    """Whether a skip connection goes around just these layers."""

    @property
    def head(self) -> int:
        return self.places[0]

    @property
    def delta(self) -> ParameterPath:
        return ParameterPath(self.head, DELTA)

    @property
    def W(self) -> ParameterPath:
        return ParameterPath(self.head, "W")

    @property
    def b(self) -> ParameterPath:
        return ParameterPath(self.head, "b")


@dataclass(frozen=True)
class NormForm:
    """How a norm standardises its input. The defaults are torch's and bpexp's."""

    eps: float = 1e-5
    bessel: bool = False
    """Whether the variance is divided by n − 1."""
    eps_outside: bool = False
    """Whether ε is added to the standard deviation, and not to the variance."""

    def scale(self, z: Tensor, axis: int) -> Tensor:
        squares = (z - z.mean(axis, keepdim=True)).square().sum(axis, keepdim=True)
        variance = squares / (z.shape[axis] - self.bessel)
        if self.eps_outside:
            return 1 / (variance.sqrt() + self.eps)
        return (variance + self.eps).rsqrt()

    def normalise(self, z: Tensor, axis: int) -> Tensor:
        return (z - z.mean(axis, keepdim=True)) * self.scale(z, axis)


@dataclass(frozen=True)
class Problem:
    """Networks and their batches in float64. Every tensor has the runs as its first axis."""

    model: Model
    params: list[dict[str, Tensor]]
    x: Tensor
    """[runs, in, rows]"""
    y: Tensor
    """[runs, out, rows]"""
    masks: Masks = field(default_factory=dict)
    sample_weights: Tensor | None = None
    """[runs, 1, rows]: each row's part in C, unless C is their mean."""
    dtype: torch.dtype = torch.float64
    """The dtype of the code that is being checked."""
    norm_form: NormForm | None = None
    """Somebody else's way to define the built-in norms."""
    every_delta: bool = False
    """Whether δ is compared at every layer's output, and not just at the heads'."""

    @classmethod
    def of(cls, *fields: Any) -> Self:
        """Take tensors of any dtype and mode. Those of inference mode are copied: autograd can't use them."""
        with torch.inference_mode(False):
            problem = cls(*fields)._map(lambda t: t.detach().to(torch.float64, copy=t.is_inference()))
            if problem.model.output != "softmax":
                return problem
            sums = problem.y.sum(UNITS, keepdim=True)  # δ = a − y needs 1, which float32 misses by 1e-7
            return replace(problem, y=problem.y / sums.where((sums - 1).abs() < 1e-4, 1))

    @classmethod
    def of_network(cls, net: Network, x: Any, y: Any, loss: str, dropout: float = 0) -> Self:
        """Take a caller's arguments: x is [rows, features], and y [rows, outputs] or class indices."""
        net = net.with_dropout(checked("dropout", dropout))
        model = net.model(loss)
        model.loss  # noqa: B018  # refuses an unknown loss, or one that doesn't suit the output
        params = net.tensors()
        x = as_inputs(x, model, first_tensor(params).double())
        y = as_targets(y, len(x), model, x)
        return cls.of(model, map_tensors(lambda tensor: tensor[None], params), x.T[None], y.T[None])

    @property
    def rows(self) -> int:
        return self.x.shape[ROWS]

    @property
    def slots(self) -> list[Slot]:
        return self.model.structure.slots

    @property
    def is_mlp(self) -> bool:
        return self.model.structure.chain is not None

    @property
    def mlp(self) -> Chain:
        assert self.model.structure.chain is not None
        return self.model.structure.chain

    @cached_property
    def blocks(self) -> list[Block]:
        structure = self.model.structure
        nested = structure.nested(range(len(self.slots)))
        blocks = []
        for number, (head, *rest) in enumerate(structure.blocks, start=1):
            has_norm = rest and (rest[0].trained or (self.is_mlp and self.mlp.norm != "none"))
            places = range(head.place, head.place + 1 + len(rest))
            blocks.append(Block(number, places, head.place + 1 if has_norm else None, list(places) in nested))
        return blocks

    def block_of(self, path: ParameterPath) -> Block:
        return self.blocks[self.model.structure.numbers[path.place] - 1]

    def title(self, place: int) -> str:
        """Name a layer for a message."""
        return f"layer {self.model.structure.numbers[place]}" if self.is_mlp else str(self.slots[place])

    @cached_property
    def paths(self) -> list[ParameterPath]:
        """The δs and gradients that are compared, from the output layer down."""
        paths = []
        for block in reversed(self.blocks):
            for place in reversed(block.places) if self.every_delta else block.places:
                if place == block.head or self.every_delta:
                    paths.append(ParameterPath(place, DELTA))
                paths += self.trained(place)
        return paths

    def trained(self, place: int | None) -> list[ParameterPath]:
        """List the parameters that the layer at this place learns."""
        return [] if place is None else [ParameterPath(place, name) for name in self.slots[place].trained]

    def top_down(self, tensors: TensorsByPath) -> TensorsByPath:
        """Put gradients into the order of `paths`."""
        return {path: tensors[path] for path in self.paths if path in tensors}

    def by_layer(self, tensors: TensorsByPath) -> list[dict[str, Tensor]]:
        """Return a dict for each layer, with the entries of `tensors` for its trained parameters."""
        return [{path.name: tensors[path] for path in self.trained(slot.place)} for slot in self.slots]

    def tensor(self, path: ParameterPath) -> Tensor:
        return self.params[path.place][path.name]

    def mask_of(self, block: Block) -> Tensor | None:
        """Return the dropout mask of an mlp's layer."""
        return self.masks.get(block.places[-1])

    @property
    def activations(self) -> dict[int, str]:
        """The names of the activations, by place."""
        return {slot.place: slot.layer.name for slot in self.slots if type(slot.layer) is Activate}

    @property
    def has_built_in_norm(self) -> bool:
        norm = self.blocks[0].norm
        return norm is not None and is_built_in(self.slots[norm].layer)

    @cached_property
    def runs_users_code(self) -> bool:
        parts = [("activation", name) for name in self.activations.values()]
        parts += [("loss", name) for name in self.model.losses]
        parts.append(("rule", self.model.rule))
        has_users_layer = not all(is_built_in(slot.layer) for slot in self.slots)
        return has_users_layer or any(part in PLUGINS for part in parts)

    def plugin(self, kind: str, name: str) -> Any:
        """Return the user's object of that name, with its settings in force, or None for a built-in part."""
        plugin = PLUGINS.get((kind, name))
        return plugin and plugin.instance(self.model.values)

    def same_noise(self, seed: int = 0) -> AbstractContextManager[Any]:
        """Give users' code the same random numbers in every pass, and leave torch's generator as it was."""
        return seeded_generator(seed, self.x.device) if self.runs_users_code else nullcontext()

    def with_model(self, **changes: Any) -> Self:
        return replace(self, model=replace(self.model, **changes))

    def with_tensors(self, tensors: TensorsByPath) -> Self:
        params = [dict(p) for p in self.params]
        for (place, name), tensor in tensors.items():
            params[place][name] = tensor
        return replace(self, params=params)

    def select(self, runs: Sequence[int]) -> Self:
        with torch.inference_mode(False):
            index = torch.tensor(runs, device=self.x.device)
            return self._map(lambda tensor: tensor.expand(len(self.x), -1, -1)[index])

    def repeated(self, copies: int) -> Self:
        """Return so many copies of the problem's one run."""
        return self._map(lambda tensor: tensor.expand(copies, -1, -1))

    def rounded(self) -> Self:
        """Return the problem in the dtype of the code that is being checked."""
        return self._map(lambda tensor: tensor.to(self.dtype))

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(
            self,
            model=replace(self.model, values=map_tensors(function, self.model.values)),
            params=map_tensors(function, self.params),
            x=function(self.x),
            y=function(self.y),
            masks=map_tensors(function, self.masks),
            sample_weights=map_tensors(function, self.sample_weights),
        )


def draw_masks(problem: Problem, rows: int, seed: int = 0, epoch: int = 0) -> Iterator[Masks]:
    """Yield, for each batch of an epoch, the masks [1, units, rows] that training should draw.

    This shares no code with training, so that whole steps check its masks too.
    """
    dropouts = problem.model.structure.dropouts
    streams = [generator(seed, Stream.DROPOUT, epoch, number) for number in range(len(dropouts))]
    while True:
        masks = {}
        for slot, stream in zip(dropouts, streams, strict=True):
            noise = problem.x.new_tensor(stream.random((1, slot.units, rows), np.float32))
            masks[slot.place] = (noise >= slot.layer.rate).to(noise) / (1 - slot.layer.rate)
        yield masks
