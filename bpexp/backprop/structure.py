"""What a list of layers makes of a row: the shapes between the layers, and the parameters of each."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.architectures import Chain
from bpexp.backprop.layers import Dropout, Norm, Residual
from bpexp.backprop.parts import Parameters, Shape, Tensors
from bpexp.backprop.passes import Dense, Layer
from bpexp.errors import InputError
from bpexp.limits import MAX_WEIGHTS

_TRIAL_ROWS = 3
_DTYPE_ADVICE = (
    "A layer is also tried in float64, and all its parameters are floats. Cast a constant with .to(a), "
    "and a parameter with .bool() or .long()."
)


@dataclass(frozen=True)
class Slot:
    """One layer in its place."""

    layer: Any
    place: int
    """Its index in `params`, where the layers inside a residual link stand in the link's place."""
    input_shape: Shape
    output_shape: Shape
    shapes: Mapping[str, Shape]
    """The shape of each of its parameters."""
    takes_codes: bool = False
    """Whether it is a first layer through which no gradient reaches the data, as an embedding is."""

    def __str__(self) -> str:
        return _title(self.layer, self.place)

    @property
    def units(self) -> int:
        """The number of values that it puts out for a row."""
        return math.prod(self.output_shape)

    @cached_property
    def trained(self) -> tuple[str, ...]:
        fixed = getattr(self.layer, "fixed", ())
        return tuple(name for name in self.shapes if name not in fixed)

    @cached_property
    def decayed(self) -> tuple[str, ...]:
        return tuple(name for name in self.trained if name in getattr(self.layer, "decayed", ()))


class Structure:
    """A list of layers that is known to fit a row of `input_shape`. Everything else walks this list.

    Code finds a layer by its *place*. Logs and checks give one *number* to a head and the layers after it:

        layer    Dense   BatchNorm   Activate   Dense
        place    0       1           2          3
        number   1       1           1          2
    """

    def __init__(self, layers: Sequence[Any], input_shape: Shape, chain: Chain | None = None) -> None:
        if not isinstance(layers, list | tuple) or not layers:
            raise InputError(f"a model is a list of one layer or more; got {layers!r}")
        self.layers = list(layers)
        self.input_shape = input_shape
        self.chain = chain
        """What the list was made from, if it is a multilayer perceptron."""
        self.slots: list[Slot] = []
        self.output_shape = self._place(self.layers, input_shape)
        if not self.heads:
            raise InputError("no layer of the model has a parameter to train")

    @staticmethod
    def of_chain(chain: Chain, values: Mapping[str, Any] = {}) -> "Structure":
        """Lay a perceptron out. Many runs share one, unless it has a norm, which may be a plug-in."""
        if chain.norm == "none":
            return _of_plain_chain(chain)
        return Structure(chain.layers(values), chain.sizes[:1], chain)

    @cached_property
    def heads(self) -> list[Slot]:
        """The layers that logs and checks number from 1: all that train, but for a norm after weights."""
        heads: list[Slot] = []
        for slot in self.slots:
            follows_weights = slot.place > 0 and isinstance(self.slots[slot.place - 1].layer, Dense)
            if slot.trained and not (follows_weights and isinstance(slot.layer, Norm)):
                heads.append(slot)
        return heads

    @cached_property
    def blocks(self) -> list[list[Slot]]:
        """Each head, with the layers that follow it up to the next."""
        ends = [head.place for head in self.heads[1:]] + [len(self.slots)]
        return [self.slots[head.place : end] for head, end in zip(self.heads, ends, strict=True)]

    @cached_property
    def numbers(self) -> dict[int, int]:
        """The number, from 1, of the block that each place is in. Places below the first head have none."""
        return {slot.place: number for number, block in enumerate(self.blocks, start=1) for slot in block}

    @cached_property
    def weighted(self) -> list[Slot]:
        """The Dense and Conv layers, which `net.weights` and `lr_scales` go by."""
        return [slot for slot in self.slots if isinstance(slot.layer, Dense)]

    @cached_property
    def dropouts(self) -> list[Slot]:
        return [slot for slot in self.slots if isinstance(slot.layer, Dropout) and slot.layer.rate]

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, and of the units that each block puts out."""
        return (math.prod(self.input_shape), *(block[-1].units for block in self.blocks))

    @cached_property
    def weight_count(self) -> int:
        return sum(math.prod(shape) for slot in self.slots for shape in slot.shapes.values())

    @cached_property
    def unit_count(self) -> int:
        """The number of values that the heads put out for one row."""
        return sum(head.units for head in self.heads)

    @cached_property
    def multiply_adds(self) -> int:
        """About how many a row's forward pass takes. A layer on an image uses its weights at every pixel."""
        total = 0
        for slot in self.slots:
            positions = math.prod(slot.output_shape[1:]) if isinstance(slot.layer, Dense) else 1
            total += positions * sum(math.prod(shape) for shape in slot.shapes.values())
        return total

    def trained_by_name(self, params: Sequence[Tensors]) -> Tensors:
        """Put the tensors that train into one dict, with names such as "0.W"."""
        return {
            f"{slot.place}.{name}": params[slot.place][name] for slot in self.slots for name in slot.trained
        }

    def scale_index(self, slot: Slot) -> int | None:
        """Say which factor of `lr_scales` a layer takes: that of the Dense or Conv that heads its block."""
        return self._scale_indices.get(self.heads[self.numbers[slot.place] - 1].place)

    @cached_property
    def _scale_indices(self) -> dict[int, int]:
        return {slot.place: index for index, slot in enumerate(self.weighted)}

    def nested(self, entries: Sequence[Any], link: Callable[[list[Any]], Any] = list) -> list[Any]:
        """Arrange one entry for each place as the layers are arranged, with a `link` for each Residual."""

        def arrange(layers: Sequence[Any], remaining: Iterator[Any]) -> list[Any]:
            return [
                link(arrange(layer.layers, remaining)) if isinstance(layer, Residual) else next(remaining)
                for layer in layers
            ]

        return arrange(self.layers, iter(entries))

    def _place(self, layers: Sequence[Any], shape: Shape) -> Shape:
        """Give each layer its slot, and return the shape that a row leaves them with."""
        for layer in layers:
            if isinstance(layer, Residual):
                self._place_link(layer, shape)
            else:
                self.slots.append(self._slot(layer, shape))
                shape = self.slots[-1].output_shape
        return shape

    def _place_link(self, link: Residual, shape: Shape) -> None:
        first = len(self.slots)
        for method in ("parameters", "forward", "backward", "remember", "predict"):
            if getattr(type(link), method, None) is not getattr(Residual, method, None):
                raise InputError(
                    f"{type(link).__name__} extends Residual, so it can't have its own {method}. "
                    "Write it as one layer."
                )
        branch = self._place(link.layers, shape)
        if math.prod(branch) != math.prod(shape):
            raise InputError(
                f"the Residual around layers {first} to {len(self.slots) - 1} takes rows of shape "
                f"{list(shape)}, and its layers give {list(branch)}, so the two can't be added"
            )

    def _slot(self, layer: Any, shape: Shape) -> Slot:
        place = len(self.slots)
        try:
            _require_methods(layer)
            is_reshaped = any(hasattr(slot.layer, "output_shape") for slot in self.slots)
            if isinstance(layer, Norm) and len(shape) > 1 and is_reshaped:
                raise InputError(
                    "a norm works unit by unit, not by channel, so it can't follow a convolution"
                )
            params = first_parameters(layer, shape, _TrialDraw(real=not is_built_in(layer)))
            output_shape = _output_shape(layer, params, shape)
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            if (
                re.search(r"dtype|scalar type|float|indices", str(error), re.IGNORECASE)
                and cause is not error
            ):
                cause = f"{cause}\n{_DTYPE_ADVICE}"
            raise InputError(f"{_title(layer, place)}, given rows of shape {list(shape)}: {cause}") from error
        shapes = {name: tuple(params[name].shape) for name in params}
        takes_codes = place == 0 and not is_built_in(layer) and _has_no_slope(layer, params, shape)
        return Slot(layer, place, shape, output_shape, shapes, takes_codes)


@lru_cache(256)
def _of_plain_chain(chain: Chain) -> Structure:
    return Structure(chain.layers(), chain.sizes[:1], chain)


def is_built_in(layer: Any) -> bool:
    """Tell bpexp's own layers from users', whose classes may well inherit from them."""
    module = type(layer).__module__
    return module.startswith("bpexp.backprop.") and module != "bpexp.backprop.plugins"


def first_parameters(layer: Any, shape: Shape, draw: Any) -> Tensors:
    """Ask a layer for its parameters, as matrices in float64. A number stands for a column of that number."""
    method = getattr(layer, "parameters", None)
    if method is None or getattr(method, "__func__", None) is Layer.parameters:
        return {}
    units = math.prod(shape)
    offered = {"units": units, "shape": shape, "draw": draw}
    wanted = _argument_names(getattr(method, "__func__", method))
    named = {name: offered[name] for name in wanted if name in offered}
    # A lone argument of any other name, as in `parameters(self, n)`, gets the units.
    has_other_name = len(wanted) == 1 + inspect.ismethod(method) and not named
    given = method(units) if has_other_name else method(**named)
    if not isinstance(given, dict):
        raise InputError(
            f'parameters must return a dict, such as {{"gain": 1.0}}; got {type(given).__name__}'
        )
    params = {}
    for name in given:
        tensor = torch.as_tensor(given[name], dtype=torch.float64).detach()
        if not str(name).isidentifier() or tensor.ndim not in (0, 2):
            raise InputError(
                f"a parameter has a word for a name, and is a number or a matrix such as [units, 1]; "
                f"{name!r} has the shape {list(tensor.shape)}"
            )
        params[name] = tensor if tensor.ndim else tensor.expand(units, 1)
    return params


@cache
def _argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class _TrialDraw:
    """Stands in for `draw` while only shapes are wanted. Unless it is `real`, its weights take no memory."""

    def __init__(self, real: bool) -> None:
        self._real = real
        self._units = 0

    def __call__(self, units: int, inputs: int) -> Tensor:
        self._units = units
        if not self._real:
            return torch.empty((), dtype=torch.float64).expand(units, inputs)
        if units * inputs > MAX_WEIGHTS:
            raise InputError(f"it draws {units * inputs:,} weights, and the limit is {MAX_WEIGHTS:,}")
        generator = torch.Generator().manual_seed(0)
        return torch.randn(units, inputs, generator=generator).double() / math.sqrt(inputs)

    def biases(self) -> Tensor:
        return torch.zeros(self._units, 1, dtype=torch.float64)


def _require_methods(layer: Any) -> None:
    if isinstance(layer, type):
        raise InputError(f"it is a class, and the list needs an object: {layer.__name__}(...)")
    for method in ("forward", "backward"):
        if not callable(getattr(layer, method, None)):
            raise InputError(f"it needs a method named {method}")


def _output_shape(layer: Any, params: Tensors, shape: Shape) -> Shape:
    """A row keeps its shape if it keeps its units, and is else flat, unless the layer says otherwise."""
    declared = tuple(layer.output_shape(shape)) if hasattr(layer, "output_shape") else None
    if is_built_in(layer):
        return declared or shape
    for role in ("fixed", "decayed"):
        names = getattr(layer, role, ())
        if isinstance(names, str) or not set(names) <= set(params):
            raise InputError(f"{role} must list some of its parameters {list(params)}; got {names!r}")
    units = _units_put_out(layer, params, shape)
    if declared and math.prod(declared) != units:
        raise InputError(f"output_shape says {list(declared)}, and forward gives {units} units")
    return declared or (shape if units == math.prod(shape) else (units,))


def _trial_arguments(params: Tensors, shape: Shape) -> tuple[Parameters, Tensor]:
    """Return a p and a few rows to try a user's layer on."""
    a = torch.linspace(0.1, 0.9, math.prod(shape) * _TRIAL_ROWS, dtype=torch.float64).view(-1, _TRIAL_ROWS)
    p = Parameters({name: tensor.clone() for name, tensor in params.items()})
    p.shape = shape
    p.share = p.presence = a.new_full((1, _TRIAL_ROWS), 1 / _TRIAL_ROWS)
    return p, a


def _has_no_slope(layer: Any, params: Tensors, shape: Shape) -> bool:
    """Tell whether autograd finds no way from the layer's output back to its input."""
    with torch.inference_mode(False), torch.enable_grad():
        p, a = _trial_arguments(params, shape)
        try:
            return not layer.forward(p, a.requires_grad_())[0].requires_grad
        except Exception:  # validation says what keeps autograd out
            return False


def _units_put_out(layer: Any, params: Tensors, shape: Shape) -> int:
    p, a = _trial_arguments(params, shape)
    result = layer.forward(p, a)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"forward must return (its output, what backward needs), and returned {type(result).__name__}"
        )
    output = result[0]
    if not isinstance(output, Tensor) or output.shape[1:] != (_TRIAL_ROWS,):
        got = f"the shape {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"forward must return [units, rows] for {list(a.shape)}, and returned {got}")
    return len(output)


def _title(layer: Any, place: int) -> str:
    name = layer.__name__ if isinstance(layer, type) else type(layer).__name__
    return f"layer {place} of the list ({name})"
