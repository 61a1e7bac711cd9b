import json
import shutil
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

import bpexp
from bpexp.board.live import LiveStudy
from bpexp.board.logs import STEP, VALUE
from bpexp.board.views import LAYERS, MEANS, OVERVIEW, RUNS
from bpexp.cli.main import main
from bpexp.layers import Activate, Dense
from bpexp.study.reader import StoredStudy
from bpexp.study.writer import StudyWriter

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")


@posix
def test_two_thousand_runs_are_whole_with_few_open_files_and_open_on_the_best_rates(study, train, serve):
    import resource

    runs = train("depth=0,1 lr=range(0.1,2.05,0.1) seed=range(50) epochs=2 check=false diagnostics_every=0")
    server = serve("board", study, lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert len(runs) == len(server.runs()) == len(server.curves("val/loss")) == 2000
    assert len(server.runs(MEANS)) == len(server.rows(MEANS)) == 40

    scores = runs.groupby(["depth", "lr"]).val_accuracy.mean()
    opening = {name: values[-1] for name, (_, values) in server.curves("val/accuracy", OVERVIEW).items()}
    assert [opening[name] for name in sorted(opening)] == pytest.approx(
        scores.groupby("depth").max().tolist()
    )


def test_a_mean_is_over_every_seed_or_not_drawn(study, train):
    runs = train(
        "depth=1 activation=relu output=linear loss=squared_error lr=0.01,0.7 seed=range(12) epochs=15"
    )
    means = LiveStudy(study).view(MEANS).logs
    assert set(runs.status[runs.lr == 0.7]) == {"done", "diverged"}
    assert len(means) == 2
    for lr, seeds in runs.groupby("lr"):
        diverged = (seeds.status == "diverged").sum()
        note = f",{diverged} diverged or failed" if diverged else ""
        mean = means[f"lr={lr},mean of 12{note}"].scalars
        curves = [values for _, values in StoredStudy(study).curves(seeds.index, "val/accuracy").values()]
        shortest = min(map(len, curves))
        assert mean["val/accuracy"][:, STEP].tolist() == list(range(shortest))
        assert mean["val/accuracy"][:, VALUE] == pytest.approx(np.mean([c[:shortest] for c in curves], 0))
        assert ("final/test_accuracy" in mean) == (not diverged)


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_histograms_until_it_is_stopped(study, train, serve, stop):
    train("depth=1 width=5 epochs=2")
    server = serve("board", study, lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    (name,) = server.runs(OVERVIEW)
    points = server.get("plugin/histograms/histograms", OVERVIEW, run=name, tag="weights/layer_1")
    assert [(step, sum(count for *_, count in bins)) for _, step, bins in points] == [
        (0, 20),
        (1, 20),
        (2, 20),
    ]

    server.process.send_signal(stop)
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.process.stdout.read()
    socket.create_server(("127.0.0.1", server.port)).close()  # raises if anything still listens there


@pytest.mark.filterwarnings("ignore:html5lib.s sanitizer is deprecated")  # TensorBoard imports it
def test_bad_input_is_named(study, train, tmp_path, capsys):
    train("epochs=1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for arguments, cause in (
            ([study, "--port", port], f"cannot listen on port {port}"),
            ([study, "--port", 70000], "0 to 65535"),
            ([tmp_path], "isn't a study"),
        ):
            assert main(["board", *map(str, arguments)]) == 2
            assert cause in capsys.readouterr().err


def test_a_run_that_raised_is_listed_and_sorts_last(study, train, serve, monkeypatch):
    train("depth=1 seed=0,1 epochs=1")
    monkeypatch.setattr("bpexp.training.trainer.Trainer.advance", lambda *_: 1 / 0)
    runs = train("depth=2 seed=0,1 epochs=1")
    server = serve("board", study)
    rows = server.rows(metric={"tag": "final/val_loss"}, order="ORDER_ASC")
    assert [runs.status[row["name"]] for row in rows] == ["done", "done", "failed", "failed"]
    assert server.runs(OVERVIEW)[1] == "depth=2,mean of 2,2 diverged or failed"


def test_layers_share_a_chart_of_logarithms(study, train):
    runs = train("depth=1,5 epochs=2")
    view, (run_id,) = LiveStudy(study).view(LAYERS).logs, runs.index[runs.depth == 5]
    assert sorted(view) == [f"layer_{number}" for number in range(1, 7)]
    for layer, log in view.items():
        _, norms = StoredStudy(study).curves(run_id, f"gradient_norm/{layer}")[run_id]
        assert 10 ** log.scalars["layers/log10_gradient_norm"][:, VALUE] == pytest.approx(norms, rel=1e-5)


def test_a_copied_folder_is_no_further_seed(study, train):
    train("lr=0.1 seed=0,1 epochs=1")
    folder = min((study / "tensorboard").iterdir())
    shutil.copytree(folder, folder.with_name(f"copy of {folder.name}"))
    assert list(LiveStudy(study).view(MEANS).logs) == ["depth=1,cross_entropy,lr=0.1,mean of 2"]


def test_the_overview_has_the_tables_rates_and_a_single_run_displaces_no_mean(study, train):
    train("depth=0,1 lr=range(1,14) epochs=1 seed=0,1,2")
    table = bpexp.load(study).compare().table
    runs = train("depth=1 lr=3.5 epochs=1 seed=8")
    lucky = runs[runs.lr == 3.5].val_accuracy.item()
    assert lucky > runs[runs.depth == 1].groupby("lr").val_accuracy.mean().drop(3.5).max()

    overview = LiveStudy(study).view(OVERVIEW)
    assert "best rate" in overview.caption
    assert set(overview.logs) == {f"depth={row.depth},lr={row.lr:g},mean of 3" for row in table.itertuples()}


def test_rates_and_epochs_sort_as_numbers(study, train, serve):
    train("lr=1,3,10 epochs=2,10")
    server = serve("board", study)
    for key, values in {"lr": [1, 1, 3, 3, 10, 10], "epochs": [2, 2, 2, 10, 10, 10]}.items():
        assert [row["hparams"][key] for row in server.rows(hparam=key, order="ORDER_ASC")] == values


def test_numbers_of_plugins_and_of_the_data_sort_as_numbers(study, train, serve):
    @bpexp.activation("steep")
    class Steep:
        gain: float = 1.0

        def forward(self, z):
            return (self.gain * z).tanh()

        def derivative(self, z, a):
            return self.gain * (1 - a * a)

    train("epochs=1")
    train("activation=steep steep.gain=3,10 data.train_size=9,30 epochs=1")
    server = serve("board", study)
    for key, values in {"steep.gain": [-1, 3, 3, 10, 10], "data.train_size": [-1, 9, 9, 30, 30]}.items():
        assert [row["hparams"][key] for row in server.rows(hparam=key, order="ORDER_ASC")] == values


def test_a_metric_of_the_run_is_a_curve_and_a_column_and_its_tensors_are_left_out(study, train, serve):
    @bpexp.metric("weights")
    class Weights:
        def measure(self, run):
            first = run.net.weights[0]
            return {"norm_squared": first.square().sum(), "row": first[0], "matrix": first}

    runs = train("metrics=[weights] epochs=3 seed=0,1")
    server = serve("board", study)
    curves = server.curves("norm_squared")
    for name, (steps, values) in curves.items():
        assert steps == [0, 1, 2, 3]
        assert values[-1] == pytest.approx(runs.norm_squared[name.rpartition(",")[2]])
        asked = {"sessionName": name, "metricName": {"tag": "final/norm_squared"}}
        assert len(server.get("plugin/hparams/metric_evals", request=json.dumps(asked))) == 4
    assert len(curves) == 2
    ((_, mean),) = server.curves("norm_squared", MEANS).values()
    assert mean[-1] == pytest.approx(runs.norm_squared.mean())
    for log in LiveStudy(study).view(RUNS).logs.values():
        assert not log.histograms and not {"row", "matrix"} & set(log.scalars)


def test_models_without_a_depth_have_names_and_layers(study, train):
    @bpexp.model("pair")
    class Pair:
        def layers(self, outputs):
            return [Dense(5), Activate("tanh"), Dense(outputs)]

    train("model=pair epochs=1")
    train("depth=2 epochs=1")
    board = LiveStudy(study)
    assert len(board.view(OVERVIEW).logs) == 2 and len(board.view(LAYERS).logs) == 3
    assert sorted(board.view(OVERVIEW).logs) == ["mlp", "pair"]


@pytest.mark.parametrize("number", [1, 2])
def test_a_released_study_has_numbers_too(study, number):
    shutil.copytree(Path(__file__).parents[1] / "resilience" / "fixtures" / f"format-{number}", study)
    logs = LiveStudy(study).view(RUNS).logs.values()
    assert len(logs) == 6
    assert {(log.settings["lr"], log.settings["epochs"]) for log in logs} >= {(0.01, 4), (0.03, 4)}


def test_it_waits_for_a_folder_that_a_sweep_is_about_to_make(study, train, serve):
    server = serve("board", study)
    assert server.runs() == [] and not study.exists()
    train("seed=0,1 epochs=1")

    def has_both(server):
        assert len(server.runs()) == 2

    server.eventually(has_both)


def test_names_stay_while_stacks_start_and_epochs_double(study, train, monkeypatch):
    """TensorBoard gives a name its colour."""
    seen = {RUNS: set(), MEANS: set()}
    epochs = set()
    record = StudyWriter.record

    def watched(writer, plan, progress):
        record(writer, plan, progress)
        board = LiveStudy(study)
        for view, names in seen.items():
            names.update(board.view(view).logs)
        epochs.add(plan.config.epochs)

    train("depth=0 lr=0.1 epochs=1")
    monkeypatch.setattr(StudyWriter, "record", watched)
    train("data=digits depth=1,2 lr=1 seed=0,1 epochs=auto diagnostics_every=0")
    assert len(epochs) > 2
    board = LiveStudy(study)
    assert seen == {view: set(board.view(view).logs) for view in seen}
    assert (len(seen[RUNS]), len(seen[MEANS])) == (5, 3)
