"""An autoencoder whose decoder is its encoder's transpose, on images of crossing bars (Földiák, 1990)."""

import sys

import matplotlib.pyplot as plt
import torch

import bpexp


class Tied:
    """z = Wᵀ h + c, where h = σ(W a + b)."""

    decayed = ("W",)

    def __init__(self, units):
        self.units = units

    def parameters(self, units, draw):
        return {"W": draw(self.units, units), "b": torch.zeros(self.units, 1), "c": torch.zeros(units, 1)}

    def forward(self, p, a):
        h = (p.W @ a + p.b).sigmoid()
        return p.W.mT @ h + p.c, (a, h)

    def backward(self, p, saved, e):
        a, h = saved
        delta = (p.W @ e) * h * (1 - h)
        grads = {"b": delta.sum(-1, keepdim=True), "c": e.sum(-1, keepdim=True)}
        grads["W"] = delta @ a.mT + h @ e.mT  # a term for each use of W
        return p.W.mT @ delta, grads


@bpexp.model("tied")
class Autoencoder:
    units: int = 24

    def layers(self, outputs):
        return [Tied(self.units)]


def images(count, seed):
    """Draw 8 × 8 images, in which each row and each column is lit with a chance of ¼."""
    lit = torch.rand(count, 16, generator=torch.Generator().manual_seed(seed)) < 0.25
    return (lit[:, :8, None] | lit[:, None, 8:]).flatten(1).float()


def train(*overrides):
    x = images(2000, seed=0)
    setup = (
        "model=tied data.task=multilabel data.scale=none optimizer=adam lr=0.1 weight_decay=0.003 epochs=60"
    )
    return bpexp.sweep(*setup.split(), "out=studies/tied_autoencoder", *overrides, data=(x, x))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(f"pixels right: {study.latest_runs.test_accuracy.mean():.1%}")
    x = images(8, seed=1)
    figure, axes = plt.subplots(2, 8, figsize=(6, 1.6), layout="constrained")
    for ax, image in zip(axes.flat, [*x, *study.network()(x)], strict=True):
        ax.imshow(image.reshape(8, 8).numpy(), cmap="Greys", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
    axes[0, 0].set_ylabel("input")
    axes[1, 0].set_ylabel("output")
    figure.savefig("studies/tied_autoencoder.png")
