"""However a sweep is stopped, the same command ends with what an undisturbed one gives."""

import itertools
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from bpexp.sweeps import running as sweep
from bpexp.sweeps import worker
from bpexp.training import trainer


def interrupt(monkeypatch, folder, overrides, epoch, step=0):
    advance = worker.Worker.advance

    def stop(self, plan, state):
        if state and (state.epoch, state.step) == (epoch, step):
            raise KeyboardInterrupt
        return advance(self, plan, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worker.Worker, "advance", stop)
        folder.sweep(overrides)


@pytest.mark.parametrize(
    "settings",
    [
        "optimizer=sgd lr=0.1,1",
        "optimizer=adam schedule=cosine,step",
        "optimizer=nesterov dropout=0,0.3 check_every=3",
        "optimizer=rmsprop rule=feedback_alignment",
        "depth=2 norm=layer,batch residual=true bias=false parametrization=mup warmup=6 clip=1",
        "lr=3,30 keep=best,last patience=1,3",
        "output=linear loss=squared_error lr=0.01,1e6",
    ],
)
def test_ten_epochs_interrupted_after_four(folder, other, monkeypatch, request, settings):
    overrides = f"{settings} epochs=10 seed=0,1"
    expected = other.sweep(overrides)
    request.getfixturevalue("every_epoch")
    interrupt(monkeypatch, folder, overrides, 4)
    assert not folder.rows()
    trained = request.getfixturevalue("trained")
    study = folder.sweep(overrides)
    assert trained[0][1] == 4
    assert folder.rows() == other.rows()
    assert folder.curves() == other.curves()
    assert study.network().weights[0].equal(expected.network().weights[0])
    assert not folder.files("stacks/*.checkpoint")


@pytest.mark.parametrize("epoch", [0, 2])
def test_a_long_epoch_is_checkpointed_on_its_way(folder, other, monkeypatch, request, engine, device, epoch):
    overrides = (
        "optimizer=adam dropout=0.2 width=5 batch_size=9 warmup=3 norm=batch keep=best epochs=4 seed=0,1"
    )
    other.sweep(overrides := f"{overrides} engine={engine} device={device}")
    request.getfixturevalue("every_epoch")
    monkeypatch.setattr(trainer, "LONG_EPOCH", 0)
    monkeypatch.setattr(trainer, "FIRST_STEPS", 3)
    interrupt(monkeypatch, folder, overrides, epoch, step=3)
    starts, advance = [], worker.Worker.advance
    monkeypatch.setattr(worker.Worker, "advance", lambda *call: starts.append(call[2]) or advance(*call))
    folder.sweep(overrides)
    assert (starts[0].epoch, starts[0].step) == (epoch, 3)
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())


def test_measuring_more_is_interrupted_and_then_not_asked_for(folder, monkeypatch, every_epoch):
    folder.sweep("epochs=6")
    before = folder.rows(), folder.curves()
    interrupt(monkeypatch, folder, "epochs=6 metrics=[nll]", 2)
    folder.sweep("epochs=6")
    assert (folder.rows(), folder.curves()) == before


def test_steps_logged_after_the_checkpoint_appear_once(folder, monkeypatch, every_epoch):
    interrupt(monkeypatch, folder, "epochs=10", 2)
    ((path, early),) = folder.files("stacks/*.checkpoint").items()
    interrupt(monkeypatch, folder, "epochs=10", 7)
    path.write_bytes(early)
    newest = max(folder.files("tensorboard/*/*"))
    newest.write_bytes(newest.read_bytes()[:-5])  # a torn record
    (run,) = folder.sweep("epochs=10").latest.run_ids
    assert [step for step, _ in folder.curves()[run, "val/loss"]] == list(range(11))


def test_a_damaged_checkpoint_starts_its_stack_again(folder, other, monkeypatch, every_epoch, capsys):
    other.sweep("epochs=6 optimizer=adam")
    interrupt(monkeypatch, folder, "epochs=6 optimizer=adam", 4)
    ((path, content),) = folder.files("stacks/*.checkpoint").items()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    folder.sweep("epochs=6 optimizer=adam", quiet=False)
    assert f"{path} is damaged" in capsys.readouterr().err
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())


@pytest.mark.parametrize(("between", "start"), [("seed=5", 4), ("seed=0", 0), ("seed=0,1,2", None)])
def test_another_sweep_in_between(folder, monkeypatch, every_epoch, trained, between, start):
    """An unrelated one leaves the checkpoint, a narrower one drops it, and a wider one finishes the stack."""
    interrupt(monkeypatch, folder, "epochs=6 seed=0,1", 4)
    folder.sweep(f"epochs=6 {between}")
    trained.clear()
    study = folder.sweep("epochs=6 seed=0,1")
    assert (trained[0][1] if trained else None) == start
    assert list(study.latest_runs["status"]) == ["done", "done"]
    assert not folder.files("stacks/*.checkpoint")


def test_a_stop_before_any_one_file_is_replaced(folder, other, monkeypatch, trained):
    """Even while planning."""

    def divide(layouts, *where):
        return [half for layout in layouts for half in (layout.halves() if layout.size > 1 else [layout])]

    def stop_before(count):
        calls, replace = itertools.count(), Path.replace

        def counted(self, target):
            if next(calls) >= count:  # nothing more gets written, as after kill -9
                raise KeyboardInterrupt
            return replace(self, target)

        return counted

    monkeypatch.setattr(sweep, "divide", divide)
    overrides = "seed=0,1,2,3 epochs=1 check=false"
    other.sweep(overrides)
    stacks = [ids for ids, _ in trained]
    for count in itertools.count():
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", stop_before(count))
            try:
                folder.sweep(overrides)
                break
            except KeyboardInterrupt:
                pass
        folder.sweep(overrides)
        assert all(ids in stacks for ids, _ in trained)
        assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())
        assert len(folder.files("stacks/*")) == 4
        shutil.rmtree(folder.path)
    assert count >= 10


def test_kills_at_random_moments(folder, other, command):
    overrides = (
        "depth=1,3 optimizer=adam dropout=0.2 lr=0.01,0.3 keep=best epochs=150 dtype=float64 workers=2"
    )
    start = time.monotonic()
    other.sweep(f"{overrides} workers=1")
    seconds, choose = time.monotonic() - start, random.Random(0)
    linger = "import time, bpexp.cli.sweep; bpexp.cli.sweep.summary = lambda _: time.sleep(600)"
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT) * 2:
        sweeps = len(list(folder.path.glob("sweeps/*.json")))
        running = command(folder, overrides, linger)  # so that there is always something to kill
        folder.wait_for(f"sweeps/{sweeps + 1:06}.json")
        time.sleep(choose.uniform(0, seconds / 6))
        (os.killpg if number == signal.SIGINT else os.kill)(running.pid, number)  # Ctrl-C goes to the group
        status, output = running.finish()
        assert status == (-number if number == signal.SIGKILL else 128 + number)
        assert "Traceback" not in output
        assert status < 128 or "Repeat the command" in output
    assert command(folder, overrides).finish()[0] == 0
    assert (folder.rows(), folder.curves()) == (other.rows(), other.curves())
    assert {path.suffix for path in folder.files("stacks/*")} == {".json", ".safetensors"}
