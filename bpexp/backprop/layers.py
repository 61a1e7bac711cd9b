"""One layer of a stack, with the buffers that a batch passes through."""

from dataclasses import dataclass

from torch import Tensor

from bpexp.backprop.activations import Activation


@dataclass(slots=True)
class Layer:
    weights: Tensor
    activation: Activation
    a_in: Tensor
    """What the layer below hands up, and a last row of ones."""
    z: Tensor
    a: Tensor
    a_out: Tensor
    """What this layer hands up, as a view of the next layer's `a_in`. It is `a` itself without dropout."""
    delta: Tensor
    scratch: Tensor
    mask: Tensor | None = None
    """Dropout: 0 for a dropped unit, and 1 / (1 − dropout) for a kept one."""
    feedback: Tensor | None = None
    """The fixed random matrix by which some learning rules send δ down to this layer."""

    @property
    def W(self) -> Tensor:
        """The weights without the bias column."""
        return self.weights[:, :, :-1]
