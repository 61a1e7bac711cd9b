"""A network as `torch.nn` modules, for export. Nothing here takes part in training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.stack import Stack


class Elementwise(nn.Module):
    """A unit that `torch.nn` has no module for."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, z: Tensor) -> Tensor:
        return self.function(z)


def sequential(stack: Stack) -> nn.Sequential:
    """The stack's first run. Layer l's `nn.Linear` is module 2 (l − 1), and its unit follows it."""
    numbers = {key: float(value[0]) for key, value in stack.numbers.items()}
    units = [*(_unit(name, numbers) for name in stack.activations), _unit(stack.output, {})]
    model = nn.Sequential()
    for weights, unit in zip(stack.weights, units, strict=True):
        linear = nn.Linear(weights.shape[2] - 1, weights.shape[1], device="meta")  # draws no random numbers
        linear.weight = nn.Parameter(weights[0, :, :-1].clone(memory_format=torch.contiguous_format))
        linear.bias = nn.Parameter(weights[0, :, -1].clone(memory_format=torch.contiguous_format))
        model.extend([linear, unit])
    return model


def _unit(name: str, numbers: dict[str, float]) -> nn.Module:
    if plugin := PLUGINS.get(("activation", name)):
        return Elementwise(plugin.part.forward)
    slope = numbers.get("slope", 1)
    return {
        "sigmoid": nn.Sigmoid() if slope == 1 else Elementwise(lambda z: torch.sigmoid(slope * z)),
        "tanh": nn.Tanh(),
        "relu": nn.ReLU(),
        "leaky_relu": nn.LeakyReLU(numbers["leak"]) if "leak" in numbers else nn.LeakyReLU(),
        "threshold": Elementwise(lambda z: (z > 0).to(z.dtype)),
        "identity": nn.Identity(),
        "linear": nn.Identity(),
        "softmax": nn.Softmax(dim=-1),
    }[name]
