"""The ready-made studies, cut down by overrides as a user might, and the example script."""

import html
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import bpexp
from bpexp.analysis.figures import FIGURES
from bpexp.config.compose import compose_jobs
from bpexp.config.loader import CONF

ROOT = Path(__file__).parents[2]
NAMES = sorted(file.stem for file in (CONF / "experiment").glob("*.yaml"))
QUICK = "data=iris lr=0.3 epochs=20 seed=0,1"

# Each study's quick form, the key that it compares, its opening figure, and words of its first finding.
STUDIES = {
    "deep_networks": ("depth=2,4 lr=0.1 epochs=3 seed=0,1", "arm", "speed", "by arm"),
    "depth_vs_loss": (f"{QUICK} depth=1,2", "loss", "speed", "cross_entropy against squared_error"),
    "double_descent": ("width=2,4,12 epochs=3 seed=0,1", "width", "scores", "for width=12"),
    "edge_of_stability": ("lr=0.1,0.2 epochs=3 seed=0", "lr", "curve-sharpness", "2/η is 20"),
    "feedback_alignment": (f"{QUICK} depth=1", "rule", "learning_curves", "by rule"),
    "grokking": ("width=8 epochs=3 seed=0", "weight_decay", "curve-accuracy", "validation accuracy goes"),
    "hui_belkin": ("width=8 lr=0.01 epochs=3 seed=0", "arm", "scores", "Test ECE"),
    "learning_slowdown": (QUICK, "loss", "learning_curves", "cross_entropy against squared_error"),
    "lr_schedules": (f"{QUICK} lr=0.1,0.3 depth=1", "schedule", "rate_sensitivity", "by schedule"),
    "mnist1d": ("epochs=1 seed=0 data.train_size=200", "arm", "scores", "for cnn"),
    "nielsen_mnist": (f"{QUICK} depth=1,2", "depth", "gradient_by_layer", "% for depth=2"),
    "saturation": (
        "width=8 epochs=3 seed=0",
        "activation",
        "curve-activation_mean",
        "mean activation of layer",
    ),
    "vanishing_gradients": (
        f"{QUICK} depth=1,4 activation=sigmoid",
        "depth",
        "gradient_by_layer",
        "first layer",
    ),
}


def sweep(folder, *overrides):
    return bpexp.sweep(*overrides, "report=false", "workers=1", f"out={folder}", quiet=True)


@pytest.mark.parametrize("name", NAMES)
def test_each_studys_page_opens_with_its_own_result(tmp_path, monkeypatch, name):
    quick, key, figure, words = STUDIES[name]
    for stem, plot in FIGURES.items():  # draw only what the study asks for
        monkeypatch.setitem(FIGURES, stem, replace(plot, worthwhile=lambda _: False))
    overrides = {text.partition("=")[0]: text for text in quick.split()}
    study = sweep(tmp_path, f"experiment={name}", *overrides.values())
    assert set(study.runs["status"]) == {"done"}
    comparison = study.report()
    assert comparison.key == key
    assert "The experiment" not in comparison.verdict  # as in: asks for what these runs don't give

    page = html.unescape((tmp_path / "report" / "index.html").read_text("utf-8"))
    opening, _, rest = page.partition("<figure ")
    question = yaml.safe_load((CONF / "experiment" / f"{name}.yaml").read_bytes())["question"]
    assert f"<h1>{question}</h1>" in opening
    assert words in opening.partition("</h1>")[2]
    assert rest.startswith(f'id="{figure}"')
    manual = "".join((ROOT / "docs" / file).read_text("utf-8") for file in ("studies.md", "papers.md"))
    assert f"experiment={name}" in manual


def test_sharpness_settles_on_the_line_that_the_figure_draws(tmp_path):
    study = sweep(tmp_path, "experiment=edge_of_stability", "lr=0.2", "seed=0", "epochs=600", "width=16")
    lines = {line.get_gid(): line.get_ydata()[-1] for line in study.plot("sharpness").axes[0].lines}
    assert lines["edge"] == 10
    assert lines[None] == pytest.approx(10, rel=0.1)


def test_a_users_experiment_names_its_own_question_metric_and_curve(tmp_path):
    @bpexp.metric("watch")
    class Watch:
        def measure(self, run):
            first = run.net.weights[0]
            return {"weight_norm": float(first.norm()), "first_weights": first}

    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\nquestion: Does <decay> shrink?\nmetrics: [watch]\ncompare_by: weight_decay\n"
        "compare_metrics: [weight_norm, typo]\nplots: [weight_norm, first_weights]\n",
        "utf-8",
    )
    grid = ["experiment=mine", "init=he,fan_in", "weight_decay=0,0.1", "seed=range(5)", "epochs=10"]
    study = bpexp.sweep(*grid, f"out={tmp_path / 'study'}", config_dir=tmp_path, quiet=True)
    comparison = study.compare()
    assert comparison.table["weight_norm"].mean() == pytest.approx(study.runs["weight_norm"].mean())
    assert study.compare(metric="weight_norm").table["weight_norm"].notna().all()
    assert "weight_decay=0 is higher by" in comparison.verdict
    assert "asks for typo and first_weights, which" in comparison.verdict
    page = (study.path / "report" / "index.html").read_text("utf-8")
    assert "<h1>Does &lt;decay&gt; shrink?</h1>" in page and 'id="curve-weight_norm"' in page


def test_the_quickstart_has_ten_seeds():
    assert {job["seed"] for job in compose_jobs(["experiment=depth_vs_loss"])} == set(range(10))


def test_the_quickstart_takes_a_users_file(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    pd.DataFrame(x, columns=list("abc")).assign(kind=np.where(x[:, 0] > 0, "up", "down")).to_csv(
        tmp_path / "t.csv", index=False
    )
    data = ["data=file", f"data.path={tmp_path / 't.csv'}", "data.target=kind"]
    study = sweep(tmp_path / "study", "experiment=depth_vs_loss", *data, "epochs=10", "seed=0,1")
    table = study.compare().table
    assert len(table) == 8
    assert table["test_accuracy"].max() > 0.8


def test_saturated_outputs_slow_squared_error_down(tmp_path):
    study = sweep(
        tmp_path, "experiment=learning_slowdown", "init=normal", "lr=3", "epochs=10", "seed=range(6)"
    )
    assert study.compare().differences.set_index("measure")["winner"]["log2_epochs"] == "cross_entropy"


def test_the_example_script_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example_sweep.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "scripts" / "example_sweep.py"))
    assert "Speed of learning, momentum against sgd" in capsys.readouterr().out
    assert (tmp_path / "first_epochs.png").read_bytes().startswith(b"\x89PNG")
