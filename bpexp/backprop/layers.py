"""Layers besides weights and units: a residual link, dropout and the norms."""

from collections.abc import Iterable
from typing import Any

from bpexp.backprop.parts import ROWS, UNITS, Parameters, Registry, Tensor, Tensors
from bpexp.backprop.passes import Layer, backward, forward, predict, remember
from bpexp.errors import InputError
from bpexp.settings import FRACTION

EPSILON = 1e-5  # added to a variance, as in torch.nn


class Residual:
    """A skip connection: a + f(a), where f is a list of layers. e comes back by both paths."""

    def __init__(self, layers: Iterable[Any]) -> None:
        if not isinstance(layers, Iterable):
            raise InputError(f"Residual takes a list of layers, as in Residual([Dense(8)]); got {layers!r}")
        self.layers = list(layers)

    def forward(self, params: list[Any], a: Tensor) -> tuple[Tensor, list[Any]]:
        branch, saved = forward(self.layers, params, a)
        return a + branch, saved

    def backward(self, params: list[Any], saved: list[Any], e: Tensor) -> tuple[Tensor, list[Any]]:
        through_branch, grads = backward(self.layers, params, saved, e)
        return e + through_branch, grads

    def remember(self, params: list[Any], saved: list[Any]) -> list[Any]:
        return remember(self.layers, params, saved)

    def predict(self, params: list[Any], a: Tensor) -> Tensor:
        return a + predict(self.layers, params, a)


class Dropout(Layer):
    """In training, it zeroes a share `rate` of each row's units. The batch brings the mask."""

    def __init__(self, rate: float) -> None:
        self.rate: float = FRACTION.canonical("the rate of Dropout", rate)

    def forward(self, p: Parameters, a: Tensor) -> tuple[Tensor, None]:
        if p.mask is None:
            return a, None
        return a * p.mask, None

    def backward(self, p: Parameters, saved: None, e: Tensor) -> tuple[Tensor, Tensors]:
        if p.mask is None:
            return e, {}
        return e * p.mask, {}


def dropout_mask(noise: Tensor, rate: Tensor | float) -> Tensor:
    """Return 0 where uniform `noise` is below the rate. Other units are scaled up, which keeps the mean."""
    return (noise >= rate).to(noise.dtype) / (1 - rate)


class Norm(Layer):
    """A layer that `norm=` puts between W a + b and σ. It has as many outputs as inputs."""


NORMS: Registry[Norm] = Registry("layer")


@NORMS.add("layer")
class LayerNorm(Norm):
    """n = (z − mean) / √(variance + ε) over each row's units, then gain · n + offset."""

    def parameters(self) -> dict[str, Any]:
        return {"gain": 1.0, "offset": 0.0}

    def forward(self, p: Parameters, z: Tensor) -> tuple[Tensor, Any]:
        centred = z - z.mean(UNITS, keepdim=True)
        scale = ((centred * centred).mean(UNITS, keepdim=True) + EPSILON).rsqrt()
        n = centred * scale
        return p.gain * n + p.offset, (n, scale)

    def backward(self, p: Parameters, saved: Any, e: Tensor) -> tuple[Tensor, Tensors]:
        n, scale = saved
        grads = {"gain": (e * n).sum(ROWS, keepdim=True), "offset": e.sum(ROWS, keepdim=True)}
        e = p.gain * e
        through_mean = e.mean(UNITS, keepdim=True)
        through_variance = n * (e * n).mean(UNITS, keepdim=True)
        return (e - through_mean - through_variance) * scale, grads


@NORMS.add("batch")
class BatchNorm(Norm):
    """It standardises each unit over the m rows of the batch. `p.presence` is 1 / m, and 0 for padding."""

    MOMENTUM = 0.1
    fixed = ("running_mean", "running_variance")

    def parameters(self) -> dict[str, Any]:
        return {"gain": 1.0, "offset": 0.0, "running_mean": 0.0, "running_variance": 1.0}

    def forward(self, p: Parameters, z: Tensor) -> tuple[Tensor, Any]:
        mean = (z * p.presence).sum(ROWS, keepdim=True)
        centred = z - mean
        variance = (centred * centred * p.presence).sum(ROWS, keepdim=True)
        scale = (variance + EPSILON).rsqrt()
        n = centred * scale
        return p.gain * n + p.offset, (n, scale, mean, variance)

    def backward(self, p: Parameters, saved: Any, e: Tensor) -> tuple[Tensor, Tensors]:
        n, scale, _, _ = saved
        grads = {"gain": (e * n).sum(ROWS, keepdim=True), "offset": e.sum(ROWS, keepdim=True)}
        through_mean = p.presence * grads["offset"]
        through_variance = p.presence * n * grads["gain"]
        return (e - through_mean - through_variance) * (p.gain * scale), grads

    def remember(self, p: Parameters, saved: Any) -> dict[str, Tensor]:
        _, _, mean, variance = saved
        unbiased = variance / (1 - p.presence.amax(ROWS, keepdim=True))  # times m / (m − 1)
        return {
            "running_mean": p.running_mean + self.MOMENTUM * (mean - p.running_mean),
            "running_variance": p.running_variance + self.MOMENTUM * (unbiased - p.running_variance),
        }

    def predict(self, p: Parameters, z: Tensor) -> Tensor:
        return p.gain * (z - p.running_mean) * (p.running_variance + EPSILON).rsqrt() + p.offset
