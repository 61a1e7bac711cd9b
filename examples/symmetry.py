"""Two hidden units tell whether six bits are symmetric (Rumelhart, Hinton and Williams, 1986)."""

import sys
from itertools import product

import matplotlib.pyplot as plt
import numpy as np

import bpexp

X = np.array(list(product([0.0, 1.0], repeat=6)))
SYMMETRIC = np.all(X[:, :3] == X[:, :2:-1], axis=1, keepdims=True)


def train(*overrides):
    data = "data.task=multilabel data.scale=none data.split=[1,0,0]"
    # The paper's rate is 0.1 on the sum over the 64 rows, and its first weights lie within ±0.3.
    training = "width=2 loss=squared_error optimizer=momentum lr=6.4 batch_size=full epochs=3000"
    grid = "init=uniform init_scale=0.73 eval_every=50 seed=range(20) out=studies/symmetry"
    return bpexp.sweep(*f"{data} {training} {grid}".split(), *overrides, data=(X, SYMMETRIC))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    solved = study.latest_runs.test_accuracy == 1
    print(f"solved on {solved.sum()} of {len(solved)} seeds")
    W = study.network().weights[0].numpy()
    print("the sizes of a hidden unit's weights:", np.sort(abs(W[0, :3])) / abs(W[0]).min())
    figure, axes = plt.subplots(1, 2, figsize=(6, 2.4), sharey=True, layout="constrained")
    for unit, ax in enumerate(axes):
        ax.bar_label(ax.bar(range(1, 7), W[unit]), fmt="%.1f")
        ax.set(title=f"hidden unit {unit + 1}", xlabel="bit", xticks=range(1, 7), ymargin=0.15)
    axes[0].set_ylabel("weight")
    figure.savefig("studies/symmetry.png")
