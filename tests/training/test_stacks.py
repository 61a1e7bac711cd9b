"""A run in a stack is the run alone, and the run that plain PyTorch would do."""

import gc
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from sklearn.metrics import balanced_accuracy_score, root_mean_squared_error
from sklearn.utils.class_weight import compute_sample_weight
from torch.testing import assert_close

from bpexp import Network
from bpexp.data.load import from_arrays, load
from bpexp.data.options import DataOptions
from bpexp.engine.native.functions import FUNCTIONS
from bpexp.engine.native.library import Library
from bpexp.engine.native.machine import supported
from bpexp.training.batches import shuffled
from bpexp.training.stack import Stack

METRICS = ["train_loss", "val_loss", "val_accuracy", "test_accuracy"]
VALUE = r"\[.*?\]|[^,]+"  # of a comma list


def weights_of(study, run_id):
    return study.network(run_id).to_torch().state_dict()


def plain_pytorch(run, data):
    """Train a row of runs.csv with `nn.Sequential` and `torch.optim.SGD`."""
    split = data.split(run.seed)
    x = torch.from_numpy(np.nan_to_num((data.x - split.shift) * split.scale))
    y = F.one_hot(torch.from_numpy(data.y)).double()
    weight = torch.ones(len(x), dtype=torch.float64)
    if run.class_weight == "balanced":
        weight[split.train] = torch.from_numpy(compute_sample_weight("balanced", data.y[split.train]))
    sizes = [x.shape[1], *[int(run.width) for _ in range(run.depth)], y.shape[1]]
    model = Network(sizes, seed=run.seed, dtype=torch.float64).to_torch()

    def losses(rows):
        if run.loss == "squared_error":
            return (model(x[rows]) - y[rows]).square().sum(1) / 2
        return F.binary_cross_entropy_with_logits(model[:-1](x[rows]), y[rows], reduction="none").sum(1)

    optimizer = torch.optim.SGD(model.parameters(), run.lr)
    size = len(split.train) if run.batch_size == "full" else run.batch_size
    used = len(split.train) // size * size if run.last_batch == "drop" else None
    for places in shuffled(run.seed, len(split.train), range(run.epochs), 1000):
        total, order = 0, split.train[places][:used]
        for batch in torch.from_numpy(order).split(size):
            optimizer.zero_grad()
            (loss := (losses(batch) * weight[batch]).mean()).backward()
            optimizer.step()
            total += loss.item() * len(batch)
    predicted = model(x).argmax(1).numpy()
    accuracies = [np.mean(predicted[rows] == data.y[rows]) for rows in (split.val, split.test)]
    return model, [total / len(order), losses(split.val).mean().item(), *accuracies], predicted


@pytest.mark.parametrize(
    "grid",
    [
        "depth=0,3 lr=0.03,0.3 seed=0,1 epochs=30",
        "depth=2 lr=0.3,10,1000 seed=0,1 epochs=1 batch_size=full",
        "lr=0.1 epochs=2 batch_size=1",
        "epochs=3 batch_size=11,20 last_batch=auto,keep,drop",
    ],
)
def test_stacked_runs_follow_plain_pytorch(sweep, grid, engine, device):
    study = sweep(f"{grid} loss=cross_entropy,squared_error dtype=float64 engine={engine} device={device}")
    for run in study.runs.itertuples():
        model, metrics, _ = plain_pytorch(run, load(DataOptions("iris")))
        assert_close(weights_of(study, run.id), model.state_dict(), rtol=0, atol=1e-9)
        assert [getattr(run, name) for name in METRICS] == approx(metrics, abs=1e-9)
        assert run.grad_error <= 1e-9


@pytest.mark.parametrize("count", [90, 3000, 9000])
def test_each_epoch_visits_every_row_in_a_new_order_that_a_restart_finds_again(count):
    drawn = np.stack([shuffled(seed, count, range(100), 100) for seed in (3, 4)])
    assert (np.sort(drawn) == np.arange(count)).all()
    assert len({tuple(order[:20]) for order in drawn.reshape(200, -1)}) == 200
    for epoch in (0, 5, 95):
        assert (shuffled(4, count, range(epoch, epoch + 1), epoch + 1) == drawn[1, epoch]).all()


def test_class_weights_missing_cells_and_balanced_accuracy(sweep, device):
    random = np.random.default_rng(0)
    y = random.choice(3, 200, p=[0.7, 0.2, 0.1])
    x = 1e9 + random.normal(size=(200, 3)) + y[:, None]
    x[random.random(x.shape) < 0.1] = np.nan
    study = sweep(f"class_weight=none,balanced seed=0,1 epochs=5 dtype=float64 device={device}", data=(x, y))
    for run in study.runs.itertuples():
        data = from_arrays(x, y)
        model, metrics, predicted = plain_pytorch(run, data)
        test = data.split(run.seed).test
        assert_close(weights_of(study, run.id), model.state_dict(), rtol=0, atol=1e-9)
        assert [getattr(run, name) for name in METRICS] == approx(metrics, abs=1e-9)
        assert run.test_balanced_accuracy == approx(balanced_accuracy_score(y[test], predicted[test]))


@pytest.mark.parametrize(
    "grid",
    [
        "optimizer=nesterov momentum=0.5,0.9 weight_decay=0,0.01 lr=0.01,0.05",
        "optimizer=adam beta1=0.8,0.9 beta2=0.99,0.999 eps=1e-8,1e-3",
        "activation=[sigmoid,leaky_relu] slope=1,2 leak=0.01,0.3 dropout=0,0.2",
        "schedule=constant,step,cosine lr_step=2 lr_scales=[1,1],[3,0.5] init=he,normal",
        "rule=direct_feedback depth=2 keep=last,best patience=null,1 lr=0.1,0.3",
        "depth=4 lr=3,10 loss=cross_entropy,squared_error output=sigmoid,softmax",
        "depth=3 norm=layer,batch residual=true clip=0.1,1 warmup=0.5,2 label_smoothing=0.1,0.2",
    ],
)
def test_a_run_in_any_grid_is_the_run_alone_and_in_native_code_to_the_last_bit(sweep, grid, engine, device):
    exact = engine == "native"
    fixed = f"epochs=6 dtype={'float32' if exact else 'float64'} engine={engine} device={device}"
    study = sweep(f"{grid} {fixed} seed=0,1")
    assert len({study.entry(run_id).plan.number for run_id in study.runs.id}) <= len(study.runs) / 4
    for pick in (0, -1):
        axes = (text.split("=") for text in grid.split())
        one = " ".join(f"{key}={re.findall(VALUE, values)[pick]}" for key, values in axes)
        alone = sweep(f"{one} {fixed} seed=1")
        (run_id,) = alone.runs.id
        assert_close(weights_of(study, run_id), weights_of(alone, run_id), rtol=0, atol=0 if exact else 1e-9)
        found = study.runs.set_index("id").loc[run_id, METRICS].tolist()
        assert found == approx(alone.runs.loc[0, METRICS].tolist(), rel=0, abs=0 if exact else 1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_diverging_neighbour_changes_nothing(sweep, dtype, device):
    fixed = f"output=linear loss=squared_error epochs=3 dtype={dtype} device={device}"
    both, alone = sweep(f"lr=0.05,1e6 {fixed}"), sweep(f"lr=0.05 {fixed}")
    sane, wild = both.runs.itertuples()
    assert (sane.status, wild.status) == ("done", "diverged")
    assert np.isnan([wild.val_accuracy, wild.test_accuracy, wild.val_loss]).all()
    assert_close(weights_of(both, sane.id), weights_of(alone, sane.id))


def test_a_blow_up_in_the_last_step_is_a_divergence_too(sweep):
    runs = sweep("output=linear loss=squared_error lr=1e6 epochs=1 batch_size=full dtype=float64").runs
    assert runs.status[0] == "diverged"


@pytest.mark.parametrize("shape", ["depth=0", "width=512"])
def test_the_default_rate_suits_a_wide_linear_output(sweep, shape):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 1)) + 0.3 * random.normal(size=(300, 100))
    runs = sweep(f"{shape} optimizer=sgd,momentum epochs=40", data=(x, x.mean(1))).runs
    assert (runs.test_rmse < runs.test_baseline_rmse / 2).all()


def test_regression_is_scored_and_predicted_in_the_targets_units(sweep, device):
    x = np.random.default_rng(0).normal(size=(300, 3))
    y = np.stack([5000 + 1000 * x[:, 0], -x[:, 1] / 100], axis=1)
    study = sweep(f"depth=0 epochs=2 seed=0,1 device={device}", data=(x, y))
    for run in study.runs.itertuples():
        split = from_arrays(x, y).split(run.seed)
        test, mean = split.test, np.broadcast_to(y[split.train].mean(0), y[split.test].shape)
        assert run.test_baseline_rmse == approx(root_mean_squared_error(y[test].ravel(), mean.ravel()))
        predicted = study.predict(x[test], run.id).to_numpy()
        assert run.test_rmse == approx(root_mean_squared_error(y[test].ravel(), predicted.ravel()), rel=1e-4)
    assert sweep("depth=0", data=(x, y)).predict(x).to_numpy() == approx(y, rel=1e-3, abs=1e-5)


def test_keep_best_returns_to_the_best_epoch_and_patience_stops_after_it(sweep, device):
    fixed = f"lr=3 dtype=float64 device={device}"
    study = sweep(f"keep=best,last patience=null,3 epochs=40 {fixed}")
    runs = study.runs.fillna({"patience": 0}).set_index(["keep", "patience"])
    whole = runs.id["last", 0]
    accuracy, loss = (study.curves([whole], tag)[whole][1] for tag in ("val/accuracy", "val/loss"))

    def best_until(last):
        return max(range(1, last + 1), key=lambda epoch: (accuracy[epoch], -loss[epoch]))

    stop = next(epoch for epoch in range(1, 41) if epoch - best_until(epoch) == 3)
    expected = {("last", 0): 40, ("best", 0): best_until(40), ("best", 3): stop - 3, ("last", 3): stop}
    assert len(set(expected.values())) > 2
    for key, epoch in expected.items():
        short = sweep(f"epochs={epoch} {fixed}")
        assert runs.kept_epoch[key] == epoch
        assert runs.loc[key, METRICS].tolist() == approx(short.runs.loc[0, METRICS].tolist(), abs=1e-9)
        assert_close(weights_of(study, runs.id[key]), weights_of(short, short.runs.id[0]), rtol=0, atol=1e-9)
        assert study.curves([runs.id[key]], "val/loss")[runs.id[key]][0][-1] == (stop if key[1] else 40)


def test_equal_outputs_count_as_the_first_class_not_as_right(sweep):
    study = sweep("lr=0 epochs=1 depth=0", data=(np.ones((40, 2)), np.arange(40) % 4))
    assert study.runs.val_accuracy[0] == 0.25


def test_watching_a_run_doesnt_change_it(sweep):
    fixed = "dropout=0.3 optimizer=adam epochs=6"
    watched = sweep(f"{fixed} check_every=2 diagnostics_every=1 histograms=true")
    unwatched = sweep(f"{fixed} check=false diagnostics_every=0 histograms=false")
    (run_id,) = watched.runs.id
    assert_close(weights_of(watched, run_id), weights_of(unwatched, run_id), rtol=0, atol=0)
    assert watched.curves([run_id], "check/grad_error")[run_id][0].tolist() == [0, 2, 4, 6]
    assert np.isnan(unwatched.runs.grad_error[0])


def test_a_finished_stacks_buffers_are_freed_without_the_garbage_collector(sweep, device):
    gc.collect()
    cached_by_fit = [item for item in gc.get_objects() if type(item) is Stack]
    gc.disable()
    try:
        sweep(f"depth=1,2 dropout=0.1 keep=best metrics=[ece,sharpness] epochs=3 workers=1 device={device}")
        assert sum(type(item) is Stack for item in gc.get_objects()) == len(cached_by_fit)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "grid",
    [
        "depth=1,4 lr=1,3,10 seed=0,1 epochs=4",
        "depth=2 width=300 batch_size=100 optimizer=adam output=softmax norm=layer epochs=2",
        "depth=2 width=17 activation=tanh norm=batch dropout=0.1 dtype=float64 epochs=2",
    ],
)
def test_results_dont_depend_on_the_workers_or_the_vectors_width(sweep, grid, monkeypatch):
    one = sweep(f"data=digits {grid} workers=1")
    monkeypatch.setenv("BPEXP_ISA", supported()[-1])
    three = sweep(f"data=digits {grid} workers=3")
    assert set(one.runs.status) == {"done"}
    assert one.runs.drop(columns="grad_error").equals(three.runs.drop(columns="grad_error"))
    assert_close(weights_of(one, one.best()), weights_of(three, one.best()), rtol=0, atol=0)


def test_a_long_epoch_with_dropout_goes_to_the_engine_in_pieces(sweep, monkeypatch):
    whole = sweep("depth=2 dropout=0.3 warmup=1 epochs=3").runs
    monkeypatch.setattr("bpexp.training.loop._VALUES_AT_ONCE", 600)
    assert sweep("depth=2 dropout=0.3 warmup=1 epochs=3").runs.equals(whole)


@pytest.mark.parametrize("op", ["minus_product", "sigmoid"])
def test_a_wrong_kernel_fails_the_run(sweep, monkeypatch, op):
    right = FUNCTIONS[op]
    monkeypatch.setitem(FUNCTIONS, op, lambda *args: right(*args) * 1.01)
    monkeypatch.setattr("bpexp.engine.native.engine.library_for", Library)
    runs = sweep("engine=native seed=0,1 epochs=2").runs
    assert set(runs.status) == {"failed"} and runs.error.str.contains("compiled step").all()
    assert (runs.grad_error <= 1e-9).all()  # the equations are right
    assert set(sweep("engine=torch seed=0,1 epochs=2").runs.status) == {"done"}


def test_a_wrong_derivative_in_the_core_fails_the_run(sweep, monkeypatch):
    from bpexp.backprop.activations import Tanh

    monkeypatch.setattr(Tanh, "derivative", lambda self, z, a: 1 - 0.999 * a * a)
    runs = sweep("activation=tanh,relu epochs=2").runs.set_index("activation")
    assert runs.status.to_dict() == {"relu": "done", "tanh": "failed"}
    assert runs.grad_error["tanh"] > 1e-9 and "layer 1" in runs.error["tanh"]
    assert np.isnan(runs.test_accuracy["tanh"])
