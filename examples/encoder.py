"""The 8-3-8 encoder: three hidden units find a code for eight patterns (Rumelhart et al., 1986)."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import bpexp

PATTERNS = np.eye(8)


def train(*overrides):
    data = "data.task=multilabel data.scale=none data.split=[1,0,0]"
    training = "width=3 batch_size=full lr=2 epochs=2000 eval_every=20 seed=range(5) out=studies/encoder"
    return bpexp.sweep(*data.split(), *training.split(), *overrides, data=(PATTERNS, PATTERNS))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    solved = study.latest_runs.test_accuracy == 1
    print(f"solved on {solved.sum()} of {len(solved)} seeds")
    hidden = study.network().activations(PATTERNS)[1]  # the layers are Dense, Activate and Dense
    figure, ax = plt.subplots(figsize=(5.5, 2), layout="constrained")
    figure.colorbar(ax.imshow(hidden.T.numpy(), cmap="Greys", vmin=0, vmax=1), label="activation")
    ax.set(xlabel="pattern", ylabel="hidden unit", yticks=range(3))
    figure.savefig("studies/encoder.png")
