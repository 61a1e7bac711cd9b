"""Somebody else's backward pass, called with the arrays that it was written for."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bpexp.checking.agreement import best_multiple
from bpexp.checking.problem import ParameterPath, Problem, TensorsByPath
from bpexp.checking.reference import autograd
from bpexp.config.plugins.foreign import call_foreign, mapped
from bpexp.config.plugins.loading import existing, run_file
from bpexp.errors import InputError
from bpexp.training.arguments import as_tensor

Backward = Callable[..., Sequence[Any]]
"""backward(weights, biases, x, y) -> (weight_grads, bias_grads), for the mean loss of the rows.

With a fifth parameter `norms` it gets a dict for each hidden layer's norm, and returns their gradients too.
"""

SIGNATURE = "backward(weights, biases, x, y)"
FLAT, COLUMN, ROW = (-1,), (-1, 1), (1, -1)


@dataclass(frozen=True)
class ArrayStyle:
    """How a pass wants its arguments. The manual's style is false throughout, with flat vectors."""

    numpy: bool
    in_first: bool
    rows_last: bool
    vector_shape: tuple[int, ...]

    @property
    def has_manuals_layout(self) -> bool:
        return not self.in_first and not self.rows_last and self.vector_shape == FLAT

    def weights(self, W: Tensor) -> Tensor:
        """Turn [out, in] into this style, or back."""
        return W.mT if self.in_first else W

    def batch(self, values: Tensor) -> Tensor:
        return values if self.rows_last else values.mT

    def vector(self, tensor: Tensor) -> Tensor:
        """Reshape a column. A norm plug-in's matrix stays as it is."""
        return tensor.reshape(self.vector_shape) if tensor.shape[1] == 1 else tensor

    def array(self, tensor: Tensor) -> Any:
        copy = tensor.clone(memory_format=torch.contiguous_format)
        return copy.cpu().numpy() if self.numpy else copy

    def __str__(self) -> str:
        differences = {
            "NumPy arrays": self.numpy,
            "weights as [in, out]": self.in_first,
            "x as [features, rows]": self.rows_last,
            "biases as [n, 1]": self.vector_shape == COLUMN,
            "biases as [1, n]": self.vector_shape == ROW,
        }
        return ", ".join(phrase for phrase, applies in differences.items() if applies)


class Answer(NamedTuple):
    """What one call of a pass returned."""

    gradients: TensorsByPath
    style: ArrayStyle
    has_given_shapes: bool
    """Whether each gradient came in exactly the shape of its argument."""


def locate(source: str) -> tuple[Path, str]:
    """Return the file and the function's name: "mine.py" defines `backward`, and "mine.py:name" another."""
    file, colon, name = source.rpartition(":")
    if colon and name.isidentifier():
        return existing(file), name
    return existing(source), "backward"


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


def run_backward(backward: Backward, problem: Problem, expected: TensorsByPath) -> Answer:
    """Call the pass on the problem's one network, and return the answer that it is judged on.

    A function that runs on the manual's layout and returns the same shapes is judged on that. Any other is
    judged on the style under which most of its gradients have the right direction.
    """
    if not callable(backward):
        raise InputError(f"backward must be a function, {SIGNATURE}; got {type(backward).__name__}")

    def misses(answer: Answer) -> int:
        return sum(not _is_multiple(expected[path], g) for path, g in answer.gradients.items())

    answers, errors = [], []
    settled = set()  # the orientations of W and x under which it has returned the shapes that it was given
    for style in _styles(backward):
        orientation = style.in_first, style.rows_last
        if orientation in settled:
            continue
        try:
            answer = _call(backward, problem, style)
        except InputError as error:
            errors.append(error)
            continue
        if not misses(answer) or (answer.has_given_shapes and style.has_manuals_layout):
            return answer
        answers.append(answer)
        if answer.has_given_shapes:
            settled.add(orientation)
    if answers:
        return min(answers, key=misses)
    farthest = max(errors, key=_progress)
    message = str(farthest)
    if _runs_with_one_output(backward, problem):
        message += "\nIt runs if the network has a single output unit, as with --one-output."
    raise InputError(message) from farthest.__cause__


def _styles(backward: Backward) -> Iterator[ArrayStyle]:
    """Yield every style, the manual's layout first."""
    imported = {id(value) for value in getattr(backward, "__globals__", {}).values()}
    prefers_numpy = id(np) in imported and id(torch) not in imported
    libraries = prefers_numpy, not prefers_numpy
    for in_first, rows_last in product((False, True), repeat=2):
        for vector_shape, numpy in product((FLAT, COLUMN, ROW), libraries):
            yield ArrayStyle(numpy, in_first, rows_last, vector_shape)


def _runs_with_one_output(backward: Backward, problem: Problem) -> bool:
    first_unit = {name: tensor[:, :1] for name, tensor in problem.params[-1].items()}
    narrowed = replace(problem, params=[*problem.params[:-1], first_unit], y=problem.y[:, :1])
    for style in _styles(backward):
        with suppress(InputError):
            _call(backward, narrowed, style)
            return True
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


def _is_multiple(expected: Tensor, found: Tensor) -> bool:
    rest = found - best_multiple(expected, found) * expected
    return bool(rest.abs().max() < 1e-6 * found.abs().max())


def _call(backward: Backward, problem: Problem, style: ArrayStyle) -> Answer:
    """Call it on float64 copies. Where the network has no biases they are 0, and have no gradient."""
    blocks = problem.blocks
    weights, biases, norms = [], [], []
    for block in blocks:
        dense = problem.params[block.head]
        W = dense["W"][0]
        weights.append(style.weights(W))
        biases.append(dense["b"][0] if "b" in dense else W.new_zeros(len(W), 1))
    for block in blocks[:-1]:
        norms.append({path.name: problem.tensor(path)[0] for path in problem.trained(block.norm)})

    x = style.batch(problem.x[0])
    y = style.batch(problem.y[0])
    arguments = [weights, mapped(style.vector, biases), x, y]
    names = ["weight_grads", "bias_grads"]
    if takes_norms(backward):
        arguments.append(mapped(style.vector, norms))
        names.append("norm_grads")
    with autograd():
        result = call_foreign(SIGNATURE, backward, *mapped(style.array, arguments))
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise InputError(f"{SIGNATURE} must return ({', '.join(names)}), and returned {_kind(result)}")

    found = {}
    for block, g in zip(blocks, _reshaped("weight_grads", result[0], weights), strict=True):
        found[block.W] = style.weights(g)
    if problem.mlp.bias:
        for block, g in zip(blocks, _reshaped("bias_grads", result[1], biases), strict=True):
            found[block.b] = g
    if norms and takes_norms(backward):
        found |= _norm_gradients(problem, result[2], norms)

    lists = 2 if problem.mlp.bias else 1
    pairs = zip(chain(*result[:lists]), chain(*arguments[:lists]), strict=True)
    has_given_shapes = all(np.shape(g) == argument.shape for g, argument in pairs)
    return Answer(problem.top_down({path: g[None] for path, g in found.items()}), style, has_given_shapes)


def _norm_gradients(problem: Problem, returned: Any, norms: list[dict[str, Tensor]]) -> TensorsByPath:
    found = {}
    for name in norms[0]:
        _require_list("norm_grads", returned, len(norms))
        values = [grads.get(name) if isinstance(grads, dict) else None for grads in returned]
        gradients = _reshaped(f"{name} in norm_grads", values, [norm[name] for norm in norms])
        for block, g in zip(problem.blocks[:-1], gradients, strict=True):
            assert block.norm is not None
            found[ParameterPath(block.norm, name)] = g
    return found


def _require_list(name: str, values: Any, layers: int) -> None:
    if not isinstance(values, tuple | list) or len(values) != layers:
        raise InputError(f"{name} must list one gradient for each of {layers} layers; got {_kind(values)}")


def _reshaped(name: str, values: Any, parameters: list[Tensor]) -> list[Tensor]:
    """Return the gradients in their parameters' shapes. Axes of length 1 don't matter."""
    _require_list(name, values, len(parameters))
    gradients = []
    for i, value in enumerate(values):
        if value is None:
            raise InputError(f"{name}[{i}] is None, and must be that layer's gradient")
        gradients.append(as_tensor(value, f"{name}[{i}]", parameters[i]))
    got = [list(g.squeeze().shape) for g in gradients]
    wanted = [list(parameter.squeeze().shape) for parameter in parameters]
    for i, g in enumerate(gradients):
        if got[i] == wanted[i]:
            continue
        message = f"{name}[{i}] has the shape {list(g.shape)}, and must have the shape {wanted[i]}."
        if got[::-1] == wanted:
            message += "\nThe list seems reversed: the first layer comes first."
        elif got[i][::-1] == wanted[i]:
            message += "\nIt seems transposed: a gradient has the shape of its weights."
        raise InputError(message)
    return [g.reshape(parameter.shape) for g, parameter in zip(gradients, parameters, strict=True)]


def _kind(value: Any) -> str:
    name = type(value).__name__
    return f"a {name} of {len(value)}" if isinstance(value, tuple | list) else name
