"""Every command that a verdict suggests is accepted, and does what its sentence says."""

import itertools
import random
import shlex
import shutil

import numpy as np
import pytest

import bpexp
from bpexp.cli.main import main

QUICK = ["report=false", "check=false", "diagnostics_every=0", "workers=1"]
PLUGINS = """
import bpexp

@bpexp.activation("advised")
class Advised:
    gain: float = 1.0

    def forward(self, z):
        return self.gain * z.tanh()

    def derivative(self, z, a):
        return self.gain * (1 - z.tanh() ** 2)
"""
EXPERIMENT = """# @package _global_
epochs: 210
lr: 0.01
arms: {low: {init_scale: 0.5}, high: {init_scale: 1}}
hydra: {sweeper: {params: {activation: tanh, weight_decay: "0,0.01", warmup: "0,1"}}}
"""
SUBJECTS = [
    "loss=squared_error,cross_entropy",
    "arms={a:{lr:0.1},b:{lr:0.3,activation:tanh}}",
    "arms={a:{epochs:2},b:{epochs:4}}",
    "arms={a:{init:he},b:{optimizer:momentum}} weight_decay=0,0.01 warmup=0,1",
    "experiment=mine --config-dir .",
    "plugins=advised.py activation=advised advised.gain=1,2 init=he,fan_in",
    "width=[4,2],[3] optimizer=sgd,momentum momentum=0.5,0.9",
    "output=linear loss=squared_error lr=1e6 init=he,fan_in",
    "hydra/launcher=basic init=he,fan_in",
    "data.folds=3 init=he,fan_in lr=auto",
]


def random_sweep(number):
    draw = random.Random(number)
    subject = SUBJECTS[number % len(SUBJECTS)]
    arguments = subject.split()
    if "lr" not in subject and "experiment" not in subject:
        arguments += draw.choice([[], ["lr=0.01,0.03"], ["lr=auto"] * ("hydra" not in subject)])
    if "epochs" not in subject and "experiment" not in subject:
        arguments.append(f"epochs={draw.randint(3, 6)}")
    return [*arguments, draw.choice(["seed=0", "seed=0,1"])]


def suggestions(text):
    for sentence, command in itertools.pairwise(line.strip() for line in text.splitlines()):
        if command.startswith("bpexp"):
            yield sentence.rpartition(". ")[2], command


def check(purpose, before, after):
    old, new = before.latest_runs, after.latest_runs
    if purpose == "To train that alone:":
        assert set(new["id"]) == {before.best()}
        return
    assert len(after.compare().table) >= len(before.compare().table)
    if purpose == "To tune it:":
        assert after.compare().findings.grid.rates
    elif purpose in ("To extend the grid:", "To widen the grid:"):
        assert set(old["id"]) < set(new["id"]) and set(old["lr"]) < set(new["lr"])
    elif purpose == "To try lower:":
        assert new["lr"].max() < old["lr"].min()
    elif purpose.startswith("To train on"):
        assert new["epochs"].min() > old["epochs"].max() and after.latest.search["budgets"]
    elif purpose.startswith("To train for"):
        assert (
            purpose == f"To train for {new['epochs'].min():,} epochs:"
            and new["epochs"].min() > old["epochs"].max()
        )
    elif purpose == "For a verdict:":
        assert after.compare().differences["seeds"].max() >= 10 or set(new["status"]) == {"diverged"}
    elif purpose == "To even them out:":
        assert (new.drop_duplicates("seed")["seed"] % 3).value_counts().tolist() == [1, 1, 1]
    elif purpose == "To settle it on fresh ones:":
        assert not set(old["seed"]) & set(new["seed"])
    else:
        pytest.fail(f"nothing checks {purpose!r}")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    (tmp_path / "advised.py").write_text(PLUGINS, "utf-8")
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(EXPERIMENT, "utf-8")
    return tmp_path


@pytest.mark.parametrize("number", range(len(SUBJECTS)))
def test_each_suggested_command_does_what_it_says(folder, number):
    assert main(["sweep", *random_sweep(number), *QUICK, "out=my study"]) == 0
    shutil.copytree("my study", "before")
    suggested = list(suggestions(bpexp.load("my study").compare().verdict))
    assert suggested
    for purpose, command in suggested:
        assert main(shlex.split(command)[1:]) == 0, command
        check(purpose, bpexp.load("before"), bpexp.load("my study"))


def test_a_sweep_on_arrays_is_advised_in_python(folder):
    x, x_test = np.random.default_rng(0).normal(size=(2, 60, 3))
    names = {"bpexp": bpexp, "x": x, "y": x[:, 0] > 0, "x_test": x_test, "y_test": x_test[:, 0] > 0}
    grid = ["init=he,fan_in", "warmup=0,1", "lr=0.01,0.03", "epochs=201", "seed=0,1", "out=study"]
    before = bpexp.sweep(*grid, *QUICK, data=(x, names["y"]), test=(x_test, names["y_test"]), quiet=True)
    suggested = list(suggestions(before.compare().verdict))
    assert len(suggested) > 1
    for purpose, call in suggested:
        check(purpose, before, eval(call, names))


def test_a_selection_gets_no_command_that_would_train_something_else(folder):
    study = bpexp.sweep("init=he,fan_in", "lr=0.01,0.03", "epochs=3", *QUICK, quiet=True)
    assert list(suggestions(study.compare().verdict))
    assert not list(suggestions(study.select(where={"lr": 0.01}).compare().verdict))


def test_an_unfinished_train_says_so_and_its_command_finishes_it(folder, capsys):
    assert main(["train", "data=digits", "epochs=8", "lr=0.3", *QUICK]) == 0
    printed = capsys.readouterr().out
    short = bpexp.load("study").latest_runs["test_accuracy"].item()
    assert "It looks unfinished" in printed
    ((_, command),) = suggestions(printed)
    assert main(shlex.split(command)[1:]) == 0
    assert "unfinished" not in capsys.readouterr().out
    assert bpexp.load("study").latest_runs["test_accuracy"].item() > max(short, 0.95)
