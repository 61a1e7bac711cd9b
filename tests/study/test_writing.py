import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import bpexp


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_folders_that_a_user_adds_to_tensorboard_are_left_alone(train, sweep, out):
    train("lr=0.1")
    logs = out / "tensorboard"
    (own,) = logs.iterdir()
    others = [*(sweep("lr=0.5 epochs=1").path / "tensorboard").iterdir()]
    others += (sweep("lr=0.1 epochs=1 width=2,3").path / "tensorboard").iterdir()  # one of them trains below
    added = [shutil.copytree(own, logs / f"{name}{own.name}") for name in ("copy of ", "a,", "tag=old,")]
    added += [shutil.copytree(folder, logs / folder.name) for folder in others]
    before = [contents(folder) for folder in added]
    study = train("lr=0.1 width=2 optimizer=sgd,adam")
    assert [contents(folder) for folder in added] == before
    ours = sorted(folder.name.rpartition(",")[2] for folder in set(logs.iterdir()) - set(added))
    assert ours == sorted(study.runs.id) and not own.exists()


def test_paths_leave_room_on_windows(train, out):
    keys = "activation=sigmoid,leaky_relu optimizer=momentum,rmsprop schedule=constant,exponential"
    study = train(f"{keys} init=fan_in,glorot weight_decay=0,0.0001")
    assert max(len(str(path.relative_to(out))) for path in out.rglob("*")) <= 145
    names = {folder.name.partition(",seed=")[0] for folder in (out / "tensorboard").iterdir()}
    assert len(names) == len(study.runs) == 32
    assert "leaky_relu,exponential,momentum,glorot,wd=0.0001" in names


def test_a_sweep_goes_on_while_runs_csv_is_held_open(train, out, monkeypatch, capsys):
    def replace(path, target, real=Path.replace):
        if target.name == "runs.csv":
            raise PermissionError(13, "Access is denied")
        return real(path, target)

    train("seed=0")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        patch.setattr("bpexp.study.files._WAITS", ())
        patch.setattr("bpexp.study.writer._Throttle.maybe", lambda self, write: write())
        assert len(train("depth=1,2,3", quiet=False).runs) == 3
    assert capsys.readouterr().err.count("runs.csv is behind") == 1 == len(pd.read_csv(out / "runs.csv"))
    train("depth=1,2,3")
    assert len(pd.read_csv(out / "runs.csv")) == 3


def test_a_sweep_waits_for_files_that_a_scanner_holds_open(train, out, monkeypatch):
    """As on Windows, the first two tries at changing each file or folder are denied."""
    tries = Counter()

    def held(real):
        def change(path, *arguments, **options):
            if str(path).startswith(str(out)) and ".bpexp-lock" not in str(path):
                tries[real, str(path)] += 1
                if tries[real, str(path)] % 3:
                    raise PermissionError(13, "The file is being used by another process")
            return real(path, *arguments, **options)

        return change

    monkeypatch.setattr("bpexp.study.files._WAITS", (0, 0))
    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(Path, name, held(getattr(Path, name)))
    train("depth=1,2")
    assert list(train("optimizer=adam").runs.status) == ["done"] * 3
    assert {real.__name__ for real, _ in tries} == {"replace", "rename", "unlink"}


def test_runs_csv_is_the_table_of_runs(train, out):
    runs = train("hidden=[2],[3,2] output=linear loss=squared_error lr=0.01,1e9 seed=0,1").runs
    assert set(runs.status) == {"done", "diverged"}
    assert (out / "runs.csv").read_text("utf-8").count("\n") == 9
    stored = pd.read_csv(out / "runs.csv")
    blanked = (rows.astype(object).where(rows.notna(), "") for rows in (stored, runs))
    pd.testing.assert_frame_equal(*blanked, rtol=1e-12)


def test_an_unknown_tag_is_named(train):
    (without,) = train("diagnostics_every=0").latest.run_ids
    study = train("seed=1")
    assert study.curves(without, "gradient_norm/layer_1") == {}
    with pytest.raises(bpexp.InputError, match=r"unknown tag 'no/such'.*\n.*val/loss"):
        study.curves(without, "no/such")
