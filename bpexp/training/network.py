"""One network, for use from Python. It owns plain tensors, and reads them afresh at every call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model, learned
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.parts import Parameters
from bpexp.config.keys import checked_keywords, part_settings
from bpexp.errors import InputError
from bpexp.training.arguments import as_inputs, as_targets, as_tensor
from bpexp.training.evaluation import both_passes, evaluate, outputs
from bpexp.training.first_weights import besides_weights, first_weights


@dataclass(frozen=True)
class Gradients:
    """A batch's mean loss and its gradients. The lists run from the first layer to the output layer."""

    loss: Tensor
    weights: list[Tensor]
    biases: list[Tensor]
    deltas: list[Tensor]
    """[rows, units]: ∂C/∂z of each row's own loss, not divided by the number of rows."""
    norms: list[dict[str, Tensor]]


class Network:
    """A multilayer perceptron. `Network([4, 2, 3])` has 4 inputs, 2 hidden units and 3 outputs.

    `activation` is one name, or one for each hidden layer. `settings` are the config's keys of those names:
    `init`, `init_scale`, `parametrization`, `norm`, `residual`, `bias`, `rule`, and those of the parts, such
    as `slope` or `**{"swish.beta": 2}`.

    `weights` ([out, in]) and `biases` ([out]) are lists that may be edited. So are `norms`, with a dict of
    [units, 1] tensors for each hidden layer, and `feedback`, the matrices of a `rule`, drawn from `seed`.
    """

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
        if dtype not in (torch.float32, torch.float64) or not isinstance(seed, Integral) or seed < 0:
            raise InputError(
                f"dtype is torch.float32 or torch.float64, and seed 0 or more; got {dtype!r}, {seed!r}"
            )
        if np.ndim(sizes) != 1 or len(sizes) < 2 or not all(isinstance(n, Integral) and n > 0 for n in sizes):
            raise InputError(
                f"sizes needs two or more positive whole numbers, such as [4, 2, 3]; got {sizes}"
            )
        given = self._configure(len(sizes) - 2, activation, output, settings, "init", "init_scale")
        model, mup = self._model(tuple(map(int, sizes))), self.parametrization == "mup"
        params = first_weights(model, given["init"], seed, None, given["init_scale"], mup)
        self._adopt(params, torch.empty(0, dtype=dtype, device=device))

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
        """A network with a copy of these weights, with their dtype and device. `biases` may be None."""
        net, bias = cls.__new__(cls), biases is not None and settings.get("bias", True)
        net._configure(max(len(weights) - 1, 0), activation, output, settings | {"bias": bias})
        net.weights, net.biases = list(weights), list(biases) if biases is not None and bias else []
        net.norms, net.feedback = [], []
        params = net.parameters()
        rest = besides_weights(net.model(), seed)
        net._adopt([Parameters(p | more) for p, more in zip(params, rest, strict=True)], params[0].W)
        return net

    @property
    def sizes(self) -> list[int]:
        return [len(self.weights[0][0]), *map(len, self.weights)]

    def __call__(self, x: Any) -> Tensor:
        """[rows, features] -> [rows, outputs]"""
        params = self.parameters()
        model, x = self._model(_sizes(params)), as_inputs(x, params[0]["W"])
        return evaluate(outputs, model, params, x=x)["a"].contiguous()

    def gradients(self, x: Any, y: Any, loss: str = "cross_entropy") -> Gradients:
        """One backward pass. y is [rows, outputs], or a class index for each row."""
        params = self.parameters()
        model, x = self._model(_sizes(params), loss), as_inputs(x, params[0]["W"])
        found = evaluate(both_passes, model, params, x=x, y=as_targets(y, len(x), model, x))
        layers = range(len(params))
        return Gradients(
            found["loss"].view(()),
            [found[f"W.{i}"] for i in layers],
            [found[f"b.{i}"].view(-1) for i in layers if self.bias],
            [found[f"delta.{i}"] for i in layers],
            [{name: found[f"{name}.{i}"] for name in learned(own)} for i, own in enumerate(self.norms)],
        )

    def to_torch(self) -> "torch.nn.Sequential":
        """An `nn.Sequential` with a copy of the weights, which gives the same outputs."""
        from bpexp.training.torch_reference import sequential

        return sequential(self.model(), self.parameters())

    def model(self, loss: str = "squared_error") -> Model:
        return self._model(tuple(self.sizes), loss)

    def parameters(self) -> list[Parameters]:
        """Each layer's tensors as the passes take them, with the dtype and device of the first weights."""
        if (
            len(self.weights) != len(self.activations) + 1
            or len(self.biases) != len(self.weights) * self.bias
        ):
            raise InputError(f"got {len(self.weights)} weight matrices and {len(self.biases)} bias vectors")
        like = as_tensor(self.weights[0], "weights")
        params = [Parameters(W=as_tensor(w, "weights", like)) for w in self.weights]
        biases = [as_tensor(b, "biases", like) for b in self.biases]
        shapes, bias_shapes = [p["W"].shape for p in params], [b.shape for b in biases]
        if not _fit_together(*shapes, biases=tuple(bias_shapes)):
            listed = [", ".join(str(list(shape)) for shape in each) for each in (shapes, bias_shapes)]
            raise InputError(
                "each layer needs weights [out, in] and biases [out] that fit the last; "
                f"got the weights {listed[0]} and the biases {listed[1]}"
            )
        for p, b in zip(params, biases, strict=False):
            p["b"] = b.unsqueeze(1)
        for p, norm in zip(params, self.norms, strict=False):
            for name, value in norm.items():
                p[name] = as_tensor(value, name, like)
        for p, matrix in zip(params[1:], self.feedback, strict=False):
            p["feedback"] = as_tensor(matrix, "feedback", like)
        return params

    def assign(self, params: Sequence[Parameters]) -> None:
        """Take these values: in place, for each entry that is a tensor of the right dtype and device."""

        def put(holder: Any, key: Any, value: Tensor) -> None:
            old = holder[key]
            if isinstance(old, Tensor) and (old.dtype, old.device) == (value.dtype, value.device):
                old.detach().copy_(value)
            else:
                holder[key] = value.clone(memory_format=torch.contiguous_format)

        for i, p in enumerate(params):
            put(self.weights, i, p.W)
            if self.bias:
                put(self.biases, i, p.b.squeeze(1))
        for norm, p in zip(self.norms, params, strict=False):
            for name in norm:
                put(norm, name, p[name])

    def __repr__(self) -> str:
        return f"Network({self.sizes}, activation={list(self.activations)}, output={self.output!r})"

    def _model(self, sizes: tuple[int, ...], loss: str = "squared_error") -> Model:
        options = self.norm, self.residual, self.bias, self.rule, self.values
        return Model(sizes, self.activations, self.output, (loss,), *options)

    def _adopt(self, params: list[Parameters], like: Tensor) -> None:
        contiguous = torch.contiguous_format
        own = [
            {name: t.to(like, copy=True, memory_format=contiguous) for name, t in p.items()} for p in params
        ]
        self.weights = [p.pop("W") for p in own]
        self.biases = [p.pop("b").squeeze(1) for p in own if "b" in p]
        self.feedback = [p.pop("feedback") for p in own if "feedback" in p]
        self.norms = own[:-1]

    def _configure(
        self, depth: int, activation: str | Sequence[str], output: str, settings: dict[str, Any], *more: str
    ) -> dict[str, Any]:
        self.activations = (activation,) * depth if isinstance(activation, str) else tuple(activation)
        if len(self.activations) != depth:
            raise InputError(f"got {len(self.activations)} activations for {depth} hidden layers")
        of_parts = part_settings("activation", "layer", "rule", "init", "loss")
        allowed = "activation", "norm", "residual", "bias", "rule", "parametrization", *more, *of_parts
        given = checked_keywords(settings | {"activation": self.activations}, allowed)
        OUTPUTS[output]
        self.output, self.rule, self.parametrization = output, given["rule"], given["parametrization"]
        self.norm, self.residual, self.bias = given["norm"], given["residual"], given["bias"]
        self.values = {key: given[key] for key in of_parts if given[key] is not None}
        return given


def _sizes(params: Sequence[Parameters]) -> tuple[int, ...]:
    return params[0]["W"].shape[1], *[p["W"].shape[0] for p in params]


@lru_cache
def _fit_together(*weights: torch.Size, biases: tuple[torch.Size, ...]) -> bool:
    return (
        all(len(w) == 2 for w in weights)
        and all(b == w[:1] for w, b in zip(weights, biases, strict=False))
        and all(below[0] == above[1] for below, above in pairwise(weights))
    )
