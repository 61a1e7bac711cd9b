"""Somebody else's backward pass, called with the arrays that it was written for."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.model import learned
from bpexp.backprop.parts import Parameters
from bpexp.checking.agreement import multiple
from bpexp.checking.problem import Problem, Tensors, by_place
from bpexp.checking.reference import autograd
from bpexp.config.plugins.foreign import call_foreign, mapped
from bpexp.config.plugins.loading import existing, run_file
from bpexp.errors import InputError
from bpexp.training.arguments import as_tensor

Backward = Callable[..., Sequence[Any]]
"""backward(weights, biases, x, y) -> (weight_grads, bias_grads), for the mean loss of the rows.

With a fifth parameter `norms` it gets a dict for each hidden layer's norm, and returns their gradients too.
"""

_NAME = "backward(weights, biases, x, y)"
_VECTORS = {(-1,): "", (-1, 1): "biases as [n, 1]", (1, -1): "biases as [1, n]"}


@dataclass(frozen=True)
class ArrayStyle:
    """How a pass wants its arguments. The manual's is false throughout, with flat vectors."""

    numpy: bool
    in_first: bool
    rows_last: bool
    vector: tuple[int, ...]

    @property
    def has_manuals_layout(self) -> bool:
        return not self.in_first and not self.rows_last and self.vector == (-1,)

    def __str__(self) -> str:
        parts = (
            "NumPy arrays" * self.numpy,
            "weights as [in, out]" * self.in_first,
            "x as [features, rows]" * self.rows_last,
            _VECTORS[self.vector],
        )
        return ", ".join(filter(None, parts))


def locate(source: str) -> tuple[Path, str]:
    """The file and the function: "mine.py" defines `backward`, and "mine.py:name" another."""
    file, colon, name = source.rpartition(":")
    if not (colon and name.isidentifier()):
        file, name = source, "backward"
    return existing(file), name


def load_backward(source: str) -> Backward:
    path, name = locate(source)
    defined = run_file(path, "bpexp_backward")
    if not callable(defined.get(name)):
        raise InputError(
            f"{path} has no function {name}(weights, biases, x, y). Name another as {path}:NAME."
        )
    return defined[name]


def takes_norms(backward: Backward) -> bool:
    return list(inspect.signature(backward).parameters)[4:5] == ["norms"]


def run_backward(backward: Backward, problem: Problem, right: Tensors) -> tuple[Tensors, ArrayStyle]:
    """Return its gradients for the one network, and the style of arrays that it is judged on.

    A function that runs on the manual's layout and returns the same shapes is judged on that. Any other is
    judged on the style under which most of its gradients have the right direction.
    """
    if not callable(backward):
        raise InputError(f"backward must be a function, {_NAME}; got {type(backward).__name__}")
    results, errors = [], []
    settled = set()  # the orientations of W and x under which it has returned the shapes that it was given
    for style in _styles(backward):
        orientation = style.in_first, style.rows_last
        if orientation in settled:
            continue
        try:
            found, same_shapes = _call(backward, problem, style)
        except InputError as fault:
            errors.append(fault)
            continue
        misses = sum(not _is_multiple(right[place], g) for place, g in found.items())
        if not misses or (same_shapes and style.has_manuals_layout):
            return found, style
        results.append((misses, found, style))
        if same_shapes:
            settled.add(orientation)
    if not results:
        error = max(errors, key=_progress)
        hint = "\nIt runs if the network has a single output unit, as with --one-output."
        raise InputError(f"{error}{hint * _runs_with_one_output(backward, problem)}") from error.__cause__
    return min(results, key=lambda result: result[0])[1:]


def _styles(backward: Backward) -> Iterator[ArrayStyle]:
    """Yield every style, the manual's layout first."""
    imported = {id(value) for value in getattr(backward, "__globals__", {}).values()}
    prefers_numpy = id(np) in imported and id(torch) not in imported
    libraries = prefers_numpy, not prefers_numpy
    for in_first, rows_last, vector, numpy in product((False, True), (False, True), _VECTORS, libraries):
        yield ArrayStyle(numpy, in_first, rows_last, vector)


def _runs_with_one_output(backward: Backward, problem: Problem) -> bool:
    top = Parameters({name: tensor[:, :1] for name, tensor in problem.params[-1].items()})
    narrowed = replace(problem, params=[*problem.params[:-1], top], y=problem.y[:, :1])
    for style in _styles(backward):
        with suppress(InputError):
            return bool(_call(backward, narrowed, style))
    return False


def _progress(error: InputError) -> list[float]:
    """Tell how far the function got: its place in each of the user's frames when it raised, if it did."""
    if error.__cause__ is None:
        return [math.inf]
    places: list[float] = []
    entry = error.__cause__.__traceback__
    while entry:
        package = entry.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("bpexp", "numpy", "torch"):
            places.append(entry.tb_lasti)
        entry = entry.tb_next
    return places


def _is_multiple(right: Tensor, found: Tensor) -> bool:
    return bool((found - multiple(right, found) * right).abs().max() < 1e-6 * found.abs().max())


def _call(backward: Backward, problem: Problem, style: ArrayStyle) -> tuple[Tensors, bool]:
    """Return its gradients, and whether they had exactly the shapes of its arguments.

    It gets float64 copies. Where the network has no biases they are 0, and their gradients are ignored.
    """

    def turned(matrix: Tensor, turn: bool) -> Tensor:
        return matrix.mT if turn else matrix

    def vector(tensor: Tensor) -> Tensor:
        return tensor.reshape(style.vector) if tensor.shape[1] == 1 else tensor

    def own(tensor: Tensor) -> Any:
        copy = tensor.clone(memory_format=torch.contiguous_format)
        return copy.cpu().numpy() if style.numpy else copy

    params = [mapped(lambda tensor: tensor[0], p) for p in problem.params]
    weights = [turned(p.W, style.in_first) for p in params]
    biases = [p.get("b", p.W.new_zeros(len(p.W), 1)) for p in params]
    norms = [{name: p[name] for name in learned(p) if name not in ("W", "b")} for p in params[:-1]]
    x, y = (turned(batch[0], not style.rows_last) for batch in (problem.x, problem.y))
    names = ["weight_grads", "bias_grads", "norm_grads"][: 2 + takes_norms(backward)]
    with autograd():
        arguments = mapped(own, [weights, mapped(vector, biases), x, y, mapped(vector, norms)])
        result = call_foreign(_NAME, backward, *arguments[: len(names) + 2])
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise InputError(f"{_NAME} must return ({', '.join(names)}), and returned {_kind(result)}")
    grads = [{"W": turned(g, style.in_first)} for g in _shaped(names[0], result[0], weights)]
    if problem.model.bias:
        for layer, g in zip(grads, _shaped(names[1], result[1], biases), strict=True):
            layer["b"] = g
    for key in norms[0] if norms and names[2:] else ():
        given = [
            each.get(key) if isinstance(each, dict) else None for each in _listed(names[2], result[2], norms)
        ]
        for layer, g in zip(
            grads, _shaped(f"{key} in {names[2]}", given, [n[key] for n in norms]), strict=False
        ):
            layer[key] = g
    compared = 2 if problem.model.bias else 1
    pairs = zip(chain(*result[:compared]), chain(*arguments[:compared]), strict=True)
    same_shapes = all(np.shape(gradient) == argument.shape for gradient, argument in pairs)
    return by_place(mapped(lambda tensor: tensor[None], grads)), same_shapes


def _listed(name: str, values: Any, like: list[Any]) -> Sequence[Any]:
    if not isinstance(values, tuple | list) or len(values) != len(like):
        raise InputError(f"{name} must list one gradient for each of {len(like)} layers; got {_kind(values)}")
    return values


def _shaped(name: str, values: Any, like: list[Tensor]) -> list[Tensor]:
    """Axes of length 1 don't matter."""
    if missing := [i for i, value in enumerate(_listed(name, values, like)) if value is None]:
        raise InputError(f"{name}[{missing[0]}] is None, and must be that layer's gradient")
    gradients = [as_tensor(value, f"{name}[{i}]", like[i]) for i, value in enumerate(values)]
    got, wanted = ([list(tensor.squeeze().shape) for tensor in tensors] for tensors in (gradients, like))
    if got == wanted:
        return [g.reshape(each.shape) for g, each in zip(gradients, like, strict=True)]
    i = next(i for i, shape in enumerate(got) if shape != wanted[i])
    hint = ""
    if got[::-1] == wanted:
        hint = "\nThe list seems reversed: the first layer comes first."
    elif got[i][::-1] == wanted[i]:
        hint = "\nIt seems transposed: a gradient has the shape of its weights."
    shape = list(gradients[i].shape)
    raise InputError(f"{name}[{i}] has the shape {shape}, and must have the shape {wanted[i]}.{hint}")


def _kind(value: Any) -> str:
    name = type(value).__name__
    return f"a {name} of {len(value)}" if isinstance(value, tuple | list) else name
