"""The convolutional network of Nielsen's "Neural Networks and Deep Learning", chapter 6, on MNIST."""

import sys

import matplotlib.pyplot as plt

import bpexp
from bpexp.layers import Activate, Conv, Dense, MaxPool


@bpexp.model("lenet")
class LeNet:
    channels: int = 20

    def layers(self, outputs):
        first = [Conv(self.channels, 5), Activate("relu"), MaxPool(2)]  # 28 × 28 → 12 × 12
        second = [Conv(2 * self.channels, 5), Activate("relu"), MaxPool(2)]  # → 4 × 4
        return [*first, *second, Dense(100), Activate("relu"), Dense(outputs)]


def train(*overrides):
    network = "data=mnist model=lenet output=softmax init=he"
    training = "optimizer=adam lr=0.001 schedule=cosine epochs=5 batch_size=32 out=studies/lenet"
    return bpexp.sweep(*network.split(), *training.split(), *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(f"test accuracy: {study.latest_runs.test_accuracy.mean():.2%}")
    W = study.network().weights[0].numpy()  # [channels, 25]
    figure, axes = plt.subplots(2, 10, figsize=(6, 1.3), layout="constrained")
    for ax, kernel in zip(axes.flat, W, strict=False):
        ax.imshow(kernel.reshape(5, 5), cmap="RdBu_r", vmin=-abs(W).max(), vmax=abs(W).max())
        ax.set(xticks=[], yticks=[])
    figure.savefig("studies/lenet.png")
