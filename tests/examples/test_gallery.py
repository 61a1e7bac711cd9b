import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from bpexp.cli.main import main
from bpexp.config.plugins.loading import load_plugins

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = sorted(path for path in ROOT.glob("examples/*.py") if path.stem != "plugins")


def test_the_gallery_has_every_example_with_its_figure():
    page = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    names = [script.stem for script in SCRIPTS]
    assert sorted(re.findall(r"^python examples/(\w+).py", page, re.M)) == names
    assert sorted(re.findall(r"\(figures/(\w+).png\)", page)) == names


def test_loading_the_examples_as_plugins_trains_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_plugins([script for script in SCRIPTS if "@bpexp." in script.read_text("utf-8")])
    assert not list(tmp_path.iterdir())


def test_the_command_takes_an_example_as_a_plugin(tmp_path):
    assert (
        main(["train", f"plugins=[{ROOT / 'examples' / 'sam.py'}]", "optimizer=sam", f"out={tmp_path}"]) == 0
    )


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_saves_its_figure(script, quick, tmp_path, monkeypatch, request):
    overrides = [*quick, "epochs=4", "seed=0", "check=false"]
    if script.stem == "lenet":
        folder = request.getfixturevalue("shared_data") / "mnist"
        overrides += [f"data.path={folder}", "data.train_size=1000", "lenet.channels=4", "epochs=1"]
    if script.stem in ("lottery_tickets", "swiglu", "schedule_free", "shampoo"):
        overrides += ["data=iris", "lr=0.01"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, *overrides])
    runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    assert plt.imread(f"studies/{script.stem}.png").std() > 0
