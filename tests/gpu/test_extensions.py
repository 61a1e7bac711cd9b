"""Users' models, optimizers, callbacks and metrics, and convolution, give the same on a GPU as on a CPU."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

import bpexp
from bpexp.layers import Activate, BatchNorm, Conv, Dense, MaxPool, Residual

pytestmark = pytest.mark.cuda

SMALL = "lr=0.03,0.1 seed=0,1 batch_size=32 epochs=3"


class Gate:
    """a · σ(U a)"""

    decayed = ("U",)

    def parameters(self, units, draw):
        return {"U": draw(units, units)}

    def forward(self, p, a):
        gate = (p.U @ a).sigmoid()
        return a * gate, (a, gate)

    def backward(self, p, saved, e):
        a, gate = saved
        delta = e * a * gate * (1 - gate)
        return e * gate + p.U.mT @ delta, {"U": delta @ a.mT}


def convolutional_network(device):
    layers = [Conv(2, 3, padding=1), Activate("tanh"), MaxPool(2), Dense(4), BatchNorm()]
    layers += [Residual([Gate()]), Dense(2)]
    return bpexp.Network.from_layers(layers, (1, 4, 4), output="softmax", dtype=torch.float64, device=device)


@pytest.fixture
def images():
    x = np.random.default_rng(0).normal(size=(60, 1, 4, 4))
    return x, (x[:, 0, 0, 0] > 0).astype(int)


def test_a_users_model(same_as_on_the_cpu):
    @bpexp.model("gated")
    class Gated:
        def layers(self, outputs):
            return [Dense(6), Gate(), Dense(outputs)]

    same_as_on_the_cpu(f"model=gated weight_decay=0.01 {SMALL}")


@pytest.mark.parametrize("activation", ["relu", "untraceable"])
def test_convolution(same_as_on_the_cpu, images, activation):
    @bpexp.activation("untraceable")
    class Untraceable:
        def forward(self, z):
            return z.tanh() + 0 * z.sort(-2).values

        def derivative(self, z, a):
            return 1 - a * a

    model = f"model=cnn cnn.depth=1 cnn.channels=2 activation={activation} width=4"
    same_as_on_the_cpu(f"{model} {SMALL}", data=images)


@pytest.mark.parametrize("traceable", [True, False])
def test_an_optimizer_of_the_whole_network(same_as_on_the_cpu, traceable):
    @bpexp.optimizer("averaged_sam")
    class AveragedSam:
        def init(self, params):
            return {name: w.clone() for name, w in params.items()}

        def step(self, params, gradient, lr, state):
            g = gradient(params)
            norm = torch.stack([tensor.norm() for tensor in g.values()]).norm()
            if not traceable:
                norm = norm + 0 * g["0.W"].median()
            g = gradient({name: w + 0.05 * g[name] / norm for name, w in params.items()})
            params = {name: w - lr * g[name] for name, w in params.items()}
            return params, {name: 0.9 * state[name] + 0.1 * w for name, w in params.items()}

        def eval_params(self, params, state):
            return state

    same_as_on_the_cpu(f"optimizer=averaged_sam keep=best {SMALL}")


def test_a_callback_and_a_metric_of_the_run(same_as_on_the_cpu):
    @bpexp.callback("meddle")
    class Meddle:
        def before_epoch(self, run):
            W = run.net.params[0]["W"]
            run.state.setdefault("mask", torch.rand_like(W) > 0.3)
            W *= run.state["mask"]
            for memory in run.optimizer_state.values():
                memory *= 0.5
            run.lr *= 0.9
            if run.seed == 1 and run.epoch == 2:
                run.stop()

    @bpexp.metric("mean_output")
    class MeanOutput:
        def measure(self, run):
            x, _ = run.val
            return run.net.activations(x)[-1].mean()

    grid = f"callback=meddle metrics=[mean_output] optimizer=momentum {SMALL}"
    same_as_on_the_cpu(grid, ["val_loss", "mean_output"])


def test_iter_fit_with_edits_between_epochs(images):
    def train(device):
        net = convolutional_network(device)
        losses = []
        for loss in bpexp.iter_fit(net, *images, optimizer="adam", lr=0.01, batch_size=20, epochs=4):
            losses.append(loss)
            net.params[0]["W"] *= 0.9
        return losses, net.activations(images[0])[-1]

    cpu_losses, cpu_outputs = train("cpu")
    gpu_losses, gpu_outputs = train("cuda")
    assert gpu_losses == approx(cpu_losses, abs=1e-9)
    assert gpu_outputs.is_cuda
    assert_close(gpu_outputs.cpu(), cpu_outputs)


def test_repeated_fits_see_new_data_and_new_weights(images):
    x, y = images

    def losses(device):
        net = convolutional_network(device)
        found = []
        for shift in range(4):
            found += bpexp.fit(net, x + shift, np.roll(y, shift), batch_size=30)
            net.params[-1]["W"] = 0.5 * net.params[-1]["W"]
        return found

    assert losses("cuda") == approx(losses("cpu"), abs=1e-9)


def test_a_network_of_layers_is_checked_on_its_device(images):
    assert bpexp.check(convolutional_network("cuda"), *images).passed
