"""A run's step once more, with its gradients from another source. These are the updates that are checked."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bpexp.backprop.step import Descent, Gradient, TrainState
from bpexp.checking.problem import ParameterPath, TensorsByPath, by_path
from bpexp.training.scan import map_tensors

Layers = list[dict[str, Tensor]]


def state_by_path(state: TrainState) -> TensorsByPath:
    """Gather the parameters, and the memories that go with one: "mean.0.W" becomes layer 0's "mean.W"."""
    tensors = by_path(state.params)
    is_whole = bool(state.shapes)  # such an optimizer's state goes with no parameter
    for key, tensor in state.optimizer.items():
        if not is_whole and key.count(".") >= 2:
            memory, place, name = key.rsplit(".", 2)
            tensors[ParameterPath(int(place), f"{memory}.{name}")] = tensor
    return tensors


def redo(descent: Descent, state: TrainState, gradient: Gradient) -> TensorsByPath:
    """Take the step, and return the tensors that the optimizer moves."""
    new = state_by_path(descent.step(state, gradient))
    trained = {ParameterPath(slot.place, name) for slot, name in descent.trained()}
    return {path: tensor for path, tensor in new.items() if path.parameter in trained}


def redo_rounded(
    dtype: torch.dtype, descent: Descent, state: TrainState, gradient: Gradient
) -> TensorsByPath:
    """Take it in the run's own dtype: in another, a user's optimizer may compute something else."""

    def rounded(tensor: Tensor) -> Tensor:
        return tensor.to(dtype, copy=True)

    def rounded_gradient(params: Layers) -> Layers:
        return map_tensors(rounded, gradient(map_tensors(Tensor.double, params)))

    new = redo(_map_settings(rounded, descent), map_tensors(rounded, state), rounded_gradient)
    return map_tensors(Tensor.double, new)


def redo_one_run(
    dtype: torch.dtype, descent: Descent, state: TrainState, run: int, gradient: Gradient
) -> TensorsByPath:
    """Take one run's step on plain matrices. `gradient` and the result have an axis for that one run."""

    def of_run(tensor: Tensor) -> Tensor:
        return tensor[run if len(tensor) > 1 else 0]  # a single value is shared by all runs

    def plain_gradient(params: Layers) -> Layers:
        gradients = gradient(map_tensors(lambda tensor: tensor[None], params))
        return map_tensors(lambda g: g[0], gradients)

    new = redo_rounded(dtype, _map_settings(of_run, descent), map_tensors(of_run, state), plain_gradient)
    return map_tensors(lambda tensor: tensor[None], new)


def _map_settings(function: Callable[[Tensor], Tensor], descent: Descent) -> Descent:
    model = replace(descent.model, values=map_tensors(function, descent.model.values))
    return replace(descent, model=model, lr=map_tensors(function, descent.lr))
