"""Losses: each one's value for a row, summed over the output units, beside that value's ∂/∂z."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bpexp.backprop.outputs import OUTPUTS, Linear, Output
from bpexp.backprop.parts import UNITS, Registry, Tensor
from bpexp.errors import InputError
from bpexp.settings import Configurable


class Loss(Configurable):
    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.output: Output = OUTPUTS[values["output"]]()

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        """Return each row's loss, as [rows]."""
        raise NotImplementedError

    def delta(self, z: Tensor, y: Tensor) -> Tensor:
        """Return ∂/∂z of each row's own loss."""
        raise NotImplementedError


LOSSES: Registry[Loss] = Registry("loss")


@LOSSES.add("cross_entropy")
class CrossEntropy(Loss):
    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        if isinstance(self.output, Linear):
            raise InputError(
                "loss=cross_entropy takes the logarithm of probabilities, and output=linear gives numbers of "
                "any size and sign.\nUse output=sigmoid or output=softmax, or loss=squared_error."
            )

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        return self.output.cross_entropy(z, y).sum(UNITS)

    def delta(self, z: Tensor, y: Tensor) -> Tensor:
        return self.output.forward(z) - y  # sigmoid and softmax alike: the logarithm's derivative cancels σ′


@LOSSES.add("squared_error")
class SquaredError(Loss):
    """½ Σ (a − y)²"""

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        return 0.5 * (self.output.forward(z) - y).square().sum(UNITS)

    def delta(self, z: Tensor, y: Tensor) -> Tensor:
        a = self.output.forward(z)
        return self.output.pull_back(a, a - y)


class Chosen(Loss):
    """The loss that `index` picks, so that networks with different losses can share one traced graph."""

    def __init__(self, losses: Sequence[Loss], index: Tensor) -> None:
        self.losses = losses
        self.index = index
        self.output = losses[0].output

    def rows(self, z: Tensor, y: Tensor) -> Tensor:
        return self._pick(lambda loss: loss.rows(z, y).unsqueeze(UNITS)).squeeze(UNITS)

    def delta(self, z: Tensor, y: Tensor) -> Tensor:
        return self._pick(lambda loss: loss.delta(z, y))

    def _pick(self, compute: Callable[[Loss], Tensor]) -> Tensor:
        picked = compute(self.losses[0])
        for number, loss in enumerate(self.losses[1:], start=1):
            picked = compute(loss).where(self.index == number, picked)
        return picked


def smoothed(y: Tensor, amount: Tensor | float) -> Tensor:
    """Spread an `amount` of the target evenly over the classes. A single output unit stands for two."""
    return (1 - amount) * y + amount / max(y.shape[UNITS], 2)
