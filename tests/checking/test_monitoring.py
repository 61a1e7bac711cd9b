import math
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import bpexp
from bpexp.backprop.activations import ACTIVATIONS, Sigmoid
from bpexp.backprop.architectures import Chain
from bpexp.backprop.layers import NORMS
from bpexp.backprop.losses import LOSSES, CrossEntropy, SquaredError, smoothed
from bpexp.backprop.model import Model
from bpexp.backprop.optimizers import OPTIMIZERS, WholeOptimizer
from bpexp.backprop.parts import Parameters
from bpexp.backprop.rules import RULES
from bpexp.backprop.step import Batch, TrainState, step
from bpexp.backprop.structure import Structure
from bpexp.backprop.whole_step import descent_for
from bpexp.checking import agreement, update_check
from bpexp.checking.monitoring import check_stack, check_step
from bpexp.layers import Activate, Conv, Dense, MaxPool
from bpexp.training.first_weights import first_weights
from bpexp.training.scan import map_tensors

HUGE_RATE = 2.0**20


@dataclass
class Case:
    """A stack, and the pure step as a stand-in for compiled code."""

    model: Model
    params: list
    x: torch.Tensor
    y: torch.Tensor
    masks: dict
    optimizer: str
    share: torch.Tensor
    memories: dict | None = None

    def check_stack(self):
        return check_stack(self.model, self.params, self.x, self.y, self.masks)

    def descent(self, lr, dtype):
        model = replace(self.model, values=map_tensors(lambda v: v.to(dtype), self.model.values))
        return descent_for(model, self.optimizer, self.x.new_full((1, 1, 1), lr, dtype=dtype))

    def state(self):
        first = self.descent(1, self.x.dtype).first_state(self.params)
        return TrainState(self.params, self.memories or first.optimizer)

    def step(self, lr=HUGE_RATE, share=None, spoil=lambda grads: None):
        """Step with the rows in another order than the reference's, and flushing denormals."""
        descent = self.descent(lr, self.x.dtype)
        share = self.share if share is None else share
        batch = [self.x, self.y, share, torch.full_like(share, 1 / self.x.shape[-1]), self.masks]

        class Spoilt:
            model = descent.model

            def step(self, state, gradient):
                grads = gradient(state.params)
                spoil(grads)
                return descent.step(state, lambda params: grads)

        torch.set_flush_denormal(True)
        try:
            _, new = step(Spoilt(), self.state(), Batch(*map_tensors(lambda t: t.flip(-1), batch)))
        finally:
            torch.set_flush_denormal(False)
        return new._replace(params=[Parameters(p) for p in new.params])

    def train(self, steps, lr):
        for _ in range(steps):
            self.params, self.memories, _ = self.step(lr)
        return self

    def check_step(self, after=None):
        before = TrainState(*map_tensors(torch.Tensor.double, list(self.state())))
        batch = Batch(*map_tensors(torch.Tensor.double, [self.x, self.y, self.share, None, self.masks]))
        return check_step(self.descent(HUGE_RATE, torch.float64), before, after or self.step(), batch)

    @property
    def dense(self):
        return [p for p in self.params if "W" in p]


def case(
    activation="sigmoid",
    output="sigmoid",
    sizes=(5, 7, 7, 3),
    losses=("cross_entropy", "squared_error"),
    optimizer="sgd",
    *,
    init="normal",
    rows=9,
    dropout=0.3,
    seed=0,
    dtype=torch.float32,
    device="cpu",
    values=(),
    rule="backprop",
    structure=None,
    **options,
):
    """Six runs, each with a slope and a leak of its own. Every third has the last of the losses."""
    random = torch.Generator().manual_seed(seed)
    own = torch.linspace(0.1, 0.9, 6).view(6, 1, 1).to(device, dtype)
    index = torch.tensor([0, 0, 1] * 2).view(6, 1, 1).to(device, dtype)
    values = {"slope": 1 + own, "leak": own, "loss_index": index} | dict(values)
    chain = Chain(sizes, (activation,) * (len(sizes) - 2), dropout=dropout, **options)
    model = Model(structure or Structure.of_chain(chain), output, losses, rule, values=values)
    layers = zip(*(first_weights(model, init, 6 * seed + run) for run in range(6)), strict=True)
    params = [
        Parameters({name: torch.stack([p[name] for p in runs]).to(device, dtype) for name in runs[0]})
        for runs in layers
    ]
    x = torch.randn(6, sizes[0], rows, generator=random)
    labels = torch.randint(sizes[-1], (6, rows), generator=random)
    y = smoothed(torch.eye(sizes[-1], dtype=dtype)[labels].mT, seed % 2 / 10)
    masks = model.masks(
        [torch.rand(6, slot.units, rows, generator=random) for slot in model.structure.dropouts]
    )
    share = (0.5 + torch.rand(6, 1, rows, generator=random)) / rows
    x, y, share, masks = map_tensors(lambda tensor: tensor.to(device, dtype), [x, y, share, masks])
    return Case(model, params, x, y, masks, optimizer, share)


def failed(verdicts):
    return [verdict.failure is not None for verdict in verdicts]


@pytest.fixture
def examples(example_plugins):
    runpy.run_path(str(example_plugins))


@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
@pytest.mark.parametrize("activation", list(ACTIVATIONS))
def test_every_activation_with_its_own_numbers_losses_and_masks(activation, output, device):
    plain = {"slope": None, "leak": 0.2}
    for stack in (case(activation, output, seed=1, device=device), case(activation, output, values=plain)):
        verdicts = stack.check_stack()
        assert len(verdicts) == 6
        assert all(verdict.failure is None and verdict.error <= 1e-9 for verdict in verdicts)
        assert all(verdict.failure is None and verdict.error <= 2e-4 for verdict in stack.check_step())


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("norm", ["none", *NORMS, "rms"])
def test_norms_links_and_no_biases_pass_without_a_rerun(norm, bias, examples, monkeypatch):
    monkeypatch.delattr(agreement, "jitters")
    monkeypatch.delattr(update_check, "mirrored")
    stack = case("tanh", sizes=(7, 7, 7, 5, 3), init="fan_in", norm=norm, residual=True, bias=bias).train(
        2, 1
    )
    assert all(verdict.failure is None and verdict.error <= 1e-9 for verdict in stack.check_stack())
    assert all(verdict.failure is None and verdict.error <= 2e-4 for verdict in stack.check_step())


def test_a_fault_in_the_core_fails_just_the_runs_that_use_it():
    class Broken(SquaredError):
        def delta(self, z, y):
            return super().delta(z, y) * (1 + 1e-6)

    LOSSES["squared_error"] = Broken
    verdicts = case().check_stack()
    assert failed(verdicts) == [False, False, True] * 2
    assert verdicts[2].failure.startswith("δ of layer 3 ")
    assert verdicts[2].error == pytest.approx(1e-6, rel=1e-3)


def test_nan_from_the_core_fails_where_autograd_is_finite():
    class Broken(Sigmoid):
        def derivative(self, z, a):
            return a * math.nan

    ACTIVATIONS["sigmoid"] = Broken
    for verdicts in (case().check_stack(), case().check_step()):
        assert all("layer 2" in verdict.failure and verdict.error == math.inf for verdict in verdicts)


@pytest.mark.parametrize("rule", ["feedback_alignment", "direct_feedback"])
def test_an_approximate_rule_answers_for_the_output_layer_only(rule):
    assert all(verdict.error <= 1e-9 for verdict in case(rule=rule).check_stack())
    assert all(verdict.error <= 2e-4 for verdict in case(rule=rule).check_step())
    clipped = case(rule=rule, values={"clip": 0.01}).check_step()
    assert all(verdict.failure is None and math.isnan(verdict.error) for verdict in clipped)

    class Broken(CrossEntropy):
        def delta(self, z, y):
            return -super().delta(z, y)

    LOSSES["cross_entropy"] = Broken
    assert "layer 3" in case(rule=rule).check_stack()[0].failure
    assert "layer 3" in case(rule=rule).check_step()[0].failure


def test_a_plugin_with_a_built_in_name_wins_in_the_reference_too():
    members = {"forward": lambda _, z: z.sin(), "derivative": lambda _, z, a: z.cos()}
    bpexp.activation("tanh")(type("Sine", (), members))
    assert all(verdict.error <= 1e-9 for verdict in case("tanh").check_stack())


@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
def test_a_loss_on_outputs_that_underflow(output):
    members = {"value": lambda _, a, y: -y * a.log(), "derivative": lambda _, a, y: -y / a}
    bpexp.loss("log")(type("Log", (), members))
    stack = case("relu", output, losses=("log",))
    stack.params[-1].W.mul_(100)
    assert all(verdict.failure is None and verdict.error <= 1e-9 for verdict in stack.check_stack())
    assert all(verdict.failure is None and verdict.error <= 2e-4 for verdict in stack.check_step())


@pytest.mark.parametrize("check", [Case.check_stack, Case.check_step])
@pytest.mark.parametrize("activation", ["sigmoid", "leaky_relu", "identity"])
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e37])
def test_a_diverged_run_raises_no_alarm_and_leaves_its_neighbours_alone(value, activation, check):
    stack = case(activation)
    before = check(stack)
    for p in stack.dense:
        p.W[1] *= value
    after = check(stack)
    diverged = after.pop(1)
    assert diverged.failure is None
    assert math.isfinite(value) or math.isnan(diverged.error)
    assert after == before[:1] + before[2:]


def test_noise_is_measured_only_for_the_runs_that_need_it(monkeypatch):
    sizes, real = [], agreement.reference
    monkeypatch.setattr(agreement, "reference", lambda p, j: sizes.append(len(p.x)) or real(p, j))
    stack = case("tanh")
    stack.params[0].W[0] = math.nan
    stack.check_stack()
    assert sizes == []
    stack.params[0].W[4] /= 10
    stack.params[0].b[4] = 14  # 1 − a² is about 1e-12, and keeps four digits
    ACTIVATIONS["tanh"] = type(
        "Exact", (ACTIVATIONS["tanh"],), {"derivative": lambda _, z, a: z.cosh() ** -2}
    )
    verdict = stack.check_stack()[4]
    assert sizes == [1, 1, 1]
    assert verdict.failure is None
    assert verdict.error <= 1e-9


@pytest.mark.parametrize("check", [Case.check_stack, Case.check_step])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_it_changes_nothing_and_repeats_in_any_mode_and_thread(mode, check):
    class Broken(Sigmoid):  # so that the noise is measured too
        def derivative(self, z, a):
            return a

    def run(_):
        with mode():
            stack = case(norm="batch", optimizer="momentum", dtype=torch.float64)
            stack.params[0]["W"] = stack.params[0].W.mT.contiguous().mT
            arguments = [
                *(t for p in stack.params for t in p.values()),
                stack.x,
                stack.y,
                *stack.masks.values(),
            ]
            copies = [tensor.clone() for tensor in arguments]
            verdicts = check(stack)
        assert all(map(torch.equal, arguments, copies))
        assert not any(tensor.requires_grad for tensor in arguments)
        return verdicts

    ACTIVATIONS["sigmoid"] = Broken
    expected, random_state = run(0), torch.get_rng_state()
    assert all(failed(expected))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == [expected] * 2
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("trained", [0, 3])
@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, "lion", "muon"])
def test_a_wrong_kernel_fails_its_own_run(optimizer, trained, examples):
    options = {"init": "fan_in", "norm": "batch" if trained else "layer", "residual": True, "rows": 32}
    stack = case("relu", "softmax", (5, 8, 8, 3), optimizer=optimizer, **options).train(trained, 0.01)
    only = [False, False, False, True, False, False]
    assert not any(failed(stack.check_step()))
    for place, name in ((0, "W"), (5, "gain"), (8, "b")):  # a hidden layer is Dense, norm, σ and Dropout
        after = stack.step(spoil=lambda grads: grads[place][name][3].mul_(1.01))  # noqa: B023
        assert failed(stack.check_step(after)) == only
    for layer, place, name in ((2, 4, "W"), (1, 1, "running_variance" if trained else "offset")):
        after = stack.step()
        new = after.params[place][name]
        new[3] += 0.01 * (new - stack.params[place][name])[3]
        verdicts = stack.check_step(after)
        assert failed(verdicts) == only
        assert f"{name} of layer {layer}" in verdicts[3].failure
        assert verdicts[3].error == pytest.approx(0.01, rel=0.01)
    after = stack.step()
    after.params[4].W[3, 2, 5] = stack.params[4].W[3, 2, 5]
    assert failed(stack.check_step(after)) == only
    share = stack.share.clone()
    share[3, 0, -1] = 0
    assert failed(stack.check_step(stack.step(share=share))) == only


def random_case(seed):
    random = np.random.default_rng(seed)

    def pick(choices):
        return list(choices)[random.integers(len(choices))]

    depth, width = pick([0, 1, 1, 2, 2, 3, 4, 6, 12 if seed % 4 else pick([30, 60])]), pick([1, 2, 8, 32])
    sizes = (pick([1, width, 100]), *(pick([width, width, 3]) for _ in range(depth)), pick([2, 3, 10]))
    output, norm = pick(["sigmoid", "softmax", "linear"]), pick(["none", "none", *NORMS])
    losses = [name for name in LOSSES if (output, name) != ("linear", "cross_entropy")]
    stack = case(
        pick(ACTIVATIONS),
        output,
        sizes,
        tuple(dict.fromkeys([pick(losses), pick(losses)])),
        pick([name for name, kind in OPTIMIZERS.items() if not issubclass(kind, WholeOptimizer)]),
        init=pick(["fan_in", "he", "normal", "uniform"]),
        rows=pick([2, 7, 16, 64] if norm == "batch" else [1, 2, 7, 16, 64]),
        dropout=pick([0, 0, 0.5]),
        seed=seed,
        dtype=pick([torch.float32] * 5 + [torch.float64]),
        values={"clip": pick([None, None, 0.1]), "weight_decay": pick([None, None, 0.01])},
        norm=norm,
        residual=pick([False, True]),
        bias=pick([True, True, False]),
        rule=pick(["backprop"] * 10 + list(RULES)),
    )
    state = pick(["fresh", "fresh", "saturated", "dead", "on kinks", "near kinks", "trained"])
    for p in stack.dense:
        if state == "saturated":
            p.W.mul_(pick([5, 30, 1000]))
        elif state == "dead" and "b" in p:
            p.b[:, : pick([1, 16])] = pick([0, -50])
        elif state == "on kinks":
            p.W.round_()
            stack.x.round_()
    if state == "near kinks" and "b" in stack.params[0]:  # in one row, every z is all but 0
        stack.params[0].b.copy_(-stack.params[0].W.double() @ stack.x[:, :, :1].double())
    return stack.train(5, pick([0.01, 0.3])) if state == "trained" else stack


def test_no_false_alarm_on_random_stacks(examples):
    stacks = [random_case(seed) for seed in range(100)]
    for check in (Case.check_stack, Case.check_step):
        verdicts = [verdict for stack in stacks for verdict in check(stack)]
        assert [verdict.failure for verdict in verdicts if verdict.failure] == []
        assert sum(verdict.error >= 0 for verdict in verdicts) > 0.85 * len(verdicts)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("images", ["random", "blank in parts", "all but equal"])
def test_ties_and_near_ties_in_a_pool_raise_no_alarm_and_hide_no_wrong_gradient(
    images, activation, optimizer
):
    layers = [Conv(3, 3, padding=1), Activate(activation), MaxPool(2), Conv(2, 2), MaxPool(2), Dense(3)]
    stack = case(sizes=(64, 3), optimizer=optimizer, init="he", structure=Structure(layers, (1, 8, 8)))
    stack.params[0].b.fill_(0.1)
    if images != "random":
        stack.x[:, :32] = 1 + (images == "all but equal") * 1e-7 * stack.x[:, :32]
    assert all(verdict.failure is None and verdict.error <= 1e-9 for verdict in stack.check_stack())
    assert not any(failed(stack.check_step()))
    after = stack.step(spoil=lambda grads: grads[0]["W"][3].mul_(1.01))
    assert failed(stack.check_step(after)) == [False, False, False, True, False, False]


def test_a_check_imports_nothing_heavy():
    script = """
import sys, torch
import bpexp, bpexp.checking.monitoring
assert bpexp.check(bpexp.Network([2, 3, 2], norm="batch"), [[1.0, 2.0], [3.0, 1.0]], [0, 1]).passed
packages = [f"bpexp.{name}" for name in ("sweeps", "study", "analysis")]
print([name for name in sys.modules if name.startswith(("sympy", "torch._dynamo", "hydra", *packages))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
