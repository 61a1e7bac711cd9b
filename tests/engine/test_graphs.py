"""Both engines against eager torch, on random graphs of odd shapes."""

import random
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

from bpexp.engine.loops import Loop, columns
from bpexp.engine.native import jobs, machine, operands
from bpexp.engine.native.codegen import emit
from bpexp.engine.native.engine import Native
from bpexp.engine.native.program import lower
from bpexp.engine.stacked import Stacked

RUNS, EPOCHS, STEPS = 4, 2, 3
LENGTHS = [1, 2, 3, 7, 16, 17, 33, 50]
UNARY = [torch.tanh, torch.sigmoid, torch.abs, torch.neg, lambda a: a.mT, lambda a: a * 0.5 + 1, lambda a: a]
UNARY += [lambda a, axis=axis: a.mean(axis, keepdim=True) for axis in (-1, -2, (-2, -1))]
UNARY += [
    lambda a: a.amax(-1, keepdim=True),
    lambda a: a.amin(-2, keepdim=True),
    lambda a: a.double().to(a.dtype),
]
UNARY += [
    lambda a: a.index_select(-2, torch.arange(a.shape[-2]) // 2),
    lambda a: pad(a, (1, 0, 0, 2)).index_select(-1, torch.arange(a.shape[-1])),
    lambda a: a.reshape(a.shape[0], a.shape[-1], -1),
    lambda a: a.reshape(a.shape[0], 1, -1).tanh().reshape(a.shape),
]
BINARY = [torch.add, torch.sub, torch.maximum, lambda a, b: a.tanh() * b, lambda a, b: a / (b * b + 1)]
BINARY += [
    lambda a, b: (a * b).where(a * b > 0, 0),
    lambda a, b: a.tanh() @ b / 8,
    lambda a, b: a @ b.mT.tanh() / 8,
]


class Case:
    """A function of held matrices, which it replaces, of fetched columns and of a matrix for each step."""

    def __init__(self, seed, dtype):
        choose, draws = random.Random(seed), torch.Generator().manual_seed(seed)
        m, n = choose.choice(LENGTHS), choose.choice(LENGTHS)

        def drawn(*shape):
            return torch.randn(*shape, dtype=torch.float64, generator=draws).to(dtype)

        shapes = [(m, n), (n, m), (m, m), (m, 1), (1, n), (1, 1)]
        self.held = {f"held {i}": drawn(RUNS, *shape) for i, shape in enumerate(shapes)}
        self.table = drawn(11, m).T[None]
        index = torch.randint(11, (2, EPOCHS, STEPS, 1, n), generator=draws, dtype=torch.int32)
        self.varying = {"index": index, "each": drawn(1, 1, STEPS, m, n), "sum": drawn(RUNS, EPOCHS, 1, 1)}
        values = [torch.ones(1, *shape, dtype=dtype) for shape in [*shapes, (m, n), (m, n)]]
        self.ops = []
        while len(self.ops) < 14:
            op = choose.choice(choose.choice([UNARY, BINARY, BINARY]))
            places = [choose.randrange(len(values)) for _ in range(1 + (op in BINARY))]
            try:
                values.append(op(*(values[place] for place in places)))
            except RuntimeError:  # the shapes don't fit
                continue
            self.ops.append((op, places))
        self.outputs = {
            name: choose.choice([i for i, value in enumerate(values) if value.shape[1:] == shape][-3:])
            for name, shape in zip(self.held, shapes, strict=True)
        }

    def __call__(self, given):
        values = [
            *(given[name] for name in self.held),
            columns(given["table"], given["index"]),
            given["each"],
        ]
        for op, places in self.ops:
            values.append(op(*(values[place] for place in places)))
        total = (
            given["sum"] + values[-1].mean((-2, -1), keepdim=True) + values[6].amax((-2, -1), keepdim=True)
        )
        return {name: values[place] for name, place in self.outputs.items()} | {"sum": total}

    def by_hand(self):
        state, sums = dict(self.held), self.varying["sum"].clone()
        for epoch in range(EPOCHS):
            for step in range(STEPS):
                index = self.varying["index"][:, epoch, step].repeat_interleave(2, 0)
                batch = {"table": self.table, "index": index, "each": self.varying["each"][:, 0, step]}
                state = self(state | batch | {"sum": sums[:, epoch]})
                sums[:, epoch] = state["sum"]
        return {name: state[name].expand_as(first) for name, first in self.held.items()} | {"sum": sums}

    def on(self, engine):
        held = {name: engine.hold(tensor) for name, tensor in self.held.items()}
        varying = self.varying | {"sum": self.varying["sum"].clone()}
        self.loop = Loop(self, held | {"table": self.table})
        self.graph = self.loop.trace(varying)
        engine.run([(self.loop, varying)], RUNS, EPOCHS)
        return held | {"sum": varying["sum"]}


@pytest.fixture
def guarded(monkeypatch):
    """Every buffer of the native engine lies between bytes that nothing may write to."""
    buffers = []
    aligned = operands.aligned

    def between_guards(size):
        whole = aligned(size + 512)
        whole[:256] = whole[256 + size :] = 0xFF  # NaN, should they be read
        buffers.append(whole)
        return whole[256 : 256 + size]

    monkeypatch.setattr(operands, "aligned", between_guards)
    yield
    assert buffers and all(np.all(each[:256] == 0xFF) and np.all(each[-256:] == 0xFF) for each in buffers)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph(seed, native_engines, guarded):
    dtype, close = ((torch.float64, 1e-10), (torch.float32, 2e-4))[seed % 2]
    case = Case(seed, dtype)
    expected = case.by_hand()
    results = [case.on(engine) for engine in native_engines(dtype, optimised_general=seed % 3 == 0)]
    for found in (*results, case.on(Stacked()), case.on(Stacked(traces=False))):
        assert_close(found, expected, rtol=close, atol=close)
    assert_close(results[1:], results[:-1], rtol=0, atol=0)  # at any width, and in every version


@pytest.mark.parametrize("seed", range(30, 36))
def test_threads_apart_and_in_a_team_give_the_bits_of_one(seed, threads, monkeypatch, guarded):
    case, engine = Case(seed, torch.float32), Native(machine.instruction_set(), torch.float32, threads)
    alone = case.on(engine)
    monkeypatch.setattr(jobs, "_WORTH_THREADS", 0)
    assert_close(case.on(engine), alone, rtol=0, atol=0)
    monkeypatch.setattr(jobs, "_BETTER_IN_A_TEAM", 0)
    monkeypatch.setattr(jobs, "_WORTH_A_TEAM", 1)
    monkeypatch.setattr("bpexp.engine.native.program._GRAIN", 1)
    assert_close(case.on(engine), alone, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("height", "depth", "width"), [(130, 300, 77), (5, 2100, 200), (128, 1, 128), (700, 9, 1)]
)
def test_larger_products_in_every_orientation(evaluate, instructions, height, depth, width, guarded):
    a, b = torch.randn(2, height, depth).double(), torch.randn(2, depth, width).double()
    assert_close(*evaluate(instructions, lambda a, b: a @ b, a, b))
    assert_close(
        *evaluate(instructions, lambda a, b: (a.mT @ b.mT).relu(), a.mT.contiguous(), b.mT.contiguous())
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("name", "elf_machine"), [("neon", 183), ("avx512", 62)])
def test_code_compiles_for_other_processors(name, elf_machine, seed):
    if name == "neon" and sys.platform == "win32":
        pytest.skip("on Windows the native engine is for x86 alone")
    dtype = (torch.float32, torch.float64)[seed % 2]
    case = Case(seed, dtype)
    case.on(Stacked())
    instructions = machine.INSTRUCTION_SETS[name]
    program = lower(case.graph, instructions.vector_bytes // dtype.itemsize, instructions.registers)
    compiler = machine.Machine(instructions)
    assert program.launches
    for launch in program.launches:
        code = compiler.object_code(
            emit(launch.kernel, launch.sizes if seed < 2 else None), optimised=seed < 3
        )
        assert code[18] == elf_machine or not code.startswith(b"\x7fELF")
