"""What goes on inside each layer, measured on a fixed sample of training rows."""

from dataclasses import replace

import torch
from torch import Tensor

from bpexp.backprop.stack import Stack, trace

FLAT = 0.01  # a unit whose |σ′| is below this passes almost no δ down
BINS = 30


def measure(stack: Stack, x: Tensor, y: Tensor, before: list[Tensor] | None) -> dict[str, Tensor]:
    """Values [runs] by tag. `before` are the weights an epoch ago."""
    passed, values = trace(stack, x, y), dict[str, Tensor]()
    true = trace(replace(stack, rule="backprop"), x, y) if stack.learning_rule().approximate else None
    for i, (layer, gradient) in enumerate(zip(passed.layers, passed.gradients, strict=True)):
        slopes = layer.activation.derivative(layer.z, layer.a, out=layer.scratch).abs_()
        measured = {
            "delta_norm": _norm(layer.delta) / x.shape[1] ** 0.5,  # the root mean square over the rows
            "gradient_norm": _norm(gradient[:, :, :-1]),
            "dead": (slopes.amax(2) == 0).double().mean(1),
            "saturated": slopes.lt_(FLAT).mean((1, 2)),
        }
        if before:
            measured["update_ratio"] = _norm(layer.weights - before[i]) / _norm(layer.weights)
        if true:
            measured["angle"] = _angle(gradient, true.gradients[i])
        values |= {f"{name}/layer_{i + 1}": value for name, value in measured.items()}
    return values


def histograms(stack: Stack, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    """[runs, 2 + BINS] by tag: the least value, the greatest, and the counts in equal bins between them."""
    passed, values = trace(stack, x, y), dict[str, Tensor]()
    for i, (layer, gradient) in enumerate(zip(passed.layers, passed.gradients, strict=True)):
        tensors = {"weights": layer.W, "gradients": gradient[:, :, :-1], "activations": layer.a}
        values |= {f"{name}/layer_{i + 1}": _histogram(tensor) for name, tensor in tensors.items()}
    return values


def _norm(tensor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(tensor, dim=(1, 2), dtype=torch.float64)  # 1e-25 squared is 0 in float32


def _angle(u: Tensor, v: Tensor) -> Tensor:
    """In degrees. Unlike the arccosine, this form is exact near 0."""
    u, v = u / _norm(u).view(-1, 1, 1), v / _norm(v).view(-1, 1, 1)
    return torch.rad2deg(2 * torch.atan2(_norm(u - v), _norm(u + v)))


def _histogram(tensor: Tensor) -> Tensor:
    values = tensor.flatten(1).nan_to_num(0, 0, 0)
    low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    bins = ((values - low) / (high - low) * BINS).nan_to_num_(0, 0, 0).long().clamp_(0, BINS - 1)
    counts = bins.new_zeros(len(bins), BINS).scatter_add_(1, bins, bins.new_ones(()).expand_as(bins))
    return torch.cat([low.double(), high.double(), counts.double()], dim=1)
