"""Writing LLVM IR: loops, memory, and vectors that Python's operators work on."""

import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.uint8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "i1",
}
_SUFFIXES = {"float": "f32", "double": "f64"}

Index = int | str
"""A number, or the name of an i64."""


class Code:
    """The body of one function. Calling it writes an instruction, and returns the name of its result."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self._reserved: list[str] = []
        self._block = "entry"
        self._count = itertools.count()
        self._declared: dict[str, None] = {}
        self._known: dict[str, str] = {}  # the pure instructions on every path to here, and their results

    def __call__(self, instruction: str) -> str:
        name = f"%v{next(self._count)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Write an instruction whose result is always the same, unless that result is at hand already."""
        if instruction not in self._known:
            self._known[instruction] = self(instruction)
        return self._known[instruction]

    def interleave(self, writers: Sequence[Callable[[], None]]) -> None:
        """Let stretches of code take turns, line by line. None may branch, or need another's results."""
        lines, known = self.lines, self._known
        stretches = []
        for write in writers:
            self.lines = []
            self._known = dict(known)
            write()
            stretches.append(self.lines)
        self.lines, self._known = lines, known
        for turn in itertools.zip_longest(*stretches):
            self.lines += filter(None, turn)

    def function(self, name: str, parameters: str) -> str:
        header = f"define void @{name}({parameters}) nounwind {{"
        return "\n".join([header, "entry:", *self._reserved, *self.lines, "ret void }", *self._declared])

    def declare(self, signature: str) -> None:
        self._declared[f"declare {signature}"] = None

    # Indices. What can be worked out now costs no instruction.

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else self.pure(f"add i64 {a}, {b}")

    def multiply(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return a if b == 1 else self.pure(f"mul i64 {a}, {b}")

    def divide(self, a: Index, b: int) -> Index:
        if isinstance(a, int):
            return a // b
        return a if b == 1 else self.pure(f"udiv i64 {a}, {b}")

    def least(self, a: Index, b: Index) -> Index:
        is_less = self.pure(f"icmp slt i64 {a}, {b}")
        return self.pure(f"select i1 {is_less}, i64 {a}, i64 {b}")

    # Memory

    def constant(self, value: float, kind: str) -> "Vector":
        if kind not in _SUFFIXES:
            return Vector(self, f"splat ({kind} {value})", kind)
        with np.errstate(over="ignore"):
            exact = float(np.float32(value)) if kind == "float" else value
        bits = struct.pack(">d", exact).hex()  # LLVM spells a float too as the bits of a double
        return Vector(self, f"splat ({kind} 0x{bits})", kind)

    def reserve(self, count: int, kind: str) -> str:
        """Make room for so many numbers on the stack."""
        name = f"%v{next(self._count)}"
        self._reserved.append(f"{name} = alloca [{count} x {kind}], align 64")
        return name

    def at(self, pointer: str, kind: str, *terms: tuple[Index, Index]) -> str:
        """Move a pointer on by index × stride numbers, for each of the terms."""
        for index, stride in terms:
            if isinstance(index, str) and isinstance(stride, int):
                pointer = self.pure(f"getelementptr [{stride} x {kind}], ptr {pointer}, i64 {index}")
            elif distance := self.multiply(stride, index):
                pointer = self.pure(f"getelementptr {kind}, ptr {pointer}, i64 {distance}")
        return pointer

    def word(self, pointer: str, *terms: tuple[Index, int], kind: str = "i64") -> str:
        return self(f"load {kind}, ptr {self.at(pointer, 'i64', *terms)}")

    def load(self, pointer: str, kind: str, count: int | None = None) -> "Vector":
        """Load a whole vector or, with a `count`, so many numbers, the last of which fills the other lanes.

        A kernel never reads back what it has stored, so its loads are pure.
        """
        if count is None or count == self.lanes:
            return Vector(self, self.pure(f"load <{self.lanes} x {kind}>, ptr {pointer}, align 1"), kind)
        short = f"<{count} x {kind}>"
        if count == 1:
            number = self.pure(f"load {kind}, ptr {pointer}")
            loaded = self.pure(f"insertelement {short} poison, {kind} {number}, i32 0")
        else:
            loaded = self.pure(f"load {short}, ptr {pointer}, align 1")
        order = self.order([min(lane, count - 1) for lane in range(self.lanes)])
        return Vector(self, self.pure(f"shufflevector {short} {loaded}, {short} poison, {order}"), kind)

    def store(self, vector: "Vector", pointer: str, first_only: bool = False) -> None:
        value = str(vector)
        if first_only:
            value = f"{vector.kind} {self(f'extractelement {vector}, i32 0')}"
        self.lines.append(f"store {value}, ptr {pointer}, align 1")

    def prefetch(self, pointer: str, level: int = 1) -> None:
        """Send for memory, into this level of the cache. Any address will do."""
        self.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {4 - level}, i32 1)")

    def order(self, lanes: Sequence[int]) -> str:
        """Spell out the order of a shuffle."""
        if not any(lanes):
            return f"<{self.lanes} x i32> zeroinitializer"
        return f"<{self.lanes} x i32> <{','.join(f'i32 {lane}' for lane in lanes)}>"

    # Branches and loops

    def _label(self) -> str:
        return f"l{next(self._count)}"

    def _enter(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def leave(self) -> None:
        self.lines.append("ret void")
        self._enter(self._label())

    def branch(
        self, condition: str, then: Callable[[], object], otherwise: Callable[[], object] = lambda: None
    ) -> None:
        yes, no, end = (self._label() for _ in range(3))
        self.lines.append(f"br i1 {condition}, label %{yes}, label %{no}")
        known = self._known
        for label, body in ((yes, then), (no, otherwise)):
            self._enter(label)
            self._known = dict(known)
            body()
            self.lines.append(f"br label %{end}")
        self._known = known
        self._enter(end)

    def repeat(self, body: Callable[[], str]) -> None:
        """Repeat `body` until it gives false."""
        top = self._label()
        end = self._label()
        self.lines.append(f"br label %{top}")
        self._enter(top)
        known = dict(self._known)
        again = body()
        self._known = known
        self.lines.append(f"br i1 {again}, label %{top}, label %{end}")
        self._enter(end)

    def loop(
        self, start: Index, stop: Index, body: Callable[..., Any], carried: Sequence["Vector"] = ()
    ) -> Any:
        """Do `carried = body(i, *carried)` for each i. A range that is found at run time mustn't be empty."""
        if stop == start:
            return carried
        if isinstance(start, int) and stop == start + 1:
            return body(start, *carried)
        before = self._block
        top = len(self.lines) + 2  # after the jump and the label that `repeat` writes
        index = f"%{self._label()}"
        inside = [Vector(self, f"%{self._label()}", vector.kind) for vector in carried]
        ends: list[Vector] = []

        def once() -> str:
            result = body(index, *inside)
            ends.extend(result if carried else ())
            following = self(f"add nuw nsw i64 {index}, 1")
            phis = [f"{index} = phi i64 [{start}, %{before}], [{following}, %{self._block}]"]
            for now, first, end in zip(inside, carried, ends, strict=True):
                phis.append(
                    f"{now.name} = phi {now.type} [{first.name}, %{before}], [{end.name}, %{self._block}]"
                )
            self.lines[top:top] = phis
            return self(f"icmp ne i64 {following}, {stop}")

        self.repeat(once)
        return ends


@dataclass(frozen=True, eq=False)
class Vector:
    """A value in the IR, with a number in each lane. Its operators write instructions."""

    code: Code
    name: str
    kind: str

    @property
    def type(self) -> str:
        return f"<{self.code.lanes} x {self.kind}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: "Vector | float") -> "Vector":
        return value if isinstance(value, Vector) else self.code.constant(value, self.kind)

    def new(self, instruction: str, kind: str | None = None) -> "Vector":
        return Vector(self.code, self.code.pure(instruction), kind or self.kind)

    def binary(self, op: str, other: "Vector | float") -> "Vector":
        return self.new(f"{op} {self}, {self.like(other).name}")

    def compare(self, test: str, other: "Vector | float") -> "Vector":
        family = "fcmp" if self.kind in _SUFFIXES else "icmp"
        return self.new(f"{family} {test} {self}, {self.like(other).name}", "i1")

    def where(self, condition: "Vector", other: "Vector | float") -> "Vector":
        return self.new(f"select {condition}, {self}, {self.like(other)}")

    def convert(self, op: str, kind: str) -> "Vector":
        return self.new(f"{op} {self} to <{self.code.lanes} x {kind}>", kind)

    def intrinsic(self, name: str, *others: "Vector | float") -> "Vector":
        args = [self, *map(self.like, others)]
        function = f"@llvm.{name}.v{self.code.lanes}{_SUFFIXES[self.kind]}"
        self.code.declare(f"{self.type} {function}({', '.join(arg.type for arg in args)})")
        return self.new(f"call {self.type} {function}({', '.join(map(str, args))})")

    def fma(self, factor: "Vector | float", term: "Vector | float") -> "Vector":
        """Compute self · factor + term, rounded once."""
        return self.intrinsic("fma", factor, term)

    def shuffle(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        return self.new(f"shufflevector {self}, {other}, {self.code.order(lanes)}")

    def __add__(self, other: "Vector | float") -> "Vector":
        return self.binary("fadd", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self.binary("fsub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self.binary("fmul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self.binary("fdiv", other)

    def __neg__(self) -> "Vector":
        return self.new(f"fneg {self}")

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")
