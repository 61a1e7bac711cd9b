"""A real Dask scheduler with two worker processes, all on 127.0.0.1."""

import importlib
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import simulated_gpu
import torch

import bpexp
from bpexp.layers import Dense
from bpexp.study.writer import StudyWriter

distributed = pytest.importorskip("distributed")
cluster = importlib.import_module("bpexp.sweeps.cluster")

GRID = "depth=1,2,3 optimizer=adam dropout=0.1 seed=0,1 epochs=8 dtype=float64"
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

MODULE = """
import bpexp
import steepness

@bpexp.activation("imported")
class Imported:
    def forward(self, z):
        return (steepness.value() * z).tanh()

    def derivative(self, z, a):
        return steepness.value() * (1 - a * a)
"""

CELL = """
@bpexp.activation("typed")
class Typed:
    def forward(self, z):
        return factor * z.tanh()

    def derivative(self, z, a):
        return factor * (1 - z.tanh() ** 2)
"""


def closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Dask:
    """Started as the manual says, in a folder that has none of the user's files."""

    def __init__(self, home):
        self.home, self.processes, self.port = home, [], closed_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.scheduler = self.start("scheduler", "--port", str(self.port))

    def start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *LOCAL]
        with (self.home / "log").open("a") as log:
            options = {"cwd": self.home, "env": os.environ | environment, "stdout": log, "stderr": log}
            self.processes.append(subprocess.Popen(command, **options))
        return self.processes[-1]

    def worker(self, **environment):
        return self.start("worker", self.address, "--nthreads", "2", "--no-nanny", **environment)

    def staff(self, count):
        """Have this many workers, which hand a stack back after every epoch."""

        def prepare():
            from bpexp.sweeps import worker

            worker.SECONDS = 0

        for _ in range(count - len(self.client.nthreads())):
            self.worker()
        self.client.wait_for_workers(count, timeout=60)
        self.client.run(prepare)

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()


@contextmanager
def running(home):
    dask = Dask(home)
    try:
        with distributed.Client(dask.address, timeout=60, set_as_default=False) as dask.client:
            yield dask
    finally:
        dask.stop()


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("dask")) as dask:
        yield dask


@pytest.fixture
def dask(_shared):
    _shared.staff(2)
    return _shared


def on_record(monkeypatch, action):
    record = StudyWriter.record

    def spy(self, plan, progress):
        record(self, plan, progress)
        action(progress)

    monkeypatch.setattr(StudyWriter, "record", spy)


def test_a_models_layers_and_a_callbacks_file_go_to_the_workers(dask, folder, other, tmp_path, monkeypatch):
    class Double:
        def forward(self, p, a):
            return 2 * a, None

        def backward(self, p, saved, e):
            return 2 * e, {}

    @bpexp.model("doubling")
    class Doubling:
        def layers(self, outputs):
            return [Dense(5), Double(), Dense(outputs)]

    @bpexp.callback("rate")
    class Rate:
        file: Path = Path("rate.txt")

        def before_epoch(self, run):
            run.lr = float(self.file.read_text())

    monkeypatch.chdir(tmp_path)
    Path("rate.txt").write_text("0.01")
    remote = folder.sweep(f"model=doubling callback=rate epochs=3 cluster={dask.address}").runs
    assert remote.val_loss[0] == other.sweep("model=doubling lr=0.01 epochs=3").runs.val_loss[0]


def test_a_plugin_metric_goes_to_the_workers(dask, folder):
    bpexp.metric("twice")(type("Twice", (), {"rows": lambda self, z, y: 2 * y.sum(-2)}))
    study = folder.sweep(f"epochs=2 metrics=[twice] cluster={dask.address}")
    assert study.runs.test_twice.tolist() == [2]


def test_a_callback_and_a_metric_of_the_run_go_to_the_workers(dask, folder, other):
    def shrink(self, run):
        run.state["calls"] = run.state.get("calls", 0) + 1
        run.net.weights[0].mul_(1 - 0.1 / run.state["calls"])

    bpexp.callback("shrink")(type("Shrink", (), {"before_epoch": shrink}))
    bpexp.metric("size")(type("Size", (), {"measure": lambda self, run: run.net.weights[0].norm()}))
    grid = "callback=shrink metrics=[size] epochs=4 seed=0,1"
    study = folder.sweep(f"{grid} cluster={dask.address}")
    assert study.runs.equals(other.sweep(grid).runs) and study.runs["size"].min() > 0


def test_more_epochs_go_on_from_the_stored_runs(dask, folder, other, monkeypatch):
    other.sweep(GRID)
    folder.sweep(f"{GRID} epochs=5")
    epochs = set()
    on_record(monkeypatch, lambda progress: epochs.add(progress.state.epoch))
    folder.sweep(f"{GRID} cluster={dask.address}")
    assert epochs == {6, 7, 8}
    assert other.rows().items() < folder.rows().items()
    assert other.curves().items() < folder.curves().items()


def test_the_local_results_with_live_curves_and_the_data_sent_once(
    dask, folder, other, monkeypatch, wait_until
):
    other.sweep(GRID)
    sent, logged, send = [], [], cluster.Cluster._send_payload
    monkeypatch.setattr(cluster.Cluster, "_send_payload", lambda self, to: sent.append(to) or send(self, to))
    on_record(monkeypatch, lambda progress: progress.results or logged or logged.append(folder.curves()))
    study = folder.sweep(f"{GRID} cluster={dask.address}")
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())
    assert logged[0]
    assert sorted(sent) == sorted(dask.client.nthreads())
    assert dask.client.run(
        lambda dask_worker: dask_worker.state.transfer_incoming_count_total
    ) == dict.fromkeys(sent, 0)
    assert study.latest.device == "cpu (Dask cluster)"
    wait_until(lambda: not any(dask.client.has_what().values()))


def test_plugins_travel_from_files_modules_and_cells(
    dask, folder, other, tmp_path, monkeypatch, example_plugins
):
    (tmp_path / "my_module.py").write_text(MODULE)
    (tmp_path / "steepness.py").write_text("def value():\n    return 0.5\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("my_module")
    exec(CELL, {"__name__": "__main__", "bpexp": bpexp, "factor": 2})
    overrides = f"plugins=[{example_plugins}] activation=imported,typed,silu loss=huber epochs=3"
    other.sweep(overrides)
    assert set(folder.sweep(overrides, cluster=dask.client).runs["status"]) == {"done"}
    assert folder.rows() == other.rows()
    assert dask.client.status == "running"


def test_two_sweeps_share_workers_and_a_plugin_name(dask, folder, other, monkeypatch):
    """The second runs, with other code under the same name, while the first is under way."""

    def run(where, factor, **options):
        exec(CELL, {"__name__": "__main__", "bpexp": bpexp, "factor": factor})
        return where.sweep("activation=typed depth=1,2 epochs=6", **options).latest_runs

    expected = [run(other, factor) for factor in (2, 3)]
    pending, second = [type(folder)(folder.path.with_name("second"))], []
    on_record(monkeypatch, lambda _: pending and second.append(run(pending.pop(), 3, cluster=dask.client)))
    assert run(folder, 2, cluster=dask.client).equals(expected[0])
    assert second[0].equals(expected[1])


def test_a_run_that_raises_on_a_worker(dask, folder):
    @bpexp.rule("picky")
    class Picky:
        def send_back(self, W, delta, feedback):
            if W.abs().max() > 1e4:
                raise ArithmeticError("too large")
            return W.mT @ delta

    runs = folder.sweep("rule=picky lr=0.1,1e6 epochs=2", cluster=dask.client).runs
    assert list(runs["status"]) == ["done", "failed"]
    assert b"ArithmeticError: too large" in folder.files("errors/*").popitem()[1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the workers have a GPU")
def test_cuda_needs_a_gpu_on_every_worker(dask, folder):
    with pytest.raises(bpexp.InputError, match="needs a GPU on every worker"):
        folder.sweep("device=cuda", cluster=dask.client)
    assert not folder.path.exists()


def test_a_worker_with_a_gpu_that_then_breaks(tmp_path, folder, other, monkeypatch, capsys):
    grid = "seed=0,1 batch_size=32 epochs=3 dtype=float64"
    expected = pytest.approx(list(other.sweep(grid).runs.val_loss), abs=1e-9)
    with running(tmp_path) as dask, monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(simulated_gpu.__file__).parent), prepend=os.pathsep)
        dask.staff(1)
        study = folder.sweep(f"{grid} device=cuda", cluster=dask.client)
        assert (study.latest.device, list(study.runs.val_loss)) == ("cuda (Dask cluster)", expected)

        use = cluster.Cluster.use

        def lose_the_gpu(self, *choices, **options):
            use(self, *choices, **options)
            dask.client.run(
                lambda: setattr(sys.modules["simulated_gpu"].machine, "fault", RuntimeError("gone"))
            )

        patch.setattr(cluster.Cluster, "use", lose_the_gpu)
        patch.setattr("bpexp.sweeps.placement.gpu_is_faster", lambda request: True)
        study = folder.sweep(f"{grid} depth=2 device=auto", cluster=dask.client, quiet=False)
    assert "The CPU takes over 2 runs" in capsys.readouterr().err
    assert (study.latest.device, set(study.runs.status)) == ("cuda, then cpu (Dask cluster)", {"done"})


def test_plugins_that_cannot_travel(dask, folder, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "only_here.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    cases = {"No module named 'only_here'": importlib.import_module("only_here"), "lock": threading.Lock()}
    for message, luggage in cases.items():
        scope = {"__name__": "__main__", "bpexp": bpexp, "factor": 2}
        exec(CELL, scope)
        scope["Typed"].luggage = luggage
        with pytest.raises(bpexp.InputError, match=message):
            folder.sweep("activation=typed", cluster=dask.client)
    assert not folder.path.exists()


def test_a_worker_killed_midway(dask, folder, other, monkeypatch):
    def kill_one(progress):
        if progress.state.epoch == 3 and victim.poll() is None:
            victim.kill()
            victim.wait()

    other.sweep(GRID)
    victim = next(process for process in dask.processes[1:] if process.poll() is None)
    on_record(monkeypatch, kill_one)
    folder.sweep(f"{GRID} cluster={dask.address}")
    assert len(dask.client.nthreads()) == 1
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())


def test_a_worker_that_dies_before_it_has_the_data(dask, folder, other, monkeypatch):
    send, pids = cluster.Cluster._send_payload, dask.client.run(os.getpid)

    def kill_first(self, worker):
        if len(pids) == 2:
            next(process for process in dask.processes if process.pid == pids[worker]).kill()
            del pids[worker]
        return send(self, worker)

    other.sweep(GRID)
    monkeypatch.setattr(cluster.Cluster, "_send_payload", kill_first)
    folder.sweep(GRID, cluster=dask.client)
    assert len(dask.client.nthreads()) == 1
    assert folder.rows() == other.rows()


def test_waiting_for_a_worker_that_turns_out_to_have_another_version(folder, tmp_path, capsys, wait_until):
    (tmp_path / "bpexp-0.0.1.dist-info").mkdir()
    (tmp_path / "bpexp-0.0.1.dist-info" / "METADATA").write_text("Name: bpexp\nVersion: 0.0.1\n")
    (tmp_path / "bpexp.py").write_text('__version__ = "0.0.1"')  # where older releases of Dask look
    with ThreadPoolExecutor() as threads, running(tmp_path) as dask:
        sweeping = threads.submit(folder.sweep, f"cluster={dask.address}", quiet=False)
        wait_until(lambda: "Waiting for a worker" in capsys.readouterr().err)
        dask.worker(PYTHONPATH=str(tmp_path))
        with pytest.raises(bpexp.InputError, match=rf"has bpexp 0.0.1 \(here: {bpexp.__version__}\)"):
            sweeping.result(60)
    assert not folder.path.exists()


def test_an_unreachable_scheduler_matters_only_if_there_is_work(folder, monkeypatch):
    monkeypatch.setattr(cluster, "TIMEOUT", 0.2)
    nowhere = f"cluster=tcp://127.0.0.1:{closed_port()}"
    with pytest.raises(bpexp.InputError, match=r"cannot reach a Dask scheduler at tcp://127.0.0.1"):
        folder.sweep(f"epochs=1 {nowhere}")
    assert not folder.path.exists()
    folder.sweep("epochs=1")
    assert len(folder.sweep(f"epochs=1 {nowhere}").runs) == 1
    before = folder.files()
    with pytest.raises(bpexp.InputError, match="cannot reach"):
        folder.sweep(f"epochs=2 {nowhere}")
    assert folder.files() == before


@pytest.mark.parametrize(
    ("overrides", "argument", "message"),
    [
        ("cluster=127.0.0.1", None, "such as cluster=tcp://host:8786"),
        ("", 8786, "address or an open, blocking Dask Client"),
        ("cluster=tcp://127.0.0.1:1", "tcp://127.0.0.1:1", "given twice"),
    ],
)
def test_bad_clusters(folder, overrides, argument, message):
    with pytest.raises(bpexp.InputError, match=message):
        folder.sweep(overrides, cluster=argument)
    assert not folder.path.exists()


def test_without_dask_the_error_names_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(bpexp.InputError, match=r"pip install '\.\[dask\]'"):
        folder.sweep("cluster=tcp://127.0.0.1:1")


def test_a_lost_scheduler_stops_the_sweep_and_a_repeat_goes_on(folder, other, tmp_path, monkeypatch, trained):
    other.sweep(GRID)
    with running(tmp_path) as dask, monkeypatch.context() as patch:
        dask.staff(1)
        on_record(patch, lambda progress: progress.state.epoch == 3 and dask.scheduler.kill())
        with pytest.raises(bpexp.RunError, match="lost the Dask scheduler"):
            folder.sweep(f"{GRID} cluster={dask.address}")
    trained.clear()
    folder.sweep(GRID)
    assert trained[0][1] > 0
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())
