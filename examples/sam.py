"""Sharpness-aware minimisation (Foret et al., 2021), against SGD, on digits with noisy labels."""

import sys

import bpexp


@bpexp.optimizer("sam")
class SAM:
    """SGD with the gradient from a point uphill: w ← w − η ∇C(w + ρ g / ‖g‖), where g = ∇C(w)."""

    rho: float = 0.05

    def step(self, params, gradient, lr, state):
        g = gradient(params)
        norm = sum(g[name].square().sum() for name in g).sqrt()
        uphill = {name: w + self.rho * g[name] / (norm + 1e-12) for name, w in params.items()}
        g = gradient(uphill)
        return {name: w - lr * g[name] for name, w in params.items()}, state


def train(*overrides):
    setup = "data=digits data.label_noise=0.3 activation=relu output=softmax width=128 epochs=150 lr=0.2"
    grid = "optimizer=sgd,sam sam.rho=0.3 seed=range(5) out=studies/sam"
    return bpexp.sweep(*setup.split(), *grid.split(), *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.compare("optimizer"))
    study.plot("val/accuracy").savefig("studies/sam.png")
