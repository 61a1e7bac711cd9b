"""A kernel as LLVM IR.

An *exact* kernel has its sizes compiled in. A *general* one reads them from its arguments, so that it serves
every shape. Both are written by the code below, in which an `Index` is a number or else a name in the IR.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bpexp.engine.native.assembly import Code, Index, Vector
from bpexp.engine.native.functions import FUNCTIONS, cast
from bpexp.engine.native.fusion import PRODUCTS, TURNS
from bpexp.engine.native.kernels import Kernel, Launch, Op, Operand, Sizes
from bpexp.engine.native.tiling import AT_ONCE, LARGE, exact_tiling, general_tiling

_REDUCING = {"sum": ("add", 0), "amax": ("maximum", -math.inf), "amin": ("minimum", math.inf)}
_LOOPS = ("along", "across", "inner", "block")
_AHEAD = 12  # the terms by which a large factor is prefetched

Spot = tuple[Index, Index]
"""Where a vector is in its tile: how far along, and in which line."""


def arguments(launch: Launch, bases: dict[str, int]) -> list[int]:
    """List the words that a kernel is given, in the order in which `_Writer` reads them."""
    kernel, sizes = launch.kernel, launch.sizes
    words = [sizes.along, sizes.across, sizes.inner, sizes.block]
    tables = iter(launch.tables)
    for operand, place, strides in zip(kernel.operands, launch.places, sizes.strides, strict=True):
        words += bases[place.name], place.offset, *strides
        if operand.gathered is not None:
            words.append(next(tables).ctypes.data)
    words += np.array(sizes.constants, np.float64).view(np.int64).tolist() if sizes.constants else ()
    return words


def emit(kernel: Kernel, sizes: Sizes | None = None) -> str:
    """Write the function kernel(bases, arguments, from, to), which does that range of the kernel's parts."""
    writer = _Writer(kernel, sizes)
    writer.loops(writer.tiling.loops, writer.origins, {})
    return writer.code.function("entry_point", "ptr %bases, ptr %arguments, i64 %from, i64 %to")


@dataclass(frozen=True)
class _Cursor:
    """A position in an operand."""

    code: Code
    operand: Operand
    strides: dict[str, Index]
    pointer: str
    table: str = ""
    """For a gather, the position in its table of offsets."""

    def moved(self, loop: str, steps: Index, times: int = 1) -> "_Cursor":
        if loop not in self.strides or steps == 0:
            return self
        distance = steps, self.code.multiply(self.strides[loop], times)
        if loop in (self.operand.gathered or ()):
            return replace(self, table=self.code.at(self.table, "i64", distance))
        return replace(self, pointer=self.code.at(self.pointer, self.operand.kind, distance))

    def to(self, spot: Spot) -> "_Cursor":
        return self.moved("along", spot[0]).moved("across", spot[1])

    def offset(self) -> Index:
        return self.code.pure(f"load i64, ptr {self.table}") if self.table else 0

    def address(self) -> str:
        return self.code.at(self.pointer, "i8", (self.offset(), 1))

    def load(self) -> Vector:
        """Load a vector or, if the operand doesn't move along the line, one number into every lane."""
        return self.code.load(self.address(), self.operand.kind, None if "along" in self.strides else 1)


class _Writer:
    def __init__(self, kernel: Kernel, sizes: Sizes | None) -> None:
        self.kernel = kernel
        self.sizes = sizes
        self.code = Code(kernel.lanes)
        self.tiling = exact_tiling(kernel, sizes) if sizes else general_tiling(kernel)
        self._words_read = 0
        self.lengths = {loop: self._argument(getattr(sizes, loop, None)) for loop in _LOOPS}
        if kernel.scalar:
            self.lengths["along"] = 1
        self.origins = [self._origin(i) for i in range(len(kernel.operands))]
        self.constants = [self._constant(op) for op in kernel.ops if op.name == "constant"]

    # The arguments

    def _argument(self, known: int | None = None, kind: str = "i64") -> Any:
        """Read the next word, unless its value is known."""
        self._words_read += 1
        if known is not None:
            return known
        return self.code.word("%arguments", (self._words_read - 1, 1), kind=kind)

    def _origin(self, i: int) -> _Cursor:
        code, operand = self.code, self.kernel.operands[i]
        base = code.word("%bases", (self._argument(), 1), kind="ptr")
        pointer = code.at(base, "i8", (self._argument(), 1))
        strides = {}
        for k, loop in enumerate(operand.loops):
            stride = self.sizes.strides[i][k] if self.sizes else None
            if loop == "along" and self.kernel.head not in TURNS:  # only a turn reads against the grain
                stride = 1
            strides[loop] = self._argument(stride)
        table = "" if operand.gathered is None else self._argument(kind="ptr")
        return _Cursor(code, operand, strides, pointer, table)

    def _constant(self, op: Op) -> Vector:
        if self.sizes:
            return self.code.constant(float(self.sizes.constants[op.value]), op.kind)
        word = self.code.at("%arguments", "i64", (self._words_read + op.value, 1))
        return cast(self.code.load(word, "double", 1), op.kind)

    # The loops over tiles

    def loops(self, loops: Sequence[str], cursors: list[_Cursor], tile: dict[str, Index]) -> None:
        """Write these loops, one inside the other. `tile` has the sizes that the outer ones have settled."""
        if not loops:
            self._tile(cursors, tile["along"], tile["across"])
            return
        code, loop = self.code, loops[0]
        size = getattr(self.tiling, loop)

        def body(i: Index, this_size: Index) -> None:
            moved = [cursor.moved(loop, i, size) for cursor in cursors]
            self.loops(loops[1:], moved, tile | {loop: this_size})

        length = self._length(loop)
        whole = code.divide(length, size)
        rest = self._rest(loop, length, size)
        first, stop = ("%from", "%to") if not tile else (0, code.divide(code.add(length, size - 1), size))
        if isinstance(length, int) and (tile or length <= size):  # the remainder needs no test
            code.loop(0, whole, lambda i: body(i, size))
            if rest:
                body(whole, rest)
        elif rest is None:
            code.loop(
                first, stop, lambda i: body(i, code.least(size, code.add(length, code.multiply(i, -size))))
            )
        elif rest == 0:
            code.loop(first, stop, lambda i: body(i, size))
        else:

            def whole_or_rest(i: Index) -> None:
                is_whole = code(f"icmp ult i64 {i}, {whole}")
                code.branch(is_whole, partial(body, i, size), partial(body, i, rest))

            code.loop(first, stop, whole_or_rest)

    def _length(self, loop: str) -> Index:
        """Count a line's padding too. A table has none to read, and a turn has no lines to fill it from."""
        code, length = self.code, self.lengths[loop]
        if loop != "along" or self.kernel.head in ("columns", *TURNS):
            return length
        return code.multiply(code.divide(code.add(length, code.lanes - 1), code.lanes), code.lanes)

    def _rest(self, loop: str, length: Index, size: int) -> int | None:
        """Return what is left after the whole tiles, or None if only the arguments tell."""
        if isinstance(length, int):
            return length % size
        if size == 1:
            return 0
        if loop == "along" and self.kernel.head not in (*PRODUCTS, *TURNS):
            return self.kernel.last_vector
        return None

    # One tile

    def _tile(self, cursors: list[_Cursor], length: Index, lines: Index) -> None:
        """Compute the head for all of a tile, and then the elementwise ops on each of its vectors.

        A general kernel's head computes a whole tile. Past the edge it repeats the last vector or line.
        """
        code, lanes = self.code, self.code.lanes
        starts: Sequence[Index] = [0]
        if self.kernel.head not in TURNS:
            starts = self._up_to(length, self.tiling.along, lanes)
        spots = [(start, line) for line in self._up_to(lines, self.tiling.across, 1) for start in starts]
        heads = self._heads(cursors, spots, length)
        if isinstance(length, int) and isinstance(lines, int):
            writers = []
            for spot, head in zip(spots, heads, strict=True):
                writers.append(partial(self._elementwise, [cursor.to(spot) for cursor in cursors], head))
            for first in range(0, len(writers), AT_ONCE):
                code.interleave(writers[first : first + AT_ONCE])
            return

        kind = self.kernel.ops[0].kind.replace("i1", "i32")
        buffer = code.reserve(len(heads) * lanes, kind)
        for i, head in enumerate(heads):
            code.store(head, code.at(buffer, kind, (i, lanes)))

        def one_vector(line: Index, vector: Index) -> None:
            head = code.load(code.at(buffer, kind, (line, len(starts) * lanes), (vector, lanes)), kind)
            moved = [cursor.moved("across", line).moved("along", vector, lanes) for cursor in cursors]
            self._elementwise(moved, head)

        vectors = 1 if len(starts) == 1 else code.divide(length, lanes)
        code.loop(0, lines, lambda line: code.loop(0, vectors, partial(one_vector, line)))

    def _up_to(self, length: Index, most: int, step: int) -> Sequence[Index]:
        if isinstance(length, int):
            return range(0, length, step)
        last = self.code.add(length, -step)
        return [0, *(self.code.least(position, last) for position in range(step, most, step))]

    def _elementwise(self, cursors: list[_Cursor], head: Vector | None) -> None:
        values: list[Any] = []
        for op in self.kernel.ops:
            args = [values[arg] for arg in op.args]
            values.append(head if op.name == "head" else self._apply(op, args, cursors))

    def _apply(self, op: Op, args: list[Vector], cursors: list[_Cursor]) -> Vector | None:
        match op.name:
            case "literal":
                return self.code.constant(op.value, op.kind)
            case "constant":
                return self.constants[op.value]
            case "load":
                loaded = cursors[op.value].load()
                return loaded.compare("ne", 0) if op.kind == "i1" else loaded
            case "store":
                value = args[0].convert("sext", "i32") if args[0].kind == "i1" else args[0]
                self.code.store(value, cursors[op.value].address(), first_only=self.kernel.scalar)
                return None
            case "cast":
                return cast(args[0], op.kind)
        return FUNCTIONS[op.name](*args)

    # The heads

    def _heads(self, cursors: list[_Cursor], spots: list[Spot], length: Index) -> list[Any]:
        head = self.kernel.head
        if head is None:
            return [None] * len(spots)
        if head in PRODUCTS:
            return self._chain(cursors[:2], spots, 0, lambda total, a, b: a.fma(b, total))
        if head in TURNS:
            return self._turn(cursors[0], length)[: len(spots)]
        if head == "columns":
            return [self._column(cursors[0], cursors[1], int(length))]
        name, first = _REDUCING[head]
        return self._chain(cursors[:1], spots, first, FUNCTIONS[name])

    def _chain(
        self, cursors: list[_Cursor], spots: list[Spot], first: float, link: Callable[..., Vector]
    ) -> list[Vector]:
        """Do `total = link(total, *operands)` for each spot, along the inner loop and in order."""
        code, terms = self.code, self.lengths["inner"]
        is_long_product = len(cursors) == 2 and isinstance(terms, int) and terms > 16
        unroll = 2 if is_long_product and int(terms) % 2 == 0 else 1

        def links(at_block: list[_Cursor], k: Index, *totals: Vector) -> Sequence[Vector]:
            for later in range(unroll):
                here = [cursor.moved("inner", k, unroll).moved("inner", later) for cursor in at_block]
                self._prefetch(here[-1], spots[-1])
                totals = tuple(
                    link(total, *(cursor.to(spot).load() for cursor in here))
                    for total, spot in zip(totals, spots, strict=True)
                )
            return totals

        def one_block(block: Index, *totals: Vector) -> Sequence[Vector]:
            at_block = [cursor.moved("block", block) for cursor in cursors]
            for cursor in at_block:
                if cursor.table and "inner" not in (cursor.operand.gathered or ()):
                    for spot in spots:
                        cursor.to(spot).offset()  # looked up here, the inner loop finds it done
            return code.loop(0, code.divide(terms, unroll), partial(links, at_block), totals)

        blocks = self.lengths["block"] if self.kernel.head == "summed_products" else 1
        start = code.constant(first, cursors[0].operand.kind)
        return list(code.loop(0, blocks, one_block, [start] * len(spots)))

    def _prefetch(self, factor: _Cursor, spot: Spot) -> None:
        """Send for a large factor's later terms, as the processor loses track of long strides."""
        if self.sizes and self.kernel.head == "matmul" and not factor.table:
            stride = int(factor.strides.get("inner", 0))
            if stride >= 64 and stride * self.sizes.inner > LARGE:
                self.code.prefetch(factor.moved("inner", _AHEAD).to(spot).address())

    def _column(self, table: _Cursor, index: _Cursor, length: int) -> Vector:
        """Load a piece of a column, and send for the next step's, whose index is a batch further on."""
        code, kind = self.code, index.operand.kind

        def column(later: Index) -> str:
            number = code.pure(f"load {kind}, ptr {code.at(index.pointer, kind, (later, 1))}")
            if kind != "i64":
                number = code.pure(f"sext {kind} {number} to i64")
            return table.moved("inner", number).address()

        if not self.kernel.scalar:
            code.prefetch(column(self.lengths["across"]), level=2)
        return code.load(column(0), table.operand.kind, length)

    def _turn(self, source: _Cursor, length: Index) -> list[Vector]:
        """Transpose a square: swap its off-diagonal quarters, then those of each quarter, and so on."""
        lanes, kind = self.code.lanes, source.operand.kind
        lines = self._up_to(length, lanes, 1)
        square = [self.code.load(source.moved("along", line).address(), kind) for line in lines]
        square += [square[0]] * (lanes - len(square))
        size = lanes // 2
        while size:
            low = [lane + lanes - size if lane & size else lane for lane in range(lanes)]
            high = [lane + size for lane in low]
            square = [
                square[k & ~size].shuffle(square[k | size], high if k & size else low) for k in range(lanes)
            ]
            size //= 2
        return square
