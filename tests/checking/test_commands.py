import csv
import json
import re
import subprocess
import sys

import pytest

from bpexp.backprop.activations import ACTIVATIONS, Sigmoid
from bpexp.backprop.architectures import MODELS
from bpexp.backprop.inits import INITS
from bpexp.backprop.layers import NORMS
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES
from bpexp.cli.main import main

SILU = """
import torch
import bpexp

@bpexp.activation("silu")
class SiLU:
    def forward(self, z):
        return z * torch.sigmoid(z)

    def derivative(self, z, a):
        return {}
"""
BACKWARD = """
import torch

def backward(weights, biases, x, y):
    a = [x]
    for W, b in zip(weights, biases):
        a.append(torch.sigmoid(a[-1] @ W.T + b))
    deltas = [a[-1] - y]
    for W, below in zip(weights[:0:-1], a[-2:0:-1]):
        deltas.insert(0, deltas[0] @ W * below * (1 - below))
    return [d.T @ i / len(x) for d, i in zip(deltas, a)], [d.mean(0) for d in deltas]

def summed(weights, biases, x, y):
    return [[g * len(x) for g in part] for part in backward(weights, biases, x, y)]

def forgetful(weights, biases, x, y):
    return backward(weights, [0 * b for b in biases], x, y)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*argv):
        status, printed = main(list(argv)), capsys.readouterr()
        return status, printed.out + printed.err

    return command


def test_without_overrides_everything_registered_is_checked(run, tmp_path):
    (tmp_path / "mine.py").write_text(SILU.format("a + torch.sigmoid(z) * (1 - a)"))
    status, text = run("check", "plugins=[mine.py]", "--json", "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert (status, report["passed"]) == (0, True)
    assert "activation=silu" in text
    assert "surrogate" in text
    for registry in (ACTIVATIONS, OUTPUTS, LOSSES, OPTIMIZERS, SCHEDULES, RULES, INITS, MODELS):
        assert set(registry) <= {check["settings"][registry.kind] for check in report["checks"]}
    assert set(NORMS) <= {check["settings"]["norm"] for check in report["checks"]}
    for check in report["checks"]:
        assert check["error"] <= 1e-9
        assert [steps["engine"] for steps in check["steps"]] == ["native", "torch"]
        assert all(any(each["status"] == "agrees" for each in steps["tensors"]) for steps in check["steps"])
    assert {path.name for path in tmp_path.iterdir()} == {"mine.py", "out.json"}


def test_comma_lists_check_every_combination_once(run):
    status, text = run("check", "depth=1,2", "optimizer=sgd,momentum", "momentum=0.5,0.9")
    assert status == 0
    assert "depth=2 optimizer=momentum momentum=0.5" in text
    assert "PASSED: all 6 networks" in text


def test_regression_on_a_file_with_a_gap(run, tmp_path):
    rows = [f"{i * 0.37},{'' if i % 9 == 0 else i * i % 7},{i * 13.7 + 1000}" for i in range(40)]
    (tmp_path / "table.csv").write_text("\n".join(["a,b,price", *rows]))
    status, text = run("check", "data=file", "data.path=table.csv", "data.target=price")
    assert status == 0
    assert "linear output, squared_error" in text


def test_a_wrong_derivative_fails_the_check(run, tmp_path):
    (tmp_path / "mine.py").write_text(SILU.format("torch.sigmoid(z)"))
    status, text = run("check", "plugins=[mine.py]", "activation=silu")
    assert status == 1
    assert "activation 'silu' has a wrong derivative" in text
    assert "BP2" in text


def test_a_backward_from_a_file(run, tmp_path):
    (tmp_path / "mine.py").write_text(BACKWARD)
    assert run("check", "--backward", "mine.py", "depth=0,3")[0] == 0
    assert "without biases" in run("check", "--backward", "mine.py:forgetful")[1]
    status, text = run("check", "depth=2", "--backward", "mine.py:summed", "--json", "out.json")
    (check,) = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert status == 1
    assert "16.000 times too large" in text
    assert (check["passed"], check["diagnosis"]["mistakes"]) == (False, ["sum_for_mean"])


def test_one_output_unit(run, tmp_path):
    (tmp_path / "one.py").write_text(BACKWARD.replace("a[-1] - y]", "(a[-1].view(-1) - y[:, 0])[:, None]]"))
    status, text = run("check", "--backward", "one.py")
    assert (status, "--one-output" in text) == (2, True)
    status, text = run("check", "--backward", "one.py", "--one-output")
    assert (status, text[:5]) == (0, "4-8-1")


def test_a_class_is_graded_and_each_mishap_costs_one_row(run, tmp_path):
    files = {
        "right": BACKWARD + "print('noise')",
        "patches": "import torch; torch.Tensor.mean = torch.Tensor.amax" + BACKWARD,
        "loops": "def backward(*_):\n    while True: pass",
        "crashes": "import os\nos._exit(7)",
        "asks": "input('Your name? ')",
        "=1+1": BACKWARD,
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    sources = [*(f"{name}.py" for name in files), "right.py:summed", "right.py:forgetful"]
    flags = "--csv", "marks.csv", "--timeout", "3", "--accept", "sum"
    status, text = run("check", "--backward", *sources[:2], "--backward", *sources[2:], "depth=2", *flags)
    with (tmp_path / "marks.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    assert (status, text.splitlines()[-1], "noise" in text) == (1, "3 of 8 passed", False)
    assert [row["file"] for row in rows] == [source.replace("=", "'=") for source in sources]
    assert [number for number, row in enumerate(rows) if row["passed"] == "True"] == [0, 5, 6]
    expected = "", "", "took over 3 s", "status 7", "EOFError", "", "Conventions: sum", "bias=false"
    assert all(words in row["diagnosis"] for words, row in zip(expected, rows, strict=True))


def test_patterns_are_expanded_where_no_shell_did(run, tmp_path):
    (tmp_path / "subs").mkdir()
    for name in ("ann", "bo[1]", "bo1"):
        (tmp_path / "subs" / f"{name}.py").write_text(BACKWARD if name != "bo1" else "")
    status, text = run("check", "--backward", "subs/*.py", "hidden=[3]")
    assert (status, text.splitlines()[-1]) == (1, "2 of 3 passed")
    assert "16.000 times too large" in run("check", "--backward", "subs/a*.py:summed")[1]
    assert run("check", "--backward", "subs/bo[1].py")[0] == 0
    assert run("check", "--backward", "subs/z*.py")[0] == 2


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["check", "dpeth=2"], "depth"),
        (["check", "output=linear", "loss=cross_entropy"], "logarithm"),
        (["check", "--backward", "absent.py"], "doesn't exist"),
        (["check", "--backward", "empty.py"], "has no function backward"),
        (["check", "--backward", "raises.py"], "ZeroDivisionError.*\n.*raises.py, line 2"),
        (["check", "--backward", "typo.py"], "SyntaxError"),
        (["check", "--json", "absent/out.json"], "folder that exists"),
        (["check", "plugins=[broken.py]", "activation=silu"], "must return a tensor"),
        (["check", "--csv", "marks.csv"], "add --backward"),
        (["check", "--backward", "empty.py", "--csv", "raises.py"], "would write over raises.py"),
        (["check", "--backward", "empty.py", "absent.py"], "absent.py doesn't exist"),
        (["check", "--backward", "empty.py", "--accept", "summ"], "Did you mean 'sum'"),
        (["check", "--backward", "empty.py", "--timeout", "-1"], "number of seconds"),
        (["explain", "depth=1,2"], "one value"),
        (["explain", "--preset", "mazur", "depth=3"], "takes no depth"),
    ],
)
def test_bad_input_exits_with_2(run, tmp_path, argv, message):
    files = {"empty": "", "raises": "\n1 / 0", "typo": "def f(:", "broken": SILU.format("None")}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    status, text = run(*argv)
    assert status == 2
    assert re.search(message, text)


def test_help_needs_no_torch():
    script = """
import contextlib, sys
from bpexp.cli.main import main
for command in ("check", "explain"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def results(text, title):
    """The last two columns, by hand and by torch, of the sections with this title."""
    sections = [section.splitlines()[2:] for section in text.split("\n\n") if section.startswith(title)]
    rows = [line.split()[-2:] for lines in sections for line in lines if "more" not in line]
    return [float(row[0]) for row in rows], [float(row[1]) for row in rows]


def test_explain_reproduces_mazurs_example(run):
    status, text = run("explain", "--preset", "mazur")
    assert status == 0
    assert "C = 0.298371109" in text
    first, second = (results(text, f"Update, layer {layer}:  W")[0] for layer in (1, 2))
    assert first == pytest.approx([0.149780716, 0.19956143, 0.24975114, 0.29950229], abs=5e-9)
    assert second == pytest.approx([0.35891648, 0.408666186, 0.511301270, 0.561370121], abs=5e-9)


def test_explain_says_which_tensor_an_optimizer_updates(run):
    _, text = run("explain", "optimizer=adam")
    assert all(text.count(f"Update, layer 2:  {name} by adam") == 1 for name in "Wb")


@pytest.mark.parametrize(
    ("overrides", "heading"),
    [
        ("", "4-2-3, sigmoid, sigmoid output, cross_entropy, 1 row"),
        ("hidden=[3,5] output=softmax loss=squared_error batch_size=4 dropout=0.3", "4-3-5-3"),
        ("data=digits activation=threshold optimizer=adam weight_decay=0.1", "64-2-10"),
        ("depth=0", "4-3,"),
        (
            "depth=3 norm=layer residual=true clip=0.1 warmup=2 label_smoothing=0.1",
            "layer norm, residual links",
        ),
        ("depth=2 norm=batch bias=false parametrization=mup lr_scales=[1,2,3]", "batch norm, no biases"),
    ],
)
def test_explain_shows_torchs_value_beside_each(run, overrides, heading):
    status, text = run("explain", *overrides.split())
    assert status == 0
    assert heading in text
    for title in ("BP", "Update"):
        by_hand, by_torch = results(text, title)
        assert any(by_hand)
        assert by_hand == pytest.approx(by_torch, rel=1e-7)


def test_explain_prints_what_the_core_computed(run):
    class Broken(Sigmoid):
        def derivative(self, z, a):
            return 2 * super().derivative(z, a)

    ACTIVATIONS["sigmoid"] = Broken
    status, text = run("explain")
    by_hand, by_torch = results(text, "BP2")
    assert status == 1
    assert by_hand == pytest.approx([2 * value for value in by_torch], rel=1e-7)
