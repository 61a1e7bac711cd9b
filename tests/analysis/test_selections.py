"""Reports on any part of a study, where they are written, and the choice of runs to predict with."""

import errno
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import bpexp
from bpexp.analysis import publishing
from bpexp.analysis.tables import Cells, to_latex
from bpexp.cli.main import main

ROWS = np.random.default_rng(0).uniform(0, 7, size=(20, 4))


def sweep(folder, *overrides):
    return bpexp.sweep("report=false", "workers=1", "epochs=20", f"out={folder}", *overrides, quiet=True)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    grid = ["loss=squared_error,cross_entropy", "lr=0.3,3", "seed=range(3)"]
    sweep(folder, "depth=1,2", *grid)
    return sweep(folder, "depth=3", *grid)


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(publishing, "render", lambda *_: {})


@pytest.mark.parametrize(
    ("flags", "depths", "scope"),
    [
        ("", [], "Sweep 2 of 2."),
        ("--sweep 1", [1, 2], "Sweep 1 of 2."),
        ("--all", [1, 2, 3], "All 2 sweeps."),
        ("--all --where depth=1,3 --where lr=3 --speed steps", [1, 3], "All 2 sweeps, where depth=1,3 lr=3."),
    ],
)
def test_any_part_of_a_study_can_be_reported(study, undrawn, capsys, flags, depths, scope):
    assert main(["report", str(study.path), *flags.split()]) == 0
    table = pd.read_csv(study.path / "report" / "table.csv")
    assert (len(table), sorted(set(table.get("depth", [])))) == (2 * max(len(depths), 1), depths)
    assert scope in capsys.readouterr().out
    assert scope in (study.path / "report" / "methods.txt").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--where depth", "as in depth=2"),
        ("--metric acuracy", "Did you mean 'accuracy'"),
        ("--plot no/such", "val/loss"),
    ],
)
def test_a_wrong_flag_names_the_remedy(study, capsys, flags, reason):
    assert main(["report", str(study.path), *flags.split()]) == 2
    assert reason in capsys.readouterr().err


def test_a_curve_without_a_column_is_compared_at_its_end(study):
    tag, part = "gradient_norm/layer_1", study.select(where={"lr": 3})
    ends = [values[-1] for _, values in study.curves(part.latest_runs["id"], tag).values()]
    assert part.compare(metric=tag).table[tag].mean() == pytest.approx(np.mean(ends))


def test_a_later_train_leaves_the_sweeps_report_in_place(tmp_path, undrawn, capsys):
    sweep(tmp_path, "depth=1,2").report()
    before = (tmp_path / "report" / "table.csv").read_bytes()
    assert main(["train", "epochs=1", f"out={tmp_path}"]) == main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "report" / "table.csv").read_bytes() == before
    assert len(pd.read_csv(tmp_path / "report" / "train-2" / "table.csv")) == 1
    assert str(tmp_path / "report" / "train-2" / "index.html") in capsys.readouterr().out


def test_reports_at_once_all_succeed_and_leave_whole_files(study):
    comparison = study.compare()
    images = publishing.render(comparison.findings)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(publishing, "render", lambda *_: images)
        (page,) = set(pool.map(publishing.write_report, [comparison] * 12))
    for stem, image in images.items():
        assert {
            suffix: page.with_name(f"{stem}.{suffix}").read_bytes() for suffix in image.files
        } == image.files


@pytest.mark.parametrize(
    "problem", [OSError(errno.EROFS, "Read-only file system"), OSError(errno.ENOSPC, "No space left")]
)
def test_the_verdict_is_printed_where_nothing_can_be_written(study, undrawn, monkeypatch, capsys, problem):
    def refuse(*_):
        raise problem

    monkeypatch.setattr(publishing, "replace_file", refuse)
    assert main(["report", str(study.path)]) == 1
    out, err = capsys.readouterr()
    assert str(study.compare()) in out
    assert f"cannot write the report to {study.path / 'report'}: {problem.strerror}" in err


@pytest.mark.parametrize(("value", "engine"), [("Señal_1 ±", False), ("好瓜", True), ("ReLU²σ", True)])
def test_the_latex_table_compiles_or_names_its_engine(tmp_path, value, engine):
    latex = to_latex(Cells(["data", "score"], [[value, "1"]], 1, ""))
    assert ("xelatex" in latex) == engine
    if shutil.which("pdflatex"):
        document = (
            f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{latex}\\end{{document}}"
        )
        (tmp_path / "t.tex").write_text(document, "utf-8")
        done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True)
        assert bool(done.returncode) == engine


def test_named_arms_are_compared_by_default_and_described(tmp_path, undrawn):
    arms = "arms={ce:{loss:cross_entropy,output:softmax},sq:{loss:squared_error,output:linear}}"
    study = sweep(tmp_path, arms, "depth=1,2", "lr=0.03,0.1", "seed=0,1")
    comparison = study.report()
    assert comparison.key == "arm"
    assert comparison.table[["depth", "arm"]].to_numpy().tolist() == [
        [1, "ce"],
        [1, "sq"],
        [2, "ce"],
        [2, "sq"],
    ]
    assert "The arm sq sets loss=squared_error output=linear." in (tmp_path / "report/methods.txt").read_text(
        "utf-8"
    )
    assert study.report("depth").differences["named_arm"].tolist() == ["ce", "ce", "sq", "sq"]


def test_methods_lists_every_setting_that_runs_csv_has(study, undrawn):
    study.report()
    text = " ".join((study.path / "report" / "methods.txt").read_text("utf-8").split())
    settings = study.latest_runs.loc[:, "data":"seed"].dropna(axis=1, how="all")
    assert len(settings.columns) > 15
    assert [key for key in settings if f"{key} = " not in text] == []


def test_the_best_run_is_the_one_that_the_report_would_choose(study):
    groups = study.latest_runs.groupby(["loss", "lr"])
    loss, rate = groups["val_accuracy"].mean().idxmax()
    runs = groups.get_group((loss, rate)).sort_values(["val_accuracy", "val_loss"], ascending=[False, True])
    assert study.best() == runs["id"].iloc[0]
    assert study.ensemble() == runs.sort_values("seed")["id"].tolist()
    comparison = study.compare()
    assert comparison.table.query("rank == 1")[["loss", "lr"]].to_numpy().tolist() == [[loss, rate]]
    assert f"loss={loss} lr={rate:g}:" in comparison.verdict
    assert f"its run {study.best()}" in comparison.verdict


def test_a_flawed_run_is_never_the_best(study):
    part = study.select(sweep=2)
    runs = part.latest_runs
    runs["flaw"] = runs["id"].map({study.best(): "stale"})
    assert study.best() not in {part.best(), *part.ensemble()}
    runs["flaw"] = "stale"
    with pytest.raises(bpexp.InputError, match="have a flaw: stale"):
        part.predict(ROWS)


def test_an_ensemble_averages_the_seeds_of_the_best_setting(study, tmp_path, capsys):
    whole = study.select(all=True)
    groups = whole.latest_runs.groupby(["depth", "loss", "lr"])
    ids = groups.get_group(groups["val_accuracy"].mean().idxmax())["id"].tolist()
    assert whole.ensemble() == ids
    scores = sum(study.predict(ROWS, each).drop(columns="prediction") for each in ids) / 3
    together = whole.predict(ROWS, ensemble=True)
    pd.testing.assert_frame_equal(together.drop(columns="prediction"), scores)
    assert ("score_" + together["prediction"]).tolist() == scores.idxmax(axis=1).tolist()

    pd.DataFrame(ROWS, columns=study.info(ids[0]).features).to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", str(study.path), str(tmp_path / "new.csv"), "--ensemble", "--run", ids[1]]) == 0
    out, err = capsys.readouterr()
    assert [row.partition(",")[0] for row in out.splitlines()[1:]] == together["prediction"].tolist()
    assert ", ".join(ids) in err


@pytest.mark.parametrize(
    ("first", "second", "key", "values"),
    [
        ("depth=2", "patience=2,3", "patience", {None, 2, 3}),
        ("depth=2", "clip=1", "clip", {None, 1}),
        ("depth=2", "data.train_size=30,60", "data.train_size", {None, 30, 60}),
        ("hidden=[8,4]", "width=4,8", "width", {None, 4, 8}),
    ],
)
def test_a_run_without_a_setting_is_not_filed_under_another_sweeps(tmp_path, first, second, key, values):
    for own in (first, second):
        study = bpexp.sweep(own, "epochs=2", "seed=0,1", "report=false", f"out={tmp_path}", quiet=True)
    settings = study.select(all=True).compare().findings.grid.settings
    assert len(settings) == len(values) and {each.values[key] for each in settings} == values


def test_all_sweeps_do_not_choose_among_versions_of_a_plugin(tmp_path):
    def with_gain(gain, seeds):
        methods = {"forward": lambda self, z: gain * z, "derivative": lambda self, z, a: gain + 0 * z}
        bpexp.activation("own")(type("Own", (), methods))
        return sweep(tmp_path, "activation=own,relu", "epochs=2", f"seed={seeds}")

    first = with_gain(1, "0,1")
    old = list(first.latest_runs.query("activation == 'own'").id)
    second = with_gain(0.01, "0,1")
    assert set(second.select(all=True).latest_runs.id) == set(second.latest_runs.id)
    assert second.ensemble(old[0]) == old
    assert set(with_gain(1, "0").select(all=True).latest_runs.id) == set(first.latest_runs.id)
