"""Each page's Python blocks and `bpexp` commands run, in their order, in a folder of their own.

Sweeps are cut down to two epochs and two seeds. A page's blocks that register a plug-in are its mine.py.
"""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bpexp
from bpexp.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
TESTED_ELSEWHERE = {
    "tutorial.md": "test_tutorial.py, in full",
    "studies.md": "tests/analysis/test_studies.py",
    "papers.md": "tests/analysis/test_studies.py",
    "gallery.md": "tests/examples",
    "cluster.md": "tests/resilience/test_cluster.py",
}
PAGES = [
    ROOT / "README.md",
    *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name not in TESTED_ELSEWHERE),
]
NEEDS_MORE = ("board", "device=cuda", "hydra/sweeper=optuna")  # a browser, a GPU, another package
PRELUDE = """
import torch, bpexp
x, x_val, x_test = torch.randn(3, 60, 4, generator=torch.Generator().manual_seed(0))
y, y_val, y_test = (rows[:, :3].argmax(1) for rows in (x, x_val, x_test))
net = bpexp.Network([4, 5, 3])
"""
USES_A_STUDY = re.compile(r'bpexp (report|predict) study|load\("study"|"study/')


def blocks(page):
    """List the page's blocks. One that only quotes the source is marked "py", and is left out."""
    return re.findall(r"^```(python|sh|yaml)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if words[:1] == ["bpexp"] and not set(words) & set(NEEDS_MORE):
            yield words[1:]


def shortened(words):
    if words[0] not in ("sweep", "train") or "--cfg" in words:
        return words
    kept = [word for word in words if not word.startswith(("epochs=", "seed=", "width="))]
    return [*kept, "epochs=2", "report=false", *(["seed=0,1"] if words[0] == "sweep" else [])]


def write_files(page):
    """Make the files that the pages speak of."""
    random = np.random.default_rng(0)
    kinds = np.arange(90) % 3
    table = pd.DataFrame(
        {"bill": random.normal(kinds), "mass": random.normal(-kinds), "flipper": random.normal(kinds)}
    )
    table.assign(species=np.array(["Adelie", "Gentoo", "Chinstrap"])[kinds]).to_csv(
        "penguins.csv", index=False
    )
    table[:5].to_csv("new_penguins.csv", index=False)
    definitions = [
        code for language, code in blocks(page) if language == "python" and re.search("^(@|def )", code, re.M)
    ]
    Path("mine.py").write_text("\n".join(["import torch", "import bpexp", *definitions]), "utf-8")
    Path("submissions").mkdir()
    shutil.copy("mine.py", "submissions/ada.py")
    shutil.copytree(ROOT / "examples", "examples")


def write_study():
    data = ["data=file", "data.path=penguins.csv", "data.target=species", "metrics=[ece]"]
    bpexp.sweep(
        *data, "depth=1,2", "loss=cross_entropy,squared_error", "epochs=3", "seed=0,1", "report=false"
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(page)
    names = {"__name__": "__main__"}
    exec(PRELUDE, names)
    for language, block in blocks(page):
        if USES_A_STUDY.search(block) and not Path("study").exists():
            write_study()
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "yaml":
            Path("mine/experiment").mkdir(parents=True, exist_ok=True)
            Path("mine/experiment/wide.yaml").write_text(block, "utf-8")
        else:
            for words in commands(block):
                is_mistaken = "--backward" in words  # the manual's backward pass has a mistake to find
                assert main(shortened(words)) == (1 if is_mistaken else 0), words
