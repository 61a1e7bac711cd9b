"""A copy of bpexp gains a key, an optimizer and a layer, each in the one or two files that it should take."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "resilience" / "fixtures" / "format-1"

OPTIMIZER = """
@OPTIMIZERS.add("adagrad")
class Adagrad(Optimizer):
    softness: float = setting(1e-6, POSITIVE, "added to the root of the summed squares")
    memories, adaptive = ("squares",), True

    def update(self, w, g, lr, s):
        s = s + g * g
        return w - lr * g / (s.sqrt() + self.softness), s
"""
LAYER = """
@NORMS.add("centred")
class Centred(Norm):
    def parameters(self, units):
        return {"offset": 0.0}

    def forward(self, p, z):
        return z - z.mean(UNITS, keepdim=True) + p.offset, None

    def backward(self, p, saved, e):
        return e - e.mean(UNITS, keepdim=True), {"offset": e.sum(ROWS, keepdim=True)}
"""
REFERENCES = """
OPTIMIZERS["adagrad"] = lambda s: ("Adagrad", {"eps": s["softness"]})


class Centring(nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.offset = nn.Parameter(offset.flatten().clone())

    def forward(self, z):
        return z - z.mean(-1, keepdim=True) + self.offset


class Centred(Norm):
    axis = UNITS

    def forward(self, p, a):
        return p.offset + a - a.mean(UNITS, keepdim=True)

    def module(self, p):
        return Centring(p["offset"])


LAYERS[layers.Centred] = Centred
"""
KEY = '    novelty: float = setting(0.5, FRACTION, "a key of a later release")\n'

BEFORE = "report=false dtype=float64 width=3 epochs=4 optimizer=sgd,adam norm=none,layer clip=1"
SCRIPT = f"""
import bpexp, torch
from bpexp.cli.main import main

new = "optimizer=adagrad softness=0.001,0.1 norm=centred depth=2 width=3 lr=0.3".split()
assert main(["check", *new]) == 0
study = bpexp.sweep(*new, "epochs=30", "out=new", "report=false")
x, net = torch.randn(5, 4), study.network()
assert torch.allclose(net(x), net.to_torch()(x), atol=1e-6)
bpexp.sweep(*"{BEFORE} novelty=0.5,0.25 out=current".split())
bpexp.load("released").runs.to_csv("released.csv")
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    import bpexp

    folder = tmp_path_factory.mktemp("extended")
    for name in ("bpexp", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / name, folder / name)
    for file, text in (
        ("backprop/optimizers", OPTIMIZER),
        ("backprop/layers", LAYER),
        ("training/torch_reference", REFERENCES),
    ):
        with (folder / "bpexp" / f"{file}.py").open("a", encoding="utf-8") as source:
            source.write(text)
    keys, before = folder / "bpexp" / "config" / "keys.py", "    seed: int = setting("
    keys.write_text(keys.read_text("utf-8").replace(before, KEY + before), "utf-8")

    shutil.copytree(RELEASED, folder / "released")
    bpexp.sweep(*BEFORE.split(), f"out={folder / 'current'}", quiet=True).runs.to_csv(folder / "before.csv")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_a_new_optimizer_and_a_new_layer_are_checked_swept_and_stored(extended):
    runs = pd.read_csv(extended / "new" / "runs.csv")
    assert runs.softness.tolist() == [0.001, 0.1] and runs.val_loss.nunique() == 2
    assert runs.grad_error.max() < 1e-9 and runs.train_accuracy.min() > 0.6


def test_a_new_key_changes_no_stored_id(extended):
    before, after = pd.read_csv(extended / "before.csv"), pd.read_csv(extended / "current" / "runs.csv")
    assert len(after) == 8 and after.id[after.novelty == 0.5].tolist() == before.id.tolist()
    released = pd.read_csv(extended / "released.csv")
    assert released.id.tolist() == pd.read_csv(RELEASED / "runs.csv").id.tolist()
