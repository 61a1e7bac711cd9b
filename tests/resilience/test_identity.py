"""Which results are reused, and which never are."""

import json
import shutil

import numpy as np
import pytest

import bpexp
from bpexp.sweeps.placement import Placement

PLUGIN = """
import bpexp

@bpexp.activation("scaled")
class Scaled:
    def forward(self, z):
        return {0} * z.tanh()

    def derivative(self, z, a):
        return {0} * (1 - z.tanh() ** 2)
"""


def write_table(path, shift=0.0):
    x = np.random.default_rng(0).normal(size=(40, 2))
    x[0, 0] += shift
    path.write_text("a,b,label\n" + "".join(f"{a},{b},{'yes' if b > 0 else 'no'}\n" for a, b in x))
    return f"data=file data.path={path} data.target=label epochs=2 seed=0,1"


def test_a_repeat_trains_nothing_and_starts_no_pool(folder, trained, monkeypatch):
    folder.sweep("depth=1,2 seed=0,1 epochs=2")
    before = folder.files("stacks/*"), folder.files("tensorboard/*/*"), folder.rows()
    trained.clear()
    monkeypatch.delattr(Placement, "pool")
    folder.sweep("seed=1,0 depth=2,1 epochs=2 workers=2 device=auto")
    assert not trained
    assert (folder.files("stacks/*"), folder.files("tensorboard/*/*"), folder.rows()) == before


def test_a_wider_grid_trains_only_the_new_cells(folder, trained):
    folder.sweep("lr=0.1 seed=0,1 epochs=2")
    before = folder.rows()
    trained.clear()
    folder.sweep("lr=0.1,1 seed=0,1,2 epochs=2")
    after = folder.rows()
    assert sorted(key for ids, _ in trained for key in ids) == sorted(after.keys() - before.keys())
    assert len(after) == 6
    assert all(after[key] == row for key, row in before.items())


def test_spellings_of_one_run_are_one_run(folder):
    folder.sweep("lr=1e-3,0.001 depth=2 width=4 epochs=1")
    folder.sweep("lr=0.0010 hidden=[4,4] epochs=1")
    assert len(folder.rows()) == 1


def test_moved_data_is_reused_and_changed_data_is_not(folder, tmp_path, trained):
    first = folder.sweep(write_table(tmp_path / "old.csv")).latest.run_ids
    trained.clear()
    assert folder.sweep(write_table(tmp_path / "new.csv")).latest.run_ids == first
    assert not trained
    study = folder.sweep(write_table(tmp_path / "new.csv", shift=1e-3))
    assert set(study.latest_runs["id"]) == trained[0][0] == set(study.runs["id"]) - set(first)


def test_a_long_data_path_gives_short_names(folder, tmp_path):
    deep = tmp_path / ("d" * 150)
    deep.mkdir()
    paths = [deep / f"{letter * 150}.csv" for letter in "ab"]
    for shift, path in enumerate(paths):
        write_table(path, shift)
    folder.sweep(f"data=file data.path={paths[0]},{paths[1]} data.target=label epochs=1")
    assert len(folder.rows()) == 2
    assert max(len(path.name.encode()) for path in folder.path.rglob("*")) < 200


def test_changed_plugin_code_is_never_answered_from_old_results(folder, tmp_path, trained):
    def run(name, factor):
        (tmp_path / name).write_text(PLUGIN.format(factor))
        study = folder.sweep(f"plugins=[{tmp_path / name}] activation=scaled,tanh epochs=2")
        return study.latest_runs.set_index("activation")["id"].to_dict()

    first, changed = run("a.py", 2), run("a.py", 3)
    assert first["tanh"] == changed["tanh"]
    assert first["scaled"] != changed["scaled"]
    assert trained[-1][0] == {changed["scaled"]}
    trained.clear()
    assert run("moved.py", 2) == first
    assert not trained


def test_a_study_can_be_copied_and_moved(folder, other, trained):
    x = np.linspace(0, 5, 12).reshape(3, 4)
    expected = folder.sweep("seed=0,1 epochs=2").predict(x)
    shutil.copytree(folder.path, other.path)
    shutil.rmtree(folder.path)
    assert bpexp.load(other.path).predict(x).equals(expected)
    trained.clear()
    other.sweep("seed=0,1,2 epochs=2")
    assert [len(ids) for ids, _ in trained] == [1]
    assert not folder.path.exists()


def test_a_sweep_records_its_command_versions_and_device(folder):
    import torch

    folder.sweep("lr=0.1,1 epochs=1")
    record = json.loads((folder.path / "sweeps" / "000001.json").read_text())
    assert record["command"].startswith("bpexp sweep ")
    assert record["command"].endswith("lr=0.1,1 epochs=1")
    assert record["versions"].items() >= {"bpexp": bpexp.__version__, "torch": torch.__version__}.items()
    assert record["device"] == "cpu"
    assert set(record["run_ids"]) == set(folder.rows())


def test_a_newer_format_is_refused_and_left_alone(folder):
    folder.sweep("epochs=1")
    (folder.path / "study.json").write_text('{"bpexp_format": 4}')
    before = folder.files()
    for attempt in (lambda: folder.sweep("epochs=2"), lambda: bpexp.load(folder.path)):
        with pytest.raises(bpexp.InputError, match=r"format 4.*\nUpgrade bpexp"):
            attempt()
    assert folder.files() == before


@pytest.mark.parametrize(
    "overrides",
    [
        "seed=range(100000000)",
        "seed=range(1000) init_seed=range(1000)",
        "width=10000000",
        "depth=100000000",
        "epochs=1000000000",
        "depth=3 width=60000",
        "depth=2 width=10000 seed=range(1000)",
    ],
)
def test_a_job_beyond_the_limits_is_refused_with_nothing_written(folder, overrides):
    with pytest.raises(bpexp.InputError, match="limit"):
        folder.sweep(overrides)
    assert not folder.path.exists()
