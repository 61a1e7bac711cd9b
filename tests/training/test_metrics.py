"""The metrics against autograd and scikit-learn, on the networks that a study stored."""

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.metrics import log_loss
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch.func import functional_call, grad, jacrev

import bpexp
from bpexp.board.logs import Logs
from bpexp.data.load import load
from bpexp.data.options import DataOptions

IRIS = load(DataOptions("iris"))
ALL = "metrics=[nll,ece,activation_mean,activation_std,gradient_noise,sharpness]"
SMALL = "dtype=float64 width=5 epochs=6"
LOSSES = {
    "softmax": lambda z, y: -(y * z.log_softmax(1)).sum(1).mean(),
    "sigmoid": lambda z, y: torch.nn.functional.binary_cross_entropy_with_logits(z, y) * 3,
    "linear": lambda z, y: (z - y).square().sum(1).mean() / 2,
}


def rows_of(run, part):
    split = IRIS.split(run.seed)
    rows = getattr(split, part)
    x = torch.from_numpy((IRIS.x[rows] - split.shift) * split.scale)
    return x, torch.eye(3, dtype=torch.float64)[IRIS.y[rows]]


def module_of(study, run):
    """Up to zᴸ."""
    module = study.model(run.id).network.to_torch().eval()
    return module if isinstance(module[-1], torch.nn.Linear) else module[:-1]


def loss_of(module, output):
    """As a function of one vector with all parameters, and that vector."""
    named = dict(module.named_parameters())

    def loss(vector, x, y):
        pieces = vector.split([each.numel() for each in named.values()])
        params = {name: piece.view_as(named[name]) for name, piece in zip(named, pieces, strict=True)}
        return LOSSES[output](functional_call(module, params, x), y)

    return loss, torch.cat([each.detach().flatten() for each in named.values()])


@pytest.mark.parametrize(
    "settings",
    [
        "output=softmax activation=tanh depth=2 norm=layer residual=true",
        "output=sigmoid activation=relu keep=best lr=1 rule=feedback_alignment dropout=0.2",
        "output=linear loss=squared_error",
    ],
)
def test_all_of_them_at_the_kept_weights(sweep, settings, device, engine):
    study = sweep(f"{SMALL} {settings} {ALL} seed=0,1 device={device} engine={engine}")
    for run in study.runs.itertuples():
        module = module_of(study, run)
        for part in ("val", "test"):
            x, y = rows_of(run, part)
            z = module(x).detach()
            odds = {"softmax": z.exp(), "sigmoid": z.sigmoid(), "linear": z.clamp(min=0.01 / 3)}[run.output]
            p, labels = (odds / odds.sum(1, keepdim=True)).numpy(), y.argmax(1).numpy()
            assert getattr(run, f"{part}_nll") == approx(log_loss(labels, p))
            bins = np.digitize(p.max(1), np.linspace(0, 1, 16), right=True)
            gaps = [abs((p.argmax(1) == labels)[bins == b].mean() - p.max(1)[bins == b].mean()) for b in bins]
            assert getattr(run, f"{part}_ece") == approx(np.mean(gaps))

        (loss, w), (x, y) = loss_of(module, run.output), rows_of(run, "train")
        assert run.train_sharpness == approx(torch.linalg.eigvalsh(jacrev(grad(loss))(w, x, y))[-1].item())
        g = torch.vmap(grad(loss), (None, 0, 0))(w, x[:, None], y[:, None])
        assert run.train_gradient_noise == approx((g.var(0, False).sum() / g.mean(0).square().sum()).item())

        a = module[: 3 if run.norm == "layer" else 2](rows_of(run, "val")[0]).detach()
        for tag, value in {
            "activation_mean/layer_1": a.mean(),
            "activation_std/layer_1": a.std(correction=0),
            "val/ece": run.val_ece,
            "train/sharpness": run.train_sharpness,
        }.items():
            assert study.curves(run.id, tag)[run.id][1][int(run.kept_epoch)] == approx(float(value))


def test_sharpness_in_float32_with_hundreds_of_weights_and_batch_norm(sweep):
    study = sweep("output=softmax activation=tanh depth=2 width=16 norm=batch epochs=5 metrics=[sharpness]")
    (run,) = study.runs.itertuples()
    module = torch.func.replace_all_batch_norm_modules_(module_of(study, run).double())
    loss, w = loss_of(module, "softmax")
    exact = torch.linalg.eigvalsh(jacrev(grad(loss))(w, *rows_of(run, "train")))[-1]
    assert run.train_sharpness == approx(exact.item(), rel=1e-4)


def test_sharpness_through_a_plugin_that_cannot_be_traced(sweep):
    @bpexp.activation("slow_tanh")
    class SlowTanh:
        def forward(self, z):
            return z.flip(-2).tanh().flip(-2)

        def derivative(self, z, a):
            return 1 - a * a

    runs = sweep(f"{SMALL} activation=tanh,slow_tanh metrics=[sharpness] eval_every=6").runs
    assert runs.train_sharpness[0] == approx(runs.train_sharpness[1])


@pytest.mark.parametrize("traceable", [True, False])
def test_a_plugin_is_measured_and_changes_no_result(sweep, traceable):
    @bpexp.metric("top")
    class Top:
        def rows(self, z, y):
            return z.amax(-2) if traceable else z.sort(-2).values[..., -1, :]

    plain, study = sweep("epochs=6 seed=0,1").runs, sweep("epochs=6 seed=0,1 metrics=[top]")
    assert study.runs[plain.columns].equals(plain)
    for run in study.runs.itertuples():
        z = module_of(study, run)(rows_of(run, "test")[0].float())
        assert run.test_top == approx(z.amax(1).mean().item(), rel=1e-5)
        assert study.curves(run.id, "val/top")[run.id][1][-1] == run.val_top


@pytest.mark.parametrize(
    "settings",
    [
        "lr=0.1,3 check_every=7",
        "lr=1,30 keep=best,last patience=null,2",
        "output=linear loss=squared_error lr=0.01,1.2,3,1e6 batch_size=full check_every=2",
    ],
)
def test_eval_every_only_thins_the_curves(sweep, settings):
    dense = sweep(grid := f"{settings} epochs=33 seed=0,1 metrics=[nll]")
    logarithmic = [*range(12), 13, 14, 16, 18, 20, 22, 25, 28, 32, 33]
    for every, due in ((10, [0, 1, 10, 20, 30, 33]), ("log", logarithmic)):
        sparse = sweep(f"{grid} eval_every={every}")
        assert sparse.runs.equals(dense.runs)
        for tag in ("val/loss", "train/accuracy", "val/nll"):
            thin = sparse.curves(sparse.runs.id, tag)
            for run, (epochs, values) in dense.curves(dense.runs.id, tag).items():
                kept = np.isin(epochs, due)
                np.testing.assert_array_equal(thin[run], (epochs[kept], values[kept]))


def test_any_is_compared_and_plotted(sweep):
    study = sweep(f"{SMALL} {ALL} activation=tanh,relu seed=0,1,2 eval_every=4")
    for name, column in (("ece", "test_ece"), ("sharpness", "train_sharpness")):
        means = study.runs.groupby("activation")[column].mean()
        table = study.compare(metric=name).table.set_index("activation")
        assert table[column].to_dict() == approx(means.to_dict())
    shown = Logs(study.path / "tensorboard")
    shown.reload()
    listed = {
        info.display_name for info in HParamsPluginData.FromString(shown.columns).experiment.metric_infos
    }
    assert set(study.runs.filter(regex="_(nll|ece|sharpness|gradient_noise)$")) < listed
    assert study.compare(metric="activation_std/layer_1").key == "activation"
    for name in ("nll", "sharpness", "activation_mean"):
        assert list(study.plot(name).axes[0].lines[0].get_xdata()) == [0, 1, 4, 6]
    with pytest.raises(bpexp.InputError, match=r'Repeat the sweep with "metrics=\[ece\]"'):
        sweep(SMALL).compare(metric="ece")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("metrics=[sharpnes]", "Did you mean 'sharpness'"),
        ("metrics=[sharpness] activation=threshold", "needs true derivatives"),
        ("metrics=[activation_std] depth=0", "hidden layers"),
        ("metrics=[accuracy]", "can't take that name"),
        ("metrics=[flat]", "shape"),
        ("eval_every=0", "1 or more"),
        ("eval_every=often", "or log"),
    ],
)
def test_what_cannot_be_measured_is_refused(sweep, tmp_path, overrides, message):
    for name in ("accuracy", "flat"):
        bpexp.metric(name)(type("Flat", (), {"rows": lambda self, z, y: z}))
    with pytest.raises(bpexp.InputError, match=message):
        sweep(f"{overrides} out={tmp_path / 'study'}")
    assert not (tmp_path / "study").exists()


def test_a_regression_has_no_probabilities(sweep):
    x = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(bpexp.InputError, match="regression"):
        sweep("metrics=[ece]", data=(x, x.sum(1)))
