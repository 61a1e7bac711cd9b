"""Nothing assumes the CPU, and a GPU gives what the CPU gives."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils._python_dispatch import TorchDispatchMode

import bpexp
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.rules import RULES
from bpexp.checking.monitoring import CHECKS
from bpexp.config.compose import compose_jobs
from bpexp.config.request import make_runs
from bpexp.engine import capture
from bpexp.engine.stacked import Stacked
from bpexp.sweeps import worker
from bpexp.sweeps.planning import gather
from bpexp.training.log_config import LogConfig
from bpexp.training.records import Plan
from bpexp.training.trainer import Trainer

METRICS = ["train_loss", "val_loss", "val_accuracy", "test_accuracy"]
EVERYTHING = (
    "loss=cross_entropy,squared_error seed=0,1 dropout=0,0.2 schedule=cosine weight_decay=0.01 keep=best"
)
PARTS = [
    f"activation={activation} optimizer={optimizer} rule={rule} output={output}"
    for activation, optimizer, rule, output in zip(
        ACTIVATIONS, OPTIMIZERS, itertools.cycle(RULES), itertools.cycle(["sigmoid", "softmax"])
    )
] + [
    "norm=layer residual=true warmup=0.5 clip=1 label_smoothing=0.1",
    "norm=batch bias=false parametrization=mup",
]
PLUGINS = [
    "activation=swish norm=rms optimizer=lion rule=sign_symmetry init=signs",
    "activation=sorted optimizer=muon",
]


class OneDevice(torch.overrides.TorchFunctionMode):
    """Meta ops let some mixed devices pass, which CUDA would refuse or pay a transfer for."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        tensors = [t for t in (*args, *(kwargs or {}).values()) if isinstance(t, torch.Tensor)]
        assert func.__name__ == "to" or len({tensor.device for tensor in tensors}) <= 1, func
        return func(*args, **(kwargs or {}))


class Launches(TorchDispatchMode):
    """The ops that would be kernels on a GPU."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        viewed = isinstance(result, torch.Tensor) and args and result.untyped_storage() is _storage(args[0])
        if not viewed or func._schema.is_mutable:
            self.ops.append(func.__name__)
        return result


def _storage(value):
    return value.untyped_storage() if isinstance(value, torch.Tensor) else None


def on_meta(overrides, log_config):
    """A trainer for the sweep's largest stack. A meta tensor has no values, so waiting for a GPU raises."""
    request = make_runs(compose_jobs(overrides.split()))
    ((key, data),) = request.datasets.items()
    grouping = max(gather(request.runs, {key: data.info}), key=lambda each: each.config.dropout)
    plan = Plan(1, tuple(itertools.chain(*grouping.groups)), log_config)
    splits = [data.split(seed) for seed in plan.seeds]
    return Trainer(plan, data, splits, torch.device("meta"), Stacked(), CHECKS, None)


@pytest.mark.parametrize("parts", [*PARTS, *PLUGINS])
def test_an_epoch_makes_no_tensor_elsewhere_and_reads_none_back(parts, example_plugins):
    @bpexp.activation("sorted")
    class Untraceable:
        def forward(self, z):
            return z.tanh() + 0 * z.sort(-2).values

        def derivative(self, z, a):
            return 1 - a * a

    losses = "loss=focal,huber" if parts in PLUGINS else ""
    overrides = f"plugins={example_plugins} {EVERYTHING} {parts} {losses} depth=2 class_weight=balanced"
    with torch.no_grad(), OneDevice():
        trainer = on_meta(overrides, LogConfig(False, 0, 1, True))
        trainer._work(0)
    assert trainer.epoch == 1 and trainer.stack.weights["W.0"].is_meta


def test_a_step_at_depth_4_under_sgd_is_30_ops():
    """Fetching rows and adding up the loss take as many ops for a block of 8 steps as for one of 16."""

    def ops(steps):
        grid = f"data=digits depth=4 lr=0.1,1 seed=0,1 batch_size=32 data.train_size={32 * steps}"
        learner = on_meta(grid, LogConfig(False, 0, 0, False)).learner
        learner.train(range(1))
        with Launches() as launches:
            learner.train(range(1, 2))
        return Counter(launches.ops)

    each_step = ops(16) - ops(8)
    assert 20 * 8 < each_step.total() <= 30 * 8, each_step


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused(tmp_path):
    with pytest.raises(bpexp.InputError, match="device=cuda needs a GPU"):
        bpexp.sweep("device=cuda", f"out={tmp_path / 'study'}")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_the_callers_tf32_setting_comes_back(sweep, precision, device):
    torch.set_float32_matmul_precision(precision)
    try:
        runs = sweep(f"data=digits width=256 lr=0.1 epochs=2 device={device}").runs
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    exact = sweep("data=digits width=256 lr=0.1 epochs=2 dtype=float64").runs
    assert runs.train_loss[0] == approx(exact.train_loss[0], rel=2e-6)


@pytest.mark.cuda
@pytest.mark.parametrize("parts", PARTS)
def test_graphs_give_the_cpus_results(sweep, parts, monkeypatch):
    captures, real = [], capture._capture
    monkeypatch.setattr(capture, "_capture", lambda action: captures.append(action) or real(action))
    grid = f"data=digits {parts} {EVERYTHING} lr=0.003 depth=2 epochs=5 dtype=float64"
    cpu, gpu = sweep(grid).runs, sweep(f"{grid} device=cuda").runs
    assert captures and set(gpu.status) == {"done"} and gpu.grad_error.max() <= 1e-9
    assert gpu[METRICS].to_numpy() == approx(cpu[METRICS].to_numpy(), abs=1e-9)


@pytest.mark.cuda
def test_plugins_run_on_the_gpu_even_if_they_wait_for_it(sweep, example_plugins):
    @bpexp.activation("careful")
    class Careful:
        def forward(self, z):
            return z.tanh() if z.abs().max().item() < 1e30 else z.sign()

        def derivative(self, z, a):
            return 1 - a * a

    parts = "activation=careful,silu loss=huber rule=sign_symmetry"
    grid = f"plugins={example_plugins} {parts} epochs=5 dtype=float64"
    cpu, gpu = sweep(grid).runs, sweep(f"{grid} device=cuda").runs
    assert gpu[METRICS].to_numpy() == approx(cpu[METRICS].to_numpy(), abs=1e-9)


@pytest.mark.cuda
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_study_resumes_on_the_other_device(sweep, tmp_path, monkeypatch, first, second):
    grid = f"optimizer=adam {EVERYTHING} epochs=8 dtype=float64"
    whole, starts, advance = sweep(grid).runs, [], worker.Worker.advance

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


@pytest.mark.cuda
def test_a_stack_is_split_when_memory_runs_out(sweep):
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 1e9
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        study = sweep("data=digits width=512 depth=2 seed=range(128) epochs=1 device=cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert set(study.runs.status) == {"done"} and np.isfinite(study.runs.val_loss).all()
    assert len({study.entry(run_id).plan.number for run_id in study.runs.id}) > 1
