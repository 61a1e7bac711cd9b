"""The report on studies that are trained for real."""

import contextlib
import csv
import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import bpexp
from bpexp.analysis.commands import typed
from bpexp.analysis.figures import DPI, FIGURES
from bpexp.analysis.methods import methods
from bpexp.analysis.plots import style
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.formulas import RULE_FORMULAS, SURROGATES
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.rules import RULES

LOSSES = "loss=squared_error,cross_entropy"
FILES = ["=1+1.csv", "<img src=x onerror=alert(1)>.csv", "$a_{b$ 好瓜.csv"]
CLASSES = ["_low $x^$", "<b>猫</b>"]


def sweep(folder, *overrides, **keywords):
    return bpexp.sweep("report=false", "workers=1", f"out={folder}", *overrides, quiet=True, **keywords)


@pytest.fixture(scope="module")
def iris(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iris")
    return sweep(folder, "depth=1,2", LOSSES, "lr=0.3,1,3", "seed=range(4)", "epochs=20")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Two features, unbalanced classes, and names that are markup, TeX or a formula somewhere."""
    folder = tmp_path_factory.mktemp("awkward") / "a<b> $c_d$=猫"
    folder.mkdir()
    with contextlib.chdir(folder):
        for seed, name in enumerate(FILES):
            x = np.random.default_rng(seed).normal(size=(80, 2))
            labels = np.where(x[:, 0] > 0.6, *CLASSES)
            pd.DataFrame({"$x^$": x[:, 0], "宽 <i>": x[:, 1], "y": labels}).to_csv(name, index=False)
        paths = ",".join(f"'{name}'" for name in FILES)
        study = sweep(folder / "study", "data=file", f"data.path={paths}", "seed=0,1", "epochs=5", "lr=3")
        study.report()
    return study


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_the_numbers_are_those_that_pandas_and_scipy_get_from_runs_csv(iris):
    runs = pd.read_csv(iris.path / "runs.csv").sort_values(
        ["val_accuracy", "val_loss"], ascending=[False, True]
    )
    scores = runs.groupby(["depth", "loss", "seed"])["test_accuracy"].first()
    comparison = iris.compare()
    table = comparison.table.set_index(["depth", "loss"]).sort_index()
    np.testing.assert_allclose(table["test_accuracy"], scores.groupby(["depth", "loss"]).mean())
    np.testing.assert_allclose(table["test_accuracy_sd"], scores.groupby(["depth", "loss"]).std(), atol=1e-12)
    row = comparison.differences.query("depth == 2 and measure == 'test_accuracy'").iloc[0]
    gaps = scores[2, "cross_entropy"] - scores[2, "squared_error"]
    interval = stats.t.interval(0.95, 3, gaps.mean(), gaps.std() * (1 / 4 + 30 / 90) ** 0.5)
    assert (row["low"], row["high"]) == pytest.approx(interval)


def test_the_figure_shows_the_tables_means(iris):
    means = [line for line in iris.plot("scores").axes[0].lines if line.get_gid() == "means"]
    table = iris.compare().table
    for line, loss in zip(means, ["squared_error", "cross_entropy"], strict=True):
        np.testing.assert_allclose(line.get_ydata(), 100 * table["test_accuracy"][table["loss"] == loss])


def test_plotting_leaves_matplotlibs_settings_alone(iris):
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "backend": "agg"}):
        before = dict(mpl.rcParams)
        assert "depth=2" in texts(iris.plot("gradient_by_layer", "depth"))
        assert dict(mpl.rcParams) == before


@pytest.mark.parametrize(
    ("name", "reason"), [("score", "Did you mean"), ("decision_boundaries", "two features")]
)
def test_a_figure_that_cannot_be_drawn_is_refused(iris, name, reason):
    with pytest.raises(bpexp.InputError, match=reason):
        iris.plot(name)


def test_a_new_report_drops_stale_figures_and_keeps_the_users_files(tmp_path):
    report = tmp_path / "report"
    sweep(tmp_path, "data=xor", LOSSES, "lr=0,1", "epochs=3").report()
    own = {"index.html", "table.csv", "table.tex", "differences.csv", "methods.txt"}
    assert {file.name for file in report.iterdir()} == own | {
        f"{n}.{s}" for n in FIGURES.keys() - {"gradient_history", "speed"} for s in ("pdf", "png")
    }
    (report / "mine.png").write_text("mine")
    comparison = sweep(tmp_path, "output=linear", "loss=squared_error", "lr=1e6", "epochs=5").report()
    assert "Every run diverged" in comparison.verdict
    assert {file.name for file in report.iterdir()} == own | {"mine.png"}


def test_the_command_that_extends_the_grid_does(tmp_path):
    study = sweep(tmp_path / "my study", LOSSES, "lr=0.01,0.03", "epochs=20")
    (command,) = [
        line for line in study.compare().verdict.splitlines() if line.startswith("bpexp") and "0.3" in line
    ]
    extended = bpexp.sweep(*shlex.split(command)[2:], quiet=True)
    assert extended.path == study.path
    assert sorted(extended.runs["lr"]) == sorted([0.01, 0.03, 0.1, 0.3] * 2)


def test_shared_files_hold_the_path_as_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = sweep("study", LOSSES, "lr=0.01,0.03", "epochs=20")
    assert f"out={study.path}" in study.report().verdict
    page = (study.path / "report" / "index.html").read_text("utf-8")
    assert re.search(r"To extend the grid:<pre>[^<]* out=study ", page)
    assert not [file for file in (study.path / "report").iterdir() if bytes(tmp_path) in file.read_bytes()]


def test_a_report_needs_no_torch(iris):
    script = (
        "import sys; from bpexp.cli.report import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, iris.path], check=True, capture_output=True)


def training_methods(study):
    return "\n".join(
        next(part for part in methods(study.compare().findings) if part.title == "Training").lines
    )


def test_methods_says_what_each_rule_does_and_what_was_checked(tmp_path):
    text = training_methods(sweep(tmp_path, "rule=feedback_alignment,direct_feedback", "epochs=1"))
    assert all(part in text for part in ("(Bˡᵀ δˡ⁺¹)", "(Bˡᵀ δᴸ)"))
    assert text.count("output layer only") == text.count("autograd") == 2
    assert not any(word in text for word in ("backprop", "surrogate", "plug-in"))
    text = training_methods(sweep(tmp_path, "activation=[tanh,threshold]", "depth=2", "epochs=1"))
    assert all(part in text for part in ("(Wˡ⁺¹ᵀ δˡ⁺¹)", "in every layer", "threshold has a surrogate"))


def test_methods_claims_no_formula_or_full_check_for_a_plug_in(tmp_path, monkeypatch):
    class Signs:
        approximate = True

        def send_back(self, W, delta, feedback):
            return W.sign().mT @ delta

    monkeypatch.setitem(RULES, "signs", None)  # so that both entries go when the test ends
    monkeypatch.setitem(PLUGINS, ("rule", "signs"), None)
    bpexp.rule("signs")(Signs)
    text = training_methods(sweep(tmp_path, "rule=signs", "epochs=1"))
    assert "The rule signs is a plug-in" in text
    assert not any(part in text for part in ("backprop", "⊙", "weights, in every layer"))


def test_the_formulas_keep_up_with_the_built_in_parts():
    rules = {name: rule.approximate for name, rule in RULES.items() if ("rule", name) not in PLUGINS}
    assert rules == {name: name != "backprop" for name in RULE_FORMULAS}
    surrogates = {name for name, part in ACTIVATIONS.items() if part.surrogate}
    assert surrogates - {name for _, name in PLUGINS} == set(SURROGATES)


@pytest.mark.parametrize("draw", range(4))
def test_skewed_noise_is_at_chance_against_each_seeds_own_baseline(tmp_path, draw):
    generator = np.random.default_rng(draw)
    data = generator.normal(size=(150, 3)), generator.lognormal(0, 1, 150)
    study = sweep(tmp_path, "depth=0,1", "seed=range(5)", "epochs=20", "lr=0.01,0.1", data=data)
    comparison = study.compare()
    assert "No better than chance: every setting." in comparison.verdict
    baselines = study.runs.groupby("seed")[["val_baseline_rmse", "test_baseline_rmse"]].first()
    assert comparison.table["baseline"][0] == pytest.approx(baselines["test_baseline_rmse"].mean())
    (task,) = comparison.findings.grid.tasks
    assert all(level <= baselines["val_baseline_rmse"][seed] for seed, level in task.levels.items())


def test_a_regressions_colours_have_a_bar_and_ignore_an_outlier(tmp_path):
    x = np.random.default_rng(0).uniform(size=(200, 2))
    y = np.append(x[:-1, 0], 1000)
    plane, bar = sweep(tmp_path, "epochs=1", "lr=0.01", data=(x, y)).plot("decision_boundaries").axes
    assert bar.get_ylim() == plane.images[0].get_clim() == pytest.approx((0, 1), abs=0.05)


def test_a_run_that_a_setting_does_not_affect_serves_each_of_its_values(tmp_path):
    study = sweep(tmp_path, "optimizer=sgd,momentum", "momentum=0.5,0.9", "seed=0,1", "epochs=10")
    assert len(study.runs) == 6
    assert study.compare("optimizer").table["seeds"].tolist() == [2] * 4
    outcomes = study.compare("momentum").differences.groupby("optimizer")["outcome"].first()
    assert "no effect" in outcomes["sgd"]
    assert "no effect" not in outcomes["momentum"]


def test_a_regression_is_tuned_for_low_rmse_against_the_mean(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 3))
    y = 1000 * x[:, 0] + 5000
    overrides = [
        "activation=identity",
        "weight_decay=0,10",
        "lr=0.003,0.03,1e6",
        "seed=range(4)",
        "epochs=20",
    ]
    comparison = sweep(tmp_path, *overrides, data=(x, y)).compare()
    learner, crushed = comparison.table.itertuples()
    assert (learner.lr, learner.diverged) == (0.03, 4)
    assert learner.test_rmse < 10
    assert [learner.baseline, crushed.test_rmse] == pytest.approx([y.std()] * 2, rel=0.1)
    assert "weight_decay=0 is ahead by" in comparison.verdict
    assert "No better than chance: weight_decay=10." in comparison.verdict


def test_names_stay_text_in_the_tables(awkward):
    with (awkward.path / "report" / "table.csv").open(encoding="utf-8") as file:
        assert [row["data.path"] for row in csv.DictReader(file)] == ["'=1+1.csv", *FILES[1:]]
    latex = (awkward.path / "report" / "table.tex").read_text("utf-8")
    assert r"\$a\_\{b\$ 好瓜.csv &" in latex
    assert r"\textless{}img src=x onerror=alert(1)\textgreater{}.csv &" in latex
    assert all(word in str(awkward.compare()) for name in FILES for word in name.split())


def test_names_stay_text_in_the_figures(awkward):
    figure = awkward.plot("decision_boundaries")
    assert {"$x^$", CLASSES[0]} <= set(texts(figure))
    figure.savefig(
        os.devnull, format="svg"
    )  # as a user would, outside our settings; parsed as TeX, these raise


def test_without_a_chinese_font_letters_become_codes_and_nothing_warns(awkward, monkeypatch, caplog):
    monkeypatch.setattr(style, "CJK_FONTS", ("No Such Font",))
    figure = awkward.plot("decision_boundaries")
    assert r"<b>\u732b</b>" in texts(figure)
    figure.savefig(os.devnull, format="png")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


PROBE = """<!doctype html><meta charset="utf-8"><iframe src="index.html" width="400"></iframe><script>
onload = () => { const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  document.body.textContent = JSON.stringify({
    images: all("img").map((image) => image.naturalWidth),
    pixels: all("img").map((image) => image.width / image.naturalWidth),
    names: all("tbody td:first-child").map((cell) => cell.textContent),
    command: page.querySelector("pre.command").textContent,
    injected: all("script, b, i, [onerror]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth }); };
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_stands_alone_in_a_browser(awkward, tmp_path):
    shutil.copy(awkward.path / "report" / "index.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE, "utf-8")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["allow-file-access-from-files", "dump-dom"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert len(seen["images"]) == 4
    assert min(seen["images"]) > 500
    assert min(seen["pixels"]) * DPI * 8 / 72 > 9.5  # of the figures' 8-point text, on this narrow screen
    assert (seen["names"], seen["command"]) == (FILES, typed(awkward.latest))
    assert (seen["injected"], seen["overflow"]) == (0, 0)
