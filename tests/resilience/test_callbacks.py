"""A run with a callback has the same bits however it was interrupted or lengthened."""

import os
import signal

import pytest
import torch

from bpexp.sweeps import worker

PLUGINS = """
import torch
import bpexp


@bpexp.callback("busy")
class Busy:
    def before_epoch(self, run):
        run.state["calls"] = run.state.get("calls", 0) + 1
        if run.epoch == 1 + run.seed:  # the runs' states differ in their names and shapes
            run.state[f"early/{run.seed}"] = run.net.weights[0][: 1 + run.seed].clone()
        for value in run.state.values():
            if isinstance(value, torch.Tensor):
                run.net.weights[0][: len(value)].lerp_(value, 0.1)
        run.net.weights[1].add_(torch.randn(3, 8), alpha=0.01 / run.state["calls"])
        run.optimizer_state["mean.0.W"].mul_(0.5)
        run.lr *= 0.99
        if (run.seed, run.epoch) == (2, 3):
            run.stop()


@bpexp.metric("seen")
class Seen:
    def measure(self, run):
        return {"calls": run.state.get("calls", 0), "row": run.net.weights[0][0]}
"""


@pytest.fixture
def grid(tmp_path):
    path = tmp_path / "busy.py"
    path.write_text(PLUGINS)
    return f"plugins=[{path.as_posix()}] callback=busy metrics=[seen] optimizer=adam lr=0.01,0.1 seed=0,1,2"


def assert_same(study, expected):
    ids = expected.latest_runs.id
    assert study.latest_runs.equals(expected.latest_runs) and set(study.latest_runs.status) == {"done"}
    for run_id in ids:
        torch.testing.assert_close(
            study.network(run_id).params, expected.network(run_id).params, rtol=0, atol=0
        )
        assert (study.curves(ids, "row")[run_id][1] == expected.curves(ids, "row")[run_id][1]).all()


def test_more_epochs(folder, other, grid, request):
    expected = other.sweep(f"{grid} epochs=9")
    folder.sweep(f"{grid} epochs=5")
    trained = request.getfixturevalue("trained")
    assert_same(folder.sweep(f"{grid} epochs=9"), expected)
    assert {first for _, first in trained} == {5}
    assert sorted(set(expected.runs.calls)) == [4, 9]


def test_a_fresh_start_from_every_checkpoint(folder, other, grid, monkeypatch, request):
    expected = other.sweep(f"{grid} epochs=6")
    request.getfixturevalue("every_epoch")
    advance = worker.Worker.advance
    monkeypatch.setattr(
        worker.Worker, "advance", lambda self, *work: self.trainers.clear() or advance(self, *work)
    )
    assert_same(folder.sweep(f"{grid} epochs=6"), expected)
    assert folder.curves() == other.curves()


def test_kill_9(folder, other, grid, command):
    overrides = f"{grid} epochs=150"
    expected = other.sweep(overrides)
    running = command(folder, overrides)
    folder.wait_for("stacks/*.checkpoint")
    os.kill(running.pid, signal.SIGKILL)
    running.finish()
    assert folder.files("stacks/*.checkpoint")
    assert_same(folder.sweep(overrides), expected)
