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
    names: dict[str, int]
    """The operands that it reads or writes, and their places in the driver's table."""
    by_step: int
    """How many of those move from step to step. They come first."""
    written: frozenset[str]
    indices: frozenset[str]
    """The operands that pick a table's columns."""
    scratch_bytes: int

    @cached_property
    def work(self) -> int:
        return sum(work(launch.kernel, launch.sizes) for launch in self.launches)

    @cached_property
    def work_a_block(self) -> int:
        """This grows with the size of the weights, which all blocks of a product share."""
        return sum(work(launch.kernel, launch.sizes) // launch.sizes.block for launch in self.launches)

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


def lower(graph: Graph, lanes: int, registers: int, by_step: tuple[str, ...] = ()) -> Program:
    """Run the passes. `by_step` names the operands that move from step to step."""
    layout = lay_out(remove_reshapes(contract(graph)), lanes)
    memory = allocate(layout, fuse(layout), lanes)
    launches = [describe(group, layout, memory, lanes, registers) for group in memory.groups]
    used = {place.name for place in memory.places.values()} - {SCRATCH}
    moving = sorted(used.intersection(by_step))
    names = {name: i for i, name in enumerate(moving + sorted(used.difference(by_step)))}
    indices = frozenset(node.args[1].value for node in layout.nodes if node.op == "columns")
    return Program(launches, names, len(moving), frozenset(layout.outputs), indices, memory.scratch_bytes)
