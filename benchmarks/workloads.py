"""What is trained: sigmoid networks in float32, with a validation pass every epoch and a test at the end."""

from dataclasses import dataclass, replace
from itertools import pairwise, product

from bpexp.data.info import DatasetInfo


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
    device: str = "cpu"  # the one it is meant for, and run on by default
    peers: tuple[str, ...] = ("autograd", "sklearn", "vmap", "jax")
    deep: bool = False  # with LayerNorm and residual links
    target: float | None = 3.0  # how many times faster than the fastest peer bpexp should be
    long: bool = False  # if so, peers are judged without their compile time
    autograd_target: float | None = 20.0  # and than Hydra with autograd

    @property
    def settings(self) -> list[tuple[str, float]]:
        """The (loss, rate) of each run that shares a depth and a seed."""
        return list(product(self.losses, self.rates))

    @property
    def runs(self) -> int:
        return len(self.depths) * self.seeds * len(self.settings)

    def sample(self) -> "Workload":
        """One rate and one seed. Neither changes what a run costs, so a serial peer's time scales from it."""
        return replace(self, rates=(self.rates[len(self.rates) // 2],), seeds=1)

    def layers(self, info: DatasetInfo, depth: int) -> list[tuple[int, int]]:
        """Each layer's (inputs, outputs)."""
        return list(pairwise([len(info.features), *[self.width] * depth, info.outputs]))

    def flops(self, info: DatasetInfo) -> int:
        """The multiplications and additions in the matrix products that no contender can avoid."""
        train, val, test = info.sizes
        total = 0
        for depth in self.depths:
            products = [2 * inputs * outputs for inputs, outputs in self.layers(info, depth)]
            forward = sum(products)
            backward = 2 * forward - products[0]  # BP4 in every layer, BP2 in all but the first
            total += self.epochs * (train * (forward + backward) + val * forward) + test * forward
        return total * self.seeds * len(self.settings)


IRIS = Workload(name="iris", data="iris", width=8, batch_size=16, epochs=200)
DIGITS = Workload(name="digits", data="digits", width=32, batch_size=32, epochs=30)
MNIST = Workload(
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
    target=2.0,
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
    autograd_target=15.0,
)


def _long(workload: Workload, epochs: int) -> Workload:
    return replace(
        workload,
        name=f"{workload.name}_long",
        epochs=epochs,
        peers=("jax",),
        long=True,
        target=2.0,
        autograd_target=None,
    )


LONG = [_long(IRIS, 2000), _long(DIGITS, 300), _long(MNIST, 8)]
DIGITS_DEEP = replace(
    _long(DIGITS, 100),
    name="digits_deep",
    depths=(4, 8),
    rates=(0.01, 0.03, 0.1, 0.3),
    deep=True,
    target=1.5,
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


def _for_cuda(workload: Workload) -> Workload:
    return replace(
        workload,
        device="cuda",
        peers=("autograd", "vmap", "graphs", "jax"),
        target=2.0,
        autograd_target=200.0,
    )


DIGITS_100 = _for_cuda(replace(DIGITS, name="digits_100", seeds=100))
MNIST_32 = _for_cuda(replace(MNIST, name="mnist_32", seeds=32, batch_size=100, epochs=5))

WORKLOADS = {
    w.name: w
    for w in (IRIS, DIGITS, MNIST, SINGLE, WIDE, *LONG, DIGITS_DEEP, MANY, DIGITS_ADAM, DIGITS_100, MNIST_32)
}
