"""Optimizers with a method `step`, which see the whole network."""

import pytest
import torch
from torch.testing import assert_close

import bpexp
from bpexp import InputError, Network
from bpexp.data.load import load
from bpexp.data.options import DataOptions


@pytest.fixture(autouse=True)
def _optimizers():
    @bpexp.optimizer("whole_adam")
    class WholeAdam:
        adaptive = True

        def init(self, params):
            moments = {f"{kind}{name}": torch.zeros_like(w) for kind in "mv" for name, w in params.items()}
            return moments | {"t": torch.tensor(0)}

        def step(self, params, gradient, lr, state):
            t = state["t"] = state["t"] + 1
            for name, g in gradient(params).items():
                m = state[f"m{name}"] = 0.9 * state[f"m{name}"] + 0.1 * g
                v = state[f"v{name}"] = 0.999 * state[f"v{name}"] + 0.001 * g * g
                params[name] = params[name] - lr * m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
            return params, state

    @bpexp.optimizer("whole_adamw")
    class WholeAdamW(WholeAdam):
        decoupled = True

    @bpexp.optimizer("twice")
    class Twice:
        """SGD, after a second look at other weights."""

        def step(self, params, gradient, lr, state):
            first = gradient(params)
            gradient({name: 2 * w for name, w in params.items()})
            again = gradient(params)
            return {name: w - lr * (2 * again[name] - first[name]) for name, w in params.items()}, state

    @bpexp.optimizer("averaged")
    class Averaged:
        def init(self, params):
            return dict(params)

        def step(self, params, gradient, lr, state):
            params = {name: params[name] - lr * g for name, g in gradient(params).items()}
            return params, {name: (state[name] + params[name]) / 2 for name in params}

        def eval_params(self, params, state):
            return state


def rows():
    x = torch.randn(40, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return x, x[:, :3].argmax(1)


def network(**options):
    return Network([4, 6, 3], dtype=torch.float64, **options)


@pytest.mark.parametrize(
    ("whole", "built_in"), [("whole_adam", "adam"), ("whole_adamw", "adamw"), ("twice", "sgd")]
)
def test_clipping_decay_dropout_and_running_statistics_are_as_for_any_optimizer(
    whole, built_in, engine, device
):
    settings = {"lr": 0.03, "epochs": 3, "weight_decay": 0.1, "clip": 0.5, "dropout": 0.2, "warmup": 1}
    ours, expected = (network(norm="batch", bias=False, device=device) for _ in range(2))
    losses = bpexp.fit(ours, *rows(), optimizer=whole, engine=engine, **settings)
    assert losses == pytest.approx(bpexp.fit(expected, *rows(), optimizer=built_in, **settings), rel=1e-10)
    assert_close(ours.params, expected.params, rtol=0, atol=1e-10)


def test_a_sweep_stacks_and_checks_them(sweep, engine, device):
    grid = "optimizer=adam,whole_adam lr=0.01,0.1 seed=0,1 epochs=4 dtype=float64"
    runs = sweep(f"{grid} engine={engine} device={device}").runs.sort_values(["optimizer", "lr", "seed"])
    assert runs.grad_error.max() < 1e-9
    assert runs.test_loss[:4].tolist() == pytest.approx(runs.test_loss[4:].tolist(), rel=1e-9)


def test_iter_fit_sees_the_weights_that_train_and_ends_with_the_average():
    net, plain, fitted = network(), network(), network()
    average = plain.weights[0].clone()
    for _ in bpexp.iter_fit(net, *rows(), optimizer="averaged", batch_size="full", epochs=3):
        bpexp.fit(plain, *rows(), batch_size="full")
        average = (average + plain.weights[0]) / 2
        assert_close(net.params, plain.params)
    bpexp.fit(fitted, *rows(), optimizer="averaged", batch_size="full", epochs=3)
    assert_close([net.weights[0], fitted.weights[0]], [average, average])


def test_a_sweep_scores_and_keeps_the_average_and_goes_on_from_the_others(tmp_path, sweep):
    @bpexp.metric("first")
    class First:
        def measure(self, run):
            return run.net.weights[0]

    settings = ["optimizer=averaged", "batch_size=full", "dtype=float64", "metrics=[first]", "lr=1"]
    for epochs in (2, 5):
        study = bpexp.sweep(*settings, f"epochs={epochs}", f"out={tmp_path}", "report=false", quiet=True)
    (run,) = study.latest_runs.itertuples()
    data = load(DataOptions("iris"))
    split = data.split(0)
    net = Network([4, 8, 3], dtype=torch.float64)
    x = split.inputs(data.x)
    bpexp.fit(
        net, x[split.train], data.y[split.train], lr=1, optimizer="averaged", batch_size="full", epochs=5
    )
    assert_close(study.network(run.id).params, net.params)
    assert_close(torch.from_numpy(study.curves([run.id], "first")[run.id][1][-1]), net.weights[0])
    assert run.val_loss == pytest.approx(float(net.gradients(x[split.val], data.y[split.val]).loss))


def test_state_of_any_shape_is_kept():
    @bpexp.optimizer("shapes")
    class Shapes:
        def init(self, params):
            return {"scalar": torch.zeros(()), "vector": torch.zeros(3), "cube": torch.zeros(2, 3, 4)}

        def step(self, params, gradient, lr, state):
            state = {name: tensor + 1 for name, tensor in state.items()}
            move = state["scalar"] + state["vector"][2] + state["cube"][1, 2, 3]
            return {name: w + move for name, w in params.items()}, state

    net = network()
    bpexp.fit(net, *rows(), optimizer="shapes", batch_size=20)
    assert_close(net.weights[0], network().weights[0] + 3 + 6)


@pytest.mark.parametrize("key", ["lr_scales=[1,2]", "parametrization=mup"])
def test_rates_by_layer_are_refused(sweep, key):
    with pytest.raises(InputError, match="one rate for the whole network"):
        sweep(f"optimizer=twice {key}")


def test_a_nested_state_is_refused_with_the_remedy():
    @bpexp.optimizer("nested")
    class Nested:
        def init(self, params):
            return {"m": dict(params)}

        def step(self, params, gradient, lr, state):
            return params, state

    with pytest.raises(InputError, match="one flat dict"):
        bpexp.fit(network(), *rows(), optimizer="nested")
