"""Hidden units: each one's value σ(z) beside its derivative σ′(z)."""

from typing import ClassVar

from bpexp.backprop.parts import Registry, Tensor
from bpexp.settings import FRACTION, POSITIVE, Configurable, setting


class Activation(Configurable):
    surrogate: ClassVar[bool] = False
    """True if `derivative` is a declared stand-in, because the real one is useless for learning."""

    def forward(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        raise NotImplementedError


ACTIVATIONS: Registry[Activation] = Registry("activation")


@ACTIVATIONS.add("sigmoid")
class Sigmoid(Activation):
    slope: float = setting(1.0, POSITIVE, "hidden sigmoids are 1 / (1 + exp(−slope z))", "switch")

    def forward(self, z: Tensor) -> Tensor:
        return self._sloped(z).sigmoid()

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return self._sloped(a * (1 - a))

    def _sloped(self, values: Tensor) -> Tensor:
        """Multiply by the slope if one was given. Otherwise no multiplication is compiled."""
        return self.slope * values if "slope" in vars(self) else values


@ACTIVATIONS.add("tanh")
class Tanh(Activation):
    def forward(self, z: Tensor) -> Tensor:
        return z.tanh()

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return 1 - a * a


@ACTIVATIONS.add("relu")
class ReLU(Activation):
    def forward(self, z: Tensor) -> Tensor:
        return z.relu()

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return (a > 0).to(a.dtype)


@ACTIVATIONS.add("leaky_relu")
class LeakyReLU(Activation):
    leak: float = setting(0.01, FRACTION, "the slope of leaky_relu below 0")

    def forward(self, z: Tensor) -> Tensor:
        return z.where(z > 0, self.leak * z)

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return (z > 0).to(z.dtype).clamp(min=self.leak)


@ACTIVATIONS.add("threshold")
class Threshold(Sigmoid):
    """A step. Its true derivative is 0, so it learns through the sigmoid's."""

    surrogate = True

    def forward(self, z: Tensor) -> Tensor:
        return (z > 0).to(z.dtype)

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return super().derivative(z, super().forward(z))


@ACTIVATIONS.add("identity")
class Identity(Activation):
    def forward(self, z: Tensor) -> Tensor:
        return z

    def derivative(self, z: Tensor, a: Tensor) -> Tensor:
        return z.new_ones(z.shape)
