"""The native engine: it compiles loops, and lays their operands out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bpexp.engine.graph import Graph, Rows
from bpexp.engine.loops import Call, Loop, Operands, steps
from bpexp.engine.native.jobs import BoundLoop, Job, aligned
from bpexp.engine.native.layout import stored_axis, strides
from bpexp.engine.native.library import library_for
from bpexp.engine.native.machine import InstructionSet, machine_for
from bpexp.engine.native.memory import ALIGNMENT
from bpexp.engine.native.program import Program, lower
from bpexp.engine.stacked import Stacked
from bpexp.engine.threads import Threads
from bpexp.engine.tracing import Untraceable
from bpexp.errors import InputError


@dataclass(frozen=True)
class _Prepared:
    program: Program
    kernels: np.ndarray
    written: frozenset[str]
    held: dict[str, np.ndarray]


class Native:
    def __init__(
        self, instructions: InstructionSet, dtype: torch.dtype, threads: Threads, strict: bool = False
    ) -> None:
        """A loop that can't be traced goes to the torch engine or, if `strict`, is refused."""
        self._strict = strict
        self.machine = machine_for(instructions)
        self.library = library_for(self.machine)
        self.threads = threads
        self.lanes = instructions.vector_bytes // dtype.itemsize
        self._fallback = Stacked(threads)

    def hold(self, values: Tensor) -> Tensor:
        return torch.from_numpy(self._laid_out(values.numpy()))

    def run(self, calls: Sequence[Call], runs: int, epochs: int = 1) -> None:
        if job := self.job(calls, runs, epochs):
            job(self.threads)
        else:
            self._fallback.run(calls, runs, epochs)

    def job(self, calls: Sequence[Call], runs: int, epochs: int = 1) -> Job | None:
        """None if a loop can't be traced."""
        prepared = [each for call in calls if (each := self._prepare(*call))]
        if len(prepared) < len(calls):
            return None
        loops, results = [], []
        for (_, varying), own in zip(calls, prepared, strict=True):
            arrays = dict(own.held)
            for name in varying.keys() & own.program.names:
                given = varying[name].numpy()
                if name in own.program.indices:  # with room for the look at the step after the last
                    longer = np.append(given, given.flat[: given.shape[-1]])
                    arrays[name] = longer[: given.size].reshape(given.shape)
                else:
                    arrays[name] = given if given.shape[-2:] == (1, 1) else self._laid_out(given)
                if name in own.written and arrays[name] is not given:
                    results.append((given, arrays[name]))
            operands = [arrays[name] for name in own.program.names]
            loops.append(BoundLoop(own.program, own.kernels, operands, steps(varying)))
        return Job(self.machine, loops, runs, epochs, results)

    def _prepare(self, loop: Loop, varying: Operands) -> _Prepared | None:
        if Native not in loop.prepared:
            try:
                graph = loop.trace(varying)
            except Untraceable as error:
                if self._strict:
                    raise InputError(
                        f"a plug-in can't be compiled, because of {error}.\nUse engine=auto."
                    ) from None
                loop.prepared[Native] = None
            else:
                program = self._program(graph, varying)
                held = {name: loop.held[name].numpy() for name in loop.held.keys() & program.names}
                held |= {name: self._laid_out(tensor.numpy()) for name, tensor in graph.tensors.items()}
                kernels = program.compile(self.library, loop.steps_ahead)
                loop.prepared[Native] = _Prepared(program, kernels, frozenset(graph.outputs), held)
        return loop.prepared[Native]

    def _program(self, graph: Graph, varying: Operands) -> Program:
        used = {node.value for node in graph.nodes() if node.op == "input"} | graph.outputs.keys()
        by_step = [name for name, tensor in varying.items() if tensor.ndim == 5 and name in used]
        key = self.machine, self.lanes, *by_step, graph.text()
        if (program := _programs.get(key)) is None:
            program = lower(graph, self.lanes, self.machine.instructions.registers, tuple(by_step))
            if len(_programs) > 256:
                _programs.clear()
            _programs[key] = program
        return program

    def _laid_out(self, values: np.ndarray) -> np.ndarray:
        """A copy whose matrices are stored as `layout` has it."""
        *leading, height, width = values.shape
        shape = height, Rows(width) if values.ndim == 5 else width
        inner, size = strides(shape, stored_axis(shape, self.lanes), self.lanes)
        size += -size % (2 * ALIGNMENT // values.itemsize) * (values.ndim == 3)  # no cache line has two runs
        memory = aligned(int(np.prod(leading)) * size * values.itemsize)
        memory = memory.view(values.dtype).reshape(*leading, size)
        byte_strides = (*memory.strides[:-1], *(max(stride, 1) * values.itemsize for stride in inner))
        array = np.ndarray(values.shape, values.dtype, memory, strides=byte_strides)
        array[...] = values
        return array


_programs: dict[tuple, Program] = {}
