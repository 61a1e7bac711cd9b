"""Callbacks, metrics that see the run, and `iter_fit`."""

import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import bpexp
from bpexp import InputError, Network
from bpexp.data.load import load
from bpexp.data.options import DataOptions

SCORES = ["id", "train_loss", "val_loss", "test_loss", "test_accuracy", "kept_epoch"]


def register(kind, name, method):
    attribute = {"callback": "before_epoch", "metric": "measure"}[kind]
    getattr(bpexp, kind)(name)(type(name, (), {attribute: lambda self, run: method(run)}))


def same(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


def test_a_metric_gets_the_runs_own_network_and_scaled_rows(sweep, engine, device):
    def measure(run):
        x, y = run.val
        loss = torch.nn.functional.binary_cross_entropy(run.net(x), y) * y.shape[1]
        return {
            "again": loss,
            "W": run.net.weights[0],
            "x": run.train[0][:2],
            "when": run.epoch + run.seed / 10,
        }

    register("metric", "seen", measure)
    study = sweep(f"metrics=[seen] lr=0.1,1 seed=0,3 epochs=5 keep=best engine={engine} device={device}")
    data = load(DataOptions("iris"))
    for run in study.runs.itertuples():
        curves = {tag: study.curves([run.id], tag)[run.id] for tag in ("again", "val/loss", "W", "x")}
        assert curves["again"][0].tolist() == [0, 1, 2, 3, 4, 5]
        np.testing.assert_allclose(curves["again"][1], curves["val/loss"][1], rtol=1e-5)
        same(torch.from_numpy(curves["W"][1][int(run.kept_epoch)]), study.network(run.id).weights[0])
        split = data.split(run.seed)
        np.testing.assert_allclose(curves["x"][1][-1], split.inputs(data.x[split.train[:2]]), rtol=1e-6)
        assert run.again == pytest.approx(run.val_loss, rel=1e-5)
        assert run.when == run.kept_epoch + run.seed / 10
    assert "W" not in study.runs


def test_measuring_changes_no_result_whatever_the_metric_does(sweep):
    def vandalise(run):
        first = float(run.train[0].sum())
        for tensor in (*run.net.weights, *run.train, *run.val, *run.optimizer_state.values()):
            tensor.normal_()
        run.lr = 0
        run.stop()
        return first

    register("metric", "vandal", vandalise)
    grid = "optimizer=adam dropout=0.1 lr=0.01,0.1 epochs=6"
    watched = sweep(f"{grid} metrics=[vandal] eval_every=4")
    assert watched.runs[SCORES].equals(sweep(grid).runs[SCORES])
    for epochs, sums in watched.curves(watched.runs.id, "vandal").values():
        assert epochs.tolist() == [0, 1, 4, 6] and len(set(sums)) == 1


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda run: {"lr": 1}, "has that name"),
        (lambda run: {"val_loss": 1}, "has that name"),
        (lambda run: {"a/b": 1}, "without a /"),
        (lambda run: "text", "a number, a tensor"),
        (lambda run: run.test, "no attribute 'test'"),
        (lambda run: torch.zeros(1000, 1000), "limit is 250,000,000"),
    ],
)
def test_a_metric_that_cannot_be_stored_is_refused_before_training(tmp_path, measure, message):
    register("metric", "mine", measure)
    with pytest.raises(InputError, match=message):
        bpexp.sweep("metrics=[mine]", "epochs=1000", f"out={tmp_path / 'study'}", quiet=True)
    assert not list(tmp_path.glob("study/stacks/*"))


def test_gradients_by_the_inputs_do_not_add_up_over_epochs_and_runs(sweep):
    def saliency(run):
        x = run.val[0].requires_grad_()
        total = run.net.to_torch()(x).sum()
        (expected,) = torch.autograd.grad(total, x, retain_graph=True)
        total.backward()
        return (x.grad - expected).abs().max()

    register("metric", "surplus", saliency)
    assert sweep("metrics=[surplus] lr=0.1,1 epochs=2").runs.surplus.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("first", "change"),
    [
        (list, lambda held: held.append(1)),
        (lambda: {"best": 0}, lambda held: held.update(best=held["best"] + 1)),
        (lambda: [torch.zeros(1)], lambda held: held[0].add_(1)),
        (lambda: np.random.default_rng(0), lambda held: held.random()),
        (torch.Generator, lambda held: torch.rand(1, generator=held)),
    ],
)
def test_a_callback_may_not_remember_in_what_all_runs_share(sweep, first, change):
    @bpexp.callback("shared")
    class Shared:
        def __init__(self):
            self.held = first()

        def before_epoch(self, run):
            change(self.held)

    runs = sweep("callback=shared epochs=1").runs
    assert runs.status[0] == "failed" and "self.held" in runs.error[0]


def test_a_diverged_run_is_no_fault_of_its_metric(sweep):
    register("metric", "top", lambda run: torch.linalg.svdvals(run.net.weights[0])[0])
    runs = sweep("metrics=[top] output=linear loss=squared_error lr=0.01,1e6 epochs=4").runs
    assert runs.sort_values("lr").status.tolist() == ["done", "diverged"]


def test_a_callback_that_does_nothing_changes_the_id_alone(sweep):
    register("callback", "idle", lambda run: (run.net, run.optimizer_state))
    runs = sweep("callback=none,idle optimizer=adam norm=batch epochs=5").runs
    assert runs.id.nunique() == 2 and len(runs[SCORES[1:]].drop_duplicates()) == 1


def test_a_callback_edits_weights_state_and_rate_as_a_plain_loop_would(sweep, engine, device):
    def edit(run):
        run.net.weights[0].mul_(0.9)
        run.net.biases[1] = torch.zeros(3, dtype=torch.float64)
        run.optimizer_state["velocity.0.W"].zero_()
        if run.epoch == 2:
            run.lr /= 4

    register("callback", "edit", edit)
    settings = "optimizer=momentum schedule=exponential batch_size=full epochs=4 dtype=float64 output=softmax"
    study = sweep(f"callback=edit lr=0.2,0.4 {settings} engine={engine} device={device}")
    data = load(DataOptions("iris"))
    split = data.split(0)
    x = torch.from_numpy(split.inputs(data.x[split.train]))
    y = torch.from_numpy(data.y[split.train]).long()
    for run in study.runs.itertuples():
        model = Network([4, 8, 3], dtype=torch.float64).to_torch()[:-1]
        optimizer = torch.optim.SGD(model.parameters(), run.lr, momentum=0.9)
        rates = [run.lr * 0.95**epoch / (4 if epoch >= 2 else 1) for epoch in range(4)]
        for rate in rates:
            model[0].weight.data *= 0.9
            model[2].bias.data.zero_()
            optimizer.state[model[0].weight].get("momentum_buffer", torch.zeros(1)).zero_()
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        assert_close(study.network(run.id).to_torch().state_dict(), model.state_dict(), rtol=0, atol=1e-12)
        assert study.curves([run.id], "train/lr")[run.id][1] == pytest.approx(rates)


def test_a_stopped_run_is_the_shorter_run(sweep):
    register("callback", "stop", lambda run: run.stop() if run.epoch == 2 + run.seed else None)
    study = sweep("callback=stop seed=0,1 epochs=9")
    for run in study.runs.itertuples():
        shorter = sweep(f"seed={run.seed} epochs={2 + run.seed}")
        same(study.network(run.id).params, shorter.network().params)
        assert [getattr(run, name) for name in SCORES[1:]] == shorter.runs[SCORES[1:]].iloc[0].tolist()
        assert study.curves([run.id], "val/loss")[run.id][0][-1] == 2 + run.seed


@pytest.mark.parametrize("epoch", [0, 3])
def test_weights_edited_with_the_stop_are_kept_and_scored(sweep, epoch):
    def clear(run):
        if run.epoch == epoch:
            run.net.weights[1].zero_()
            run.net.biases[1].zero_()
            run.stop()

    register("callback", "clear", clear)
    study = sweep("callback=clear output=softmax epochs=9")
    assert not study.network().weights[1].any()
    assert [study.runs.val_loss[0], study.runs.test_loss[0]] == pytest.approx([np.log(3)] * 2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda run: 1 / 0, "ZeroDivisionError"),
        (lambda run: run.net.weights.__setitem__(0, torch.zeros(2, 2)), "must keep its shape"),
        (lambda run: run.state.update(losses=[]), "only tensors and plain numbers"),
        (lambda run: setattr(run, "lr", float("nan")), "run.lr must be"),
        (lambda run: setattr(run, "learning_rate", 0), "run.learning_rate would have no effect"),
        (lambda run: setattr(run, "stop", True), "call run.stop()"),
        (lambda run: run.train[0].add_(1), "changed run.train in place"),
    ],
)
def test_a_faulty_callback_fails_its_own_run_alone(sweep, fault, message):
    register("callback", "faulty", lambda run: fault(run) if (run.seed, run.epoch) == (1, 2) else None)
    runs = sweep("callback=faulty seed=0,1,2 epochs=4").runs.sort_values("seed")
    assert runs.status.tolist() == ["done", "failed", "done"]
    assert message in runs.error.iloc[1] and "after 2 epochs" in runs.error.iloc[1]
    plain = sweep("seed=0,2 epochs=4").runs.sort_values("seed")
    assert runs.test_loss.dropna().tolist() == plain.test_loss.tolist()


def test_a_callbacks_noise_follows_the_run_and_leaves_the_callers_generator_alone(sweep):
    register("callback", "shake", lambda run: run.net.weights[0].add_(torch.randn(8, 4)))
    before = torch.get_rng_state()
    grid = sweep("callback=shake lr=0.1,0.3 seed=0,1 epochs=3")
    assert torch.equal(torch.get_rng_state(), before)
    alone = sweep("callback=shake lr=0.3 seed=1 epochs=3")
    same(grid.network(alone.runs.id[0]).params, alone.network().params)


def test_numpys_and_pythons_noise_repeats_and_their_numbers_can_be_remembered(sweep):
    def shake(run):
        run.state["factor"] = np.float32(np.random.rand() + random.random())
        run.net.weights[0].mul_(run.state["factor"])

    register("callback", "shake", shake)
    register("metric", "noise", lambda run: np.random.rand())
    np.random.seed(1)
    grid = sweep("callback=shake metrics=[noise] seed=0,1 epochs=2").runs.set_index("seed")
    assert np.random.rand() == np.random.RandomState(1).rand()
    alone = sweep("callback=shake metrics=[noise] seed=1 epochs=2").runs
    assert (alone.val_loss[0], alone.noise[0]) == (grid.val_loss[1], grid.noise[1])
    assert grid.noise[0] != grid.noise[1]


def rows(device="cpu"):
    x = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    return x.to(device), x[:, :3].argmax(1).to(device)


def test_iter_fit_has_the_bits_of_fit(engine, device):
    settings = {"optimizer": "adam", "schedule": "cosine", "dropout": 0.2, "warmup": 2, "epochs": 6}
    stepped, whole = (Network([4, 6, 3], norm="batch", device=device) for _ in range(2))
    losses = list(bpexp.iter_fit(stepped, *rows(device), engine=engine, **settings))
    assert losses == bpexp.fit(whole, *rows(device), engine=engine, **settings)
    same(stepped.params, whole.params)


def test_iter_fit_shows_the_network_and_takes_its_edits():
    x, y = rows()
    net, by_calls = Network([4, 6, 3]), Network([4, 6, 3])
    for _ in bpexp.iter_fit(net, x, y, batch_size="full", epochs=3):
        bpexp.fit(by_calls, x, y, batch_size="full")
        same(net.params, by_calls.params)
        for network in (net, by_calls):
            network.weights[0] = network.weights[0] / 2
            network.params[2]["b"] += 1
    same(net.params, by_calls.params)


def test_two_loops_of_one_shape_can_take_turns():
    nets = [Network([4, 6, 3], seed=seed) for seed in (0, 1, 0, 1)]
    loops = [bpexp.iter_fit(net, *rows(), optimizer="adam", epochs=3) for net in nets[:2]]
    in_turns = list(zip(*loops, strict=True))
    apart = [bpexp.fit(net, *rows(), optimizer="adam", epochs=3) for net in nets[2:]]
    assert in_turns == list(zip(*apart, strict=True))


def test_iter_fit_refuses_bad_arguments_at_once():
    with pytest.raises(InputError, match="optimizer"):
        bpexp.iter_fit(Network([4, 3]), *rows(), optimizer="adamm")
    with pytest.raises(InputError, match="lr can't be None"):
        bpexp.iter_fit(Network([4, 3]), *rows(), lr=None)


@pytest.mark.parametrize("dropout", [0, 0.2])
def test_iter_fit_follows_the_network_from_its_first_epoch_and_leaves_the_data_behind(dropout):
    net = Network([4, 6, 3])
    x, y = rows()
    losses = bpexp.iter_fit(net, x, y, lr=0, epochs=3, batch_size="full", dropout=dropout)
    net.weights[1].zero_()
    x.fill_(torch.nan)
    assert next(losses) == pytest.approx(3 * np.log(2)) and not net.weights[1].any()
    net.params[2] = {"W": torch.zeros(3, 6), "b": torch.full((3, 1), -30.0)}
    assert next(losses) == pytest.approx(30)
