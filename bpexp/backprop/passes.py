"""Backpropagation, by hand. Every run, check and explanation goes through these lines.

A network is a list of layers, and `params` has the tensors of each. Shapes are in this package's `__init__`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.losses import Loss
from bpexp.backprop.parts import ROWS, Parameters, Shape, Tensor, Tensors
from bpexp.errors import InputError
from bpexp.settings import Configurable, whole


class Layer(Configurable):
    """What every layer does. A user's layer needs only `forward` and `backward`, and no base class."""

    decayed: tuple[str, ...] = ()
    """The parameters that get weight decay."""
    fixed: tuple[str, ...] = ()
    """The parameters that aren't trained."""

    def parameters(self, *arguments: Any, **named: Any) -> dict[str, Any]:
        """Return each parameter's first value. It is given those of `units`, `shape` and `draw` it names."""
        return {}

    def forward(self, p: Parameters, a: Tensor, /) -> tuple[Tensor, Any]:
        """Return the layer's output, and what `backward` will need."""
        raise NotImplementedError

    def backward(self, p: Parameters, saved: Any, e: Tensor, /) -> tuple[Tensor, Tensors]:
        """Take ∂C/∂ of the layer's output, and return ∂C/∂ of its input and of each of its parameters."""
        raise NotImplementedError

    def remember(self, p: Parameters, saved: Any, /) -> Tensors:
        """Return new values for the fixed parameters that follow the batches, such as a running mean."""
        return {}

    def predict(self, p: Parameters, a: Tensor, /) -> Tensor:
        """Return the layer's output outside of training."""
        return self.forward(p, a)[0]


class Dense(Layer):
    """z = W a + b, with so many `units`."""

    decayed = ("W",)

    def __init__(self, units: int, bias: bool = True) -> None:
        self.units: int = whole(1).canonical("the units of a layer", units)
        if not isinstance(bias, bool):
            raise InputError(f"Dense takes its own units alone, as in Dense({bias}); its inputs follow")
        self.bias = bias

    def parameters(self, units: int, draw: Any) -> dict[str, Any]:
        W = draw(self.units, units)  # [out, in]: `units` is how many come in
        return {"W": W, "b": draw.biases()} if self.bias else {"W": W}

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def forward(self, p: Parameters, a: Tensor) -> tuple[Tensor, Tensor]:
        z = p.W @ a + p.b if self.bias else p.W @ a
        return z, a

    def backward(self, p: Parameters, a: Tensor, delta: Tensor) -> tuple[Any, Tensors]:
        grads = {"W": delta @ a.mT}  # BP4: ∂C/∂W = δ aᵀ
        if self.bias:
            grads["b"] = delta.sum(ROWS, keepdim=True)  # BP3: ∂C/∂b = δ
        e = 0 if p.lowest else self.send_back(p, a, delta)
        return e, grads

    def send_back(self, p: Parameters, a: Tensor, delta: Tensor) -> Tensor:
        return p.W.mT @ delta  # BP2, first factor: e = Wᵀ δ


class Activate(Layer):
    """a = σ(z), for the activation of this name. Its settings, such as `slope`, are the network's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sigma = ACTIVATIONS[name]()

    def forward(self, p: Parameters, z: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        a = self.sigma.forward(z)
        return a, (z, a)

    def backward(self, p: Parameters, saved: tuple[Tensor, Tensor], e: Tensor) -> tuple[Tensor, Tensors]:
        z, a = saved
        return e * self.sigma.derivative(z, a), {}  # BP2: δ = e ⊙ σ′(z)


def forward(layers: Sequence[Any], params: list[Any], a: Tensor) -> tuple[Tensor, list[Any]]:
    """Send a up through the layers. Return the last one's output, and what each saved."""
    saved = []
    for layer, p in zip(layers, params, strict=True):
        a, kept = layer.forward(p, a)
        saved.append(kept)
    return a, saved


def backward(
    layers: Sequence[Any], params: list[Any], saved: list[Any], e: Tensor
) -> tuple[Tensor, list[Any]]:
    """Send e down through the layers. Return what comes out below, and each layer's gradients."""
    grads = []
    for layer, p, kept in reversed(list(zip(layers, params, saved, strict=True))):
        e, layer_grads = layer.backward(p, kept, e)
        grads.append(layer_grads)
    return e, grads[::-1]


def gradients(
    layers: Sequence[Any], loss: Loss, params: list[Any], x: Tensor, y: Tensor, share: Tensor
) -> tuple[Tensor, list[Any], list[Tensors]]:
    """Do both passes. C = Σ share · (a row's loss), so a `share` of 1 / rows makes C the batch's mean."""
    z, saved = forward(layers, params, x)
    delta = loss.delta(z, y) * share  # BP1: δᴸ = ∂C/∂zᴸ
    for p in flat(params):
        p.top = delta  # some learning rules send δᴸ straight to each layer
    _, grads = backward(layers, params, saved, delta)
    return z, saved, list(flat(grads))


def remember(layers: Sequence[Any], params: list[Any], saved: list[Any]) -> list[Any]:
    """Return what each layer keeps of this batch, as BatchNorm does its running statistics."""
    return [layer.remember(p, kept) for layer, p, kept in zip(layers, params, saved, strict=True)]


def predict(layers: Sequence[Any], params: list[Any], a: Tensor) -> Tensor:
    """Send a up through the layers, outside of training."""
    for layer, p in zip(layers, params, strict=True):
        a = layer.predict(p, a)
    return a


def flat(entries: list[Any]) -> Iterator[Any]:
    """Yield one entry for each layer. A residual link has a list of entries, for the layers inside it."""
    for entry in entries:
        if isinstance(entry, list):
            yield from flat(entry)
        else:
            yield entry
