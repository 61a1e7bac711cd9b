"""The commands, as a user types them."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

import bpexp
from bpexp.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")

    def command(*argv):
        return main(list(argv)), *capsys.readouterr()

    return command


def pets(labels, rows=90):
    random = np.random.default_rng(0)
    kind = np.arange(rows) % 3
    columns = {
        "weight (kg)": (10 * kind + random.normal(size=rows)).round(3),
        "coat": np.take(["long", "short"], kind % 2),
    }
    return pd.DataFrame(columns | {"种类": np.take(labels, kind)})


def test_a_sweep_prints_its_table_and_leaves_one_folder(run):
    status, out, _ = run(
        "sweep", "depth=1,2", "loss=cross_entropy,squared_error", "seed=range(2)", "epochs=5", "out=s"
    )
    runs = pd.read_csv("s/runs.csv")
    assert status == 0 and os.listdir() == ["s"]  # noqa: PTH208
    assert len(runs) == 8 and set(runs.status) == {"done"} and runs.grad_error.max() <= 1e-9
    assert "8 runs: 8 done" in out and "squared_error" in out and "index.html" in out
    assert run("report", "s", "--compare", "depth")[0] == 0


def test_train_is_one_run_and_with_m_a_sweep_without_a_report(run, tmp_path):
    assert "val_accuracy" in run("train", "epochs=2")[1]
    assert "3 runs" in run("train", "epochs=2", "-m", "seed=0,1,2")[1]
    assert len(pd.read_csv("study/runs.csv")) == 3 and not (tmp_path / "study" / "report").exists()


@pytest.mark.parametrize("stock", ["hydra/launcher=basic", "hydra/sweeper=basic"])
def test_hydras_own_launcher_and_sweeper_drive_it_too(run, stock):
    grid = "lr=0.1,0.3", "epochs=2", "dtype=float64", "report=false"
    assert run("sweep", *grid, "out=ours")[0] == run("sweep", *grid, stock, "out=stock")[0] == 0
    assert stock in bpexp.load("stock").latest.overrides
    ours, theirs = bpexp.load("ours").latest_runs, bpexp.load("stock").latest_runs
    assert theirs.val_loss.tolist() == pytest.approx(ours.val_loss.tolist(), abs=1e-12)


def test_a_sweeper_that_an_experiment_chose_is_recorded(run, tmp_path):
    (folder := tmp_path / "mine" / "experiment").mkdir(parents=True)
    (folder / "stock.yaml").write_text("# @package _global_\ndefaults:\n  - override /hydra/sweeper: basic\n")
    assert run("sweep", "experiment=stock", "epochs=1", "report=false", "--config-dir", "mine")[0] == 0
    assert "hydra/sweeper=basic" in bpexp.load("study").latest.overrides


def test_hydras_help_is_shown(run, capsys):
    with pytest.raises(SystemExit) as stop:
        run("train", "--hydra-help")
    assert stop.value.code == 0 and "--multirun" in capsys.readouterr().out


def test_a_run_returns_its_validation_error_and_infinity_if_it_diverges(run, monkeypatch):
    from hydra.core.plugins import Plugins

    returned, sweeper = (
        [],
        Plugins.instance().class_name_to_class["hydra_plugins.bpexp_batch.sweeper.GridSweeper"],
    )
    original = sweeper.sweep
    monkeypatch.setattr(
        sweeper, "sweep", lambda self, arguments: returned.extend(original(self, arguments)[0])
    )
    run("train", "-m", "lr=0.05,1e6", "output=linear", "loss=squared_error", "epochs=3")
    accuracy = bpexp.load("study").runs.val_accuracy[0]
    assert [job.return_value for job in returned] == [1 - accuracy, np.inf]


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_cfg_job_shows_the_config_of_a_config_dir(run, tmp_path, command):
    (tmp_path / "conf" / "experiment").mkdir(parents=True)
    (tmp_path / "conf" / "experiment" / "mine.yaml").write_text("# @package _global_\nepochs: 7\n")
    _, out, _ = run(command, "experiment=mine", "--config-dir", "conf", "data=xor", "--cfg", "job")
    config = yaml.safe_load(out)
    assert (config["epochs"], config["data"]["name"]) == (7, "xor")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("sweep dpth=1,2", "depth"),
        ("train dpth=1", "depth"),
        ("train lr=-1", "lr must be"),
        ("train lr=fast", "lr"),
        ("train lr=0.1,0.3", "--multirun"),
        ("sweep output=linear loss=cross_entropy", "logarithm"),
        ("train arms={a:{lr:1}}", "bpexp sweep"),
        ("sweep arms={a:{lr:1}} hydra/sweeper=basic", "own sweeper"),
        ("sweep width=sort(range(4,15,4),reverse=true) hydra/sweeper=basic", "sort()"),
        ("sweep hydra/launcher=submitit_slurm", "cluster="),
        ("sweep lr=(", "cannot read"),
        ("sweep depth 2", "depth"),
        ("sweep data=file data.path=nowhere.csv", "nowhere.csv"),
        ("sweep --config-dir nowhere", "nowhere"),
        ("report nowhere", "isn't a study"),
        ("predict . x.csv", "isn't a study"),
    ],
)
def test_bad_input_is_exit_2_with_a_few_lines_and_nothing_written(run, tmp_path, argv, cause):
    status, out, err = run(*argv.split())
    assert (status, out) == (2, "") and cause in err and len(err.splitlines()) <= 5
    assert not list(tmp_path.iterdir())


def test_a_gradient_mismatch_is_exit_1(run, monkeypatch):
    monkeypatch.setattr("bpexp.backprop.activations.ReLU.derivative", lambda self, z, a: z.new_ones(z.shape))
    status, _, err = run("sweep", "activation=relu,tanh", "epochs=2", "report=false")
    assert status == 1 and "1 run failed" in err and "autograd" in err


@pytest.mark.parametrize("labels", [["cat", "dog", "猫"], [-1, 3, 7], ["+", "-", "-ve"]])
def test_predictions_come_back_as_the_original_labels(run, labels):
    table = pets(labels)
    table.to_csv("my pets (1).csv", index=False)
    table[["coat", "weight (kg)"]][::-1].to_csv("new.csv", index=False)
    assert (
        run("sweep", "data=file", "data.path=my pets (1).csv", "data.target=种类", "lr=0,1", "report=false")[
            0
        ]
        == 0
    )
    status, out, _ = run("predict", "study", "new.csv")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0 and [row["prediction"] for row in rows] == table["种类"][::-1].astype(str).tolist()
    assert all(float(row[f"score_{row['prediction']}"]) > 0.5 for row in rows)

    study = bpexp.load("study")
    assert study.predict(table).prediction.tolist() == table["种类"].tolist()
    assert run("predict", "study", "new.csv", "--run", study.runs.id[0])[1] != out
    table[["coat"]].to_csv("short.csv", index=False)
    status, _, err = run("predict", "study", "short.csv")
    assert status == 2 and "weight (kg)" in err


def test_a_formula_stays_text_in_every_csv(run):
    pets(["=1+1", "@SUM(A1)", "ok"]).rename(columns={"种类": "=kind"}).to_csv("pets.csv", index=False)
    run("train", "data=file", "data.path=pets.csv", "data.target==kind")
    assert pd.read_csv("study/runs.csv")["data.target"][0] == "'=kind"
    predictions = pd.read_csv(io.StringIO(run("predict", "study", "pets.csv")[1])).prediction
    assert set(predictions) == {"'=1+1", "'@SUM(A1)", "ok"}


def test_exported_weights_load_into_a_plain_sequential(sweep, tmp_path):
    study, file = (
        sweep("hidden=[6,5] activation=tanh output=softmax epochs=20"),
        tmp_path / "best.safetensors",
    )
    study.export(file)
    model = nn.Sequential(
        nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3), nn.Softmax(1)
    )
    model.load_state_dict(load_file(file))
    with safe_open(file, "pt") as stored:
        shift, scale = (torch.tensor(json.loads(stored.metadata()[name])) for name in ("shift", "scale"))
    flowers = torch.tensor([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]])
    scores = study.predict(flowers).drop(columns="prediction").to_numpy()
    assert model((flowers - shift) * scale).detach().numpy() == pytest.approx(scores, abs=1e-5)
    with pytest.raises(bpexp.InputError, match="exists"):
        study.export(file)


@pytest.mark.parametrize("argv", [["--help"], ["train", "--help"], ["predict", "--help"]])
def test_help_doesnt_import_torch(argv):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bpexp", *argv], capture_output=True, text=True
    )
    assert done.returncode == 0 and "bpexp" in done.stdout
    assert " torch\n" not in done.stderr and " bpexp.errors\n" in done.stderr


@pytest.mark.parametrize("encoding", ["cp1252", "gbk"])
def test_commands_print_in_any_encoding(run, monkeypatch, encoding):
    pets(["cat", "犬", "고양이"]).to_csv("pets.csv", index=False)
    run("train", "data=file", "data.path=pets.csv")
    for argv, expected in (("explain", "δ"), ("predict study pets.csv", "고양이")):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
            assert main(argv.split()) == 0
        assert expected.encode() in out.buffer.getvalue()


def test_an_installed_launcher_that_runs_jobs_elsewhere_is_refused(run, tmp_path):
    (folder := tmp_path / "conf" / "hydra" / "launcher").mkdir(parents=True)
    (folder / "queue.yaml").write_text("_target_: hydra_plugins.queue.Launcher\n")
    status, _, err = run("sweep", "hydra/launcher=queue", "hydra/sweeper=basic", "--config-dir", "conf")
    assert status == 2 and "cluster=" in err and not (tmp_path / "study").exists()


def test_hydras_own_launcher_finds_paths_as_they_were_typed(run, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    pets(["a", "b", "c"]).to_csv("pets.csv", index=False)
    stock = "hydra/launcher=basic hydra/sweeper=basic hydra.job.chdir=true hydra.output_subdir=.hydra"
    job = "data=file data.path=pets.csv seed=0,1 epochs=1 hydra.sweep.subdir=jobs/${hydra.job.num}"
    for out in ("here", "~/there"):
        assert run("train", "-m", *stock.split(), *job.split(), f"out={out}")[0] == 0
        study = bpexp.load(out)
        assert len(study.latest_runs) == 2 and (study.path / "jobs/1/.hydra/config.yaml").is_file()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["here", "pets.csv", "there"]


@pytest.mark.parametrize("launcher", ["bpexp", "basic"])
def test_arms_come_from_an_experiment_or_replace_its_own(run, tmp_path, launcher):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\nepochs: 1\narms:\n  宽: {hidden: [9, 9]}\n  gate: {data: xor}\n"
        "hydra: {sweeper: {params: {lr: '0.1,0.2'}}}\n",
        encoding="utf-8",
    )

    def rows(*more):
        assert run("train", "experiment=mine", f"hydra/launcher={launcher}", *more, "-cd", ".")[0] == 0
        return bpexp.load("study").latest_runs

    found = rows("-m")[["arm", "data", "depth", "lr"]].to_numpy().tolist()
    assert found == [[*arm, lr] for arm in (("宽", "iris", 2), ("gate", "xor", 1)) for lr in (0.1, 0.2)]
    found = rows("arms={slow:{lr:0.01},fast:{lr:1}}", "-m")[["arm", "lr"]].to_numpy().tolist()
    assert found == [["slow", 0.01], ["fast", 1]]
    assert "arm" not in rows() and "arm" not in rows("arms=null", "-m")


def test_train_finds_its_own_rate_and_epochs(run):
    status, out, err = run("train", "lr=auto", "epochs=auto")
    assert status == 0
    assert "Round 2:" in err
    assert f"Run {bpexp.load('study').best()} done" in out


@pytest.mark.parametrize("other", ["hydra/launcher=basic", "hydra/sweeper=basic"])
def test_a_search_needs_the_whole_sweep_at_once(run, other):
    status, _, err = run("sweep", "epochs=auto", "depth=1,2", other)
    assert status == 2
    assert "epochs=auto needs the whole sweep at once" in err


@pytest.mark.parametrize(("imported", "skipped"), [("json", True), ("triton", False)])
def test_the_last_collection_is_skipped_unless_triton_would_report_leaks(tmp_path, imported, skipped):
    (tmp_path / "triton.py").touch()
    program = (
        f"import atexit, gc, {imported}; from bpexp.cli.main import main;"
        "atexit.register(lambda: print(gc.get_freeze_count() > 1000)); main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "--help"], cwd=tmp_path, capture_output=True)
    assert done.stdout.split()[-1].decode() == str(skipped)
