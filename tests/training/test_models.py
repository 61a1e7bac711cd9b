"""Any list of layers is a network, and a model that sweeps."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import bpexp
from bpexp import InputError, Network
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.layers import Activate, BatchNorm, Conv, Dense, Dropout, LayerNorm, MaxPool, Residual

X = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


class Gated:
    """It changes the width, and gives its parameters the names that a dict or a batch might claim."""

    decayed = ("values",)
    fixed = ("mask",)

    def __init__(self, units):
        self.units = units

    def parameters(self, units, draw):
        return {
            "values": draw(self.units, units),
            "share": draw(self.units, units),
            "mask": torch.rand(self.units, 1),
        }

    def forward(self, p, a):
        u = p.values @ a
        v = p.share @ a
        return p.mask * u * v, (a, u, v)

    def backward(self, p, saved, e):
        a, u, v = saved
        du = e * p.mask * v
        dv = e * p.mask * u
        return p.values.mT @ du + p.share.mT @ dv, {"values": du @ a.mT, "share": dv @ a.mT}


def register(name, layers):
    bpexp.model(name)(type(name, (), {"layers": layers}))


def test_a_perceptron_is_its_list_of_layers():
    def hidden():
        return [Dense(6), BatchNorm(), Activate("tanh"), Dropout(0.25)]

    listed = Network.from_layers([*hidden(), Residual(hidden()), Dense(3)], 4, seed=5)
    chain = Network([4, 6, 6, 3], "tanh", "softmax", seed=5, norm="batch", residual=True)
    settings = {"optimizer": "adamw", "weight_decay": 0.1, "lr_scales": [1, 2, 3], "lr": 0.01, "epochs": 3}
    assert bpexp.fit(listed, X, Y, **settings) == bpexp.fit(chain, X, Y, dropout=0.25, **settings)
    assert_close([p for p in listed.params if p], [p for p in chain.params if p], rtol=0, atol=0)


def test_params_activations_and_gradients_go_by_layer():
    net = Network.from_layers([Gated(5), Residual([Dense(5, bias=False), Activate("relu")]), Dense(3)], 4)
    assert [list(p) for p in net.params] == [["values", "share", "mask"], ["W"], [], ["W", "b"]]
    assert [tuple(b.shape) for b in net.biases] == [(3,)] and len(net.weights) == 2
    gated, z, a, top = net.activations(X)
    assert_close([z, a], [gated @ net.weights[0].T, z.relu()])
    assert_close(top, (gated + a) @ net.weights[1].T + net.biases[0])
    assert_close(top.softmax(1), net(X))
    grads = net.gradients(X, Y).params
    assert [list(g) for g in grads] == [["values", "share"], ["W"], [], ["W", "b"]]
    net.params[3]["b"][0] = 100
    assert net.biases[0][0] == 100 and net(X).argmax(1).eq(0).all()


def test_a_users_layer_trains_as_autograd_would(engine, device):
    net = Network.from_layers([Gated(5), Dense(3)], 4, dtype=torch.float64, device=device)
    p, q = ({name: layer[name].cpu().clone().requires_grad_() for name in layer} for layer in net.params)
    groups = [{"params": [p["values"], q["W"]], "weight_decay": 0.1}, {"params": [p["share"], q["b"]]}]
    optimizer = torch.optim.Adam(groups, 0.05)
    for _ in range(5):
        a = p["mask"] * (p["values"] @ X.double().T) * (p["share"] @ X.double().T)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy((q["W"] @ a + q["b"]).T, Y).backward()
        optimizer.step()
    bpexp.fit(
        net, X, Y, lr=0.05, optimizer="adam", weight_decay=0.1, batch_size="full", epochs=5, engine=engine
    )
    assert_close(
        [{name: layer[name].cpu() for name in layer} for layer in net.params], [p, q], rtol=0, atol=1e-10
    )


def test_a_layers_own_draws_follow_the_seed():
    first, again, other = (
        Network.from_layers([Gated(5)], 4, seed=seed).params[0]["mask"] for seed in (0, 0, 1)
    )
    assert first.equal(again) and not first.equal(other)


def test_a_model_is_swept_logged_continued_and_predicts(tmp_path):
    register("gated", lambda self, outputs, width: [Gated(width), LayerNorm(), Dropout(0.1), Dense(outputs)])
    grid = [
        "model=mlp,gated",
        "width=4,6",
        "activation=tanh,relu",
        "optimizer=adam",
        "keep=best",
        "engine=native",
    ]
    grid += ["metrics=[activation_std]", "report=false"]
    for folder, epochs in (("a", 3), ("a", 8), ("b", 8)):
        study = bpexp.sweep(*grid, f"epochs={epochs}", f"out={tmp_path / folder}", quiet=True)
    runs = study.runs[study.runs.model == "gated"]
    assert len(runs) == 2 and runs.activation.isna().all() and sorted(runs.width) == [4, 6]
    assert runs.grad_error.max() < 1e-9
    assert {"gradient_norm/layer_1", "update_ratio/layer_3", "activation_std/layer_1"} <= set(study.tags)
    data = load(DataOptions("iris"))
    test = data.split(0).test
    for run in runs.itertuples():
        predicted = study.predict(data.x[test], run.id).prediction
        assert np.mean(predicted == np.array(data.info.classes)[data.y[test]]) == pytest.approx(
            run.test_accuracy
        )
        continued = bpexp.load(tmp_path / "a").network(run.id)
        assert_close(
            continued.to_torch().state_dict(), study.network(run.id).to_torch().state_dict(), rtol=0, atol=0
        )
        assert_close(continued.to_torch()(X), continued(X))


def test_each_value_of_a_named_key_has_its_own_layers(sweep):
    register("halved", lambda self, outputs, dropout: [Dense(8), Dropout(dropout / 2), Dense(outputs)])
    halved = sweep("model=halved dropout=0.2,0.6 epochs=2").runs.sort_values("dropout")
    plain = sweep("activation=identity dropout=0.1,0.3 epochs=2").runs.sort_values("dropout")
    assert halved.train_loss.tolist() == plain.train_loss.tolist()


def test_a_cnn_scales_every_position_alike_and_predicts_its_score(sweep):
    digits = load(DataOptions("digits"))
    x = digits.x.reshape(-1, 1, 8, 8) / 3.0
    settings = "model=cnn cnn.depth=1 activation=relu optimizer=adam lr=0.01 epochs=3"
    study = sweep(settings, data=(x[:1400], digits.y[:1400]), test=(x[1400:], digits.y[1400:]))
    accuracy = np.mean(study.predict(x[1400:]).prediction == digits.y[1400:])
    assert accuracy == pytest.approx(study.runs.test_accuracy[0]) and accuracy > 0.8
    predictor = study.model(study.best())
    assert np.ptp(predictor.scale) == np.ptp(predictor.shift) == 0 and predictor.shift[0] > 0


@pytest.mark.parametrize(
    ("layers", "more", "message"),
    [
        ([Dense(5), Activate("relu")], "", r"layer 1 of the list \(Activate\).*\[5\].*3 outputs"),
        ([Residual([Dense(5)]), Dense(3)], "", r"Residual around layers 0 to 0.*\[4\].*\[5\]"),
        ([Conv(2, 3), Dense(3)], "", "data.shape"),
        ([Conv(2, 3), MaxPool(7), Dense(3)], "data=digits", r"layer 1 of the list \(MaxPool\).*\[2, 6, 6\]"),
        ([Conv(2, 3), BatchNorm(), Dense(10)], "data=digits", r"\(BatchNorm\).*can't follow a convolution"),
        ([Dense, Dense(3)], "", "is a class"),
        ([Activate("relu")], "", "no layer of the model has a parameter"),
        ([Dense(4), Dense(3)], "rule=feedback_alignment", "needs model=mlp"),
        ([Dense(4), Dense(3)], "parametrization=mup", "needs model=mlp"),
        ([Dense(4), Dense(3)], "lr_scales=[1,2,3]", "3 factors"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(sweep, layers, more, message):
    register("unfit", lambda self: layers)
    with pytest.raises(InputError, match=message):
        sweep(f"model=unfit {more}")


def test_weights_that_share_memory_are_refused():
    net = Network([4, 2, 4])
    net.weights[1] = net.weights[0].T
    with pytest.raises(InputError, match="share memory"):
        bpexp.fit(net, X, Y)
    side_by_side = torch.zeros(2, 5)
    net = Network([4, 2, 4])
    net.weights[0], net.biases[0] = side_by_side[:, :4], side_by_side[:, 4]
    bpexp.fit(net, X, Y)
    assert side_by_side.all()


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_weight_decay_under_mup_is_the_same_at_every_width(optimizer):
    for width in (32, 512):
        net = Network([4, width, width, 3], "relu", "linear", parametrization="mup", dtype=torch.float64)
        before = [W.clone() for W in net.weights]
        silent = torch.zeros(1, 4), torch.zeros(1, 3)  # the data give no gradient
        bpexp.fit(net, *silent, "squared_error", lr=0.1, weight_decay=0.01, optimizer=optimizer)
        assert_close(net.weights, [0.999 * W for W in before])


@pytest.mark.parametrize("init", ["glorot", "orthogonal", "normal"])
def test_mup_refuses_first_weights_that_are_not_its_own(sweep, init):
    with pytest.raises(InputError, match="1 / in"):
        sweep(f"parametrization=mup init={init}")
    with pytest.raises(InputError, match="1 / in"):
        Network([4, 8, 3], parametrization="mup", init=init)


def test_dense_with_torchs_two_sizes_is_refused():
    with pytest.raises(InputError, match=r"as in Dense\(3\)"):
        Dense(4, 3)


def test_label_smoothing_moves_both_targets_of_a_single_output():
    for target, expected in ((0.0, 0.1), (1.0, 0.9)):
        net = Network([1, 1])
        bpexp.fit(net, [[0.0]], [target], lr=5, epochs=200, label_smoothing=0.2)
        assert float(net([[0.0]])) == pytest.approx(expected, abs=1e-5)


def test_a_parameter_that_its_layer_lacks_is_refused():
    net = Network([4, 3], bias=False)
    net.params[0]["b"] = torch.ones(3, 1)
    with pytest.raises(InputError, match="no parameter 'b'"):
        net(X)


class Embedding:
    def __init__(self, factor=1):
        self.factor = factor

    def parameters(self, draw):
        return {"E": draw(4, 3)}

    def one_hot(self, a):
        return torch.nn.functional.one_hot(a[..., 0, :].long(), 3).mT.to(a.dtype)

    def forward(self, p, a):
        return p.E @ self.one_hot(a), a

    def backward(self, p, a, e):
        return torch.zeros_like(a), {"E": self.factor * e @ self.one_hot(a).mT}


class EmbeddingByComparison(Embedding):
    def one_hot(self, a):
        return (a == torch.arange(3).to(a)[:, None]).to(a.dtype)


@pytest.mark.parametrize("embedding", [Embedding, EmbeddingByComparison])
def test_a_first_layer_may_read_codes_and_is_still_checked(embedding):
    codes = Y[:, None].float()
    right = Network.from_layers([embedding(), Dense(3)], 1)
    assert bpexp.check(right, codes, Y).passed
    bpexp.fit(right, codes, Y, lr=1, epochs=30)
    assert torch.equal(right(codes).argmax(1), Y)

    wrong = Network.from_layers([embedding(factor=2), Dense(3)], 1)
    assert not bpexp.check(wrong, codes, Y).passed
    with pytest.raises(InputError, match="wrong ∂C/∂E"):
        bpexp.fit(wrong, codes, Y)


def test_a_users_layer_follows_the_mode_of_its_torch_module():
    class Mine(BatchNorm):
        pass

    mine = Network.from_layers([Mine(), Dense(3)], 4).to_torch()
    torchs = Network.from_layers([BatchNorm(), Dense(3)], 4).to_torch()
    assert_close(mine.train()(X), torchs.train()(X))
    assert_close(mine.eval()(X), torchs.eval()(X))


def test_a_residual_block_may_be_a_subclass_and_come_first():
    class Block(Residual):
        def __init__(self):
            super().__init__([Conv(1, 3, padding=1), Activate("tanh")])

    images = X.view(-1, 1, 2, 2)
    net = Network.from_layers([Block(), Dense(3)], (1, 2, 2))
    assert bpexp.check(net, images, Y).passed
    assert_close(net.to_torch()(images), net(images))

    Block.forward = lambda self, p, a: (a, None)
    with pytest.raises(InputError, match="can't have its own forward"):
        Network.from_layers([Block(), Dense(3)], (1, 2, 2))
    with pytest.raises(InputError, match="Residual takes a list"):
        Residual(Dense(4))


def test_a_norm_is_refused_after_a_convolution_that_keeps_the_shape():
    with pytest.raises(InputError, match="not by channel"):
        Network.from_layers([Conv(1, 3, padding=1), BatchNorm(), Dense(3)], (1, 2, 2))


def test_a_constant_in_float32_is_refused_with_the_remedy():
    class Projection(Embedding):
        def one_hot(self, a):
            return torch.ones(3, 4) @ a

    with pytest.raises(InputError, match=r"Cast a constant with \.to\(a\)"):
        Network.from_layers([Projection(), Dense(3)], 4)


def test_a_parameter_may_be_replaced_as_an_attribute_and_by_an_expanded_tensor():
    net = Network([4, 3])
    net.params[0].W = torch.zeros(1, 4).expand(3, 4)
    plain = Network.from_weights([torch.zeros(3, 4)], net.biases)
    assert bpexp.fit(net, X, Y) == bpexp.fit(plain, X, Y)
    assert torch.equal(net.weights[0], plain.weights[0])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda net, layer: setattr(layer, "units", 5), "attribute units of layer 0"),
        (lambda net, layer: net.params[1].update(W=net.params[0]["values"]), "share memory"),
    ],
)
def test_iter_fit_refuses_an_edit_that_training_would_miss(edit, message):
    layer = Gated(4)
    net = Network.from_layers([layer, Dense(4), Dense(3)], 4)
    losses = bpexp.iter_fit(net, X, Y, epochs=3)
    next(losses)
    next(losses)
    edit(net, layer)
    with pytest.raises(InputError, match=message):
        next(losses)


def test_a_layer_that_cuts_and_joins_its_units_is_compiled():
    class Halves:
        def forward(self, p, z):
            u, v = z.chunk(2, dim=-2)
            return u * v, z

        def backward(self, p, z, e):
            return torch.cat([e * z[..., 9:, :], e * z[..., :9, :]], dim=-2), {}

    net = Network.from_layers([Dense(18), Halves(), Dense(3)], 4, dtype=torch.float64)
    model = net.to_torch()
    torch.nn.functional.cross_entropy(model[:-1](X.double()), Y).backward()
    bpexp.fit(net, X, Y, lr=1, batch_size="full", engine="native")
    assert_close(net.weights[0], model[0].weight.detach() - model[0].weight.grad, rtol=0, atol=1e-12)
