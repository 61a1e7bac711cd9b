"""lr=auto and epochs=auto, on real runs."""

import shlex

import numpy as np
import pandas as pd
import pytest

import bpexp
from bpexp.analysis.methods import methods
from bpexp.study.writer import StudyWriter
from bpexp.training.trainer import Trainer

BOTH = "lr=auto", "epochs=auto", "depth=1,3", "seed=0,1"


def sweep_into(out, *overrides, **options):
    return bpexp.sweep(f"out={out}", "report=false", "device=cpu", *overrides, quiet=True, **options)


def stacks(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "stacks").iterdir()}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    return sweep_into(tmp_path_factory.mktemp("searched"), *BOTH)


def test_a_search_is_one_sweep_whose_arms_have_converged_on_one_budget(searched):
    search, runs = searched.latest.search, searched.latest_runs
    assert len(searched.sweeps) == 1
    assert searched.latest.swept == ("depth", "lr", "seed")
    assert search["rounds"] > 1
    assert list(runs.epochs.unique()) == [search["budgets"][0]["epochs"]]
    assert set(runs.seed) == {0, 1}
    assert searched.best() in set(runs.id)
    comparison = searched.compare()
    assert list(comparison.table.stage) == ["converged"] * 2
    assert "edge" not in comparison.verdict
    text = " ".join(line for section in methods(comparison.findings) for line in section.lines)
    assert (
        f"on iris from 100 to {runs.epochs.iloc[0]:,}, for all its settings alike; the cap was 6,400" in text
    )


def test_superseded_rounds_are_out_of_sight(searched):
    final = set(searched.latest.run_ids)
    assert searched.latest.search["runs"] > len(final)
    assert set(searched.runs.id) == set(pd.read_csv(searched.path / "runs.csv").id) == final
    assert set(searched.select(all=True).latest_runs.id) == final
    assert {path.name.rpartition(",")[2] for path in (searched.path / "tensorboard").iterdir()} == final


def test_its_runs_are_those_that_the_numbers_give(searched, sweep):
    row = searched.latest_runs.iloc[-1]
    plain = sweep(f"depth={row.depth} lr={row.lr} epochs={row.epochs} seed={row.seed}").runs.iloc[0]
    assert (plain.id, plain.val_loss, plain.test_loss) == (row.id, row.val_loss, row.test_loss)


def test_a_killed_search_resumes_and_a_finished_one_trains_nothing(searched, tmp_path, monkeypatch):
    record = StudyWriter.record

    def dying(self, plan, progress):
        if plan.config.epochs > 100:
            raise KeyboardInterrupt
        record(self, plan, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StudyWriter, "record", dying)
        sweep_into(tmp_path, *BOTH)
    assert bpexp.load(tmp_path).latest.searching
    resumed = sweep_into(tmp_path, *BOTH)
    assert len(resumed.sweeps) == 1
    assert resumed.latest.search == searched.latest.search
    pd.testing.assert_frame_equal(resumed.runs, searched.runs)
    before = stacks(tmp_path)
    pd.testing.assert_frame_equal(sweep_into(tmp_path, *BOTH).runs, searched.runs)
    assert stacks(tmp_path) == before


def test_a_run_that_a_user_names_stays_in_sight(tmp_path):
    earlier = sweep_into(tmp_path, "lr=0.3", "epochs=100").best()
    study = sweep_into(tmp_path, "lr=auto", "epochs=auto")
    assert set(study.runs.id) == {earlier, *study.latest.run_ids}
    before, later = stacks(tmp_path), sweep_into(tmp_path, "lr=0.1", "epochs=100")
    assert later.best() in set(later.runs.id)
    assert stacks(tmp_path) == before


@pytest.mark.parametrize("scale", [0.03, 300])
def test_the_grid_follows_a_best_rate_that_is_far_from_the_default(sweep, scale):
    study = sweep(f"data=digits lr=auto epochs=20 lr_scales=[{scale},{scale}]")
    (row,) = study.compare().table.itertuples()
    assert 0.5 < row.lr * scale < 10
    assert row.val_accuracy > 0.95


def test_the_plateau_at_chance_is_not_the_end(sweep):
    deep = "depth=5 lr=0.3 seed=0"
    assert sweep(f"{deep} epochs=200").runs.val_accuracy[0] < 0.4
    assert sweep(f"{deep} epochs=auto").runs.val_accuracy[0] > 0.9


def ripples():
    """A slope, which is learned at once, and a ripple on it, which takes a thousand epochs to be noticed."""
    x = np.random.default_rng(1).uniform(-2, 2, (1000, 2))
    return x, x[:, 0] + np.sin(5 * x[:, 1])


@pytest.mark.parametrize("lr", ["auto", "0.3", "0.03,0.1,0.3"])
def test_a_plateau_above_chance_is_not_the_end(sweep, lr):
    resting = sweep("lr=0.3 epochs=320 seed=0,1", data=ripples()).runs
    assert resting.val_rmse.min() > 0.6
    searched = sweep(f"lr={lr} epochs=auto seed=0,1", data=ripples()).runs
    assert searched.groupby("seed").val_rmse.min().mean() < 0.3
    assert searched.epochs.min() > 2000


def test_scouts_that_find_nothing_change_nothing(tmp_path, monkeypatch):
    """Also when the search is stopped as they train."""
    x, _ = ripples()
    noisy = x[:300], x[:300, 0] + np.random.default_rng(2).normal(size=300)
    overrides = "lr=auto", "epochs=auto", "seed=0,1,2"
    record = StudyWriter.record

    def dying(self, plan, progress):
        if self.last.search["scouts"]:
            raise KeyboardInterrupt
        record(self, plan, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StudyWriter, "record", dying)
        sweep_into(tmp_path, *overrides, data=noisy)
    stopped = bpexp.load(tmp_path)
    finished = sweep_into(tmp_path, *overrides, data=noisy)
    (budget,) = finished.latest.search["budgets"]
    assert set(finished.runs.epochs) == {budget["epochs"]} and budget["epochs"] < budget["cap"]
    assert set(stopped.latest.run_ids) == set(finished.runs.id)
    folders = {path.name.rpartition(",")[2] for path in (tmp_path / "tensorboard").iterdir()}
    assert folders == set(finished.runs.id)


def test_caps_end_a_search_and_are_named(sweep):
    study = sweep("lr=0.000001 epochs=auto")
    assert list(study.runs.epochs) == [6400]
    assert "epochs=auto stopped at its cap of 6,400 on iris" in study.compare().verdict
    study = sweep("lr=auto epochs=20 lr_scales=[0.001,0.001] data=digits")
    assert study.runs.lr.max() == 1000
    assert "lr=auto stopped at its cap" in study.compare().verdict


def test_test_rows_have_no_say(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 3))
    y = x[:, 0] * x[:, 1] > 0
    tests = (x[1200:], y[1200:]), (x[1200:], random.permutation(y[1200:]))
    sound, spoilt = (
        sweep_into(tmp_path / str(i), "lr=auto", "epochs=auto", data=(x[:1200], y[:1200]), test=test)
        for i, test in enumerate(tests)
    )
    assert sound.runs.test_accuracy.max() > 0.9 > 0.6 > spoilt.runs.test_accuracy.max()
    assert sound.latest.search == spoilt.latest.search
    assert list(sound.runs.val_loss) == list(spoilt.runs.val_loss)


def test_an_arm_may_be_tuned_beside_a_fixed_one(sweep):
    runs = sweep("arms={tuned:{lr:auto},fixed:{lr:0.3}} epochs=20 seed=0,1").latest_runs
    assert runs.groupby("arm").lr.nunique()["tuned"] >= 5
    assert set(runs[runs.arm == "fixed"].lr) == {0.3}


def test_auto_is_refused_where_it_cannot_work(tmp_path):
    with pytest.raises(bpexp.InputError, match="lr=auto is a search over several runs"):
        bpexp.fit(bpexp.Network([2, 2]), [[0, 1]], [1], lr="auto")
    for overrides, words in {
        "lr=auto,0.1": "lr=auto can't be one value of a list",
        "epochs=5,auto": "epochs=auto can't be one value of a list",
        "lr=auto seed=range(30000)": "would start with 150,000 runs",
        "lr=atuo": "lr must be a number",
    }.items():
        with pytest.raises(bpexp.InputError, match=words):
            sweep_into(tmp_path / "study", *overrides.split())
    assert not (tmp_path / "study").exists()


def test_the_command_that_an_unfinished_verdict_suggests_finishes_it(sweep):
    *_, command = sweep("depth=1,2 lr=0.1,0.3 epochs=10 seed=0,1").compare().verdict.partition("converged:\n")
    verdict = bpexp.sweep(*shlex.split(command.splitlines()[0])[2:], quiet=True).compare().verdict
    assert "converged" not in verdict
    assert "improving" not in verdict


def test_a_failure_in_an_early_round_is_not_left_behind(sweep, monkeypatch):
    start = Trainer.__init__

    def failing(self, plan, *others):
        if any(run.config.lr == 0.03 for run in plan.runs):
            raise ValueError("boom")
        start(self, plan, *others)

    assert 0.03 not in set(sweep("lr=auto epochs=auto").runs.lr)
    monkeypatch.setattr(Trainer, "__init__", failing)
    runs = sweep("lr=auto epochs=auto").runs
    assert list(runs[runs.status == "failed"].lr) == [0.03]


@pytest.mark.parametrize("eval_every", [1, 5])
def test_runs_that_patience_stopped_ask_for_no_more_epochs(tmp_path, eval_every):
    overrides = "epochs=auto", "patience=1", "lr=1", "seed=0,1,2", f"eval_every={eval_every}"
    study = sweep_into(tmp_path, "data=digits", "batch_size=200", *overrides)
    assert study.latest_runs.kept_epoch.max() < 15
    assert study.latest.search["rounds"] == 2
    verdict = " ".join(study.compare().verdict.split())
    assert "more patience may" in verdict and "more epochs may" not in verdict
