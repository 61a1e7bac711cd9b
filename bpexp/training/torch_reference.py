"""A network as `torch.nn` modules, for export. Nothing here takes part in training."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.layers import NORMS, BatchNorm, LayerNorm, Residual
from bpexp.backprop.model import Model, learned
from bpexp.backprop.parts import Parameters
from bpexp.backprop.passes import Layer
from bpexp.backprop.plugins import PLUGINS

_OUTPUTS: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "softmax": lambda: nn.Softmax(dim=-1),
    "linear": nn.Identity,
}
_UNITS = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU, "identity": nn.Identity}
_NORMS = {LayerNorm: nn.LayerNorm, BatchNorm: nn.BatchNorm1d}
_NAMES = {"W": "weight", "b": "bias", "gain": "weight", "offset": "bias", "running_variance": "running_var"}


class Elementwise(nn.Module):
    """A unit that `torch.nn` has no module for."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, z: Tensor) -> Tensor:
        return self.function(z)


class Wrapped(nn.Module):
    """A layer that `torch.nn` has no module for."""

    def __init__(self, layer: Layer, p: Parameters) -> None:
        super().__init__()
        self.layer = layer
        for name, value in p.items():
            self.register_parameter(name, nn.Parameter(value.clone()))

    def forward(self, z: Tensor) -> Tensor:
        return self.layer.predict(Parameters(self.named_parameters()), z.mT).mT


class Skip(nn.Sequential):
    """Adds its input to its output."""

    def forward(self, a: Tensor) -> Tensor:
        return a + super().forward(a)


def sequential(model: Model, params: Sequence[Parameters]) -> nn.Sequential:
    """Linear, norm, unit, Linear, ..., in evaluation mode. A block with a residual link is one `Skip`."""
    modules: list[nn.Module] = []
    for i, (block, p) in enumerate(zip(model.layers, params, strict=True)):
        units, inputs = p.W.shape
        own = [_loaded(nn.Linear(inputs, units, model.bias, device="meta"), p, ["W", "b"][: 1 + model.bias])]
        if i == len(model.activations):
            own.append(_OUTPUTS[model.output]())
        else:
            own += [_norm(model, p)] if model.norm != "none" else []
            own.append(_unit(model, model.activations[i]))
        modules += [Skip(*own)] if isinstance(block, Residual) else own
    return nn.Sequential(*modules).eval()


def _loaded(module: nn.Module, p: Parameters, names: Sequence[str]) -> nn.Module:
    """It is made on the meta device, where it draws no random numbers."""
    module = module.to_empty(device=p.W.device).to(p.W.dtype)
    with torch.no_grad():
        for buffer in module.buffers():
            buffer.zero_()
        for name in names:
            target = getattr(module, _NAMES.get(name, name))
            target.copy_(p[name].reshape(target.shape))
    return module


def _norm(model: Model, p: Parameters) -> nn.Module:
    layer = NORMS[model.norm](model.values)
    if module := _NORMS.get(type(layer)):
        return _loaded(module(len(p.W), device="meta"), p, list(layer.parameters(len(p.W))))
    return Wrapped(layer, Parameters({name: p[name] for name in learned(p) if name not in ("W", "b")}))


def _unit(model: Model, name: str) -> nn.Module:
    unit = ACTIVATIONS[name](model.values)
    if ("activation", name) not in PLUGINS:
        if name == "leaky_relu":
            return nn.LeakyReLU(getattr(unit, "leak", 0))
        if name in _UNITS and getattr(unit, "slope", 1) == 1:
            return _UNITS[name]()
    return Elementwise(unit.forward)
