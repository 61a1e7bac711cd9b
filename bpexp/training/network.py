"""One network, for use from Python. It owns plain tensors, and reads them afresh at every call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.architectures import Chain
from bpexp.backprop.inspection import watch_gradients, watch_prediction
from bpexp.backprop.layers import Dropout, Norm
from bpexp.backprop.model import Model
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.parts import Parameters, Tensors, first_tensor
from bpexp.backprop.structure import Structure, first_parameters
from bpexp.config.completion import require_mup_init
from bpexp.config.keys import checked, checked_keywords, part_settings
from bpexp.errors import InputError
from bpexp.training.arguments import as_inputs, as_targets, as_tensor
from bpexp.training.first_weights import add_feedback, first_weights
from bpexp.training.parameter_lists import BiasVectors, EditableParameters, matrices, norm_dicts

_CHAIN_KEYS = ("activation", "norm", "residual", "bias", "rule", "parametrization")
_INIT_KEYS = ("init", "init_scale")


@dataclass(frozen=True)
class Gradients:
    """A batch's mean loss and its gradients. The lists run from the first layer to the output layer."""

    loss: Tensor
    params: list[Parameters]
    """A dict for each layer, as in `Network.params`."""
    weights: list[Tensor]
    biases: list[Tensor]
    deltas: list[Tensor]
    """∂C/∂z of each row's own loss, not divided by the number of rows, as [rows, units]."""
    norms: list[Parameters]


class Network:
    """A list of layers with their weights. `Network([4, 2, 3])` is a multilayer perceptron with 4 inputs,
    2 hidden units and 3 outputs, and `Network.from_layers` takes any list.

    `activation` is one name, or one for each hidden layer. `settings` are the config's keys of those names:
    `init`, `init_scale`, `parametrization`, `norm`, `residual`, `bias`, `rule`, and those of the parts, such
    as `slope` or `**{"swish.beta": 2}`.
    """

    params: list[Parameters]
    """A dict of tensors for each layer. They may be edited in place, or replaced."""
    _model: Model
    _bias_vectors: BiasVectors

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Sequence[str] = "sigmoid",
        output: str = "sigmoid",
        seed: int = 0,
        *,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        **settings: Any,
    ) -> None:
        if not _are_sizes(sizes) or len(sizes) < 2:
            raise InputError(
                f"sizes needs two or more positive whole numbers, such as [4, 2, 3]; got {sizes}"
            )
        given = _checked(settings, *_CHAIN_KEYS, *_INIT_KEYS)
        require_mup_init(given)
        model = _perceptron(tuple(map(int, sizes)), activation, output, given)
        self._draw(model, given, seed, dtype, device)

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[Any],
        inputs: int | Sequence[int],
        output: str = "softmax",
        seed: int = 0,
        *,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        **settings: Any,
    ) -> Self:
        """Make a network of any layers. `inputs` is a number, or a row's shape. The last layer gives zᴸ.

        Each place in the list has its own parameters, even if one object stands in two.
        `settings` are `init`, `init_scale`, and those of the parts, such as `slope`.
        """
        shape: Any = [inputs] if np.ndim(inputs) == 0 else inputs
        if not _are_sizes(shape) or not len(shape):
            raise InputError(f"inputs is a positive whole number, or a row's shape; got {inputs!r}")
        if for_perceptrons := [key for key in settings if key in _CHAIN_KEYS]:
            raise InputError(
                f"{for_perceptrons[0]} is for an mlp, as in Network([4, 8, 3]), not for from_layers"
            )
        given = _checked(settings, *_INIT_KEYS)
        OUTPUTS[output]  # refuses an unknown name
        model = Model(Structure(layers, tuple(map(int, shape))), output, values=_part_values(given))
        net = cls.__new__(cls)
        net._draw(model, given, seed, dtype, device)
        return net

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[Any],
        biases: Sequence[Any] | None,
        activation: str | Sequence[str] = "sigmoid",
        output: str = "sigmoid",
        seed: int = 0,
        **settings: Any,
    ) -> Self:
        """Make a perceptron with a copy of these weights, in their dtype and on their device."""
        has_biases = biases is not None and settings.get("bias", True)
        given = _checked(settings | {"bias": has_biases}, *_CHAIN_KEYS)
        weights = [as_tensor(W, "weights") for W in weights]
        model = _perceptron(_sizes_of(weights), activation, output, given)
        params: list[Tensors] = []
        for slot in model.structure.slots:
            is_norm = isinstance(slot.layer, Norm)
            params.append(first_parameters(slot.layer, slot.input_shape, None) if is_norm else {})
        add_feedback(model, params, seed)
        net = cls.of(model, params)
        net.weights = weights
        if has_biases and biases is not None:
            net.biases = biases
        net._adopt(model, net.tensors(), weights[0])
        return net

    @classmethod
    def of(cls, model: Model, params: Sequence[Tensors]) -> Self:
        """Make a network around these very tensors."""
        net = cls.__new__(cls)
        net._model = model
        net._bias_vectors = BiasVectors()
        net.params = [EditableParameters(p) for p in params]
        return net

    def __call__(self, x: Any) -> Tensor:
        """Return the outputs [rows, outputs] for x [rows, features]."""
        params = self.tensors()
        z = self._model.predict(params, self._inputs(x, params).mT)
        return self._model.output_units.forward(z).mT.contiguous()

    def activations(self, x: Any) -> list[Tensor]:
        """Return each layer's output for x, as [rows, units]. The last is zᴸ, before the output units.

        A residual link has no entry of its own: its sum is its input plus its last layer's output.
        """
        params = self.tensors()
        _, layers = watch_prediction(self._model, params, self._inputs(x, params).mT)
        return [layer.a_out.mT.clone(memory_format=torch.contiguous_format) for layer in layers]

    def gradients(self, x: Any, y: Any, loss: str = "cross_entropy") -> Gradients:
        """Do one backward pass. y is [rows, outputs], or a class index for each row."""
        model, params = self.unpacked(loss)
        x = self._inputs(x, params)
        y = as_targets(y, len(x), model, x)
        z, layers = watch_gradients(model, params, x.mT, y.mT)
        grads = Network.of(model, [layer.grads for layer in layers])
        return Gradients(
            loss=model.loss.rows(z, y.mT).mean(),
            params=grads.params,
            weights=list(grads.weights),
            biases=list(grads.biases),
            deltas=[layers[head.place].delta.mT for head in model.structure.heads],
            norms=grads.norms,
        )

    def to_torch(self) -> "torch.nn.Sequential":
        """Return an `nn.Sequential` with a copy of the weights, which gives the same outputs."""
        from bpexp.training.torch_reference import sequential  # torch.nn is slow to import

        return sequential(*self.unpacked())

    @property
    def weights(self) -> list[Tensor]:
        """The W [out, in] of each Dense and Conv layer. The entries may be edited or replaced."""
        return matrices(self._weighted(), "W")

    @weights.setter
    def weights(self, new: Sequence[Any]) -> None:
        self.weights[:] = new

    @property
    def biases(self) -> list[Tensor]:
        """The b [out] of those of them that have one."""
        places = [slot.place for slot in self._model.structure.weighted if slot.layer.bias]
        return self._bias_vectors.listed(self.params, places)

    @biases.setter
    def biases(self, vectors: Sequence[Any]) -> None:
        self.biases[:] = vectors

    @property
    def feedback(self) -> list[Tensor]:
        """The fixed random matrices of a learning rule."""
        return matrices([p for p in self._weighted() if "feedback" in p], "feedback")

    @feedback.setter
    def feedback(self, new: Sequence[Any]) -> None:
        self.feedback[:] = new

    @property
    def norms(self) -> list[Parameters]:
        """A dict for each hidden layer, with its norm's tensors as [units, 1]."""
        return norm_dicts(self.params, self._model.structure)

    @norms.setter
    def norms(self, dicts: Sequence[Any]) -> None:
        self.norms[:] = dicts

    @property
    def sizes(self) -> list[int]:
        return list(self.model().sizes)

    @property
    def output(self) -> str:
        return self._model.output

    def model(self, loss: str = "squared_error") -> Model:
        """Return the network without its weights."""
        return self.unpacked(loss)[0]

    def unpacked(self, loss: str = "squared_error") -> tuple[Model, list[Tensors]]:
        """Return the model and its `tensors`."""
        params = self.tensors()
        return replace(self._model, losses=(loss,)), params

    def tensors(self) -> list[Tensors]:
        """Return `params`, checked, and all in the dtype and on the device of the first of them.

        A perceptron whose weights were replaced by others of new shapes takes on their sizes here.
        """
        self._bias_vectors.follow(self.params)
        like = None
        params: list[Tensors] = []
        for p in self.params:
            params.append({})
            for name in p:
                like = params[-1][name] = as_tensor(p[name], name, like)
        if self._misfit(params):
            self._follow_sizes(params)
            if misfit := self._misfit(params):
                raise InputError(misfit)
        return params

    def assign(self, params: Sequence[Tensors]) -> None:
        """Take these values: in place, for each entry that is a tensor of the right dtype and device."""
        for p, new in zip(self.params, params, strict=True):
            for name, value in new.items():
                old = p[name]
                has_room = isinstance(old, Tensor) and not _is_expanded(old)
                if has_room and old.dtype == value.dtype and old.device == value.device:
                    old.detach().copy_(value)
                else:
                    p[name] = value.clone(memory_format=torch.contiguous_format)

    def with_dropout(self, rate: float) -> Self:
        """Return a perceptron with this rate of dropout, which shares this one's tensors."""
        structure = self._model.structure
        if structure.chain is None and rate:
            raise InputError("dropout= is for an mlp. In a list of layers, use bpexp.layers.Dropout(rate).")
        if structure.chain is None or structure.chain.dropout == rate:
            return self
        shared = (self.params[slot.place] for slot in structure.slots if not isinstance(slot.layer, Dropout))
        new = Structure.of_chain(replace(structure.chain, dropout=rate), self._model.values)
        net = self.of(replace(self._model, structure=new), [])
        self._bias_vectors.follow(self.params)
        net.params = [Parameters() if isinstance(slot.layer, Dropout) else next(shared) for slot in new.slots]
        return net

    def __repr__(self) -> str:
        structure = self._model.structure
        if structure.chain:
            activations = list(structure.chain.activations)
            return f"Network({self.sizes}, activation={activations}, output={self.output!r})"
        names = ", ".join(type(slot.layer).__name__ for slot in structure.slots)
        return f"Network.from_layers([{names}], {list(structure.input_shape)}, output={self.output!r})"

    def _draw(
        self, model: Model, given: Mapping[str, Any], seed: int, dtype: torch.dtype, device: Any
    ) -> None:
        if dtype not in (torch.float32, torch.float64) or not isinstance(seed, Integral) or seed < 0:
            raise InputError(
                f"dtype is torch.float32 or torch.float64, and seed 0 or more; got {dtype!r}, {seed!r}"
            )
        params = first_weights(model, given["init"], seed, scale=given["init_scale"])
        self._adopt(model, params, torch.empty(0, dtype=dtype, device=device))

    def _adopt(self, model: Model, params: Sequence[Tensors], like: Tensor) -> None:
        self._model = model
        self._bias_vectors = BiasVectors()
        self.params = [EditableParameters() for _ in params]
        for p, given in zip(self.params, params, strict=True):
            for name, tensor in given.items():
                p[name] = tensor.to(like, copy=True, memory_format=torch.contiguous_format)

    def _weighted(self) -> list[Parameters]:
        return [self.params[slot.place] for slot in self._model.structure.weighted]

    def _inputs(self, x: Any, params: Sequence[Tensors]) -> Tensor:
        return as_inputs(x, self._model, first_tensor(params))

    def _misfit(self, params: Sequence[Tensors]) -> str | None:
        """Describe the first tensor that doesn't have the shape its layer needs."""
        slots = self._model.structure.slots
        if len(params) != len(slots):
            return f"params needs a dict for each of the {len(slots)} layers; got {len(params)}"
        for slot, p in zip(slots, params, strict=True):
            if strays := [name for name in p if name not in slot.shapes and name != "feedback"]:
                return f"{slot} has no parameter {strays[0]!r}"
            for name, shape in slot.shapes.items():
                if name not in p or p[name].shape != shape:
                    got = list(p[name].shape) if name in p else "none"
                    return f"{name} of {slot} must be {list(shape)} to fit the others; got {got}"
        return None

    def _follow_sizes(self, params: Sequence[Tensors]) -> None:
        """Let a perceptron take the sizes of its weights, which may have been replaced by others."""
        structure = self._model.structure
        if structure.chain and len(params) == len(structure.slots):
            sizes = _sizes_of([params[slot.place]["W"] for slot in structure.weighted])
            resized = Structure.of_chain(replace(structure.chain, sizes=sizes), self._model.values)
            self._model = replace(self._model, structure=resized)


def _are_sizes(sizes: Any) -> bool:
    return np.ndim(sizes) == 1 and all(isinstance(size, Integral) and int(size) > 0 for size in sizes)


def _sizes_of(weights: Sequence[Tensor]) -> tuple[int, ...]:
    if not weights or any(W.ndim != 2 for W in weights):
        raise InputError(f"each layer needs weights [out, in]; got {[list(W.shape) for W in weights]}")
    return (weights[0].shape[1], *(W.shape[0] for W in weights))


def _checked(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return checked_keywords(settings, (*keys, *part_settings("activation", "layer", "rule", "init", "loss")))


def _part_values(given: Mapping[str, Any]) -> dict[str, Any]:
    general = (*_CHAIN_KEYS, *_INIT_KEYS)
    return {key: value for key, value in given.items() if key not in general and value is not None}


def _perceptron(
    sizes: tuple[int, ...], activation: str | Sequence[str], output: str, given: Mapping[str, Any]
) -> Model:
    depth = len(sizes) - 2
    activations = (activation,) * depth if isinstance(activation, str) else tuple(activation)
    if len(activations) != depth:
        raise InputError(f"got {len(activations)} activations for {depth} hidden layers")
    checked("activation", activations)
    OUTPUTS[output]  # refuses an unknown name
    values = _part_values(given)
    chain = Chain(sizes, activations, given["norm"], given["residual"], given["bias"])
    mup = given["parametrization"] == "mup"
    return Model(Structure.of_chain(chain, values), output, rule=given["rule"], mup=mup, values=values)


def _is_expanded(tensor: Tensor) -> bool:
    """Tell whether several entries lie in one place in memory, as after `expand`."""
    if tensor.is_contiguous():
        return False
    return any(length > 1 and step == 0 for length, step in zip(tensor.shape, tensor.stride(), strict=True))
