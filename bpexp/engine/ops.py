"""The torch ops that can be traced: first those that are nodes of a graph, then those made of them."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
import torch

from bpexp.engine.graph import REDUCTIONS, Node, Rows
from bpexp.engine.standins import OPS, Traced, Untraceable, apply, broadcast, cast, lift, register, transposed

UNARY = (
    *("neg", "abs", "sign", "floor", "ceil", "round", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"),
)
BINARY = ("add", "sub", "mul", "div", "maximum", "minimum")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ON_MASKS = {"add": "logical_or", "maximum": "logical_or", "mul": "logical_and", "minimum": "logical_and"}
"""What torch's arithmetic does when both sides are bools."""
Dims = int | Sequence[int] | None


def op(*names: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for name in names:
            register(name, function)
        return function

    return decorate


def _is_mask(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == torch.bool


def _unary(name: str, x: Traced) -> Traced:
    return apply(name, x)


def _binary(name: str, a: Any, b: Any) -> Traced:
    if _is_mask(a) and _is_mask(b) and name in _ON_MASKS:
        return _logic(_ON_MASKS[name], a, b)
    return apply(name, a, b)


def _compare(name: str, a: Any, b: Any) -> Traced:
    return apply(name, a, b, gives=torch.bool)


def _logic(name: str, *masks: Any) -> Traced:
    if not all(map(_is_mask, masks)):
        raise Untraceable(f"{name} of anything but comparisons")
    tensors = [torch.tensor(mask) if isinstance(mask, bool) else mask for mask in masks]
    operands, result = broadcast(name, tensors)
    return result(operands[0].graph.elementwise(name, *(operand.node for operand in operands)))


def _axes(x: Traced, dim: Dims) -> list[int]:
    """Return the matrix's axes for torch's `dim`. A batch's rows come last, as they lie along the vectors."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    places = [d % x.ndim - x.stacked for d in dims]
    if -1 in places:
        raise Untraceable("a reduction over all axes, which would mix up runs")
    axes = [x.axes[place] for place in places]
    return sorted(axes, key=lambda axis: (type(x.node.shape[axis]) is Rows, -axis))


def _reduce(name: str, x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    if _is_mask(x):
        counted = _reduce(name, x.float(), dim, keepdim)
        return counted if name == "sum" else counted.gt(0)
    node = x.node
    axes = _axes(x, dim)
    for axis in axes:
        if node.shape[axis] > 1:
            shape = (node.shape[0], 1) if axis else (1, node.shape[1])
            node = x.graph.add(name, (node,), shape, node.dtype, axis)
    return x.like(node, tuple(axis for axis in x.axes if keepdim or axis not in axes))


for _names, _family in ((UNARY, _unary), (BINARY, _binary), (COMPARISONS, _compare), (REDUCTIONS, _reduce)):
    for _name in _names:
        register(_name, partial(_family, _name))
for _operator, _name in (("and", "logical_and"), ("or", "logical_or"), ("invert", "logical_not")):
    op(_operator, _name)(partial(_logic, _name))


@op("where")
def _where(x: Any, condition: Any, other: Any) -> Traced:
    if not _is_mask(condition):
        raise Untraceable("where with a condition that isn't a comparison")
    if _is_mask(x) and _is_mask(other):
        return (condition & x) | (~condition & other)
    return apply("where", x, other, condition=condition)


@op("masked_fill")
def _masked_fill(x: Any, mask: Any, value: Any) -> Traced:
    """The value takes the dtype of x."""
    return _where(x, ~mask, bool(value) if _is_mask(x) else value).to(x.dtype)


@op("matmul", "bmm", "mm")
def _matmul(a: Any, b: Any) -> Traced:
    graph = (a if isinstance(a, Traced) else b).graph
    a = lift(graph, a)
    b = lift(graph, b)
    if len(a.axes) < 2 or len(b.axes) < 2:
        raise Untraceable("a product with a vector")
    if a.node.shape[1] != b.node.shape[0] or a.dtype != b.dtype:
        raise Untraceable("a product of anything but matrices that fit")
    node = graph.add("matmul", (a.node, b.node), (a.node.shape[0], b.node.shape[1]), a.dtype)
    return Traced(graph, node, stacked=a.stacked or b.stacked)


@op("transpose", "swapaxes")
def _transpose(x: Traced, first: int, second: int) -> Traced:
    if len(x.axes) < 2 or {first % x.ndim, second % x.ndim} != {x.ndim - 2, x.ndim - 1}:
        raise Untraceable("a transpose of other axes than the last two")
    return x.view_of(transposed(x.graph, x.node))


@op("columns")
def _columns(table: Traced, index: Traced) -> Traced:
    if table.node.op != "input" or index.node.op != "input":
        raise Untraceable("columns of a computed matrix")
    shape = table.node.shape[0], index.node.shape[1]
    return table.like(table.graph.add("columns", (table.node, index.node), shape, table.dtype))


@op("to", "type_as")
def _to(x: Any, *targets: Any, dtype: Any = None, device: Any = None) -> Any:
    """A graph has no device of its own, so only the dtype matters."""
    for target in targets:
        dtype = target if isinstance(target, torch.dtype) else getattr(target, "dtype", dtype)
    if dtype in (None, x.dtype):
        return x
    if not isinstance(x, Traced):
        return x.to(dtype)
    return x.ne(0) if dtype == torch.bool else x.like(cast(x.graph, x.node, dtype))


def _filled(x: Traced, shape: tuple[int, int], value: float, dtype: torch.dtype) -> Any:
    if not dtype.is_floating_point:
        raise Untraceable(f"a new tensor of {dtype}")
    return x.graph.add("expand", (x.graph.constant(value, dtype),), shape, dtype)


@op("full_like")
def _full_like(x: Traced, fill_value: float, *, dtype: Any = None) -> Traced:
    return x.like(_filled(x, x.node.shape, fill_value, dtype or x.dtype))


@op("new_full")
def _new_full(x: Traced, size: Sequence[int], fill_value: float) -> Traced:
    *runs, height, width = size
    if runs not in ([], [1]):
        raise Untraceable(f"a new tensor of shape {list(size)}")
    return Traced(x.graph, _filled(x, (height, width), fill_value, x.dtype), stacked=bool(runs))


@op("unsqueeze")
def _unsqueeze(x: Traced, dim: int) -> Traced:
    """Bring back an axis that a reduction took, or make a stack of one matrix."""
    if not x.stacked and len(x.axes) == 2 and dim % 3 == 0:
        return x.with_runs(True)
    place = dim % (x.ndim + 1) - x.stacked
    if place < 0 or len(x.axes) == 2:
        raise Untraceable("unsqueeze")
    if not x.axes:
        return x.view_of(x.node, (0,))
    lies_right = place != x.axes[0]
    return x.view_of(x.node if lies_right else transposed(x.graph, x.node), (0, 1))


@op("squeeze")
def _squeeze(x: Traced, dim: int) -> Traced:
    if x.stacked and dim % x.ndim == 0 and not x.graph.in_user_code:  # a user's stack may hold several runs
        return x.with_runs(False)
    (axis,) = _axes(x, dim)
    if x.node.shape[axis] > 1:
        return x.view_of(x.node)
    return x.view_of(x.node, tuple(kept for kept in x.axes if kept != axis))


@op("reshape", "view")
def _reshape(x: Traced, *shape: Any) -> Traced:
    """Give a run's numbers the shape of another matrix, of a vector or of a single number."""
    wanted = list(shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape)
    count = math.prod(x.node.shape)
    if -1 in wanted:
        wanted[wanted.index(-1)] = count // -math.prod(wanted)
    if x.stacked and wanted.pop(0) != 1:
        raise Untraceable("a reshape that mixes the runs")
    if len(wanted) > 2 or math.prod(wanted) != count:
        raise Untraceable("reshape")
    if wanted == [x.node.shape[axis] for axis in x.axes]:
        return x.view_of(x.node)
    height, width = [1, 1, *wanted][-2:]
    if type(x.node.shape[1]) is Rows:
        width = Rows(width)
    return x.view_of(x.graph.reshape(x.node, (int(height), width)), (0, 1)[2 - len(wanted) :])


@op("index_select")
def _index_select(x: Traced, dim: int, index: Any) -> Traced:
    """Take the lines, or the columns, that a constant lists."""
    if isinstance(index, Traced) or index.ndim != 1 or len(index) == 0:
        raise Untraceable("index_select by anything but a constant list")
    (axis,) = _axes(x, dim)
    if not 0 <= index.min() <= index.max() < x.node.shape[axis]:
        raise Untraceable("an index out of range")
    return x.like(_gather(x, axis, index.cpu().numpy()))


@op("pad")
def _pad(x: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Traced:
    """Put zeros around a matrix. torch lists how many go before and after, from the last axis back."""
    if mode != "constant" or value or min(pad) < 0 or len(pad) > 2 * len(x.axes):
        raise Untraceable("padding with anything but zeros")
    for axis, before, after in zip(reversed(x.axes), pad[::2], pad[1::2], strict=False):
        if before or after:
            lines = np.pad(np.arange(x.node.shape[axis]), (before, after), constant_values=-1)
            x = x.like(_gather(x, axis, lines))
    return x.like(x.node)


@op("getitem")
def _slice(x: Traced, key: Any) -> Traced:
    """Take slices along the last axes, as in `a[..., :4, :]`."""
    if (
        not isinstance(key, tuple)
        or key[0] is not ...
        or not all(isinstance(part, slice) for part in key[1:])
    ):
        raise Untraceable("getitem with anything but ... and then slices")
    for dim, part in enumerate(key[1:], start=1 - len(key)):
        if part != slice(None):
            x = _lines(x, dim, np.arange(_length(x, dim))[part])
    return x.view_of(x.node)


@op("split")
def _split(x: Traced, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Traced, ...]:
    pieces = torch.arange(_length(x, dim)).split(split_size_or_sections)
    return tuple(_lines(x, dim, piece.numpy()) for piece in pieces)


@op("chunk")
def _chunk(x: Traced, chunks: int, dim: int = 0) -> tuple[Traced, ...]:
    return _split(x, math.ceil(_length(x, dim) / chunks), dim)


@op("cat", "concat")
def _cat(tensors: Sequence[Traced], dim: int = 0) -> Traced:
    """Put each tensor among zeros in its own place, and add them up."""
    lengths = [_length(x, dim) for x in tensors]
    placed = []
    for number, x in enumerate(tensors):
        zeros = (sum(lengths[:number]), sum(lengths[number + 1 :]))
        placed.append(_lines(x, dim, np.pad(np.arange(lengths[number]), zeros, constant_values=-1)))
    return reduce(OPS["add"], placed).clone()


def _length(x: Traced, dim: int) -> int:
    """Count the lines along an axis that may be cut up or joined, which a batch's rows may not."""
    (axis,) = _axes(x, dim)
    if type(x.node.shape[axis]) is Rows:
        raise Untraceable("cutting or joining along a batch's rows")
    return x.node.shape[axis]


def _lines(x: Traced, dim: int, indices: np.ndarray) -> Traced:
    if not len(indices):
        raise Untraceable("an empty slice")
    (axis,) = _axes(x, dim)
    return x.view_of(_gather(x, axis, indices))


def _gather(x: Traced, axis: int, indices: np.ndarray) -> Node:
    if not x.dtype.is_floating_point:
        raise Untraceable(f"a gather of {x.dtype}")
    if axis == 0:
        return x.graph.gather(x.node, indices)
    return transposed(x.graph, x.graph.gather(transposed(x.graph, x.node), indices))


@op("stack")
def _stack(numbers: Sequence[Any]) -> Traced:
    """Make a vector of single numbers, such as the norms of a network's gradients."""
    if any(number.ndim for number in numbers):
        raise Untraceable("stack")
    places = torch.arange(len(numbers))
    vector = numbers[0]
    for place, number in enumerate(numbers):
        vector = _where(number, places == place, vector)
    return vector


@op("pow")
def _power(x: Any, p: Any) -> Traced:
    if isinstance(x, Real) and x > 0:  # type: ignore[operator]
        return (p * math.log(x)).exp()
    if not isinstance(p, int | float):
        raise Untraceable("a tensor to the power of a tensor")
    if _is_mask(x):
        x = x.float()
    if p == 0:
        return x.ones_like()
    if p < 0:
        return 1 / x**-p
    if p == 0.5:
        return x.sqrt()
    if p != int(p):
        return (p * x.log()).exp()
    if p <= 64:
        return reduce(OPS["mul"], [x] * int(p)).clone()
    return (p * x.abs().log()).exp() * (x.sign() if p % 2 else 1)


@op("clamp", "clip")
def _clamp(x: Traced, min: Any = None, max: Any = None) -> Traced:
    if min is not None:
        x = apply("maximum", x, min)
    if max is not None:
        x = apply("minimum", x, max)
    return x


def _extreme(name: str, x: Any, other: Any = None, *rest: Any, **named: Any) -> Traced:
    """`max` and `min` can be traced where they return no indices."""
    if isinstance(other, int) or rest or named:
        raise Untraceable(f"{name} with indices, which a{name} does without")
    return OPS[f"a{name}"](x) if other is None else OPS[f"{name}imum"](x, other)


@op("mean")
def _mean(x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    return x.sum(dim, keepdim).div(_count(x, dim))


def _count(x: Traced, dim: Dims) -> int:
    return math.prod(x.node.shape[axis] for axis in _axes(x, dim))


@op("var")
def _var(
    x: Any, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Traced:
    if isinstance(dim, bool):  # torch reads that as `unbiased`
        return _var(x, None, dim)
    freedom = _count(x, dim) - (unbiased if correction is None else correction)
    return (x - x.mean(dim, True)).square().sum(dim, keepdim) / max(freedom, 0)


@op("norm")
def _norm(x: Traced, p: Any = "fro", dim: Dims = None, keepdim: bool = False, **unset: Any) -> Traced:
    euclidean = p in ("fro", None) or (p == 2 and len(_axes(x, dim)) < 2)
    if not euclidean or any(value is not None for value in unset.values()):
        raise Untraceable("a norm other than the Euclidean one")
    return x.square().sum(dim, keepdim).sqrt()


@op("logsumexp")
def _logsumexp(x: Any, dim: Dims, keepdim: bool = False) -> Traced:
    def shift(keepdim: bool) -> Any:
        largest = x.amax(dim, keepdim)
        return largest.where(largest.isfinite(), 0)  # ∞ − ∞ would be NaN

    return (x - shift(True)).exp().sum(dim, keepdim).log() + shift(keepdim)


@op("log_softmax")
def _log_softmax(x: Any, dim: int, dtype: Any = None, _stacklevel: int = 0) -> Any:
    x = x.to(dtype or x.dtype)
    x = x - x.amax(dim, True)
    return x - x.exp().sum(dim, True).log()


@op("gelu")
def _gelu(x: Any, approximate: str = "none") -> Traced:
    if approximate == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


@op("nan_to_num")
def _nan_to_num(x: Any, nan: float = 0.0) -> Traced:
    largest = torch.finfo(x.dtype).max
    return x.where(x == x, nan).clamp(-largest, largest)


def _pure(function: Callable[..., Traced]) -> Callable[..., Traced]:
    """`torch.nn.functional` passes on its `inplace` flag."""

    def call(*args: Any, inplace: bool = False, **named: Any) -> Traced:
        if inplace:
            raise Untraceable("an op in place")
        return function(*args, **named)

    return call


_ONE_LINERS: dict[str, Callable[..., Any]] = {
    "torch.where": lambda condition, x, other: _where(x, condition, other),
    "truediv": OPS["div"],
    "pos": lambda x: x,
    "contiguous": lambda x: x,
    "clone": lambda x: x.like(x.node),
    "detach": lambda x: x.view_of(x.node),
    "t": lambda x: x.transpose(0, 1),
    "size": lambda x, dim=None: x.shape if dim is None else x.shape[dim],
    "numel": lambda x: math.prod(x.shape),
    "dim": lambda x: x.ndim,
    "float": lambda x: x.to(torch.float32),
    "double": lambda x: x.to(torch.float64),
    "bool": lambda x: x.to(torch.bool),
    "zeros_like": lambda x, *, dtype=None: x.full_like(0, dtype=dtype),
    "ones_like": lambda x, *, dtype=None: x.full_like(1, dtype=dtype),
    "new_zeros": lambda x, shape: x.new_full(shape, 0),
    "new_ones": lambda x, shape: x.new_full(shape, 1),
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "any": lambda x, dim=None, keepdim=False: x.bool().amax(dim, keepdim),
    "all": lambda x, dim=None, keepdim=False: x.bool().amin(dim, keepdim),
    "clamp_min": lambda x, min: _clamp(x, min=min),
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "isnan": lambda x: x != x,
    "isinf": lambda x: x.abs() == math.inf,
    "isfinite": lambda x: x.abs() < math.inf,
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "std": lambda x, *args, **named: x.var(*args, **named).sqrt(),
    "vector_norm": lambda x, ord=2, dim=None, keepdim=False: x.norm("fro" if ord == 2 else ord, dim, keepdim),
    "matrix_norm": lambda x, ord="fro", dim=(-2, -1), keepdim=False: x.norm(ord, dim, keepdim),
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "softmax": lambda *args, **named: _log_softmax(*args, **named).exp(),
    "softplus": lambda x, beta=1: x.relu() + (-(beta * x).abs()).exp().log1p() / beta,
    "log_sigmoid": lambda x: -(-x).softplus(),
    "relu": _pure(lambda x: x.maximum(0)),
    "silu": _pure(lambda x: x * x.sigmoid()),
    "mish": _pure(lambda x: x * x.softplus().tanh()),
    "elu": _pure(lambda x, alpha=1: x.where(x > 0, alpha * x.expm1())),
    "leaky_relu": _pure(lambda x, negative_slope=0.01: x.where(x > 0, negative_slope * x)),
}
for _name, _function in _ONE_LINERS.items():
    register(_name, _function)
