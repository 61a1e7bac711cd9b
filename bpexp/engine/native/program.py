"""A graph through all of the passes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bpexp.engine.graph import Graph
from bpexp.engine.native.arithmetic import contract
from bpexp.engine.native.codegen import arguments
from bpexp.engine.native.fusion import fuse
from bpexp.engine.native.kernels import Launch, describe
from bpexp.engine.native.layout import lay_out
from bpexp.engine.native.library import Library
from bpexp.engine.native.memory import SCRATCH, allocate
from bpexp.engine.native.reshapes import remove_reshapes
from bpexp.engine.native.tiling import work

_GRAIN = 400_000  # multiply-adds that a thread takes at once: a few microseconds


@dataclass(frozen=True)
class Program:
    launches: list[Launch]
    names: list[str]
    """The operands that it reads or writes."""
    indices: frozenset[str]
    """Those that pick a table's columns."""
    scratch_bytes: int

    @cached_property
    def work(self) -> int:
        return sum(work(launch.kernel, launch.sizes) for launch in self.launches)

    @cached_property
    def _arguments(self) -> list[np.ndarray]:
        """List the words for each launch. The driver's bases are the scratch memory, and then `names`."""
        bases = {name: i for i, name in enumerate([SCRATCH, *self.names])}
        return [np.array(arguments(launch, bases), np.int64) for launch in self.launches]

    def compile(self, library: Library, steps_ahead: int) -> np.ndarray:
        """Make the driver's table of kernels, which is good for as long as this program is kept."""
        rows = []
        compiled = library.compile(self.launches, steps_ahead)
        for launch, words, (address, parts) in zip(self.launches, self._arguments, compiled, strict=True):
            parts_at_once = math.ceil(parts * _GRAIN / work(launch.kernel, launch.sizes))
            rows.append((address, words.ctypes.data, parts, parts_at_once))
        return np.array(rows, np.int64)


def lower(graph: Graph, lanes: int, registers: int, first: tuple[str, ...] = ()) -> Program:
    """Run the passes. The program's operands begin with `first`."""
    layout = lay_out(remove_reshapes(contract(graph)), lanes)
    memory = allocate(layout, fuse(layout), lanes)
    launches = [describe(group, layout, memory, lanes, registers) for group in memory.groups]
    used = [place.name for launch in launches for place in launch.places if place.name != SCRATCH]
    names = list(dict.fromkeys([*first, *used]))
    indices = frozenset(node.args[1].value for node in layout.nodes if node.op == "columns")
    return Program(launches, names, indices, memory.scratch_bytes)
