"""The passes over one batch, with everything that they computed on the way."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from bpexp.backprop import passes
from bpexp.backprop.layers import Residual
from bpexp.backprop.model import NO_MASKS, Masks, Model
from bpexp.backprop.parts import ROWS, Parameters, Tensors


class Watched(passes.Layer):
    """A layer that keeps what went into it and what came out, in both directions."""

    a_in: Tensor
    a_out: Tensor
    e_out: Tensor
    """∂C/∂ of its output."""
    e_in: Tensor
    grads: Tensors

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    @property
    def delta(self) -> Tensor:
        """∂/∂ of its output, for each row's own loss: not divided by the number of rows."""
        return self.e_out * self.a_out.shape[ROWS]

    def forward(self, p: Parameters, a: Tensor) -> tuple[Tensor, Any]:
        self.a_in = a
        self.a_out, saved = self.layer.forward(p, a)
        return self.a_out, saved

    def backward(self, p: Parameters, saved: Any, e: Tensor) -> tuple[Tensor, Tensors]:
        self.e_out = e
        self.e_in, self.grads = self.layer.backward(p, saved, e)
        return self.e_in, self.grads

    def predict(self, p: Parameters, a: Tensor) -> Tensor:
        self.a_in = a
        self.a_out = self.layer.predict(p, a)
        return self.a_out


def watch_gradients(
    model: Model, params: Sequence[Tensors], x: Tensor, y: Tensor, masks: Masks = NO_MASKS
) -> tuple[Tensor, list[Watched]]:
    """Do both passes for the mean loss of x [in, rows] and y [out, rows]. Return zᴸ and each slot's layer."""
    watched = [Watched(layer) for layer in model.flat_layers]
    layers = model.structure.nested(watched, Residual)
    share = x.new_full((1, x.shape[ROWS]), 1 / x.shape[ROWS])
    z, _, _ = passes.gradients(layers, model.loss, model.for_passes(params, share, share, masks), x, y, share)
    return z, watched


def watch_prediction(model: Model, params: Sequence[Tensors], x: Tensor) -> tuple[Tensor, list[Watched]]:
    """Do the forward pass outside of training. Return zᴸ and each slot's layer."""
    watched = [Watched(layer) for layer in model.flat_layers]
    layers = model.structure.nested(watched, Residual)
    return passes.predict(layers, model.for_passes(params), x), watched
