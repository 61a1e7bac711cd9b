"""Choosing a GPU, its memory, and what happens when it lets a sweep down."""

import gc

import pytest
import torch
from pytest import approx

import bpexp
from bpexp.config.compose import compose_jobs
from bpexp.config.request import make_request
from bpexp.engine.interpreter import Interpreter
from bpexp.sweeps import placement, worker

GRID = "lr=0.1,0.3 seed=0,1 batch_size=32 epochs=3 dtype=float64"
WIDE = "width=2000 seed=range(8) batch_size=full epochs=1 check=false diagnostics_every=0 dtype=float64"


@pytest.fixture
def auto(simulated, tmp_path, monkeypatch, capsys):
    """Sweep under device=auto, as if it were large enough for a GPU. Return the study and the notes."""
    monkeypatch.setattr(placement, "gpu_is_faster", lambda request: True)

    def run(overrides):
        study = bpexp.sweep(*overrides.split(), "report=false", f"out={tmp_path}")
        return study, capsys.readouterr().err

    return run


@pytest.fixture
def no_garbage_collection():
    gc.collect(1)
    gc.disable()
    yield
    gc.enable()


def stacks_of(study):
    return {study.entry(run_id).plan.number for run_id in study.runs.id}


def register_activation_with_a_cpu_tensor():
    @bpexp.activation("homebound")
    class Homebound:
        def forward(self, z):
            return z.tanh() + 0 * z.sort(-2).values * torch.ones(z.shape)

        def derivative(self, z, a):
            return 1 - a * a


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused(tmp_path):
    with pytest.raises(bpexp.InputError, match="device=cuda needs a GPU"):
        bpexp.sweep("device=cuda", f"out={tmp_path / 'study'}")
    assert not (tmp_path / "study").exists()


def test_a_card_without_kernels_is_passed_over_or_refused(auto, simulated, sweep):
    simulated.fault = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    study, notes = auto("epochs=1")
    assert (study.latest.device, list(study.runs.status)) == ("cpu", ["done"])
    assert "so the CPU trains" in notes
    with pytest.raises(bpexp.InputError, match="device=cuda needs a GPU"):
        sweep("epochs=1 device=cuda")


def test_the_callers_current_gpu_trains(sweep, simulated):
    torch.cuda.set_device(1)
    assert set(sweep(f"{GRID} device=cuda").runs.status) == {"done"}
    assert simulated.replays
    assert simulated.kernels[torch.device("cuda:0")] == 0


def test_float64_counts_against_a_gpu():
    def prefers_gpu(dtype):
        grid = f"data=digits width=1024 depth=3 batch_size=128 seed=range(100) workers=4 dtype={dtype}"
        return placement.gpu_is_faster(make_request(compose_jobs(grid.split())))

    assert prefers_gpu("float32")
    assert not prefers_gpu("float64")


def test_a_plugin_that_makes_a_cpu_tensor_trains_on_the_cpu(auto, sweep):
    register_activation_with_a_cpu_tensor()
    grid = f"{GRID} activation=homebound,relu"
    study, notes = auto(grid)
    assert "The CPU takes over 4 runs that had trouble on the GPU: RuntimeError: Expected all" in notes
    assert study.latest.device == "cuda, then cpu"
    assert len(stacks_of(study)) == 2
    assert list(study.latest_runs.val_loss) == approx(list(sweep(grid).latest_runs.val_loss), abs=1e-9)
    assert set(sweep("activation=homebound epochs=1 device=cuda").runs.status) == {"failed"}


def test_a_nearly_full_gpu_leaves_whole_stacks_to_the_cpu(auto, simulated, sweep, tmp_path):
    simulated.capacity = 1000
    study, notes = auto(WIDE)
    assert "The CPU takes over 8 runs" in notes and "out of memory" in notes
    assert set(study.runs.status) == {"done"}
    assert len(stacks_of(study)) == len(list(tmp_path.glob("stacks/*.json"))) == len(stacks_of(sweep(WIDE)))


def test_a_gpu_that_breaks_on_the_way(auto, simulated, sweep, monkeypatch, tmp_path):
    advance = worker.Worker.advance

    def break_after_an_epoch(self, plan, state):
        if state:
            simulated.fault = RuntimeError("CUDA error: uncorrectable ECC error encountered")
        return advance(self, plan, state)

    monkeypatch.setattr(worker, "SECONDS", 0)
    monkeypatch.setattr(worker.Worker, "advance", break_after_an_epoch)
    study, notes = auto(GRID)
    assert "ECC error" in notes
    assert study.runs.val_loss.equals(sweep(GRID).runs.val_loss)
    assert not list(tmp_path.glob("stacks/*.checkpoint"))


def test_a_gpu_that_computes_wrong_numbers(auto, sweep, monkeypatch):
    bmm = torch.bmm
    monkeypatch.setattr(torch, "bmm", lambda left, right: bmm(left, right) * (1.1 if left.is_cuda else 1))
    study, notes = auto(GRID)
    assert "The CPU takes over 4 runs" in notes
    assert study.runs.val_loss.equals(sweep(GRID).runs.val_loss)


def test_a_stack_is_halved_when_memory_runs_out(auto, simulated):
    simulated.capacity = 40e6
    study, notes = auto(WIDE)
    assert "trained in smaller stacks" in notes
    assert (study.latest.device, set(study.runs.status)) == ("cuda (simulated GPU)", {"done"})
    assert len(stacks_of(study)) > 1


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU's memory")
def test_a_stack_is_halved_when_real_memory_runs_out(sweep):
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 1e9
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        study = sweep("data=digits width=512 depth=2 seed=range(128) epochs=1 device=cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert set(study.runs.status) == {"done"}
    assert len(stacks_of(study)) > 1


def test_a_stack_that_crashes_though_its_runs_succeed_is_reported(sweep, monkeypatch):
    prepare = Interpreter.__init__

    def prepare_one_run_only(self, graph, xs, runs, *others):
        assert runs == 1, "a planted fault"
        prepare(self, graph, xs, runs, *others)

    monkeypatch.setattr(Interpreter, "__init__", prepare_one_run_only)
    with pytest.warns(RuntimeWarning, match="(?s)A stack of 4 runs crashed.*a planted fault") as warned:
        study = sweep(f"{GRID} engine=torch")
    assert len(warned) == 1
    assert set(study.runs.status) == {"done"}


@pytest.mark.cuda
@pytest.mark.usefixtures("no_garbage_collection")
def test_memory_stays_bounded_over_many_calls_of_fit():
    x = torch.rand(64, 8, device="cuda")

    def reserved_after_a_fit():
        bpexp.fit(bpexp.Network([8, 16, 8], device="cuda"), x, x, batch_size=32, epochs=3)
        return torch.cuda.memory_reserved()

    reserved = [reserved_after_a_fit() for _ in range(5)]
    assert reserved[-1] <= reserved[1]


@pytest.mark.usefixtures("no_garbage_collection")
@pytest.mark.parametrize(
    "extras", ["keep=best histograms=true", "metrics=[ece,nll,sharpness]", "callback=idle metrics=[size]"]
)
def test_finished_stacks_free_their_memory_and_graphs_at_once(sweep, simulated, extras):
    @bpexp.callback("idle")
    class Idle:
        def before_epoch(self, run):
            run.state["weights"] = run.net.params[0]["W"]

    @bpexp.metric("size")
    class Size:
        def measure(self, run):
            return len(run.val[0])

    sweep(f"depth=1,2 batch_size=32 epochs=3 {extras} device=cuda")
    assert simulated.captures
    assert (len(simulated.graphs), simulated.allocated) == (0, 0)
