import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from bpexp.backprop.plugins import Plugin
from bpexp.checking.full_check import check
from bpexp.config.plugins.derivatives import WrongDerivative
from bpexp.config.plugins.validation import check_plugin
from bpexp.errors import InputError
from bpexp.training.network import Network


def plugin(kind, **members):
    part = type("Mine", (), {key: staticmethod(v) if callable(v) else v for key, v in members.items()})()
    made = Plugin(kind, "mine", part)
    made.install()
    return made


def activation(forward, derivative, **flags):
    return plugin("activation", forward=forward, derivative=derivative, **flags)


def checked(*, loss="cross_entropy", **settings):
    """With a row of zeros, which lands exactly on a kink, and some rows far out."""
    x = torch.randn(40, 4, generator=torch.Generator().manual_seed(0)) * torch.arange(40)[:, None] / 2
    return check(Network([4, 9, 9, 3], **settings), x, torch.arange(40) % 3, loss)


RIGHT = {
    "silu": (F.silu, lambda z, a: a + z.sigmoid() * (1 - a)),
    "softplus, cut off by torch at 20": (F.softplus, lambda z, a: z.sigmoid()),
    "softplus, cancelling": (F.softplus, lambda z, a: 1 - (-a).exp()),
    "gelu": (F.gelu, lambda z, a: torch.special.ndtr(z) + z * (-z * z / 2).exp() / math.sqrt(2 * math.pi)),
    "elu": (F.elu, lambda z, a: torch.where(z > 0, 1, a + 1)),
    "relu, 1 at the kink": (F.relu, lambda z, a: z >= 0),
    "relu, 0 at the kink": (lambda z: z.clamp(min=0), lambda z, a: (z > 0).float()),
    "leaky, with a float32 constant": (
        lambda z: F.leaky_relu(z, 0.1),
        lambda z, a: torch.where(z > 0, 1.0, 0.1),
    ),
    "relu6": (F.relu6, lambda z, a: (z > 0) & (z <= 6)),
    "hardtanh": (F.hardtanh, lambda z, a: z.abs() <= 1),
    "sine": (lambda z: (30 * z).sin(), lambda z, a: 30 * (30 * z).cos()),
    "logistic, spelt out": (lambda z: 1 / (1 + (-z).exp()), lambda z, a: a * (1 - a)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_activations_pass_alone_and_in_a_network(name):
    check_plugin(activation(*RIGHT[name]))
    result = checked(activation="mine")
    assert result.passed
    assert all(each.status != "untested" for each in result.tensors)


def test_a_wrong_derivative_is_shown_with_a_z_its_value_and_the_right_one():
    with pytest.raises(WrongDerivative, match="activation 'mine'") as caught:
        check_plugin(activation(torch.sin, lambda z, a: a))
    z, found, right = map(float, re.findall(r"-?\d+\.\d+", str(caught.value)))
    assert (found, right) == pytest.approx((math.sin(z), math.cos(z)), abs=1e-5)


@pytest.mark.parametrize(
    "derivative",
    [lambda z, a: (1 - a * a) * (1 + 1e-5), lambda z, a: torch.where(z < -6, 0, 1 - a * a)],
    ids=["slightly", "in a tail"],
)
def test_small_faults_are_found_and_fail_the_check_of_a_network(derivative):
    with pytest.raises(WrongDerivative):
        check_plugin(activation(torch.tanh, derivative))
    result = checked(activation="mine")
    assert not result.passed
    assert "activation 'mine' has a wrong derivative" in str(result)


@pytest.mark.parametrize(
    ("forward", "derivative", "message"),
    [
        (lambda z: z.tanhh(), None, r"forward of the activation 'mine' raised AttributeError.*\n.*line \d+"),
        (torch.tanh, lambda z: z, "derivative .* raised TypeError"),
        (lambda z: z.sum(-1), None, r"must return a tensor of shape \[2, 20, 25\] .* shape \[2, 20\]"),
        (torch.clone, lambda z, a: 1.0, "must return a tensor .* returned float"),
        (torch.tanh_, None, "changed its inputs"),
        (torch.exp, lambda z, a: a.add_(1) - 1, r"changed its inputs \(argument 2\)"),
        (lambda z: z.softmax(-2), None, "isn't elementwise"),
        (torch.log, None, "gives nan at z = -0.007|gives -inf at z = 0"),
        (F.silu, lambda z, a: a / z + a * (1 - z.sigmoid()), "gives nan at z = 0"),
        (lambda z: torch.from_numpy(np.tanh(z.numpy())), None, "autograd can't see through"),
        (lambda z: (z > 0).to(z.dtype), None, "can't see through(.|\n)*surrogate = True"),
        (lambda z: z * z.detach().sigmoid(), lambda z, a: z.sigmoid(), "can't see through .* at z ="),
    ],
)
def test_a_broken_activation_gets_a_clear_message(forward, derivative, message):
    state = torch.get_rng_state()
    with pytest.raises(InputError, match=message) as caught:
        check_plugin(activation(forward, derivative or (lambda z, a: torch.ones_like(z))))
    assert not isinstance(caught.value, WrongDerivative)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_surrogate_need_only_be_finite_and_the_check_says_so():
    check_plugin(activation(lambda z: (z > 0).float(), lambda z, a: 1 / (1 + z * z), surrogate=True))
    result = checked(activation="mine")
    assert result.passed
    assert "mine declares a surrogate derivative" in str(result)
    assert list(result.differences) == [3]
    with pytest.raises(InputError, match="in float32"):
        check_plugin(activation(torch.sign, lambda z, a: z.exp() / (1 + z.exp()) ** 2, surrogate=True))


def test_losses():
    def huber(a, y):
        return F.huber_loss(a, y, reduction="none")

    check_plugin(
        plugin("loss", value=huber, derivative=lambda a, y: (a - y).clamp(-1, 1)), linear_output=True
    )
    assert all(checked(loss="mine", output=output).passed for output in ("sigmoid", "softmax", "linear"))

    unclamped = plugin("loss", value=huber, derivative=lambda a, y: a - y)
    check_plugin(unclamped)  # right wherever a is a probability
    with pytest.raises(WrongDerivative, match=r"loss 'mine' .* at a = \S+ and y = \S+ it gives"):
        check_plugin(unclamped, linear_output=True)
    with pytest.raises(InputError, match=r"value of the loss 'mine' must return a tensor of shape"):
        check_plugin(plugin("loss", value=F.huber_loss, derivative=torch.sub))


def test_a_loss_may_take_any_side_of_its_kink():
    plugin("loss", value=lambda a, y: (a - y).abs(), derivative=lambda a, y: (a >= y) * 2 - 1)
    assert checked(loss="mine", output="linear", activation="tanh").passed


def test_rules():
    def signs(W, delta, feedback):
        return W.sign().mT @ delta

    check_plugin(plugin("rule", send_back=lambda W, delta, feedback: (delta.mT @ W).mT))
    assert checked(rule="mine").angles == {}
    with pytest.raises(WrongDerivative, match="approximate = True"):
        check_plugin(plugin("rule", send_back=signs))
    assert checked(rule="mine").diagnosis.equation == "BP2"
    check_plugin(plugin("rule", send_back=signs, approximate=True))
    assert all(0 < angle < 90 for angle in checked(rule="mine").angles.values())
    check_plugin(plugin("rule", send_back=lambda W, delta, B: B.mT @ delta, approximate=True, direct=True))
    with pytest.raises(InputError, match="mixes up runs"):
        check_plugin(plugin("rule", send_back=lambda W, delta, B: W.mT @ delta / W.norm(), approximate=True))
    with pytest.raises(InputError, match=r"shape \[2, 12, 7\]"):
        check_plugin(plugin("rule", send_back=lambda W, delta, feedback: delta, approximate=True))


def test_a_rule_may_see_the_activations_and_draw_from_torchs_generator_alone():
    def rule(noise):
        return plugin("rule", send_back=lambda W, delta, B, a: W.mT @ delta + a * noise(a), approximate=True)

    state = torch.get_rng_state()
    check_plugin(rule(torch.randn_like))
    assert torch.equal(torch.get_rng_state(), state)
    unseeded = np.random.default_rng(0)
    with pytest.raises(InputError, match=r"from call to call(.|\n)*draw noise with torch"):
        check_plugin(rule(lambda a: unseeded.normal()))


def test_it_is_vetted_with_its_settings_in_force():
    class Steep:
        beta: float = 1.0

        def forward(self, z):
            return (self.beta * z).tanh()

        def derivative(self, z, a):
            return 1 - a * a

    (steep := Plugin("activation", "steep", Steep())).install()
    check_plugin(steep)
    with pytest.raises(WrongDerivative):
        check_plugin(steep, values={"steep.beta": 2.0})
    assert checked(activation="steep").passed
    assert checked(activation="steep", **{"steep.beta": 2.0}).plugin_faults


def scaling(**changes):
    """A right layer, gain · z + shift, but for the changes."""

    def backward(p, z, e):
        grads = {"gain": (e * z).sum(-1, keepdim=True), "shift": e.sum(-1, keepdim=True)}
        return changes.get("e_in", lambda p, e: p.gain * e)(p, e), changes.get("grads", dict)(grads)

    members = {
        "parameters": lambda units: {"gain": 1.0, "shift": torch.zeros(units, 1)},
        "forward": lambda p, z: (p.gain * z + p.shift, z),
        "backward": backward,
    }
    return plugin("layer", **{name: changes.get(name, member) for name, member in members.items()})


def test_a_wrong_layer_is_told_which_of_its_gradients_is_wrong():
    check_plugin(scaling())
    assert checked(norm="mine").verdict == "PASSED"
    with pytest.raises(WrongDerivative, match=r"wrong ∂C/∂ of its input: .* Right: ∂C/∂gain, ∂C/∂shift"):
        check_plugin(scaling(e_in=lambda p, e: e))
    with pytest.raises(WrongDerivative, match=r"wrong ∂C/∂shift: .* Right: ∂C/∂ of its input, ∂C/∂gain"):
        check_plugin(scaling(grads=lambda grads: grads | {"shift": grads["shift"] * (1 + 1e-5)}))
    result = checked(norm="mine")
    assert (result.diagnosis.layer, result.diagnosis.equation) == (2, "the norm's backward pass")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"parameters": lambda units, name=name: {name: 1.0}}, f"a word for a name.*'{name}'")
            for name in ("m.W", "two words")
        ),
        ({"parameters": lambda units: {"gain": torch.ones(units)}}, "a number or a matrix"),
        ({"forward": lambda p, z: p.gain * z}, r"must return \(its output, what backward needs\)"),
        ({"forward": lambda p, z: (z - z.mean(-1, keepdim=True), z)}, "mixes up rows"),
        ({"forward": lambda p, z: (z - z.mean(0, keepdim=True), z)}, "mixes up runs"),
        ({"forward": lambda p, z: (z - z.mean(1, keepdim=True), z)}, "mixes up runs"),
        ({"forward": lambda p, z: (z * p.gain.add_(1), z)}, r"changed its inputs \(argument 1\)"),
        ({"forward": lambda p, z: (p.gain * z.detach() + p.shift, z)}, "can't see through"),
        ({"e_in": lambda p, e: e.mul_(p.gain)}, r"changed its inputs \(argument 3\)"),
        ({"grads": lambda grads: {"gain": grads["gain"]}}, r"gradients for \['gain', 'shift'\]"),
        ({"grads": lambda grads: grads | {"gain": grads["gain"][..., 0]}}, r"\[2, 12, 1\] for gain"),
    ],
)
def test_a_broken_layer_gets_a_clear_message(changes, message):
    with pytest.raises(InputError, match=message) as caught:
        check_plugin(scaling(**changes))
    assert not isinstance(caught.value, WrongDerivative)


def test_state_kept_on_the_object_is_refused():
    class Caching:
        def forward(self, p, z):
            self.z = z
            return z * z, None

        def backward(self, p, saved, e):
            return 2 * self.z * e, {}

    class Counting:
        t = 0

        def update(self, w, g, lr):
            self.t += 1
            return w - lr * g / self.t

    (caching := Plugin("layer", "caching", Caching())).install()
    with pytest.raises(InputError, match=r"keeps something between calls, in self\.z"):
        check_plugin(caching)
    with pytest.raises(InputError, match="from call to call"):
        check_plugin(Plugin("optimizer", "counting", Counting()))


def squares(z, y):
    return (z - y).square().sum(-2)


@pytest.mark.parametrize(
    ("kind", "members", "message"),
    [
        ("optimizer", {"update": lambda w, g, lr: w.sub_(lr * g)}, "changed its inputs"),
        ("optimizer", {"update": lambda w, g, lr: w - lr * g / (g.norm() + 1)}, "mixes up runs"),
        ("optimizer", {"update": lambda w, g, lr: w - lr * g / g.abs()}, "a gradient of 0"),
        ("metric", {"rows": lambda z, y: squares(z, torch.rand_like(y))}, "draws random numbers"),
        ("optimizer", {"update": lambda w, g, lr, m: w, "memories": ("m",)}, r"must return \(w, m\)"),
        ("optimizer", {"update": lambda w, g, lr, m: (w, m), "memories": "m"}, "must be distinct names"),
        ("optimizer", {"update": lambda w, g, lr, m: (w, lr), "memories": ["m"]}, "shape .* for m"),
        ("optimizer", {"update": lambda w, *_: w, "clocks": ["t"], "tick": lambda t: t}, r"return \(t\)"),
        ("init", {"weights": lambda draws: draws.mT}, r"shape \[12, 4\]"),
        ("init", {"weights": torch.rand_like}, "draws random numbers"),
        ("init", {"weights": torch.clone, "biases": torch.log}, "'mine' gives NaN or infinity for biases"),
        ("schedule", {"factor": lambda epoch, epochs: 1 - epoch / 5}, "-0.19.* for epoch=6"),
        ("schedule", {"factor": lambda epoch, epochs: 1 / epoch}, "ZeroDivisionError"),
        ("schedule", {"factor": lambda epoch, epochs: None}, "returned None"),
        ("metric", {"rows": lambda z, y: squares(z, y).mean()}, r"shape \[2, 7\]"),
        ("metric", {"rows": lambda z, y: squares(z, y).cumsum(-1).flip(-1)}, "mixes up rows"),
        ("loss", {"rows": squares, "delta": lambda z, y: z - y}, "wrong delta: for one entry it gives"),
        ("loss", {"rows": squares, "delta": squares}, r"shape \[2, 5, 7\]"),
    ],
)
def test_each_kind_is_held_to_its_contract(kind, members, message):
    with pytest.raises(InputError, match=message):
        check_plugin(plugin(kind, **members))


def test_an_optimizer_may_divide_by_its_clock():
    check_plugin(plugin("optimizer", update=lambda w, g, lr, t: w - lr * g / t, clocks=("t",)))
