"""One plug-in of each kind. Try them:

bpexp check 'plugins=[examples/plugins.py]' activation=silu loss=huber rule=sign_symmetry
bpexp sweep 'plugins=[examples/plugins.py]' activation=sigmoid,silu lr=0.03,0.1,0.3 'seed=range(5)'
"""

import torch
from torch import Tensor

import bpexp


@bpexp.activation("silu")
class SiLU:
    def forward(self, z: Tensor) -> Tensor:
        return z * torch.sigmoid(z)

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return a + torch.sigmoid(z) * (1 - a)


@bpexp.loss("huber")
class Huber:
    """Squared error for small errors, and absolute error for large ones."""

    knee = 0.5

    def value(self, a: Tensor, y: Tensor) -> Tensor:
        near = (a - y).clamp(-self.knee, self.knee)
        return near * (a - y - near / 2)

    def derivative(self, a: Tensor, y: Tensor) -> Tensor:
        return (a - y).clamp(-self.knee, self.knee)


@bpexp.rule("sign_symmetry")
class SignSymmetry:
    """Feedback with the weights' signs, but fixed random sizes."""

    approximate = True

    def send_back(self, W: Tensor, delta: Tensor, feedback: Tensor) -> Tensor:
        return (W.sign() * feedback.abs()).mT @ delta
