"""Studies that released versions stored. Never regenerate one: a new format gets a folder of its own."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bpexp
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.sweeps.worker import Worker

FIXTURES = Path(__file__).parent / "fixtures"
COMMON = "dtype=float64 width=3 epochs=4"
FINISHED = "output=linear loss=squared_error lr=0.05,1e6 seed=0,1"
INTERRUPTED = "optimizer=adam keep=best dropout=0.1 lr=0.01,0.03"
SECOND = f"{COMMON} optimizer=adam norm=batch keep=best metrics=[ece] eval_every=2 diagnostics_every=0"
ARMS = "arms={ce:{output:softmax},sq:{loss:squared_error,output:linear}} seed=0,1"
THIRD = "dtype=float64 epochs=4 data.shape=[1,4] diagnostics_every=0"
CNN = "model=cnn cnn.depth=1 cnn.channels=2 width=3 optimizer=adam seed=0,1"
GATED = "plugins=[format_3_plugins.py] model=gated optimizer=averaged callback=slowing metrics=[gates]"
ROWS = [[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]


@pytest.fixture
def stored(tmp_path):
    return lambda number: shutil.copytree(FIXTURES / f"format-{number}", tmp_path / "moved")


@pytest.fixture
def starts(monkeypatch):
    """The epoch at which each piece of work began."""
    epochs, advance = [], Worker.advance

    def spy(self, plan, state):
        epochs.append(state.epoch if state else 0)
        return advance(self, plan, state)

    monkeypatch.setattr(Worker, "advance", spy)
    return epochs


@pytest.mark.parametrize(("number", "statuses"), [(1, ["done"] * 2 + ["diverged"] * 2), (2, ["done"] * 4)])
def test_it_opens_whole(stored, number, statuses):
    study = bpexp.load(path := stored(number))
    table = pd.read_csv(path / "runs.csv")
    assert study.runs.status.tolist() == statuses
    columns = ["id", "lr", "seed", "val_loss", "test_accuracy", "grad_error"]
    pd.testing.assert_frame_equal(study.runs[columns], table[columns])
    iris = load(DataOptions("iris"))
    for run in table[table.status == "done"].itertuples():
        test = iris.split(run.seed).test
        right = study.outputs(run.id, iris.x[test]).argmax(1) == iris.y[test]
        assert right.mean() == pytest.approx(run.test_accuracy)
    for run in table[table.kept_epoch.isin([2, 4])].itertuples():  # eval_every=2 leaves no point at 3
        curve = dict(zip(*study.curves(run.id, "val/loss")[run.id], strict=True))
        assert curve[run.kept_epoch] == pytest.approx(run.val_loss)


def test_format_1_is_reused_and_resumed(stored, sweep, starts):
    out = f"out={stored(1)}"
    assert "diverged" in str(sweep(f"{COMMON} {FINISHED} {out}").compare()) and not starts
    resumed = sweep(f"{COMMON} {INTERRUPTED} {out}").latest_runs
    assert starts[0] > 0
    undisturbed = sweep(f"{COMMON} {INTERRUPTED}").runs
    assert resumed.val_loss.tolist() == pytest.approx(undisturbed.val_loss.tolist(), abs=1e-9)


def test_format_2_keeps_its_arms_and_metric(stored):
    study = bpexp.load(path := stored(2)).select(sweep=1)
    means = pd.read_csv(path / "runs.csv").groupby("output").test_ece.mean()
    compared = study.compare(metric="ece").table.set_index("arm").test_ece.to_dict()
    assert compared == pytest.approx({"ce": means["softmax"], "sq": means["linear"]})
    assert [list(epochs) for epochs, _ in study.curves(study.runs.id, "val/ece").values()] == [
        [0, 1, 2, 4]
    ] * 4


@pytest.mark.parametrize(
    ("overrides", "begun"), [(ARMS, set()), ("dropout=0.1 lr=0.01,0.03", {2}), (f"{ARMS} epochs=9", {4})]
)
def test_format_2_is_reused_resumed_and_trained_on(stored, sweep, starts, overrides, begun):
    runs = sweep(f"{SECOND} {overrides} out={stored(2)}").latest_runs
    assert set(sorted(starts)[:1]) == begun
    columns = ["id", "kept_epoch", "val_loss", "test_loss", "test_ece"]
    fresh = sweep(f"{SECOND} {overrides}").latest_runs
    pd.testing.assert_frame_equal(runs[columns], fresh[columns], rtol=0, atol=1e-9)


def test_format_3_predicts_and_keeps_what_was_measured(stored):
    study = bpexp.load(stored(3), plugins=[FIXTURES / "format_3_plugins.py"])
    released = json.loads((FIXTURES / "format-3-outputs.json").read_text())
    assert study.runs.id.tolist() == list(released)
    for run, outputs in released.items():
        assert study.outputs(run, ROWS).tolist() == [pytest.approx(row, abs=1e-12) for row in outputs]
    gated = study.runs.query("model == 'gated'").iloc[0]
    G = study.network(gated.id).params[1]["G"]
    epochs, rows = study.curves(gated.id, "gate_rows")[gated.id]
    assert list(epochs) == [0, 1, 2, 3, 4]
    assert rows[-1].tolist() == pytest.approx(G.norm(dim=1).tolist())
    assert gated.gate_norm == pytest.approx(G.norm().item())


@pytest.mark.parametrize(
    ("overrides", "begun"),
    [
        (CNN, set()),
        (f"{CNN} epochs=9", {4}),
        (f"{GATED} lr=0.1", {1}),
        (f"{GATED} lr=0.3 seed=0,1 epochs=9", {4}),
    ],
)
def test_format_3_is_reused_resumed_and_trained_on(stored, sweep, starts, monkeypatch, overrides, begun):
    monkeypatch.chdir(FIXTURES)
    runs = sweep(f"{THIRD} {overrides} out={stored(3)}").latest_runs
    assert set(sorted(starts)[:1]) == begun
    columns = ["id", "val_loss", "test_loss"]
    fresh = sweep(f"{THIRD} {overrides}").latest_runs
    pd.testing.assert_frame_equal(runs[columns], fresh[columns], rtol=0, atol=1e-9)
