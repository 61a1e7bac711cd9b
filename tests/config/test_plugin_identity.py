"""An edit never reuses a stale run, state is refused, and `fit` validates as a sweep does."""

import argparse
import dataclasses
import functools
import os
import pickle
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import bpexp
from bpexp.config.compose import compose_jobs
from bpexp.config.request import make_request
from bpexp.sweeps.cluster import pack

X = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(20) % 3


def run_id(overrides):
    return make_request(compose_jobs(overrides.split())).runs[0].id


@dataclasses.dataclass(slots=True)
class Knobs:
    value: int


HOLDERS = {
    "a Namespace": (lambda x: argparse.Namespace(value=x), lambda held: held.value),
    "an OmegaConf": (lambda x: OmegaConf.create({"a": {"value": x}}), lambda held: held.a.value),
    "slots": (Knobs, lambda held: held.value),
    "a partial": (lambda x: functools.partial(max, x, 0), lambda held: held()),
    "a cached function": (lambda x: functools.cache(lambda: x), lambda held: held()),
    "a bound method": (lambda x: {0: x}.get, lambda held: held(0)),
    "a module of torch": (lambda x: torch.nn.Softplus(x), lambda held: held.beta),
    "a pattern": (lambda x: re.compile(str(x)), lambda held: int(held.pattern)),
    "an array of objects": (lambda x: np.array([x, None]), lambda held: held[0]),
    "the environment": (lambda x: os.environ.update(LATE=str(x)), lambda held: int(os.environ["LATE"])),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_value_counts_wherever_it_is_held(holder, monkeypatch):
    monkeypatch.setenv("LATE", "0")
    hold, read = HOLDERS[holder]

    def id_with(epoch):  # so late that no sample shows it
        held = hold(epoch)

        @bpexp.schedule("late")
        class Late:
            def factor(self, epoch, epochs):
                return min(0.1 if epoch >= read(held) else 1.0 for _ in range(1))

        return run_id("schedule=late epochs=3")

    assert id_with(50_000) == id_with(50_000) != id_with(60_000)


def test_code_that_was_edited_after_it_ran_is_not_known_by_the_new_text(tmp_path):
    file = tmp_path / "mine.py"
    text = "import bpexp\n@bpexp.callback('c')\nclass C:\n def before_epoch(self, run): run.lr = {}\n"
    file.write_text(text.format(0.5))
    runpy.run_path(str(file))
    file.write_text(text.format(0.25))
    assert run_id("callback=c") != run_id(f"callback=c plugins=[{file}]")


def scaling(first):
    @bpexp.layer("scale")
    class Scale:
        def parameters(self, units):
            return {"gain": first(units)}

        def forward(self, p, z):
            return p.gain * z, z

        def backward(self, p, z, e):
            return p.gain * e, {"gain": (e * z).sum(-1, keepdim=True)}


def test_a_layer_is_known_at_the_runs_own_width():
    def ids(gain):
        scaling(lambda units: gain if units >= 32 else 1.0)
        return run_id("norm=scale width=8"), run_id("norm=scale width=32")

    (narrow, wide), (same, edited) = ids(1.0), ids(0.01)
    assert narrow == same and wide != edited


def test_a_layer_may_need_an_even_width(sweep):
    @bpexp.layer("swap")
    class Swap:
        def forward(self, p, z):
            return z.unflatten(-2, (2, -1)).flip(-3).flatten(-3, -2), None

        def backward(self, p, saved, e):
            return self.forward(p, e)[0], {}

    study = sweep("norm=swap width=6 epochs=1")
    assert study.runs.status[0] == "done" and len(study.predict([[5, 3, 1, 0]])) == 1


def test_a_longer_run_goes_on_from_a_shorter_one_under_a_plugin_schedule(tmp_path, capsys):
    bpexp.schedule("halving")(type("Halving", (), {"factor": lambda self, epoch, epochs: 0.5**epoch}))
    for epochs in (2, 4):
        bpexp.sweep("schedule=halving", f"epochs={epochs}", f"out={tmp_path}", "report=false")
    assert "go on from there" in capsys.readouterr().err


def count_on_self(self, closure):
    self.n = getattr(self, "n", 0) + 1


def count_on_the_class(self, closure):
    type(self).n = getattr(type(self), "n", 0) + 1


def count_in_a_list(self, closure):
    closure["list"][0] += 1


def count_in_a_tensor(self, closure):
    closure["tensor"].add_(1)


def count_in_an_iterator(self, closure):
    next(closure["iterator"])


def keep_a_history(self, closure):
    vars(self).setdefault("history", []).append(1)


@pytest.mark.parametrize(
    "count",
    [
        count_on_self,
        count_on_the_class,
        count_in_a_list,
        count_in_a_tensor,
        count_in_an_iterator,
        keep_a_history,
    ],
)
def test_state_is_refused_before_it_shows_in_any_result(count):
    closure = {"list": [0], "tensor": torch.zeros(()), "iterator": iter(range(1000))}

    @bpexp.optimizer("counting")
    class Counting:
        def update(self, w, g, lr):
            count(self, closure)
            return w - lr * g

    with pytest.raises(bpexp.InputError, match="keeps something between calls"):
        run_id("optimizer=counting")
    with pytest.raises(bpexp.InputError, match="keeps something between calls"):
        bpexp.fit(bpexp.Network([4, 3]), X, Y, optimizer="counting")


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_noise_from_elsewhere_is_refused_however_rarely_it_shows(draw):
    update = staticmethod(lambda w, g, lr: w if draw() < 1e-9 else w - lr * g)
    bpexp.optimizer("skipping")(type("Skipping", (), {"update": update}))
    with pytest.raises(bpexp.InputError, match="draw noise with torch"):
        run_id("optimizer=skipping")


def test_a_callback_that_keeps_something_on_itself_fails_its_run(sweep):
    @bpexp.callback("forgetful")
    class Forgetful:
        @functools.cached_property
        def constant(self):
            return 1

        def before_epoch(self, run):
            self.epoch = run.epoch + self.constant

    assert "sets self.epoch" in sweep("callback=forgetful epochs=2").runs.error[0]
    bpexp.callback("deaf")(type("Deaf", (), {"before_epoch": lambda self: None}))
    with pytest.raises(bpexp.InputError, match="must take one argument"):
        run_id("callback=deaf")


def test_fit_refuses_a_derivative_as_soon_as_it_is_wrong():
    knobs = argparse.Namespace(factor=1)

    @bpexp.activation("mine")
    class Mine:
        def forward(self, z):
            return z.tanh()

        def derivative(self, z, a):
            return knobs.factor * (1 - a * a)

    net = bpexp.Network([4, 5, 3], "mine")
    bpexp.fit(net, X, Y)
    trained = net.weights[0].clone()
    knobs.factor = 2
    with pytest.raises(bpexp.InputError, match="wrong derivative"):
        bpexp.fit(net, X, Y)
    assert torch.equal(net.weights[0], trained)


@pytest.fixture
def rate_from_a_file():
    @bpexp.callback("rate")
    class Rate:
        file: Path

        def before_epoch(self, run):
            run.lr = float(self.file.read_text())


def test_a_path_counts_by_the_files_content(sweep, tmp_path, rate_from_a_file):
    paths = [tmp_path / name for name in ("a", "b", "模型(1)")]
    for path, rate in zip(paths, ("0.5", "0.5", "0.125"), strict=True):
        path.write_text(rate)
    first, moved, other = (run_id(f"callback=rate rate.file={path}") for path in paths)
    paths[0].write_text("0.25")
    assert first == moved != other != run_id(f"callback=rate rate.file={paths[0]}") != first

    study = sweep(f"callback=rate rate.file={paths[1]},{paths[2]} epochs=2")
    assert bpexp.load(study.path).runs["rate.file"].tolist() == [str(path) for path in paths[1:]]
    assert study.runs.val_loss.tolist() == [
        sweep(f"lr={lr} epochs=2").runs.val_loss[0] for lr in (0.5, 0.125)
    ]
    for override, message in (("", "needs a file"), ("rate.file=missing", "doesn't exist")):
        with pytest.raises(bpexp.InputError, match=message):
            run_id(f"callback=rate {override}")


def test_the_file_travels_with_the_plugin(tmp_path, rate_from_a_file):
    (path := tmp_path / "rate.txt").write_text("0.5")
    request = make_request(compose_jobs(["callback=rate", f"rate.file={path}"]))
    sent = pack(request.plugins)
    path.unlink()
    (plugin,) = pickle.loads(sent)
    copy = plugin.instance(request.runs[0].config.values).file
    assert (copy.name, copy.read_text()) == ("rate.txt", "0.5")
