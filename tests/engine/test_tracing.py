"""An op is traced to what torch computes, or else it raises."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from bpexp.engine.loops import Loop, columns, one_run_at_a_time
from bpexp.engine.native.engine import Native
from bpexp.engine.native.machine import instruction_set
from bpexp.engine.stacked import Stacked
from bpexp.engine.tracing import Untraceable, trace

X = 3 * torch.randn(2, 5, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
COLUMN = torch.arange(5.0, dtype=torch.float64)[:, None]


def add_to_an_alias(x):
    alias = doubled = 2 * x
    doubled += 1
    return alias


def add_to_a_view(x):
    doubled = 2 * x
    doubled.mT.add_(1)
    return doubled


def swallow_the_refusal(x):
    try:
        return x.cumsum(-1)
    except BaseException:
        return x


TRACEABLE = [
    *(F.silu, F.gelu, F.mish, F.elu, F.leaky_relu, F.softplus, F.logsigmoid, F.relu, torch.sinh, torch.cosh),
    lambda x: F.gelu(x, approximate="tanh") + F.softplus(x, beta=2),
    lambda x: x.softmax(-2) + F.log_softmax(x, dim=1) + torch.logsumexp(x, -1, keepdim=True),
    lambda x: x**2 + x**-3 + x.abs() ** 0.5 + x.abs() ** 1.7 + 2**x + x**0,
    lambda x: x.clamp(-1, 2) + x.clamp(min=x.mean(-1, keepdim=True)) + torch.clip(x, max=0),
    lambda x: torch.where(x > 0, 1, 0.1) * x + (x > 1) * x + ((x > 0) & ~(x > 2) | (x < -3)) * 2.5,
    lambda x: (
        x.var(-1, keepdim=True)
        + x.std(-2, unbiased=False, keepdim=True)
        + x.var(1, correction=0, keepdim=True)
    ),
    lambda x: x / x.norm(dim=(1, 2), keepdim=True) + torch.linalg.vector_norm(x, dim=-1, keepdim=True),
    lambda x: x / torch.linalg.matrix_norm(x, keepdim=True),
    lambda x: (x.sum(-2) * x.amax(-2)).unsqueeze(-2) + x.sum(-1).unsqueeze(-1),
    lambda x: torch.bmm(x, x.transpose(1, 2)) @ x / x.shape[-1],
    lambda x: x * COLUMN + COLUMN * x.mT.mT + torch.tensor(2.0) * x + np.float64(3) * x + COLUMN.mT @ x,
    lambda x: torch.ones_like(x) + torch.zeros_like(x) + x.new_full(x.shape, 2) + torch.lerp(x, x * x, 0.3),
    lambda x: x.masked_fill(x > 0, 4) + x.log().nan_to_num() + torch.special.expm1(x) + abs(-x),
    lambda x: (x > 0).masked_fill(x < -1, True) * x + ((x > 0) + True) * x + (x > 0).where(x > 1, x < -1) * x,
    lambda x: ((x > 0).amax(-2, True) + (x < -3).amin(-2, True) + (x > 4).any(-2, True)) * x,
    lambda x: x.masked_fill(x < 3, -torch.inf).logsumexp(-2, True).exp() + (1 / x.relu()).isinf() * x,
    lambda x: x.where(COLUMN > 2, 0) + x * torch.arange(7.0) + torch.max(x, -x) + COLUMN.float().to(x),
    lambda x: x if isinstance(x, torch.Tensor) and torch.is_tensor(x) else -x,
    lambda x: x.clone().mul_(2) + x,
    add_to_an_alias,
    lambda x: torch.cat(x.chunk(2, -2)[::-1], dim=-2) * torch.cat(torch.split(x, [3, 4], -1)[::-1], -1),
    lambda x: torch.cat([x[..., 1::2, :] * x[..., :2, :], x[..., -3:, :].exp()], -2) + x[..., 4:, :],
    lambda x: torch.cat([x / 0, x], -2)[..., 5:, :] + x[..., 2:3],
]
UNTRACEABLE = {
    "var_mean": lambda x: torch.var_mean(x, -1, keepdim=True)[0] + x,
    "max": lambda x: x.max(1, keepdim=True).values + x,
    "sort": lambda x: x.sort(-1).values,
    "memory is shared": add_to_a_view,
    "cumsum": swallow_the_refusal,
    "getitem": lambda x: x[:, :1] + x,
    "all axes": lambda x: x - x.mean(),
    "alpha": lambda x: torch.add(x, x, alpha=2),
    "numpy": lambda x: torch.from_numpy(np.tanh(x.numpy())),
}


@pytest.mark.parametrize("function", TRACEABLE)
def test_ordinary_ops_give_what_torch_gives_in_both_engines(evaluate, function):
    assert_close(*evaluate(instruction_set(), function, X), rtol=1e-12, atol=1e-12)
    assert_close(*evaluate(None, function, X, engine=Stacked()), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_an_unknown_op_is_named_and_then_run_anew_in_every_step(name, threads):
    def function(given):
        return {"x": UNTRACEABLE[name](given["x"]).tanh()}

    with pytest.raises(Untraceable, match=name):
        trace(function, {"x": ((5, 7), torch.float64)})
    engine = Native(instruction_set(), torch.float64, threads)
    held = {"x": engine.hold(X)}
    engine.run([(Loop(function, held), {})], runs=2, epochs=3)
    assert_close(held, function(function(function({"x": X}))))


def test_a_branch_on_a_value_is_never_frozen_into_a_graph():
    with pytest.raises(Untraceable, match="branch"):
        trace(lambda given: {"x": given["x"] if given["x"] > 0 else 0}, {"x": ((1, 1), torch.float32)})


def test_columns_are_taken_from_a_table_alone():
    inputs = {"table": ((5, 7), torch.float32), "index": ((1, 3), torch.int32)}
    with pytest.raises(Untraceable, match="computed matrix"):
        trace(lambda given: {"x": columns(2 * given["table"], given["index"])}, inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.norm() + x.mean() - x.max() + x.std() / x.numel(),
        lambda x: x @ x.T @ x / torch.stack([x.sum(), x.abs().min(), x.square().sum()]).norm(),
        lambda x: x - x.mean(0) + x.sum(1).unsqueeze(1) + (x.mT - x.amax(1)).t(),
        lambda x: x * 0.9 ** x.norm().reshape(1, 1).reshape(()) + x.sum(0, True).view(7) + x.reshape(x.shape),
    ],
)
def test_one_network_may_be_seen_without_the_axis_of_runs(evaluate, function):
    def on_a_stack(x):
        return one_run_at_a_time(lambda given: {"x": function(given["x"])})({"x": x})["x"]

    expected = torch.stack([function(matrix) for matrix in X])
    for engine in (None, Stacked()):
        for found in evaluate(instruction_set(), on_a_stack, X, engine=engine):
            assert_close(found, expected, rtol=1e-12, atol=1e-12)
