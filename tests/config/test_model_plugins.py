"""A model's own layers are validated and identified at their real shapes, and so is a whole optimizer."""

import random

import pytest
import torch

import bpexp
from bpexp.config.compose import compose_jobs
from bpexp.config.request import make_request
from bpexp.layers import Activate, Dense, Residual

X = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(20) % 3


def request(overrides):
    return make_request(compose_jobs(overrides.split()))


class Bilinear:
    """(U a) ⊙ (V a), with a mask on V."""

    decayed = ("U",)
    fixed = ("mask",)

    def __init__(self, units, error=1.0, density=0.5):
        self.units = units
        self.error = error
        self.density = density

    def parameters(self, units, draw):
        mask = (torch.rand(self.units, units) < self.density).double()
        return {"U": draw(self.units, units), "V": draw(self.units, units), "mask": mask}

    def forward(self, p, a):
        u = p.U @ a
        v = (p.V * p.mask) @ a
        return u * v, (a, u, v)

    def backward(self, p, saved, e):
        a, u, v = saved
        grads = {"U": (e * v) @ a.mT, "V": self.error * p.mask * ((e * u) @ a.mT)}
        return p.U.mT @ (e * v) + (p.V * p.mask).mT @ (e * u), grads


def model(*layers):
    @bpexp.model("mine")
    class Mine:
        def layers(self, outputs):
            return [*layers, Dense(outputs)]


def test_a_wrong_layer_is_named_with_its_place_and_its_parameter():
    layers = [Dense(6), Residual([Activate("tanh"), Bilinear(6, error=1.001)])]
    message = r"[lL]ayer 2 of the list \(Bilinear\).* wrong ∂C/∂V: .* Right: ∂C/∂ of its input, ∂C/∂U"
    model(*layers)
    with pytest.raises(bpexp.InputError, match=message):
        request("model=mine")
    net = bpexp.Network.from_layers([*layers, Dense(3)], 4)
    with pytest.raises(bpexp.InputError, match=message):
        bpexp.fit(net, X, Y)
    result = bpexp.check(net, X, Y)
    assert not result.passed and "wrong ∂C/∂V" in str(result)


def test_a_right_one_runs_natively_and_predicts_until_it_is_edited(sweep):
    model(Bilinear(7))
    study = sweep("model=mine,mlp epochs=2 lr=0.01 engine=native")
    assert set(study.runs.status) == {"done"}
    run = study.runs.id[0]
    assert study.network(run)(X).shape == (20, 3)
    model(Bilinear(8))
    with pytest.raises(bpexp.InputError, match="has changed"):
        study.network(run)


def test_every_change_to_the_list_gives_a_new_id():
    class Undecayed(Bilinear):
        decayed = ()

    lists = [
        [Dense(6), Activate("tanh")],
        [Dense(6), Activate("relu")],
        [Dense(6, bias=False), Activate("tanh")],
        [Dense(6), Residual([Activate("tanh")])],
        [Bilinear(6)],
        [Bilinear(6, density=0.500001)],
        [Undecayed(6)],
        [Bilinear(6)],
    ]
    ids = []
    for layers in lists:
        model(*layers)
        ids.append(request("model=mine").runs[0].id)
    assert len(set(ids)) == len(lists) - 1 and ids[-1] == ids[4]


def test_a_list_that_changes_from_call_to_call_is_refused():
    @bpexp.model("fickle")
    class Fickle:
        def layers(self, outputs):
            return [Bilinear(6, density=random.random()), Dense(outputs)]

    with pytest.raises(bpexp.InputError, match="other layers from call to call"):
        request("model=fickle")


def test_a_plugin_activation_in_the_list_is_validated_and_has_its_settings(sweep):
    @bpexp.activation("steep")
    class Steep:
        gain: float = 1.0

        def forward(self, z):
            return (self.gain * z).tanh()

        def derivative(self, z, a):
            return min(self.gain, 2) * (1 - a * a)

    model(Dense(5), Activate("steep"))
    study = sweep("model=mine steep.gain=1,2 epochs=1")
    assert study.runs.val_loss.nunique() == 2
    net = study.network(study.runs.id[1])
    z, a, _ = net.activations(X)
    assert torch.allclose(a, (2 * z).tanh())
    with pytest.raises(bpexp.InputError, match="'steep' has a wrong derivative"):
        request("model=mine steep.gain=3")


class Centre:
    """It subtracts the batch's mean in training, and a running mean after."""

    fixed = ("mean",)

    def parameters(self):
        return {"mean": 0.0}

    def forward(self, p, a):
        mean = a.mean(-1, keepdim=True)
        return a - mean, mean

    def backward(self, p, mean, e):
        return e - e.mean(-1, keepdim=True), {}

    def remember(self, p, mean):
        return {"mean": 0.9 * p.mean + 0.1 * mean}

    def predict(self, p, a):
        return a - p.mean


@pytest.mark.parametrize("batch_size", [10, 45])
def test_a_layer_may_mix_rows_in_training_unless_a_batch_is_padded(sweep, batch_size):
    model(Dense(5), Centre())
    assert sweep(f"model=mine batch_size={batch_size} epochs=2").runs.status[0] == "done"
    with pytest.raises(bpexp.InputError, match=r"mixes up rows.*last_batch=drop"):
        request("model=mine batch_size=50")


def test_a_layer_may_count_on_positive_inputs():
    class Log:
        def forward(self, p, a):
            return a.log(), a

        def backward(self, p, a, e):
            return e / a, {}

    net = bpexp.Network.from_layers([Dense(5), Activate("sigmoid"), Log(), Dense(3)], 4)
    first, _, last = bpexp.fit(net, X, Y, epochs=3)
    assert last < first


def test_a_straight_through_layer_must_say_so(sweep):
    class Binarize:
        def forward(self, p, a):
            return a + (a.sign() - a).detach(), None

        def backward(self, p, saved, e):
            return e, {}

    model(Dense(8), Binarize())
    with pytest.raises(bpexp.InputError, match="surrogate = True"):
        request("model=mine")
    Binarize.surrogate = True
    assert sweep("model=mine epochs=2 engine=native").runs.status[0] == "done"
    assert bpexp.check(bpexp.Network.from_layers([Dense(8), Binarize(), Dense(3)], 4), X, Y).passed
    Binarize.backward = lambda self, p, saved, e: (2 * e, {})
    with pytest.raises(bpexp.InputError, match="wrong ∂C/∂ of its input"):
        request("model=mine")


def test_a_note_names_the_keys_that_the_model_ignores():
    model(Dense(5))
    assert request("model=mine").notes == ()
    assert request("model=mine,mlp width=4,8 activation=relu").notes == (
        "width has no effect with model=mine, so those runs train once.",
        "activation has no effect with model=mine.",
    )


def whole(**methods):
    bpexp.optimizer("whole")(type("Whole", (), {name: staticmethod(f) for name, f in methods.items()}))


def sharpness_aware(radius):
    def step(params, gradient, lr, state):
        g = gradient(params)
        scale = radius / (torch.stack([g[name].norm() for name in g]).norm() + 1e-12)
        g = gradient({name: params[name] + scale * g[name] for name in g})
        return {name: params[name] - lr * g[name] for name in g}, state

    return step


def test_a_whole_optimizer_compiles_and_is_known_by_its_graph():
    ids = []
    for radius in (0.05, 0.1, 0.05):
        whole(step=sharpness_aware(radius))
        ids.append(request("optimizer=whole engine=native").runs[0].id)
    assert ids[0] == ids[2] != ids[1]


def test_a_plugin_rule_compiles_under_a_whole_optimizer(sweep):
    send_back = staticmethod(lambda W, delta, feedback: torch.bmm(feedback.transpose(1, 2), delta))
    bpexp.rule("mine")(type("Mine", (), {"approximate": True, "send_back": send_back}))
    whole(step=sharpness_aware(0.05))
    runs = sweep("optimizer=whole rule=mine,feedback_alignment epochs=2 engine=native").runs
    assert runs.val_loss[0] == pytest.approx(runs.val_loss[1])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda params, gradient, lr, state: params}, r"'whole'.* must return \(params, state\)"),
        ({"step": lambda params, gradient, lr, state: (params, state["m"])}, r"(?s)KeyError.*state\[\"m\"\]"),
        ({"step": lambda params, *_: ({k: w / 0 for k, w in params.items()}, {})}, "NaN or infinity"),
        ({"step": sharpness_aware(0.1), "eval_params": lambda params, state: {}}, "must keep the names"),
    ],
)
def test_a_broken_whole_optimizer_is_refused_before_it_trains(methods, message):
    whole(**methods)
    with pytest.raises(bpexp.InputError, match=message):
        request("optimizer=whole")


def test_a_layer_written_for_one_network_is_told_so():
    class Flipped:
        def forward(self, p, a):
            return torch.mm(torch.eye(4).flip(0).to(a), a), None

        def backward(self, p, saved, e):
            return e.flip(0), {}

    with pytest.raises(bpexp.InputError, match="It works on one network"):
        bpexp.fit(bpexp.Network.from_layers([Flipped(), Dense(3)], 4), X, Y)
