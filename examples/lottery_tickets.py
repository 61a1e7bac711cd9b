"""Lottery tickets (Frankle and Carbin, 2019): a pruned network learns best from its own first weights."""

import sys

import matplotlib.pyplot as plt
import torch

import bpexp
from bpexp.layers import Activate


class MaskedDense:
    fixed = ("mask",)

    def __init__(self, units):
        self.units = units

    def parameters(self, units, draw):
        W = draw(self.units, units)
        return {"W": W, "b": torch.zeros(self.units, 1), "mask": torch.ones_like(W)}

    def forward(self, p, a):
        return (p.mask * p.W) @ a + p.b, a

    def backward(self, p, a, e):
        return (p.mask * p.W).mT @ e, {"W": p.mask * (e @ a.mT), "b": e.sum(-1, keepdim=True)}


@bpexp.model("masked")
class Masked:
    def layers(self, outputs):
        return [MaskedDense(300), Activate("relu"), MaskedDense(100), Activate("relu"), MaskedDense(outputs)]


@bpexp.callback("prune")
class Prune:
    """Every few epochs, keep a share of each layer's largest weights, and start training again."""

    every: int = 4
    share: float = 0.8  # 15 rounds leave 3.5%
    rewind: bool = True  # to the first weights, or else to fresh ones

    def before_epoch(self, run):
        if run.epoch % self.every:
            return
        for place, p in enumerate(run.net.params[::2]):
            first = run.state.setdefault(f"first.{place}", p["W"].clone())
            if run.epoch > 0:
                pruned = (1 - self.share) / (2 if p is run.net.params[-1] else 1)  # the output layer by half
                size = (p["mask"] * p["W"]).abs()
                p["mask"].copy_(size > size[p["mask"] == 1].quantile(pruned))
                p["W"].copy_(first if self.rewind else first.std() * torch.randn_like(first))
                p["b"].zero_()
        for memory in run.optimizer_state.values():
            memory.zero_()


def train(*overrides):
    setup = "data=mnist model=masked output=softmax init=glorot optimizer=adam lr=0.0012 batch_size=60"
    grid = "callback=prune prune.rewind=true,false epochs=64 out=studies/lottery_tickets"
    return bpexp.sweep(*setup.split(), *grid.split(), *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.latest_runs[["prune.rewind", "test_accuracy"]])
    figure, ax = plt.subplots(figsize=(5, 2.8), layout="constrained")
    for run, rewind in study.latest_runs[["id", "prune.rewind"]].values:
        epochs, accuracy = study.curves([run], "val/accuracy")[run]
        rounds = epochs[Prune.every :: Prune.every] / Prune.every - 1
        label = "first weights" if rewind else "fresh weights"
        ax.plot(100 * Prune.share**rounds, 100 * accuracy[Prune.every :: Prune.every], ".-", label=label)
    ax.set(xlabel="weights left (%)", ylabel="validation accuracy (%)", xscale="log", xlim=(110, 3))
    ax.set_xticks([100, 30, 10, 3.5], ["100", "30", "10", "3.5"])
    ax.legend()
    figure.savefig("studies/lottery_tickets.png")
