"""Stochastic gradient Langevin dynamics (Welling and Teh, 2011) samples the posterior of a linear model."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import torch

import bpexp

ROWS = 100
random = np.random.default_rng(0)
X = random.normal(size=(ROWS, 2)) @ [[1, 0.6], [0, 0.8]]
Y = X @ [1, -1] + random.normal(size=ROWS)


@bpexp.optimizer("sgld")
class SGLD:
    """w ← w − η g + √(2 η T) ξ, for standard normal ξ. As η shrinks, w comes to follow exp(−C / T)."""

    temperature: float = 1 / ROWS  # C is a mean over the rows, so this makes C / T the negative log posterior

    def step(self, params, gradient, lr, state):
        g = gradient(params)
        spread = (2 * lr * self.temperature).sqrt()
        return {name: w - lr * g[name] + spread * torch.randn_like(w) for name, w in params.items()}, state


@bpexp.metric("sample")
class Sample:
    def measure(self, run):
        return run.net.weights[0][0]


def train(*overrides):
    setup = "data.scale=none data.split=[1,0,0] depth=0 bias=false optimizer=sgld lr=0.1 batch_size=50"
    output = "epochs=3000 metrics=[sample] eval_every=5 out=studies/sgld"
    return bpexp.sweep(*setup.split(), *output.split(), *overrides, data=(X, Y))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    run = study.best()
    epochs, samples = study.curves([run], "sample")[run]
    samples = samples[epochs > epochs[-1] / 30]  # the first are still on their way there
    covariance = np.linalg.inv(X.T @ X)  # of the exact posterior, under a flat prior
    mean = covariance @ X.T @ Y
    print("sampled:", samples.mean(0), "±", samples.std(0), "exact:", mean, "±", covariance.diagonal() ** 0.5)
    angles = np.linspace(0, 2 * np.pi)
    ellipse = mean[:, None] + 2 * np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]
    figure, ax = plt.subplots(figsize=(4.5, 3), layout="constrained")
    ax.plot(*samples.T, ".", markersize=3, label="samples")
    ax.plot(*ellipse, label="exact posterior, at 2σ")
    ax.set(xlabel="w₁", ylabel="w₂")
    ax.legend()
    figure.savefig("studies/sgld.png")
