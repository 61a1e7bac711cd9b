"""The reference: a forward pass in torch's own functions, differentiated by `torch.autograd`.

It shares no code with `backprop`, and holds no derivative but those that a unit or a plug-in declares.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from bpexp.backprop.plugins import PLUGINS
from bpexp.checking.problem import Problem, Tensors, by_place
from bpexp.checking.rounding import EXACT, Exact

UNITS = -2


def _threshold(z: Tensor) -> Tensor:
    """A step, which autograd takes for a sigmoid."""
    smooth = torch.sigmoid(z)
    return (z > 0) + (smooth - smooth.detach())


FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "threshold": _threshold,
    "identity": torch.clone,
}
OUTPUT_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "softmax": lambda z: F.softmax(z, UNITS),
    "linear": torch.clone,
}


@dataclass(frozen=True)
class Forward:
    inputs: list[Tensor]
    """What each layer takes: x, then each a after dropout."""
    z: list[Tensor]
    loss: Tensor
    """[runs], the mean over the rows"""


@dataclass(frozen=True)
class Reference(Forward):
    tensors: Tensors


@contextmanager
def autograd() -> Iterator[None]:
    """Record a graph, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def reference(problem: Problem, rounding: Exact = EXACT) -> Reference:
    with autograd():
        weights = [w.detach().requires_grad_() for w in problem.weights]
        biases = [b.detach().requires_grad_() for b in problem.biases]
        passed = forward(replace(problem, weights=weights, biases=biases), rounding)
        # The runs share nothing, so the gradient of their sum is each one's own.
        found = torch.autograd.grad(passed.loss.sum(), [*passed.z, *weights, *biases])
    n = problem.layers
    deltas = [gradient * problem.rows for gradient in found[:n]]  # δ belongs to one row's loss
    return Reference(
        [a.detach() for a in passed.inputs],
        [z.detach() for z in passed.z],
        passed.loss.detach(),
        by_place(delta=deltas, weights=found[n : 2 * n], biases=found[2 * n :]),
    )


def forward(problem: Problem, rounding: Exact = EXACT) -> Forward:
    inputs, zs = [problem.x], []
    for layer, (W, b) in enumerate(zip(problem.weights, problem.biases, strict=True), start=1):
        zs.append(rounding.sum(torch.baddbmm(b, W, inputs[-1]), W, inputs[-1], b))
        if layer < problem.layers:
            inputs.append(hand_up(problem, layer, zs[-1], rounding))
    return Forward(inputs, zs, _losses(problem, zs[-1], rounding))


def hand_up(problem: Problem, layer: int, z: Tensor, rounding: Exact = EXACT) -> Tensor:
    """A hidden layer's a, after dropout."""
    a = activate(problem, problem.activations[layer - 1], z, rounding)
    return a * problem.masks[layer - 1] if problem.masks else a


def activate(problem: Problem, name: str, z: Tensor, rounding: Exact = EXACT) -> Tensor:
    if plugin := PLUGINS.get(("activation", name)):
        part, fixed = plugin.part, z.detach()
        surrogate = getattr(part, "surrogate", False)
        a = part.forward(fixed if surrogate else z).to(z.dtype)
        a = _declare(a, z, part.derivative(fixed, a.detach()), where=(fixed == 0) | bool(surrogate))
        return rounding.unit(rounding.plugin(a, z), z)
    if name == "leaky_relu" and "leak" in problem.numbers:  # torch's own takes one leak for all runs
        return rounding.unit(torch.where(z > 0, z, problem.numbers["leak"] * z), z)
    if name in ("sigmoid", "threshold") and "slope" in problem.numbers:
        z = problem.numbers["slope"] * z
    return rounding.unit(FUNCTIONS[name](z), z)


def batch_loss(name: str, output: str, z: Tensor, y: Tensor, rounding: Exact = EXACT) -> Tensor:
    """[runs]: summed over the output units, and averaged over the rows."""
    return _terms(name, output, z, y, rounding).sum(UNITS).mean(-1)


def _losses(problem: Problem, z: Tensor, rounding: Exact) -> Tensor:
    names = dict.fromkeys(problem.losses)
    if len(names) == 1:
        return batch_loss(problem.losses[0], problem.output, z, problem.y, rounding)
    losses = z.new_empty(len(z))
    for name in names:
        runs = torch.tensor([run for run, own in enumerate(problem.losses) if own == name], device=z.device)
        z_runs, y_runs = z.index_select(0, runs), problem.y.index_select(0, runs)
        losses = losses.index_copy(0, runs, batch_loss(name, problem.output, z_runs, y_runs, rounding))
    return losses


def _terms(name: str, output: str, z: Tensor, y: Tensor, rounding: Exact) -> Tensor:
    if name == "cross_entropy" and output == "softmax":
        return rounding.terms(-y * F.log_softmax(z, UNITS), z)
    if name == "cross_entropy":
        return rounding.terms(F.binary_cross_entropy_with_logits(z, y, reduction="none"), z)
    a = rounding.unit(OUTPUT_FUNCTIONS[output](z), z)
    if name == "squared_error":
        return F.mse_loss(a, y, reduction="none") / 2
    part, fixed = PLUGINS["loss", name].part, a.detach()
    return rounding.plugin(_declare(part.value(a, y), a, part.derivative(fixed, y), where=fixed == y), a)


def _declare(values: Tensor, argument: Tensor, derivative: Tensor, where: Tensor) -> Tensor:
    """Take a plug-in's word for its derivative where there is no true one: on a kink, or as a surrogate."""
    declared = values.detach() + (argument - argument.detach()) * torch.where(where, derivative, 0)
    return torch.where(where, declared, values)
