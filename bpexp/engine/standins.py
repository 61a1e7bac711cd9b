"""Stand-ins for tensors, which note each op in a graph instead of doing it.

A stand-in answers only to the ops that `ops` defines. Anything else, and any look at a value, ends the
trace, even if the function catches the exception.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from bpexp.engine.graph import Graph, Node

OPS: dict[str, Callable[..., Any]] = {}
"""The ops that can be traced, by the name of the tensor's method or of torch's function."""

AS_WRITTEN = "as written"
"""The `value` of a sum or quotient in a user's code. No pass may round it differently: x / x must be 1."""

OUR_CODE = ("bpexp.",)
_PLUMBING = ("bpexp.engine.standins", "bpexp.engine.tracing", "bpexp.engine.ops", "torch.")
_MATRIX = (0, 1)


class Untraceable(Exception):
    """The function can't be run as a graph. The text names the cause."""


class Recording(Graph):
    """A graph that is being traced, with what was noticed on the way."""

    def __init__(self) -> None:
        super().__init__()
        self.has_user_code = False
        self.in_user_code = False
        self.refusal: Untraceable | None = None


if TYPE_CHECKING:
    _Tensor = object
else:
    _Tensor = Tensor  # so that `isinstance(z, Tensor)` takes the branch that a real tensor would


class Traced(_Tensor):
    """A stand-in for a tensor. It usually looks like [1, height, width], a stack of one network."""

    device = torch.device("cpu")
    __array_ufunc__ = None  # so that a numpy number on the left leaves the op to this class
    __hash__ = object.__hash__
    _NO_DATA = torch.empty(1, 1, 1, device="meta")

    def __new__(cls, *args: Any, **named: Any) -> "Traced":
        return Tensor._make_subclass(cls, cls._NO_DATA)  # type: ignore[type-var]

    def __init__(self, graph: Any, node: Node, axes: tuple[int, ...] = _MATRIX, stacked: bool = True) -> None:
        """Show these `axes` of the node's matrix, after an axis of runs if it is `stacked`."""
        self.graph = graph
        self.node = node
        self.axes = axes
        self.stacked = stacked
        self.shares_memory = False

    def like(self, node: Node, axes: tuple[int, ...] | None = None) -> "Traced":
        """Return a stand-in for another node, with an axis of runs if this has one."""
        return Traced(self.graph, node, self.axes if axes is None else axes, self.stacked)

    def view_of(self, node: Node, axes: tuple[int, ...] | None = None) -> "Traced":
        """Do as `like`, for an op whose real result would share this tensor's memory."""
        view = self.like(node, axes)
        view.shares_memory = self.shares_memory = True
        return view

    def with_runs(self, stacked: bool) -> "Traced":
        """Return the same network's matrix, with or without an axis of runs."""
        view = self.view_of(self.node)
        view.stacked = stacked
        return view

    @property
    def shape(self) -> torch.Size:
        if _called_by_user():
            self.graph.reads_shapes = True
            self.graph.has_user_code = True
        runs = [1] if self.stacked else []
        return torch.Size([*runs, *(self.node.shape[axis] for axis in self.axes)])

    @property
    def ndim(self) -> int:
        return self.stacked + len(self.axes)

    @property
    def dtype(self) -> torch.dtype:
        return self.node.dtype

    @property
    def mT(self) -> "Traced":
        return _call("transpose", self, -2, -1)

    @property
    def T(self) -> "Traced":
        return _call("t", self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(_name_of(func), *args, **(kwargs or {}))


def _name_of(func: Any) -> str:
    if func is torch.where:  # the method of that name takes its arguments in another order
        return "torch.where"
    name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
    return name.removeprefix("linalg_").removeprefix("special_")


def _call(name: str, /, *args: Any, **named: Any) -> Any:
    """Note an op in the graph of its arguments. If it fails, the graph remembers why."""
    graph = _graph_of([*args, *named.values()])
    graph.in_user_code = _called_by_user()
    graph.has_user_code |= graph.in_user_code
    try:
        if name in OPS:
            return OPS[name](*args, **named)
        if name.endswith("_") and name[:-1] in OPS:
            return _in_place(name, *args, **named)
        raise Untraceable("a branch on a tensor's value" if name == "is_nonzero" else name)
    except Exception as error:
        graph.refusal = graph.refusal or as_refusal(error)
        raise


def _in_place(name: str, target: Any, /, *args: Any, **named: Any) -> Traced:
    """Point the stand-in at its new value, which every name for it then sees."""
    if not isinstance(target, Traced) or target.shares_memory:
        raise Untraceable(f"{name} on a tensor whose memory is shared")
    result = OPS[name[:-1]](target, *args, **named)
    if (result.node.shape, result.axes, result.stacked) != (target.node.shape, target.axes, target.stacked):
        raise Untraceable(f"{name} with a result of another shape")
    target.node = cast(target.graph, result.node, target.dtype)
    return target


def _graph_of(values: Sequence[Any]) -> Any:
    for value in values:
        if isinstance(value, Traced):
            return value.graph
        if isinstance(value, list | tuple) and (graph := _graph_of(value)):
            return graph
    return None


def _called_by_user() -> bool:
    """Tell whether the op that is being noted was written outside bpexp."""
    frame: Any = sys._getframe()
    while _module_of(frame).startswith(_PLUMBING) or frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return not _module_of(frame).startswith(OUR_CODE)


def _module_of(frame: Any) -> str:
    return frame.f_globals.get("__name__") or ""


def as_refusal(error: Exception) -> Untraceable:
    if isinstance(error, Untraceable):
        return error
    return Untraceable(f"{type(error).__name__}: {error}".splitlines()[0])


def register(name: str, function: Callable[..., Any]) -> None:
    """Make an op known, as torch's function and as a stand-in's method."""
    OPS[name] = function
    setattr(Traced, name, _method(name))


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*args: Any, **named: Any) -> Any:
        return _call(name, *(reversed(args) if reflected else args), **named)

    return method


for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem"):
    setattr(Traced, f"__{_name}__", _method(_name))
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul", "and", "or"):
    setattr(Traced, f"__{_name}__", _method(_name))
    setattr(Traced, f"__r{_name}__", _method(_name, reflected=True))
    setattr(Traced, f"__i{_name}__", _method(f"{_name}_"))
Traced.__bool__ = _method("is_nonzero")  # type: ignore[attr-defined]


def lift(graph: Graph, value: Any) -> Traced:
    """Return a stand-in for a real tensor, whose values become part of the graph."""
    if isinstance(value, Traced):
        return value
    if not isinstance(value, Tensor) or value.ndim > 2 or value.requires_grad or value.is_meta:
        raise Untraceable(f"a constant {type(value).__name__} that isn't a plain matrix")
    matrix = torch.atleast_2d(value).cpu()
    if not matrix.is_floating_point():
        matrix = matrix.float()
    if matrix.numel() == 1:
        node = graph.constant(matrix.item(), matrix.dtype)
    else:
        name = f"tensor {len(graph.tensors)}"
        graph.tensors[name] = matrix[None].clone()
        node = graph.add("input", (), (matrix.shape[0], matrix.shape[1]), matrix.dtype, name)
    if value.dtype == torch.bool:
        node = graph.elementwise("ne", node, graph.constant(0, node.dtype), dtype=torch.bool)
    return Traced(graph, node, _MATRIX[2 - value.ndim :], stacked=False)


def cast(graph: Graph, node: Node, dtype: torch.dtype) -> Node:
    if node.dtype == dtype:
        return node
    if dtype not in (torch.float32, torch.float64):
        raise Untraceable(f"a cast to {dtype}")
    return graph.elementwise("cast", node, dtype=dtype)


def broadcast(op: str, values: Sequence[Any]) -> tuple[list[Any], Callable[[Node], Traced]]:
    """Line up stand-ins and tensors from their last axis, as torch does. Numbers stay as they are.

    Also return the function that makes a stand-in for the result.
    """
    graph = _graph_of(values)
    values = [value if isinstance(value, Real) else lift(graph, value) for value in values]
    tensors = [value for value in values if isinstance(value, Traced)]
    axes = max((tensor.axes for tensor in tensors), key=len)
    if any(tensor.stacked and len(tensor.axes) < len(axes) for tensor in tensors):
        raise Untraceable(f"{op} of tensors with different axes")
    for i, value in enumerate(values):
        if isinstance(value, Traced) and len(value.axes) == 1 and value.axes != axes[-1:]:
            values[i] = value.like(transposed(graph, value.node), axes[-1:])
    return values, partial(Traced, graph, axes=axes, stacked=any(tensor.stacked for tensor in tensors))


def transposed(graph: Graph, node: Node) -> Node:
    if node.shape == (1, 1):
        return node
    if node.op == "transpose":
        return node.args[0]
    return graph.add("transpose", (node,), node.shape[::-1], node.dtype)


def apply(op: str, *values: Any, gives: torch.dtype | None = None, condition: Any = None) -> Traced:
    """Note an elementwise op on stand-ins, tensors and numbers, in the dtype that torch would choose."""
    conditions = [] if condition is None else [condition]
    operands, result = broadcast(op, [*conditions, *values])
    graph = _graph_of(operands)
    dtype = _common_dtype(operands)
    nodes = [operand.node for operand in operands[: len(conditions)]]
    for operand in operands[len(conditions) :]:
        if not isinstance(operand, Traced):
            nodes.append(graph.constant(operand, dtype))
        elif operand.node.op == "constant" and operand.ndim == 0:
            nodes.append(graph.constant(operand.node.value, dtype))
        else:
            nodes.append(cast(graph, operand.node, dtype))
    node = graph.elementwise(op, *nodes, dtype=gives or dtype)
    if graph.in_user_code and op in ("add", "sub", "div"):
        node = graph.add(op, node.args, node.shape, node.dtype, AS_WRITTEN)
    return result(node)


def _common_dtype(operands: Sequence[Any]) -> torch.dtype:
    """A tensor without axes has a say only if no other holds floats."""
    floats = [x for x in operands if isinstance(x, Traced) and x.dtype.is_floating_point]
    deciding = [x for x in floats if x.ndim > 0] or floats
    return reduce(torch.promote_types, (x.dtype for x in deciding), torch.float32)
