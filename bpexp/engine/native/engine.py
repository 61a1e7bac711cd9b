"""The native engine: it compiles loops, and binds them to their operands."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bpexp.engine.graph import Graph
from bpexp.engine.loops import Call, Loop, Operands, steps
from bpexp.engine.native.jobs import BoundLoop, Job
from bpexp.engine.native.library import Library, library_for
from bpexp.engine.native.machine import InstructionSet, machine_for
from bpexp.engine.native.operands import fill_row, laid_out, with_one_more_step
from bpexp.engine.native.program import Program, lower
from bpexp.engine.stacked import Stacked
from bpexp.engine.threads import Threads
from bpexp.engine.tracing import Untraceable
from bpexp.errors import InputError

_MOST_PROGRAMS = 256
_programs: dict[tuple, Program] = {}


class _CompiledLoop:
    def __init__(self, program: Program, library: Library, held: dict[str, np.ndarray], ahead: int) -> None:
        self.program = program
        self._library = library
        self._kernels = program.compile(library, ahead)
        self._steps_expected = ahead
        self._steps_taken = 0
        self._held = held
        self._tables: dict[int, np.ndarray] = {}  # with the held operands' rows, by the number of runs

    def expect(self, steps: int) -> None:
        """Count steps that are about to be taken. Twice the estimate may earn better kernels."""
        self._steps_taken += steps
        if self._steps_taken > 2 * self._steps_expected:
            self._kernels = self.program.compile(self._library, self._steps_taken)
            self._steps_expected += self._steps_taken

    def bind(self, varying: dict[str, np.ndarray], runs: int, steps: int) -> BoundLoop:
        if runs not in self._tables:
            empty = np.zeros((len(self.program.names), 2 + runs), np.int64)
            self._tables[runs] = self._filled(empty, self._held)
        return BoundLoop(self.program, self._kernels, self._filled(self._tables[runs].copy(), varying), steps)

    def _filled(self, table: np.ndarray, arrays: dict[str, np.ndarray]) -> np.ndarray:
        for name, array in arrays.items():
            fill_row(table[self.program.names[name]], array)
        return table


class Native:
    def __init__(
        self, instructions: InstructionSet, dtype: torch.dtype, threads: Threads, strict: bool = False
    ) -> None:
        """A loop that can't be traced goes to the torch engine or, if `strict`, is refused."""
        self.machine = machine_for(instructions)
        self.library = library_for(self.machine)
        self.threads = threads
        self.lanes = instructions.vector_bytes // dtype.itemsize
        self._strict = strict
        self._fallback = Stacked(threads)

    def hold(self, values: Tensor) -> Tensor:
        return torch.from_numpy(laid_out(values.numpy(), self.lanes))

    def run(self, calls: Sequence[Call], runs: int, epochs: int = 1) -> None:
        for loop, varying in calls:
            if Native not in loop.prepared:
                loop.prepared[Native] = self._compile(loop, varying)
        if any(loop.prepared[Native] is None for loop, _ in calls):
            self._fallback.run(calls, runs, epochs)
            return

        loops = []
        copies = []  # which must last until the job is done
        for loop, varying in calls:
            compiled = loop.prepared[Native]
            compiled.expect(runs * epochs * steps(varying))
            copies.append(self._for_kernels(varying, compiled.program))
            loops.append(compiled.bind(copies[-1], runs, steps(varying)))
        Job(self.machine, loops, runs, epochs).run(self.threads)
        for (_, varying), bound, arrays in zip(calls, loops, copies, strict=True):
            for name in bound.program.written & arrays.keys():
                varying[name].numpy()[...] = arrays[name]

    def _for_kernels(self, varying: Operands, program: Program) -> dict[str, np.ndarray]:
        """Lay out the operands that the program uses. Single numbers are used where they are."""
        arrays = {name: varying[name].numpy() for name in varying.keys() & program.names.keys()}

        def lay_out(name: str) -> None:
            if name in program.indices:
                arrays[name] = with_one_more_step(arrays[name])
            elif arrays[name].shape[-2:] != (1, 1):
                arrays[name] = laid_out(arrays[name], self.lanes)

        tasks = [partial(lay_out, name) for name in arrays]
        self.threads.do_all(tasks, numbers=sum(array.size for array in arrays.values()))
        return arrays

    def _compile(self, loop: Loop, varying: Operands) -> _CompiledLoop | None:
        try:
            graph = loop.trace(varying)
        except Untraceable as error:
            if self._strict:
                message = f"a plug-in can't be compiled, because of {error}.\nUse engine=auto."
                raise InputError(message) from None
            return None
        program = self._program(graph, varying)
        held = {}
        for name in program.names.keys() - varying.keys():
            if name in graph.tensors:
                held[name] = laid_out(graph.tensors[name].numpy(), self.lanes)
            else:
                held[name] = loop.held[name].numpy()
        return _CompiledLoop(program, self.library, held, loop.steps_ahead)

    def _program(self, graph: Graph, varying: Operands) -> Program:
        """Lower the graph, unless an equal one has been lowered lately."""
        by_step = tuple(name for name, tensor in varying.items() if tensor.ndim == 5)
        key = self.machine, self.lanes, by_step, graph.text()
        program = _programs.get(key)
        if program is None:
            program = lower(graph, self.lanes, self.machine.instructions.registers, by_step)
            if len(_programs) > _MOST_PROGRAMS:
                _programs.clear()
            _programs[key] = program
        return program
