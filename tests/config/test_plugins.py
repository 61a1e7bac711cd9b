import pytest
import torch
from pytest import approx

import bpexp
from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.plugins import PLUGINS
from bpexp.config.plugins import fingerprint, load_plugins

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
        (("squash(z)\n    def", "squash(+z)\n    def"), False),
    ],
)
def test_a_fingerprint_follows_the_code_that_runs(tmp_path, edit, same):
    found = []
    for text in (TANH, TANH.replace(*edit)):
        (tmp_path / "mine.py").write_text(text)
        load_plugins(tmp_path / "mine.py")
        found.append(fingerprint(PLUGINS["activation", "mine"]))
    assert (found[0] == found[1]) == same


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "registers nothing"),
        ("\n1 / 0", "line 2 raised ZeroDivisionError"),
        ("def", "SyntaxError"),
        (TANH.replace('"mine"', '"relu"'), "built-in activation"),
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
