"""A gated unit, SwiGLU (Shazeer, 2020), against a ReLU layer with as many weights, on MNIST-1D."""

import sys

import bpexp
from bpexp.layers import Dense


class SwiGLU:
    """silu(U a) ⊙ V a, where silu(u) = u σ(u)."""

    decayed = ("U", "V")

    def __init__(self, units):
        self.units = units

    def parameters(self, units, draw):
        return {"U": draw(self.units, units), "V": draw(self.units, units)}

    def forward(self, p, a):
        u = p.U @ a
        v = p.V @ a
        return u * u.sigmoid() * v, (a, u, v)

    def backward(self, p, saved, e):
        a, u, v = saved
        gate = u.sigmoid()
        delta_u = e * v * gate * (1 + u * (1 - gate))
        delta_v = e * u * gate
        return p.U.mT @ delta_u + p.V.mT @ delta_v, {"U": delta_u @ a.mT, "V": delta_v @ a.mT}


@bpexp.model("swiglu")
class Gated:
    def layers(self, outputs, hidden):
        return [*(SwiGLU(units // 2) for units in hidden), Dense(outputs)]


def train(*overrides):
    setup = "data=mnist1d depth=1 width=128 activation=relu output=softmax optimizer=adam epochs=40"
    grid = "model=mlp,swiglu lr=0.003,0.01,0.03,0.1 seed=range(5) out=studies/swiglu"
    return bpexp.sweep(*setup.split(), *grid.split(), *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.compare("model"))
    study.plot("scores", "model").savefig("studies/swiglu.png")
