"""Each of the compiler's passes on its own."""

import torch

from bpexp.engine.graph import Rows
from bpexp.engine.native.arithmetic import contract
from bpexp.engine.native.fusion import fuse
from bpexp.engine.native.layout import lay_out, stored_axis
from bpexp.engine.native.memory import SCRATCH, allocate
from bpexp.engine.native.program import lower
from bpexp.engine.tracing import trace

SHAPES = {"W": (32, 32), "V": (32, 32), "b": (32, 1), "a": (32, Rows(16)), "e": (32, Rows(16)), "lr": (1, 1)}


def graph(function):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return trace(
        lambda given: function(*map(given.get, names)), {n: (s, torch.float32) for n, s in SHAPES.items()}
    )


def groups(function):
    return [[node.op for node in group.nodes] for group in fuse(lay_out(contract(graph(function)), 16))]


def test_an_op_is_one_node_however_often_it_is_written_and_none_if_it_is_unused():
    traced = graph(lambda a: (a.tanh(), {"a": a.exp() * a.exp()})[1])
    assert [node.op for node in traced.nodes()] == ["input", "exp", "mul"]


def test_products_join_their_sums_and_a_repeated_divisor_is_inverted_once():
    nodes = contract(graph(lambda W, V, lr: {"W": W - V / lr})).nodes()
    assert [(node.op, node.shape) for node in nodes if node.args] == [
        ("div", (1, 1)),
        ("minus_product", (32, 32)),
    ]


def test_vectors_run_along_the_axis_that_fills_them():
    shapes = [(32, Rows(32)), (8, Rows(16)), (30, Rows(10)), (64, Rows(1)), (32, 32), (10, 32), (1, 9)]
    assert [stored_axis(shape, 16) for shape in shapes] == [0, 1, 0, 0, 0, 1, 1]


def test_a_gradient_goes_from_its_product_into_the_weights_without_being_stored():
    def update(W, b, a, e, lr):
        return {"W": W - lr * (e @ a.mT), "b": b - lr * e.sum(-1, keepdim=True)}

    assert groups(update) == [["turn"], ["matmul", "minus_product"], ["sum", "minus_product"]]
    assert lower(graph(update), 16, 32).scratch_bytes == 32 * 16 * 4  # the one turned e


def test_a_long_function_gets_a_pass_of_its_own():
    assert groups(lambda W, a, b: {"e": (W @ a + b).relu()}) == [["matmul", "add", "maximum"]]
    assert groups(lambda W, a, b: {"e": (W @ a + b).tanh()})[-1][-1] == "tanh"
    assert "matmul" not in groups(lambda W, a, b: {"e": (W @ a + b).tanh()})[-1]


def test_an_input_that_is_still_needed_is_overwritten_last():
    layout = lay_out(graph(lambda W, V: {"W": W @ W}), 16)
    memory = allocate(layout, fuse(layout), 16)
    assert [memory.places[group.nodes[-1]][0] for group in memory.groups] == [SCRATCH, "W"]


def test_a_chain_shares_its_kernels_and_its_scratch_memory():
    def chain(W, a):
        for _ in range(20):
            a = (W @ a).relu()
        return {"e": a}

    program = lower(graph(chain), 16, 32)
    assert len(program.launches) == 20
    assert len({launch.kernel for launch in program.launches}) == 1
    assert program.scratch_bytes == 2 * 32 * 16 * 4
