"""A study that bpexp 0.1 stored, with runs that met its faults. Never regenerate it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bpexp
from bpexp.cli.main import main
from bpexp.study.format_1 import Flaw

COMMON = "width=2 epochs=2 diagnostics_every=0"
XOR, SHORT_BATCH, DIVERGED, COPIES = "r91954a8de041", "r707e2851ac8a", "r2014ce44f961", "ra2e5c3ccafd0"
MARKED = {XOR: Flaw.SCALING, SHORT_BATCH: Flaw.LAST_BATCH, DIVERGED: Flaw.UNDERFLOW}


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "fixtures", tmp_path / "copy"))
    return Path("flawed")


def flaws(rows):
    return rows.set_index("id").flaw.dropna().to_dict()


def test_flawed_runs_open_with_their_reasons(out):
    study = bpexp.load(out)
    assert len(study.runs) == 6 and flaws(study.runs) == MARKED
    assert len(study.curves(XOR, "val/loss")[XOR][0]) == 3
    assert set(study.select(all=True).latest_runs.id) == set(study.runs.id) - MARKED.keys()


def test_only_a_run_with_the_wrong_scaling_refuses_to_predict(out, capsys):
    study = bpexp.load(out)
    for use in (
        lambda: study.predict([[0, 1]], XOR),
        lambda: study.export("w", XOR),
        lambda: study.network(XOR),
    ):
        with pytest.raises(bpexp.InputError, match="scaled wrongly"):
            use()
    np.savetxt("new.csv", np.ones((2, 4)), delimiter=",")
    assert main(["predict", str(out), "new.csv", "--run", SHORT_BATCH]) == 0
    assert Flaw.LAST_BATCH in capsys.readouterr().err


@pytest.mark.parametrize(
    "sweep",
    [
        "data=xor",
        "batch_size=44,45",
        "plugins=[log_loss.py] loss=log_loss output=softmax activation=relu lr=0.1,1e3",
    ],
)
def test_a_flawed_run_is_trained_anew(out, train, sweep):
    study = train(f"{COMMON} {sweep}")
    assert not any(map(study.flaw, study.latest.run_ids))
    assert flaws(pd.read_csv(out / "runs.csv")) == flaws(study.runs) != {}
    assert json.loads((out / "study.json").read_text()) == {"bpexp_format": 3}
    assert study.entry("r15ece846cf61").plan.number == 3  # batch_size=45 is sound, and stays


def test_a_flaw_that_only_the_rows_show_is_marked_once_they_are_loaded(out, train):
    train(f"{COMMON} data=file data.path=copies.csv batch_size=full")
    assert flaws(pd.read_csv(out / "runs.csv")) == MARKED | {COPIES: Flaw.COPIES}


def test_new_runs_have_no_flaw_column(sweep):
    assert "flaw" not in sweep("data=xor batch_size=3 epochs=1").runs
