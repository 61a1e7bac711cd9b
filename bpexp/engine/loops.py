"""What an engine is asked to do:

    for run in runs:
        for epoch in epochs:
            for loop, varying in calls:
                for step in the steps that `varying` has:
                    matrices |= loop.function(matrices)

An operand's axes say how often it changes. Its last two are the matrix that the function sees.

    held        [runs, height, width]                  the same tensor in every call, from `Engine.hold`
    by epoch    [runs, epochs, height, width]
    by step     [runs, epochs, steps, height, rows]

In the words of `jax.lax.scan`, a held operand that the function writes is part of the carry, and the operands
by step are the xs. Any leading axis may have length 1. That of the runs may also have one entry for each
group of neighbours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from bpexp.engine.graph import Graph, Rows, Shape
from bpexp.engine.guard import faithful_graph
from bpexp.engine.threads import Threads
from bpexp.engine.torch_ops import gather_columns
from bpexp.engine.tracing import Function, Traced

Operands = Mapping[str, Tensor]


@dataclass(eq=False)
class Loop:
    function: Function
    held: Operands
    steps_ahead: int = 1
    """The steps that all of its runs are expected to take, which decide how much compiling is worthwhile."""
    prepared: dict[type, Any] = field(default_factory=dict)
    """What each engine made of it in its first call. The matrices' shapes stay as they were then."""

    def trace(self, varying: Operands) -> Graph:
        """Return the function's graph, or raise `Untraceable` if the function must be called directly."""
        operands = {**self.held, **varying}
        inputs = {name: _spec(tensor) for name, tensor in operands.items()}
        return faithful_graph(self.function, inputs, operands)


Call = tuple[Loop, Operands]


class Engine(Protocol):
    threads: Threads

    def hold(self, values: Tensor) -> Tensor:
        """Copy values [runs, height, width], laid out as the engine likes it."""

    def run(self, calls: Sequence[Call], runs: int, epochs: int = 1) -> None: ...


def columns(table: Any, index: Any) -> Any:
    """Gather a batch from a data set: the columns `index` [1, rows], an operand by step, of `table`.

    A table is held as it is: [1, height, columns], the transpose of a contiguous matrix of any dtype.
    """
    if isinstance(table, Traced):
        return table.columns(index)
    return gather_columns(table, index)


def one_run_at_a_time(function: Function) -> Function:
    """Wrap a function that takes and returns one network's matrices, with no axis of runs."""

    def for_all_runs(given: dict[str, Any]) -> Mapping[str, Any]:
        if any(isinstance(matrix, Traced) for matrix in given.values()):
            return function({name: matrix.with_runs(False) for name, matrix in given.items()})
        results = []
        for run in range(max(len(tensor) for tensor in given.values())):
            results.append(function({name: tensor[run % len(tensor)] for name, tensor in given.items()}))
        return {
            name: torch.stack([torch.atleast_2d(result[name]) for result in results]) for name in results[0]
        }

    return for_all_runs


def steps(varying: Operands) -> int:
    """Count the steps of one epoch."""
    return max((tensor.shape[2] for tensor in varying.values() if tensor.ndim == 5), default=1)


def _spec(tensor: Tensor) -> tuple[Shape, torch.dtype]:
    height, width = tensor.shape[-2:]
    if tensor.ndim == 5:
        width = Rows(width)
    return (height, width), tensor.dtype
