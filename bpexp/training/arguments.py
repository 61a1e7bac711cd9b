"""A caller's arrays, checked and brought to a network's dtype and device."""

import reprlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model
from bpexp.errors import InputError


def as_tensor(values: Any, name: str, like: Tensor | None = None) -> Tensor:
    """`values` in the dtype and on the device of `like`, or else in their own floating dtype."""
    if type(values) is Tensor and not values.requires_grad and _is_like(values, like):
        return values
    tensor = _numbers(values, name)
    if like is not None:
        return tensor.to(like.device, like.dtype)
    return tensor if tensor.is_floating_point() else tensor.double()


def _is_like(tensor: Tensor, like: Tensor | None) -> bool:
    if like is None:
        return tensor.is_floating_point()
    return tensor.dtype is like.dtype and ((tensor.is_cpu and like.is_cpu) or tensor.device == like.device)


def as_inputs(x: Any, W: Tensor) -> Tensor:
    """[rows, features], for a first layer with these weights."""
    x, features = as_tensor(x, "x", W), W.shape[1]
    if x.ndim != 2 or x.shape[1] != features or x.shape[0] == 0:
        raise InputError(f"x must be [rows, {features}] with at least one row; got {list(x.shape)}")
    return x


def as_targets(y: Any, rows: int, model: Model, like: Tensor) -> Tensor:
    """[rows, outputs]. A vector holds class indices or, for a single output unit, that unit's targets."""
    y, outputs = _numbers(y, "y"), model.sizes[-1]
    if y.shape == (rows,) and outputs > 1:
        y = y.to(like.device)[:, None] == torch.arange(outputs, device=like.device)
        if y.sum() != rows:
            raise InputError(f"as a vector, y must hold class indices: whole numbers from 0 to {outputs - 1}")
        return y.to(like.dtype)
    if y.shape not in ((rows, outputs), (rows,)):
        raise InputError(f"y must be [{rows}, {outputs}], or {rows} class indices; got {list(y.shape)}")
    y = y.to(like.device, like.dtype).view(rows, outputs)
    if "cross_entropy" in model.losses and model.output != "linear":
        _require_probabilities(y, model.output)
    return y


def _require_probabilities(y: Tensor, output: str) -> None:
    low, high = y.aminmax()
    if not 0 <= float(low) <= float(high) <= 1:
        raise InputError(f"cross_entropy needs targets from 0 to 1, and y runs from {low:g} to {high:g}")
    if output == "softmax":
        sums = y.sum(1)
        row = int((sums - 1).abs().argmax())
        if abs(float(sums[row]) - 1) > 1e-5:
            raise InputError(
                f"softmax with cross_entropy needs targets that sum to 1; row {row} has {sums[row]:g}.\n"
                "For classes that don't exclude each other, use output=sigmoid."
            )


def _numbers(values: Any, name: str) -> Tensor:
    tensor = values
    if not isinstance(values, Tensor):
        try:  # through numpy, so that Python's floats keep their 64 bits
            tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        except (TypeError, ValueError):
            raise InputError(f"{name} must be an array of numbers; got {reprlib.repr(values)}") from None
    if tensor.is_complex():
        raise InputError(f"{name} must be an array of real numbers; got {tensor.dtype}")
    return tensor.detach() if tensor.requires_grad else tensor
