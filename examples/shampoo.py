"""Shampoo (Gupta, Koren and Singer, 2018), against SGD and Adam, on digits."""

import sys

import torch

import bpexp


@bpexp.optimizer("shampoo")
class Shampoo:
    """W ← W − η L^(−¼) G R^(−¼), where L = ε I + Σ G Gᵀ and R = ε I + Σ Gᵀ G. A bias is one column."""

    eps: float = 1e-4
    adaptive = True

    def init(self, params):
        state = {}
        for name, w in params.items():
            state[f"left.{name}"] = w.new_zeros(w.shape[0], w.shape[0])
            state[f"right.{name}"] = w.new_zeros(w.shape[1], w.shape[1])
        return state

    def step(self, params, gradient, lr, state):
        new_params = {}
        new_state = {}
        for name, g in gradient(params).items():
            left = state[f"left.{name}"] + g @ g.T
            right = state[f"right.{name}"] + g.T @ g
            new_params[name] = params[name] - lr * self.inverse_root(left) @ g @ self.inverse_root(right)
            new_state |= {f"left.{name}": left, f"right.{name}": right}
        return new_params, new_state

    def inverse_root(self, matrix):
        values, vectors = torch.linalg.eigh(matrix)
        return vectors * (values.clamp(min=0) + self.eps) ** -0.25 @ vectors.T


def train(*overrides):
    setup = "data=digits activation=relu output=softmax batch_size=128 epochs=15"
    grid = "optimizer=sgd,adam,shampoo lr=0.01,0.03,0.1,0.3,1,3 seed=range(3) out=studies/shampoo"
    return bpexp.sweep(*setup.split(), *grid.split(), *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.compare("optimizer"))
    study.plot("train/loss", log="y").savefig("studies/shampoo.png")
