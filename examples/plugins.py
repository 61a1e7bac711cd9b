"""Plug-ins of every kind. Try them:

bpexp check "plugins=[examples/plugins.py]" activation=silu loss=huber rule=sign_symmetry
bpexp sweep "plugins=[examples/plugins.py]" activation=swish swish.beta=0.5,1,2 "seed=range(5)"
bpexp sweep "plugins=[examples/plugins.py]" optimizer=adam,lion,muon norm=none,rms lr=0.001,0.01

Tensors end in the axes [units, rows], or [out, in] for weights. Any axes before those hold separate networks.
"""

import math

import torch
from torch import Tensor

import bpexp
from bpexp.layers import Activate, Dense, LayerNorm, Residual

UNITS, ROWS = -2, -1


@bpexp.model("pre_norm")
class PreNorm:
    """Residual blocks with the norm in front, as in a transformer. It follows the key `activation`."""

    blocks: int = 2
    units: int = 32

    def layers(self, outputs: int, activation: str) -> list:
        def block() -> Residual:
            return Residual([LayerNorm(), Dense(2 * self.units), Activate(activation), Dense(self.units)])

        return [Dense(self.units), *(block() for _ in range(self.blocks)), LayerNorm(), Dense(outputs)]


@bpexp.activation("silu")
class SiLU:
    def forward(self, z: Tensor) -> Tensor:
        return z * torch.sigmoid(z)

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return a + torch.sigmoid(z) * (1 - a)


@bpexp.activation("swish")
class Swish:
    """z σ(β z): half of z at β = 0, and ever more like a ReLU as β grows."""

    beta: float = 1.0

    def forward(self, z: Tensor) -> Tensor:
        return z * torch.sigmoid(self.beta * z)

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        gate = torch.sigmoid(self.beta * z)
        return gate + self.beta * a * (1 - gate)


@bpexp.layer("rms")
class RMSNorm:
    """LayerNorm without the mean and the offset."""

    def parameters(self, units: int) -> dict[str, float]:
        return {"gain": 1.0}

    def forward(self, p, z: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        scale = ((z * z).mean(UNITS, keepdim=True) + 1e-5).rsqrt()
        n = z * scale
        return p.gain * n, (n, scale)

    def backward(self, p, saved: tuple[Tensor, Tensor], e: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        n, scale = saved
        grads = {"gain": (e * n).sum(ROWS, keepdim=True)}
        e = p.gain * e
        return (e - n * (e * n).mean(UNITS, keepdim=True)) * scale, grads


@bpexp.loss("huber")
class Huber:
    """Squared error for small errors, and absolute error for large ones."""

    knee = 0.5

    def value(self, a: Tensor, y: Tensor) -> Tensor:
        near = (a - y).clamp(-self.knee, self.knee)
        return near * (a - y - near / 2)

    def derivative(self, a: Tensor, y: Tensor) -> Tensor:
        return (a - y).clamp(-self.knee, self.knee)


@bpexp.loss("focal")
class Focal:
    """−Σ y (1 − a)^γ log a, with a = softmax(z): rows that are already right count for less."""

    gamma: float = 2.0

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        _, log_a, miss = self._softmax(z)
        return -(y * miss**self.gamma * log_a).sum(UNITS)

    def delta(self, z: Tensor, y: Tensor) -> Tensor:
        a, log_a, miss = self._softmax(z)
        e = y * miss**self.gamma * (self.gamma * a * log_a / miss - 1)  # ∂C/∂ log a
        return e - a * e.sum(UNITS, keepdim=True)

    def _softmax(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """a, log a, and 1 − a, which is kept off 0 for the division."""
        z = z - z.amax(UNITS, keepdim=True)
        log_a = z - z.exp().sum(UNITS, keepdim=True).log()
        a = log_a.exp()
        return a, log_a, (1 - a).clamp(min=1e-30)


@bpexp.rule("sign_symmetry")
class SignSymmetry:
    """Feedback with the weights' signs, but fixed random sizes."""

    approximate = True

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor) -> Tensor:
        return (W.sign() * feedback.abs()).mT @ delta


@bpexp.optimizer("lion")
class Lion:
    """Every weight moves by the rate, against the sign of a running mean of its gradient."""

    beta1: float = 0.9
    beta2: float = 0.99
    memories, decoupled, adaptive = ("mean",), True, True

    def update(self, w: Tensor, g: Tensor, lr: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
        direction = (self.beta1 * m + (1 - self.beta1) * g).sign()
        return w - lr * direction, self.beta2 * m + (1 - self.beta2) * g


@bpexp.optimizer("muon")
class Muon:
    """Nesterov's step, with its singular values brought near 1. A bias counts as a matrix of one column."""

    momentum: float = 0.95
    iterations: int = 5
    memories, decoupled, adaptive = ("velocity",), True, True

    def update(self, w: Tensor, g: Tensor, lr: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        v = self.momentum * v + g
        units, inputs = w.shape[-2:]
        step = g + self.momentum * v
        step = self._orthogonal(step.mT).mT if units > inputs else self._orthogonal(step)
        return w - lr * math.sqrt(max(1, units / inputs)) * step, v

    def _orthogonal(self, x: Tensor) -> Tensor:
        """Newton-Schulz steps on a wide matrix: each maps a singular value s to 3.4 s − 4.8 s³ + 2 s⁵."""
        x = x / ((x * x).sum((-2, -1), keepdim=True).sqrt() + 1e-7)
        for _ in range(self.iterations):
            gram = x @ x.mT
            x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.7750 * gram) @ x
        return x


@bpexp.optimizer("normalized")
class Normalized:
    """Every step has the length `lr`. That takes the norm of all gradients, so it sees the whole network."""

    def step(self, params: dict, gradient, lr: Tensor, state: dict) -> tuple[dict, dict]:
        grads = gradient(params)
        length = torch.stack([g.norm() for g in grads.values()]).norm() + 1e-12
        return {name: w - lr * grads[name] / length for name, w in params.items()}, state


@bpexp.init("signs")
class Signs:
    """±1 / √in"""

    def weights(self, draws: Tensor) -> Tensor:
        return draws.sign() / math.sqrt(draws.shape[-1])


@bpexp.schedule("linear")
class Linear:
    """From the whole rate in the first epoch, down towards 0."""

    def factor(self, epoch: int, epochs: int) -> float:
        return 1 - epoch / epochs


@bpexp.callback("max_norm")
class MaxNorm:
    """Before each epoch, it shortens any unit's incoming weights to the length `limit`."""

    limit: float = 3.0

    def before_epoch(self, run) -> None:
        for W in run.net.weights:
            W *= (self.limit / W.norm(dim=1, keepdim=True)).clamp(max=1)


@bpexp.metric("weight_norm")
class WeightNorm:
    """The length of all weights together."""

    def measure(self, run) -> Tensor:
        return torch.stack([W.norm() for W in run.net.weights]).norm()


@bpexp.metric("margin")
class Margin:
    """How far the right class's z lies above the mean z."""

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        return (y * z).sum(UNITS) - z.mean(UNITS)
