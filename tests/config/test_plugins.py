import sys

import pytest
import torch
from pytest import approx

import bpexp
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.plugins import PLUGINS
from bpexp.config.compose import compose_jobs
from bpexp.config.plugins.loading import load_plugins
from bpexp.config.request import make_request

TANH = """
import torch
import bpexp
GAIN = 1.0
LIMITS = {"z": (-500, torch.tensor(700))}
def squash(z):
    low, high = LIMITS["z"]
    return (GAIN * z).clamp(low, high.item()).tanh()

@bpexp.activation("mine")
class Mine:
    def forward(self, z):
        return squash(z)
    def derivative(self, z, a):
        return GAIN * (1 - a * a)
"""


def test_the_examples_learn_in_the_workers(sweep, example_plugins):
    grid = "activation=sigmoid,silu loss=cross_entropy,huber rule=backprop,sign_symmetry lr=1 workers=2"
    runs = sweep(f"plugins=[{example_plugins}] {grid}").runs
    assert list(runs.status) == ["done"] * 8
    assert runs.test_accuracy.min() >= 0.85 and runs.grad_error.max() <= 1e-9


def test_plugins_from_a_cell_give_what_their_built_in_twins_give(sweep):
    @bpexp.activation("my_tanh")
    class MyTanh:
        def forward(self, z):
            return z.tanh()

        def derivative(self, z, a):
            return 1 - a * a

    @bpexp.loss("my_squares")
    class MySquares:
        def value(self, a, y):
            return (a - y) ** 2 / 2

        def derivative(self, a, y):
            return a - y

    @bpexp.rule("my_feedback")
    class MyFeedback:
        approximate = direct = True

        def send_back(self, W, delta, feedback):
            return feedback.mT @ delta

    fixed = "depth=2 output=softmax lr=0.1,0.3 seed=0,1 epochs=5 dtype=float64"
    ours = sweep(f"activation=my_tanh loss=my_squares rule=my_feedback {fixed}").runs
    built_in = sweep(f"activation=tanh loss=squared_error rule=direct_feedback {fixed}").runs
    assert ours.val_loss.tolist() == approx(built_in.val_loss.tolist(), abs=1e-12)


def test_a_wrong_derivative_stops_the_sweep_before_anything_is_written(tmp_path):
    (tmp_path / "mine.py").write_text(TANH.replace("1 - a * a", "1 - a"))
    with pytest.raises(bpexp.InputError, match=r"(?s)'mine'.*z = "):
        bpexp.sweep(f"plugins=[{tmp_path / 'mine.py'}]", "activation=mine", f"out={tmp_path / 'study'}")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("edit", "same"),
    [
        (("import bpexp", "import bpexp  # a comment elsewhere"), True),
        (("GAIN = 1.0", "GAIN = 1.0000001"), False),
        (("(GAIN * z)", "(GAIN * z.clamp(max=1e6))"), False),
        (("-500", "-600"), False),
        (("700", "800"), False),
        (("squash(z)\n    def", "squash(+z)\n    def"), True),
    ],
)
def test_a_fingerprint_follows_the_code_that_runs(tmp_path, edit, same):
    found = []
    for text in (TANH, TANH.replace(*edit)):
        (tmp_path / "mine.py").write_text(text)
        load_plugins(tmp_path / "mine.py")
        found.append(make_request(compose_jobs(["activation=mine"])).runs[0].id)
    assert (found[0] == found[1]) == same


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "registers nothing"),
        ("\n1 / 0", "(?s)raised ZeroDivisionError.*line 2"),
        ("def", "SyntaxError"),
        (TANH.replace("def derivative", "def slope"), "needs a method named derivative"),
        (TANH.replace('("mine")', ""), "needs a name"),
    ],
)
def test_a_bad_plugin_file_is_explained(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(bpexp.InputError, match=message):
        load_plugins([tmp_path / "mine.py"])


def test_a_stored_network_needs_the_plugin_that_it_trained_with(sweep, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(TANH)
    study, x = sweep(f"plugins={file} activation=mine epochs=2"), torch.ones(1, 4)
    outputs = study.network()(x)
    del PLUGINS["activation", "mine"], ACTIVATIONS["mine"]
    with pytest.raises(bpexp.InputError, match="a study holds no code"):
        bpexp.load(study.path).network()
    assert torch.allclose(bpexp.load(study.path, plugins=[file]).network().to_torch()(x), outputs)
    file.write_text(TANH.replace("1.0", "2.25"))
    with pytest.raises(bpexp.InputError, match="has changed"):
        bpexp.load(study.path, plugins=[file]).network()


HOMES = {
    "a namespace": ("import types\nknobs = types.SimpleNamespace(limit={})", "", "knobs.limit"),
    "a module": ("import knobs", "limit = {}", "knobs.limit"),
    "a module's function": ("from knobs import limit", "def limit():\n    return {}", "limit()"),
}
CLAMPED = """
import bpexp
{header}

@bpexp.activation("mine")
class Mine:
    def forward(self, z):
        return z{untraceable}.clamp(max={limit}).tanh()
    def derivative(self, z, a):
        return 1 - a * a
"""


@pytest.mark.parametrize("untraceable", ["", ".flip(-1).flip(-1)"])
@pytest.mark.parametrize("home", HOMES)
def test_an_edited_constant_gives_a_new_run_wherever_it_lives(
    sweep, tmp_path, monkeypatch, home, untraceable
):
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.delitem(sys.modules, "knobs", raising=False)

    def run_id(limit):  # so large that no result on ordinary inputs shows it
        header, module, name = HOMES[home]
        (tmp_path / "knobs.py").write_text(module.format(limit))
        (tmp_path / "mine.py").write_text(
            CLAMPED.format(header=header.format(limit), limit=name, untraceable=untraceable)
        )
        return sweep(f"plugins={tmp_path / 'mine.py'} activation=mine epochs=1").runs.id[0]

    assert run_id(700) != run_id(800) != run_id(700) == run_id(700)


def test_one_line_names_the_op_that_keeps_a_plugin_from_being_compiled(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(CLAMPED.format(header="", limit=700, untraceable=".flip(-1).flip(-1)"))
    overrides = (
        f"plugins={tmp_path / 'mine.py'} activation=mine,tanh epochs=5 dtype=float64 report=false".split()
    )
    runs = bpexp.sweep(*overrides, f"out={tmp_path / 'study'}").runs
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "torch engine" in line]
    assert "'mine'" in line and "flip" in line
    assert runs.val_loss[0] == approx(runs.val_loss[1], abs=1e-12)
    with pytest.raises(bpexp.InputError, match="flip"):
        bpexp.sweep(*overrides, "engine=native", f"out={tmp_path / 'other'}")


def test_a_plugin_loss_with_a_logarithm_trains_like_cross_entropy(sweep):
    @bpexp.loss("logarithmic")
    class Logarithmic:
        def value(self, a, y):
            return -y * torch.log(a)

        def derivative(self, a, y):
            return -y / a

    grid = "data=digits depth=2 activation=relu output=softmax optimizer=adam lr=0.03 epochs=60 seed=range(5)"
    runs = sweep(f"{grid} loss=logarithmic,cross_entropy").runs
    assert set(runs.status) == {"done"}
    ours, built_in = (
        runs[runs.loss == loss].test_accuracy.mean() for loss in ("logarithmic", "cross_entropy")
    )
    assert ours == approx(built_in, abs=0.02) and ours > 0.9


def test_a_rule_that_draws_random_numbers_is_seeded(sweep):
    @bpexp.rule("noisy")
    class Noisy:
        approximate = True

        def send_back(self, W, delta, feedback):
            return (W + torch.randn_like(W)).mT @ delta

    state = torch.get_rng_state()
    alone = sweep("rule=noisy lr=0.3 seed=1 epochs=5 check=false diagnostics_every=0").runs
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    grid = sweep("rule=noisy lr=0.1,0.3 seed=0,1 epochs=5 workers=2").runs.set_index("id")
    assert grid.val_loss[alone.id[0]] == alone.val_loss[0] and set(grid.status) == {"done"}


def test_a_plugins_settings_are_keys(sweep):
    @bpexp.activation("steep")
    class Steep:
        gain: float = 1

        def __init__(self):
            self.twice = 2 * self.gain

        def forward(self, z):
            return (self.twice / 2 * z).sigmoid()

        def derivative(self, z, a):
            return self.gain * a * (1 - a)

    study = sweep("activation=steep,tanh steep.gain=0.5,2 epochs=5 seed=0,1 dtype=float64")
    ours = study.runs[study.runs.activation == "steep"]
    assert ours["steep.gain"].tolist() == [0.5, 0.5, 2, 2] and len(study.runs) == 6
    built_in = sweep("slope=0.5,2 epochs=5 seed=0,1 dtype=float64")
    assert ours.val_loss.tolist() == approx(built_in.runs.val_loss.tolist(), abs=1e-12)
    assert "steep.gain" in study.latest.swept and "steep.gain" in str(study.compare("steep.gain"))
    x = torch.ones(1, 4)
    assert torch.allclose(study.network(ours.id.iloc[-1])(x), built_in.network(built_in.runs.id.iloc[-1])(x))
    with pytest.raises(bpexp.InputError, match=r"Did you mean 'steep\.gain'"):
        sweep("activation=steep steep.gian=2")


def test_a_plugin_may_take_a_built_ins_name_but_not_its_stored_runs(sweep, tmp_path):
    built_in = sweep("activation=relu epochs=3")
    (tmp_path / "mine.py").write_text(TANH.replace('"mine"', '"relu"'))
    ours, tanh = sweep(f"plugins={tmp_path / 'mine.py'} activation=relu,tanh epochs=3").runs.itertuples()
    assert ours.id != built_in.runs.id[0] and ours.val_loss == approx(tanh.val_loss, rel=1e-5)
    with pytest.raises(bpexp.InputError, match="has taken its name"):
        built_in.network()
