"""A GPU gives what the CPU gives, without being waited for."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx

import bpexp
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.rules import RULES
from bpexp.sweeps import worker

pytestmark = pytest.mark.cuda

METRICS = ["train_loss", "val_loss", "val_accuracy", "test_accuracy"]
EVERYTHING = (
    "loss=cross_entropy,squared_error seed=0,1 dropout=0.2 schedule=cosine weight_decay=0.01 keep=best"
)
PARTS = [
    f"activation={activation} optimizer={optimizer} rule={rule} output={output}"
    for activation, optimizer, rule, output in zip(
        ACTIVATIONS, OPTIMIZERS, itertools.cycle(RULES), itertools.cycle(["sigmoid", "softmax"])
    )
] + [
    "norm=layer residual=true warmup=0.5 clip=1 label_smoothing=0.1 class_weight=balanced histograms=true",
    "norm=batch bias=false parametrization=mup",
]
PLUGINS = [
    "activation=swish norm=rms optimizer=lion rule=sign_symmetry init=signs loss=focal,huber",
    "optimizer=muon",
]


@pytest.mark.parametrize("parts", PARTS)
def test_every_part(same_as_on_the_cpu, parts):
    same_as_on_the_cpu(f"{parts} {EVERYTHING} lr=0.003 depth=2 batch_size=32 epochs=4")


@pytest.mark.parametrize("parts", PLUGINS)
def test_the_example_plugins(same_as_on_the_cpu, example_plugins, parts):
    same_as_on_the_cpu(f"plugins={example_plugins} {parts} lr=0.003 seed=0,1 batch_size=32 epochs=4")


def test_a_plugin_that_waits_for_the_gpu(same_as_on_the_cpu):
    @bpexp.activation("careful")
    class Careful:
        def forward(self, z):
            return z.tanh() if z.abs().max().item() < 1e30 else z.sign()

        def derivative(self, z, a):
            return 1 - a * a

    same_as_on_the_cpu("activation=careful batch_size=32 epochs=4")


def test_a_plugins_noise_follows_the_seed_and_spares_the_callers_generator(sweep):
    @bpexp.rule("noisy")
    class Noisy:
        approximate = True

        def send_back(self, W, delta, feedback):
            return (W + 0.1 * torch.randn_like(W)).mT @ delta

    def losses(callers_seed):
        torch.manual_seed(callers_seed)
        before = torch.cuda.get_rng_state()
        runs = sweep("rule=noisy seed=0,1 batch_size=32 epochs=3 device=cuda").runs
        assert torch.cuda.get_rng_state().equal(before)
        assert set(runs.status) == {"done"}
        return list(runs.val_loss)

    assert losses(1) == losses(2)


@pytest.mark.parametrize("batches", ["batch_size=full", "batch_size=5 data.train_size=85", "batch_size=40"])
def test_blocks_of_one_step_and_short_batches(same_as_on_the_cpu, batches):
    same_as_on_the_cpu(f"{batches} lr=0.1,1 seed=0,1 epochs=3")


def test_unbalanced_classes_over_two_seeds(same_as_on_the_cpu):
    x = np.random.default_rng(0).normal(size=(200, 3))
    columns = [*METRICS, "test_balanced_accuracy"]
    same_as_on_the_cpu("seed=0,1 epochs=2", columns, data=(x, (x[:, 0] > 1).astype(int)))


@pytest.mark.parametrize("parts", [*PARTS[-2:], *PLUGINS])
def test_more_steps_take_no_more_waits_or_launches(sweep, simulated, example_plugins, parts, monkeypatch):
    monkeypatch.setattr(worker, "SECONDS", 1000)

    def counts(batch_size):
        before = np.array([simulated.syncs, simulated.captures, simulated.replays])
        grid = f"plugins={example_plugins} {parts} {EVERYTHING} lr=0.003 epochs=3 check=false"
        sweep(f"{grid} data.train_size=64 batch_size={batch_size} device=cuda")
        return list([simulated.syncs, simulated.captures, simulated.replays] - before)

    assert counts(16) == counts(32)
    assert simulated.replays


def test_a_step_at_depth_4_under_sgd_is_30_kernels(simulated):
    """Fetching rows and adding up the loss take as many kernels for a block of 8 steps as for one of 16."""

    def kernels(steps):
        net = bpexp.Network([4, 5, 5, 5, 5, 3], device="cuda")
        before = sum(simulated.kernels.values())
        bpexp.fit(net, torch.ones(2 * steps, 4), torch.ones(2 * steps, 3), batch_size=2)
        return sum(simulated.kernels.values()) - before

    assert 20 * 8 < kernels(16) - kernels(8) <= 30 * 8


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_study_resumes_on_the_other_device(sweep, tmp_path, monkeypatch, first, second):
    grid = f"optimizer=adam {EVERYTHING} batch_size=32 epochs=6 dtype=float64"
    whole = sweep(grid).runs
    starts = []
    advance = worker.Worker.advance

    def stop_once(self, plan, state):
        starts.append(state.epoch if state else 0)
        if len(starts) == 4:
            raise KeyboardInterrupt
        return advance(self, plan, state)

    monkeypatch.setattr(worker, "SECONDS", 0)
    monkeypatch.setattr(worker.Worker, "advance", stop_once)
    with pytest.raises(KeyboardInterrupt):
        sweep(f"{grid} out={tmp_path} device={first}")
    resumed = sweep(f"{grid} out={tmp_path} device={second}").runs
    assert starts[4] > 0
    assert resumed[METRICS].to_numpy() == approx(whole[METRICS].to_numpy(), abs=1e-9)


def test_the_commands(sweep, tmp_path):
    def command(*words):
        done = subprocess.run([sys.executable, "-m", "bpexp", *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Warning" not in done.stderr

    grid = "seed=0,1 epochs=3 dtype=float64"
    command("sweep", *grid.split(), "device=cuda", "report=false", f"out={tmp_path}")
    study = bpexp.load(tmp_path)
    assert study.latest.device.startswith("cuda")
    assert study.runs[METRICS].to_numpy() == approx(sweep(grid).runs[METRICS].to_numpy(), abs=1e-9)
    command("check", "device=cuda", "depth=1", "norm=batch")


@pytest.fixture
def matmul():
    yield torch.backends.cuda.matmul
    torch.backends.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.mark.parametrize("inherited", [False, True])
def test_tf32_is_off_in_training_and_the_callers_setting_comes_back(sweep, matmul, inherited, monkeypatch):
    seen = set()
    bmm = torch.bmm

    def noting(left, right):
        if left.is_cuda:
            seen.add(matmul.fp32_precision)
        return bmm(left, right)

    monkeypatch.setattr(torch, "bmm", noting)
    (torch.backends if inherited else matmul).fp32_precision = "tf32"
    sweep("epochs=1 device=cuda")
    assert (seen, matmul.fp32_precision) == ({"ieee"}, "tf32")
    torch.backends.fp32_precision = "ieee"
    assert matmul.fp32_precision == ("ieee" if inherited else "tf32")
