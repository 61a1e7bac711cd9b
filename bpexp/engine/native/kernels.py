"""A group of nodes as a `Kernel`, which says what is computed, and its `Sizes`, which say on how much.

A kernel has up to four loops, and each operand moves through memory with some of them:

    along     a line of the result, a vector at a time
    across    from line to line
    inner     the head's own loop, as over the terms of a product
    block     the blocks of a tall matrix (see `reshapes`)
"""

from typing import NamedTuple

import numpy as np

from bpexp.engine.graph import REDUCTIONS, Node
from bpexp.engine.native.assembly import TYPES
from bpexp.engine.native.fusion import Group, source
from bpexp.engine.native.layout import MemoryLayout, is_gathered, strides
from bpexp.engine.native.memory import Memory, Place, item_size

Step = tuple[int, int]
"""What one turn of a loop does to a matrix's index: the axis that it moves along, and how far."""
_DOWN, _RIGHT = (0, 1), (1, 1)


class Operand(NamedTuple):
    kind: str
    """LLVM's name for its numbers."""
    loops: tuple[str, ...]
    """Those that it moves with."""
    gathered: tuple[str, ...] | None = None
    """For a gather, the loops that move through its table of offsets, and not through its memory."""


class Op(NamedTuple):
    name: str
    """An elementwise op, or "head", "literal", "constant", "load" or "store"."""
    kind: str
    args: tuple[int, ...] = ()
    """The places of earlier ops."""
    value: int = 0
    """A literal's value, a constant's place in `Sizes`, or the place of the operand to load or store."""


class Kernel(NamedTuple):
    """All groups that differ only in their sizes have the same kernel."""

    head: str | None
    operands: tuple[Operand, ...]
    """The head's come first."""
    ops: tuple[Op, ...]
    lanes: int
    registers: int
    scalar: bool
    """Whether a line is a single number, with no padding after it."""
    blocked: bool
    last_vector: int
    """For "columns", whose table has no padding: the numbers that are left after a line's whole vectors."""


class Sizes(NamedTuple):
    along: int
    across: int
    inner: int
    block: int
    strides: tuple[tuple[int, ...], ...]
    """In numbers, for each operand and each of its loops."""
    constants: tuple[str, ...]
    """As text, since NaN isn't equal to itself and −0 is equal to 0."""


class Launch(NamedTuple):
    """One call of a kernel."""

    kernel: Kernel
    sizes: Sizes
    places: list[Place]
    tables: list[np.ndarray]
    """For each gathered operand, the offsets of its lines in bytes."""


def describe(group: Group, layout: MemoryLayout, memory: Memory, lanes: int, registers: int) -> Launch:
    description = _Description(group, layout, memory, lanes)
    if group.head:
        description.add_head(group.head)
    for node in group.nodes:
        if node is not group.head:
            description.add_elementwise(node)
    for node in group.nodes:
        if node in memory.places:
            description.add_store(node)
    return description.launch(registers)


class _Description:
    def __init__(self, group: Group, layout: MemoryLayout, memory: Memory, lanes: int) -> None:
        self.group = group
        self.layout = layout
        self.memory = memory
        self.lanes = lanes
        along = group.axis
        self.lengths = {"along": group.shape[along], "across": group.shape[1 - along], "inner": 0, "block": 1}
        self.steps: dict[str, Step] = {"along": (along, 1), "across": (1 - along, 1)}
        """How the result moves with the loops, and so every elementwise operand."""
        self.operands: list[Operand] = []
        self.strides: list[tuple[int, ...]] = []
        self.places: list[Place] = []
        self.tables: list[np.ndarray] = []
        self.ops: list[Op] = []
        self.constants: list[str] = []
        self.computed: dict[Node, int] = {}

    def launch(self, registers: int) -> Launch:
        head = self.group.head
        along, across, inner, block = map(int, self.lengths.values())
        lanes = self.lanes
        if head and head.op == "reshape" and 1 in (*head.shape, *head.args[0].shape):
            lanes = 1  # a single line or column has no padding between its blocks
        kernel = Kernel(
            head=head.op if head else None,
            operands=tuple(self.operands),
            ops=tuple(self.ops),
            lanes=lanes,
            registers=registers,
            scalar=along == 1,
            blocked=block > 1,
            last_vector=along % lanes if head and head.op == "columns" else 0,
        )
        sizes = Sizes(along, across, inner, block, tuple(self.strides), tuple(self.constants))
        return Launch(kernel, sizes, self.places, self.tables)

    def add_head(self, head: Node) -> None:
        """Add its operands. Of a product's factors, the one that is read in vectors comes first."""
        first, last = head.args[0], head.args[-1]
        along, across = self.steps["along"], self.steps["across"]
        match head.op:
            case "matmul":
                self.lengths["inner"] = first.shape[1]
                self._operand(head.args[self.group.axis], along=along, inner=across)
                self._operand(head.args[1 - self.group.axis], across=across, inner=along)
            case "block_products":
                self._tall_result(head.value)
                self.lengths["inner"] = first.shape[1]
                self._operand(last, block=_DOWN, inner=(0, head.value), along=_RIGHT)
                self._operand(first, across=_DOWN, inner=_RIGHT)
            case "summed_products":
                rows = last.shape[1]
                self.lengths |= {"inner": rows, "block": head.value}
                self._operand(first, block=(1, rows), inner=_RIGHT, along=_DOWN)
                self._operand(last, across=(0, head.value), block=_DOWN, inner=_RIGHT)
            case "turn":
                self._operand(first, along=along, across=across)
            case "reshape":
                self._add_reshape(first, head)
            case "columns":
                self.operands.append(Operand(TYPES[head.dtype], ("along", "inner")))
                self.strides.append((1, head.shape[0]))
                self.places.append(self.memory.places[first])
                self._operand(last, across=_RIGHT)
            case _:
                assert head.op in REDUCTIONS
                self.lengths["inner"] = first.shape[head.value]
                self._operand(first, inner=across, along=along)
        self._add(head, "head")

    def add_elementwise(self, node: Node) -> None:
        for arg in node.args:
            if arg in self.computed:
                continue
            if source(arg).op != "constant":
                self._add(arg, "load", value=self._operand(arg, **self.steps))
            elif (text := repr(source(arg).value)) in ("0.0", "1.0"):
                self._add(arg, "literal", value=int(source(arg).value))
            else:  # it may go with the sizes, as a mean's divisor does
                self._add(arg, "constant", value=len(self.constants))
                self.constants.append(text)
        self._add(node, node.op, tuple(self.computed[arg] for arg in node.args))

    def add_store(self, node: Node) -> None:
        operand = self._operand(node, **self.steps)
        self.ops.append(Op("store", TYPES[node.dtype], (self.computed[node],), operand))

    def _add(self, node: Node, name: str, args: tuple[int, ...] = (), value: int = 0) -> None:
        self.computed[node] = len(self.ops)
        self.ops.append(Op(name, TYPES[node.dtype], args, value))

    def _tall_result(self, blocks: int) -> None:
        self.lengths |= {"across": self.group.shape[0] // blocks, "block": blocks}
        self.steps = {"block": _DOWN, "across": (0, blocks), "along": _RIGHT}

    def _add_reshape(self, old: Node, new: Node) -> None:
        """Turn each block."""
        if new.shape[0] > old.shape[0]:
            rows = new.shape[1]
            self._tall_result(new.shape[0] // old.shape[0])
            self._operand(old, block=(1, rows), along=_RIGHT, across=_DOWN)
        else:
            rows = old.shape[1]
            blocks = old.shape[0] // new.shape[0]
            self.lengths |= {"across": rows, "block": blocks}
            self.steps = {"block": (1, rows), "across": _RIGHT, "along": _DOWN}
            self._operand(old, block=_DOWN, along=(0, blocks), across=_RIGHT)

    def _operand(self, node: Node, **steps: Step) -> int:
        """Add an operand that moves by these steps, the outermost loop first, and return its place."""
        while node.op == "transpose":
            node = node.args[0]
            steps = {loop: (1 - axis, distance) for loop, (axis, distance) in steps.items()}
        stored = source(node)
        stride, _ = strides(stored.shape, self.layout.axis[stored], self.lanes)
        moves = {}
        for loop, (axis, distance) in steps.items():
            if node.shape[axis] > 1:
                moves[loop] = distance * stride[axis]
        gathered = None
        if is_gathered(node):
            gathered = tuple(loop for loop in moves if steps[loop][0] == 0)
            table = self._offsets(node, stride[0], {loop: steps[loop][1] for loop in gathered})
            moves |= dict(zip(gathered, np.array(table.strides) // table.itemsize, strict=True))
            self.tables.append(table)
        kind = "i32" if TYPES[node.dtype] == "i1" else TYPES[node.dtype]
        self.operands.append(Operand(kind, tuple(moves), gathered))
        self.strides.append(tuple(map(int, moves.values())))
        self.places.append(self.memory.places[stored])
        return len(self.operands) - 1

    def _offsets(self, gather: Node, line: int, distances: dict[str, int]) -> np.ndarray:
        """Make a gather's table, with an axis for each of these loops, so that it is read in order."""
        ranges = [np.arange(self.lengths[loop]) * distance for loop, distance in distances.items()]
        indices = gather.value.array[sum(np.ix_(*ranges))]
        matrix, zeros = self.memory.places[gather.args[0]], self.memory.places[gather.args[-1]]
        offsets = indices * line * item_size(gather.dtype)
        return np.where(indices < 0, zeros.offset - matrix.offset, offsets).astype(np.int64)
