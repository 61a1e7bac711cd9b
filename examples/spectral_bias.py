"""A network learns a function's low frequencies first (Rahaman et al., 2019)."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import bpexp

FREQUENCIES = [1, 3, 6]
X = np.linspace(-1, 1, 128, endpoint=False)[:, None]
WAVES = np.sin(np.pi * X * FREQUENCIES)  # [points, frequencies]


@bpexp.metric("function")
class Function:
    def measure(self, run):
        return run.net(X)[:, 0]


def train(*overrides):
    data = "data.task=regression data.scale=none data.split=[1,0,0]"
    network = "depth=3 width=64 activation=relu init=he"
    training = "optimizer=adam lr=0.001 batch_size=full epochs=1500"
    output = "metrics=[function] eval_every=10 out=studies/spectral_bias"
    return bpexp.sweep(*f"{data} {network} {training} {output}".split(), *overrides, data=(X, WAVES.sum(1)))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    run = study.best()
    steps, functions = study.curves([run], "function")[run]  # functions is [steps, points]
    amplitudes = 2 * functions @ WAVES / len(X)
    print("frequencies", FREQUENCIES, "are half learnt at steps", steps[(amplitudes > 0.5).argmax(0)])
    figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3), layout="constrained")
    shown = [len(steps) // 30, len(steps) // 4, -1]
    left.plot(X, functions[shown].T, label=steps[shown])
    left.set(xlabel="x", ylabel="the network's output")
    left.legend(title="step", fontsize="small", loc="upper left")
    right.plot(steps, amplitudes, label=FREQUENCIES)
    right.set(xlabel="step", ylabel="amplitude learnt")
    right.legend(title="frequency")
    figure.savefig("studies/spectral_bias.png")
