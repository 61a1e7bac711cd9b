"""A dense layer that has only a random share of its weights. How few does a network for digits need?"""

import sys

import torch

import bpexp
from bpexp.layers import Activate, Dense


class MaskedDense:
    """z = (mask ⊙ W) a + b."""

    decayed = ("W",)
    fixed = ("mask",)

    def __init__(self, units, density):
        self.units = units
        self.density = density

    def parameters(self, units, draw):
        mask = (torch.rand(self.units, units) < self.density).float()
        return {"W": draw(self.units, units), "b": torch.zeros(self.units, 1), "mask": mask}

    def forward(self, p, a):
        return (p.mask * p.W) @ a + p.b, a

    def backward(self, p, a, e):
        return (p.mask * p.W).mT @ e, {"W": p.mask * (e @ a.mT), "b": e.sum(-1, keepdim=True)}


@bpexp.model("sparse")
class Sparse:
    density: float = 0.1

    def layers(self, outputs):
        return [MaskedDense(32, self.density), Activate("relu"), Dense(outputs)]


def train(*overrides):
    setup = "data=digits model=sparse output=softmax optimizer=adam out=studies/masked_dense"
    return bpexp.sweep(*setup.split(), "sparse.density=1,0.3,0.1,0.03", "seed=range(5)", *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.compare("sparse.density"))
    study.plot("scores").savefig("studies/masked_dense.png")
