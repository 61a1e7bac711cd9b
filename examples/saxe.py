"""A deep linear network learns its task's modes one by one, the strongest first (Saxe et al., 2014)."""

import sys

import matplotlib.pyplot as plt
import torch

import bpexp

STRENGTHS = torch.tensor([5.0, 2.0, 0.5])


@bpexp.metric("modes")
class Modes:
    def measure(self, run):
        first, second = run.net.weights
        return torch.linalg.svdvals(second @ first)


def train(*overrides):
    signs = torch.tensor([-1.0, 1.0])
    x = torch.cartesian_prod(signs, signs, signs)  # white: the mean of x xᵀ is the identity
    data = "data.task=regression data.scale=none data.split=[1,0,0]"
    network = "width=16 activation=identity bias=false init_scale=0.001"
    training = "batch_size=full lr=0.01 epochs=2000 metrics=[modes] eval_every=10 out=studies/saxe"
    return bpexp.sweep(*f"{data} {network} {training}".split(), *overrides, data=(x, x * STRENGTHS))


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    run = study.best()
    steps, modes = study.curves([run], "modes")[run]  # modes is [steps, 3]
    print("half learnt at steps", steps[(modes > STRENGTHS.numpy() / 2).argmax(0)])
    figure, ax = plt.subplots(figsize=(6, 2.6), layout="constrained")
    ax.plot(steps, modes)
    ax.set(xlabel="step", ylabel="singular values of W² W¹", yticks=[0, *STRENGTHS.tolist()])
    figure.savefig("studies/saxe.png")
