"""The step of an optimizer that sees the whole network. It takes one run at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from bpexp.backprop.model import Model
from bpexp.backprop.optimizers import OPTIMIZERS, WholeOptimizer
from bpexp.backprop.parts import Shape, Tensors
from bpexp.backprop.step import Descent, Gradient, TrainState
from bpexp.errors import InputError


def descent_for(model: Model, optimizer: str, lr: Any) -> Descent:
    """Return the descent with the optimizer of this name, whose settings are among the model's `values`."""
    part = OPTIMIZERS[optimizer](model.values)
    if isinstance(part, WholeOptimizer):
        return WholeDescent(model, part, lr)
    return Descent(model, part, lr)


@dataclass(frozen=True)
class WholeDescent(Descent):
    """It takes one network at a time: every tensor is a plain matrix, with no axis of runs."""

    optimizer: WholeOptimizer

    def first_state(self, params: list[Tensors]) -> TrainState:
        weights = self._named(params)
        given = self.optimizer.init(weights)
        if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
            raise InputError(f"an optimizer's init must return a dict of tensors by name; got {given!r}")
        for key, value in given.items():
            if value is None or isinstance(value, Mapping):
                raise InputError(
                    f"an optimizer's init must return one flat dict of tensors, with names such as "
                    f"'{key}.0.W'; {key!r} is a {type(value).__name__}"
                )
        like = next(iter(weights.values()))
        tensors = {
            key: torch.as_tensor(value, dtype=like.dtype).to(like.device) for key, value in given.items()
        }
        matrices = {key: _as_matrix(tensor) for key, tensor in tensors.items()}
        return TrainState(params, matrices, tuple(tuple(tensor.shape) for tensor in tensors.values()))

    def step(self, state: TrainState, gradient: Gradient) -> TrainState:
        def named_gradient(weights: Tensors) -> Tensors:
            params = self._by_layer(weights, state.params)
            grads = [dict(layer) for layer in self.clipped(gradient(params))]
            for slot, name in self.trained():
                g = grads[slot.place][name]
                grads[slot.place][name] = self.with_l2(slot, name, g, params[slot.place][name])
            return self._named(grads)

        lr = self.lr.reshape(())
        result = self.optimizer.step(self._named(state.params), named_gradient, lr, true_shapes(state))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(f"an optimizer's step must return (params, state); got {type(result).__name__}")
        weights, remembered = result
        _require_shapes("state", remembered, dict(zip(state.optimizer, state.shapes, strict=True)))
        params = self._by_layer(weights, state.params)
        for slot, name in self.trained():
            old_w = state.params[slot.place][name]
            params[slot.place][name] = self.with_decoupled_decay(slot, name, params[slot.place][name], old_w)
        return TrainState(params, {key: _as_matrix(remembered[key]) for key in state.optimizer}, state.shapes)

    def eval_params(self, state: TrainState) -> list[Tensors]:
        if self.optimizer.eval_params is None:
            return state.params
        weights = self.optimizer.eval_params(self._named(state.params), true_shapes(state))
        return self._by_layer(weights, state.params)

    def _named(self, params: list[Tensors]) -> Tensors:
        """Put copies of the trained tensors into one dict, so that the optimizer may change them in place."""
        return {key: w.clone() for key, w in self.model.structure.trained_by_name(params).items()}

    def _by_layer(self, weights: Tensors, others: list[Tensors]) -> list[Tensors]:
        """Return a dict for each layer, with its fixed tensors from `others`."""
        shapes = {f"{slot.place}.{name}": slot.shapes[name] for slot, name in self.trained()}
        _require_shapes("params", weights, shapes)
        params = [dict(p) for p in others]
        for slot, name in self.trained():
            params[slot.place][name] = weights[f"{slot.place}.{name}"].clone()
        return params


def true_shapes(state: TrainState) -> Tensors:
    """Return a copy of one run's optimizer state, in the shapes that `init` gave it."""
    pairs = zip(state.optimizer.items(), state.shapes, strict=True)
    return {key: matrix.reshape(shape).clone() for (key, matrix), shape in pairs}


def _as_matrix(tensor: Any) -> Any:
    return tensor.reshape(math.prod(tensor.shape[:-1]), math.prod(tensor.shape[-1:]))


def _require_shapes(what: str, given: Any, shapes: Mapping[str, Shape]) -> None:
    if not isinstance(given, Mapping) or given.keys() != shapes.keys():
        got = list(given) if isinstance(given, Mapping) else type(given).__name__
        raise InputError(
            f"the optimizer's {what} must keep the names that it began with, {list(shapes)}; got {got}"
        )
    for key, shape in shapes.items():
        found = getattr(given[key], "shape", None)
        if found is None or tuple(found) != shape:
            got = type(given[key]).__name__ if found is None else f"the shape {list(found)}"
            raise InputError(f"{key!r} in the optimizer's {what} must stay a tensor {list(shape)}; got {got}")
