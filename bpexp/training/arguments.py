"""A caller's arrays, checked and brought to a network's dtype and device."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import Model
from bpexp.errors import InputError


def as_tensor(values: Any, name: str, like: Tensor | None = None) -> Tensor:
    """Return `values` in the dtype and on the device of `like`, or else in their own floating dtype."""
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


def as_inputs(x: Any, model: Model, like: Tensor) -> Tensor:
    """Return x as [rows, features]. Its rows may also have the model's shape, as images do."""
    x = as_tensor(x, "x", like)
    shape = model.structure.input_shape
    features = model.sizes[0]
    if x.shape[1:] not in (shape, (features,)) or len(x) == 0:
        raise InputError(
            f"x must be [rows, {', '.join(map(str, shape))}] with at least one row; got {list(x.shape)}"
        )
    return x.flatten(1)


def as_targets(y: Any, rows: int, model: Model, like: Tensor) -> Tensor:
    """Return y as [rows, outputs]. A vector holds class indices or, for one output unit, its targets."""
    y = _numbers(y, "y")
    outputs = model.sizes[-1]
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


def as_orders(order: Any, epochs: int, rows: int) -> np.ndarray:
    """Return each epoch's row indices, as [epochs, any number of rows]."""
    expected = f"order must be [{epochs}, rows]: for each epoch, row indices from 0 to {rows - 1}"
    try:
        orders = np.asarray(order.cpu() if isinstance(order, Tensor) else order)
    except ValueError:
        raise InputError(f"{expected}; its epochs differ in length") from None
    if orders.ndim != 2 or len(orders) != epochs or orders.size == 0 or orders.dtype.kind not in "iu":
        raise InputError(f"{expected}; got {orders.dtype} {list(orders.shape)}")
    if orders.min() < 0 or orders.max() >= rows:
        raise InputError(f"{expected}; got indices from {orders.min()} to {orders.max()}")
    return orders


def require_separate(params: Sequence[Mapping[str, Any]]) -> None:
    """Refuse parameters that share memory. Each would train on its own, and then overwrite the other."""
    spans = []
    for place, p in enumerate(params):
        for name in p:
            if name != "feedback" and isinstance(p[name], Tensor | np.ndarray):
                spans.append((*_bounds(p[name]), place, name))
    spans.sort()
    for index, (_, end, place, name) in enumerate(spans):
        for start, _, other_place, other_name in spans[index + 1 :]:
            if start >= end:
                break
            if _overlap(params[place][name], params[other_place][other_name]):
                raise InputError(
                    f"{name} of layer {place} and {other_name} of layer {other_place} in net.params share "
                    "memory, and each would get only its own gradient.\n"
                    "Give one a copy. To tie weights, write one layer that uses them twice."
                )


def _bounds(array: Tensor | np.ndarray) -> tuple[int, int]:
    """Return the address of an array's first byte, and the one after its last."""
    if isinstance(array, np.ndarray):
        return np.lib.array_utils.byte_bounds(array)
    last = sum((length - 1) * stride for length, stride in zip(array.shape, array.stride(), strict=True))
    return array.data_ptr(), array.data_ptr() + (last + 1) * array.itemsize


def _overlap(first: Any, second: Any) -> bool:
    """Tell whether two arrays, whose bounds overlap, have an entry in common. On a GPU, assume so."""
    arrays = [array.detach() if isinstance(array, Tensor) else array for array in (first, second)]
    if any(isinstance(array, Tensor) and not array.is_cpu for array in arrays):
        return True
    return np.shares_memory(np.asarray(arrays[0]), np.asarray(arrays[1]))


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
