"""The hand-written passes that train, run on a problem."""

import torch
from torch import Tensor

from bpexp.backprop.inspection import Watched, watch_gradients
from bpexp.backprop.rules import RULES
from bpexp.checking.problem import DELTA, Problem, TensorsByPath


@torch.no_grad()
def watch(problem: Problem) -> tuple[Tensor, list[Watched]]:
    """Do both passes, and return zᴸ and each layer with what went through it."""
    with problem.same_noise():
        return watch_gradients(problem.model, problem.params, problem.x, problem.y, problem.masks)


def hand_gradients(problem: Problem) -> TensorsByPath:
    """Return the δs and gradients at the problem's `paths`."""
    _, layers = watch(problem)
    gradients = {}
    for path in problem.paths:
        layer = layers[path.place]
        gradients[path] = layer.delta if path.name == DELTA else layer.grads[path.name]
    return gradients


def is_approximate(problem: Problem) -> bool:
    """Tell whether a learning rule sends down something other than the true δ."""
    return len(problem.blocks) > 1 and RULES[problem.model.rule].approximate


def claimed(problem: Problem, tensors: TensorsByPath) -> TensorsByPath:
    """Keep the tensors that are meant to be exact: under an approximate rule, only the output layer's."""
    if not is_approximate(problem):
        return tensors
    return {path: tensor for path, tensor in tensors.items() if path.place >= problem.blocks[-1].head}
