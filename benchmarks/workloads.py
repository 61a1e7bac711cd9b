"""What is trained: networks in float32, with a validation pass every epoch and a test at the end."""

import math
import random
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from bpexp.data.info import DatasetInfo


class Convolution(NamedTuple):
    """It is followed by the activation, and by a max pool unless `pool` is 1."""

    channels: int
    kernel: int
    stride: int = 1
    padding: int = 0
    pool: int = 1


class Weights(NamedTuple):
    """One layer's W, and how many times a row's forward pass uses it."""

    inputs: int
    outputs: int
    positions: int = 1


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    data: str
    width: int
    depths: tuple[int, ...] = (1, 2, 3, 4)
    rates: tuple[float, ...] = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
    losses: tuple[str, ...] = ("cross_entropy", "squared_error")
    seeds: int = 5
    batch_size: int
    epochs: int
    optimizer: str = "sgd"
    activation: str = "sigmoid"
    dropout: float = 0.0
    deep: bool = False  # with LayerNorm and residual links
    convolutions: tuple[Convolution, ...] = ()  # before the hidden layers; the output is then a softmax
    overrides: tuple[str, ...] = ()  # for bpexp alone
    device: str = "cpu"  # the one it is meant for, and run on by default
    peers: tuple[str, ...] = ("autograd", "sklearn", "vmap", "jax")
    target: float | None = None  # how many times faster than the fastest peer bpexp should be
    autograd_target: float | None = None  # and than Hydra with autograd
    long: bool = False  # if so, peers are judged without their compile time

    @property
    def settings(self) -> list[tuple[str, float]]:
        """The (loss, rate) of each run that shares a depth and a seed."""
        return list(product(self.losses, self.rates))

    @property
    def runs(self) -> int:
        return len(self.depths) * self.seeds * len(self.settings)

    def sample(self) -> "Workload":
        """Keep one rate and one seed. Neither changes what a run costs, so a serial peer's time scales."""
        return replace(self, rates=(self.rates[len(self.rates) // 2],), seeds=1)

    def layers(self, info: DatasetInfo, depth: int) -> list[Weights]:
        layers = []
        inputs = len(info.features)
        channels, *sides = info.shape
        for conv in self.convolutions:
            sides = [(side + 2 * conv.padding - conv.kernel) // conv.stride + 1 for side in sides]
            layers.append(Weights(channels * conv.kernel ** len(sides), conv.channels, math.prod(sides)))
            channels = conv.channels
            sides = [side // conv.pool for side in sides]
            inputs = channels * math.prod(sides)
        for units in [self.width] * depth + [info.outputs]:
            layers.append(Weights(inputs, units))
            inputs = units
        return layers

    def flops(self, info: DatasetInfo) -> int:
        """Count the multiplications and additions in the matrix products that no contender can avoid."""
        train, val, test = info.sizes
        passes = 2 if self.optimizer == "sam" else 1
        total = 0
        for depth in self.depths:
            products = [2 * math.prod(layer) for layer in self.layers(info, depth)]
            forward = sum(products)
            backward = 2 * forward - products[0]  # BP4 in every layer, BP2 in all but the first
            total += self.epochs * (train * passes * (forward + backward) + val * forward) + test * forward
        return total * self.seeds * len(self.settings)


# Short sweeps, in which every contender's compile time counts.

IRIS = Workload(name="iris", data="iris", width=8, batch_size=16, epochs=200, target=4, autograd_target=20)
DIGITS = replace(IRIS, name="digits", data="digits", width=32, batch_size=32, epochs=30, target=3)
MNIST = replace(
    DIGITS,
    name="mnist",
    data="mnist",
    width=30,
    depths=(1, 2),
    rates=(0.1, 0.3, 1.0, 3.0),
    seeds=2,
    batch_size=10,
    epochs=1,
)
SINGLE = replace(
    MNIST,
    name="single",
    depths=(1,),
    rates=(1.0,),
    losses=("cross_entropy",),
    seeds=1,
    epochs=2,
    target=2,
    autograd_target=None,
)
WIDE = replace(SINGLE, name="wide", width=512, depths=(2,), rates=(0.5,), batch_size=125, target=1.5)
DIGITS_ADAM = replace(
    DIGITS,
    name="digits_adam",
    optimizer="adam",
    rates=(0.0003, 0.001, 0.003, 0.01, 0.03, 0.1),
    peers=("autograd",),
    target=None,
    autograd_target=15,
)
MANY = replace(
    IRIS,
    name="many",
    depths=(1,),
    rates=tuple(round(0.01 * 10 ** (i / 33), 5) for i in range(100)),
    seeds=100,
    epochs=20,
    peers=(),
    target=None,
    autograd_target=None,
)

# Long sweeps.


def _long(workload: Workload, name: str, epochs: int, target: float | None) -> Workload:
    return replace(
        workload, name=name, epochs=epochs, peers=("jax",), long=True, target=target, autograd_target=None
    )


IRIS_LONG = _long(IRIS, "iris_long", epochs=2000, target=3)
DIGITS_LONG = _long(DIGITS, "digits_long", epochs=300, target=2)
MNIST_LONG = _long(MNIST, "mnist_long", epochs=8, target=2.5)
DIGITS_DEEP = replace(
    _long(DIGITS, "digits_deep", epochs=100, target=2), depths=(4, 8), rates=(0.01, 0.03, 0.1, 0.3), deep=True
)
DIGITS_SAM = replace(_long(DIGITS, "digits_sam", epochs=60, target=2), optimizer="sam")
DIGITS_CALLBACK = replace(
    DIGITS_LONG, name="digits_callback", overrides=("callback=idle_callback",), peers=(), target=None
)
DIGITS_MEASURE = replace(DIGITS_CALLBACK, name="digits_measure", overrides=("metrics=[idle_measure]",))

MNIST1D_CNN = Workload(
    name="mnist1d_cnn",
    data="mnist1d",
    convolutions=(Convolution(25, 5, 2, 1), Convolution(25, 3, 2, 1), Convolution(25, 3, 2, 1)),
    width=1,
    depths=(0,),
    activation="relu",
    optimizer="adam",
    rates=(0.001, 0.003, 0.01, 0.03),
    losses=("cross_entropy",),
    seeds=4,
    batch_size=100,
    epochs=100,
    peers=("jax_runs", "jax_mapped", "torch_runs"),
    target=2,
    long=True,
)
LENET = replace(
    MNIST1D_CNN,
    name="lenet",
    data="mnist",
    convolutions=(Convolution(20, 5, pool=2), Convolution(40, 5, pool=2)),
    width=100,
    depths=(1,),
    rates=(0.0003, 0.001),
    seeds=1,
    batch_size=32,
    epochs=1,
)
MNIST_CNN = replace(  # the default of model=cnn
    LENET,
    name="mnist_cnn",
    convolutions=(Convolution(16, 3, padding=1, pool=2),) * 2,
    width=32,
    batch_size=50,
)

# Long sweeps drawn at random.

_DRAWN_WORK = 250e9  # in multiply-adds, with the other work counted as such: a few seconds on two cores
_DRAWN_DATA = {"digits": (1_078, 64), "mnist": (50_000, 784)}  # training rows and inputs


def drawn(seed: int, number: int) -> Workload:
    """Draw a sweep of 16 runs of one shape. It is on MNIST half of the time, if an epoch of that fits."""
    choose = random.Random(f"{seed} {number}")
    width = choose.randint(10, 200)
    batch_size = choose.randint(8, 128)
    depth = choose.randint(1, 8)
    activation = choose.choice(["sigmoid", "tanh", "relu", "leaky_relu"])
    optimizer = choose.choice(["sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw"])
    dropout = choose.choice([0.0, 0.2])
    is_adaptive = optimizer in ("rmsprop", "adam", "adamw")

    def epochs_that_fit(data: str) -> int:
        rows, inputs = _DRAWN_DATA[data]
        weights = width * (inputs + (depth - 1) * width + 10)
        a_row = 3 * weights + 60 * depth * width + weights * (30 if is_adaptive else 5) / batch_size
        return round(_DRAWN_WORK / (16 * rows * a_row))

    data = "mnist" if choose.random() < 0.5 and epochs_that_fit("mnist") else "digits"
    return Workload(
        name=f"drawn_{seed}_{number}",
        data=data,
        width=width,
        depths=(depth,),
        rates=(0.0001, 0.0003, 0.001, 0.003) if is_adaptive else (0.003, 0.01, 0.03, 0.1),
        seeds=2,
        batch_size=batch_size,
        epochs=epochs_that_fit(data),
        optimizer=optimizer,
        activation=activation,
        dropout=dropout,
        peers=("jax",),
        target=2,
        long=True,
    )


# Sweeps for a GPU.


def _for_cuda(workload: Workload) -> Workload:
    peers = "autograd", "vmap", "graphs", "jax"
    return replace(workload, device="cuda", peers=peers, target=2, autograd_target=200)


DIGITS_100 = _for_cuda(replace(DIGITS, name="digits_100", seeds=100))
MNIST_32 = _for_cuda(replace(MNIST, name="mnist_32", seeds=32, batch_size=100, epochs=5))

WORKLOADS = {
    workload.name: workload
    for workload in (
        *(IRIS, DIGITS, MNIST, SINGLE, WIDE, MANY, DIGITS_ADAM),
        *(IRIS_LONG, DIGITS_LONG, MNIST_LONG, DIGITS_DEEP, DIGITS_SAM, DIGITS_CALLBACK, DIGITS_MEASURE),
        *(MNIST1D_CNN, LENET, MNIST_CNN, DIGITS_100, MNIST_32),
    )
}
