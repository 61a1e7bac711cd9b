"""Runs that raise, disks that fail, damaged files and other people's files."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import bpexp

GRID = "depth=1,2 seed=0,1 epochs=3"

PICKY = """
from pathlib import Path
import bpexp

@bpexp.rule("picky")
class Picky:
    def send_back(self, W, delta, feedback):
        if W.abs().max() > 1e4 and not Path(__file__).with_name("fixed").exists():
            raise ArithmeticError("these weights are too large")
        return W.mT @ delta
"""


def test_one_run_raises_and_the_others_finish(folder, other, tmp_path, command, trained):
    (tmp_path / "picky.py").write_text(PICKY)
    settings = f"plugins=[{tmp_path / 'picky.py'}] rule=picky depth=1,2 epochs=3 dtype=float64"
    status, output = command(folder, f"{settings} lr=0.1,0.2,0.3,1e6 workers=2").finish()
    assert status == 1
    assert "2 runs failed" in output
    assert "Traceback" not in output
    other.sweep(f"{settings} lr=0.1,0.2,0.3")
    rows, failed = folder.rows(), folder.rows().keys() - other.rows().keys()
    for key, row in other.rows().items():
        assert float(rows[key]["val_loss"]) == pytest.approx(float(row["val_loss"]), abs=1e-9)
    for key in failed:
        assert (rows[key]["status"], rows[key]["val_loss"]) == ("failed", "")
        assert f"errors/{key}.txt" in rows[key]["error"]
        assert "raise ArithmeticError" in (folder.path / "errors" / f"{key}.txt").read_text()
    assert {key for key, _ in folder.curves()} - failed == other.rows().keys()

    trained.clear()
    (tmp_path / "fixed").touch()  # a change that is no part of the plug-in's identity
    study = folder.sweep(f"{settings} lr=0.1,0.2,0.3,1e6")
    assert {key for ids, _ in trained for key in ids} == failed
    assert "failed" not in set(study.runs["status"])
    assert not folder.files("errors/*")


@pytest.mark.parametrize("victim", ["stacks/000002.safetensors", "stacks/000002.json", "runs.csv"])
def test_a_full_disk_loses_nothing_that_had_finished(folder, other, monkeypatch, trained, victim):
    other.sweep(GRID)
    replace = Path.replace

    def full(self, target):
        if target == folder.path / victim and (folder.path / "stacks/000001.safetensors").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    trained.clear()
    with monkeypatch.context() as patch, pytest.raises(bpexp.RunError, match=r"No space left.*\n.*Make room"):
        patch.setattr(Path, "replace", full)
        folder.sweep(GRID)
    first = trained[0]
    trained.clear()
    folder.sweep(GRID)
    assert first not in trained
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())


def test_a_write_that_the_system_cuts_short(folder, other, command):
    overrides = "width=200 seed=0,1 epochs=3"
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"
    status, output = command(folder, overrides, limit).finish()
    assert status == 1
    assert "Make room" in output
    assert "Traceback" not in output
    folder.sweep(overrides)
    other.sweep(overrides)
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())


@pytest.mark.parametrize("out", ["file", "file/study", "x" * 300, "~no-such-user/study"])
def test_an_unwritable_out(tmp_path, monkeypatch, out):
    if out.startswith("~") and os.name == "nt":
        pytest.skip("on Windows, Python makes up a home for any name")
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("mine")
    with pytest.raises(bpexp.InputError, match="Choose another out"):
        bpexp.sweep(f"out='{out}'", "epochs=1", quiet=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "mine")]


def flip_a_digit(content):
    place = max(content.rfind(b"val_loss") + 14, 0) if content.startswith(b"{") else len(content) - 9
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "other JSON": lambda content: b"[1]",
    "one bit": flip_a_digit,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["runs.csv", "data/*", "sweeps/*", "stacks/000001.safetensors"])
def test_a_repeat_heals_a_damaged_file(folder, trained, pattern, damage):
    expected = folder.sweep(GRID).runs
    before = folder.rows(), folder.curves()
    ((path, content),) = folder.files(pattern).items()
    path.write_bytes(DAMAGE[damage](content) if damage != "one bit" or "stacks" in pattern else b"\xff")
    trained.clear()
    study = folder.sweep(GRID)
    assert len(trained) == ("stacks" in pattern)
    assert (folder.rows(), folder.curves()) == before
    assert study.runs.equals(expected)
    assert all(len(study.predict([[1, 2, 3, 4]], key)) == 1 for key in study.latest.run_ids)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_named_with_its_remedy(folder, trained, damage):
    folder.sweep(GRID)
    before, path = (folder.rows(), folder.curves()), folder.path / "stacks" / "000001.json"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    files = folder.files()
    for attempt in (lambda: folder.sweep(GRID), lambda: bpexp.load(folder.path).runs):
        with pytest.raises(bpexp.InputError, match=r"000001.json is damaged.*\nDelete it and repeat"):
            attempt()
    assert folder.files() == files
    path.unlink()
    trained.clear()
    folder.sweep(GRID)
    assert len(trained) == 1
    assert (folder.rows(), folder.curves()) == before


def test_damaged_weights_are_never_used(folder):
    study = folder.sweep("epochs=1")
    ((path, content),) = folder.files("stacks/*.safetensors").items()
    weights = study.network().weights[0][0].numpy().tobytes()
    path.write_bytes(content.replace(weights, bytes(len(weights))))
    with pytest.raises(bpexp.InputError, match="fails its checksum"):
        study.network()


def test_the_weights_of_another_study_are_not_taken_for_its_own(folder, other):
    expected = folder.sweep("epochs=1").network().weights[0]
    other.sweep("epochs=1 seed=1")
    shutil.copy(other.path / "stacks" / "000001.safetensors", folder.path / "stacks")
    assert folder.sweep("epochs=1").network().weights[0].equal(expected)


def test_a_damaged_marker_is_named_with_its_remedy(folder):
    folder.sweep("epochs=1")
    (folder.path / "study.json").write_text("")
    with pytest.raises(bpexp.InputError, match=r'study.json is damaged.*\n.*write \{"bpexp_format": 3\}'):
        folder.sweep("epochs=1")


def test_deleted_curves_come_back_without_training(folder, trained):
    overrides = "output=linear loss=squared_error lr=0.01,0.1,1e6 epochs=3"
    folder.sweep(overrides)
    before = folder.curves()
    trained.clear()
    for path in (max(folder.path.glob("tensorboard/*")), folder.path / "tensorboard"):
        shutil.rmtree(path)
        folder.sweep(overrides)
        assert folder.curves() == before
    assert not trained


@pytest.mark.parametrize("name", ["runs.csv", "study.json", "data/iris.csv", "report/index.html"])
def test_a_folder_with_someone_elses_files_in_the_way_is_refused(folder, name):
    path = folder.path / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(bpexp.InputError, match=Path(name).parts[0]):
        folder.sweep("epochs=1")
    assert folder.files() == {path: b"{}"}


def test_other_files_are_never_touched(folder):
    def plant(paths):
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("mine")
        return dict.fromkeys(paths, b"mine")

    mine = plant([folder.path / name for name in ("notes.txt", ".lock", ".runs.csv.partial")])
    folder.sweep(GRID)
    names = "stacks/2024.json stacks/000001.txt sweeps/7.json data/a.json errors/a.txt tensorboard/mine/a"
    mine |= plant([run / "events.out.tfevents.1.mine" for run in folder.path.glob("tensorboard/*")])
    mine |= plant([folder.path / name for name in names.split()])
    (folder.path / "stacks" / "000001.safetensors").unlink()
    assert len(folder.sweep(f"{GRID} seed=0,1,2").latest_runs) == 6
    assert folder.files().items() >= mine.items()


def test_two_commands_on_one_study(folder, command):
    first = command(folder, "epochs=2", "import time; worker.Worker.advance = lambda *_: time.sleep(600)")
    folder.wait_for("sweeps/000001.json")  # the last that it writes before it trains
    before = folder.files()
    with pytest.raises(bpexp.InputError, match="another command is writing"):
        folder.sweep("epochs=3")
    assert folder.files() == before
    assert bpexp.load(folder.path).runs.empty  # reading takes no lock
    first.process.kill()
    first.finish()
    assert len(folder.sweep("epochs=3").runs) == 1  # the lock went with its holder
