"""Architectures: each turns a run's settings into a list of layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

from bpexp.backprop.layers import NORMS, Dropout, Residual
from bpexp.backprop.parts import Registry
from bpexp.backprop.passes import Activate, Dense
from bpexp.errors import InputError
from bpexp.limits import MAX_DEPTH, MAX_WIDTH
from bpexp.settings import Configurable, Setting, whole


class Architecture(Configurable):
    def __init__(self, values: Mapping[str, Any] = {}) -> None:
        super().__init__(values)
        self.values = values

    def layers(self, *arguments: Any, **keys: Any) -> list[Any]:
        """Return the layers. It is given the number of `outputs`, and the keys of the run that it names."""
        raise NotImplementedError


MODELS: Registry[Architecture] = Registry("model")


@dataclass(frozen=True)
class Chain:
    """A multilayer perceptron. This class alone knows how its layers follow one another."""

    sizes: tuple[int, ...]
    """The inputs, the hidden layers' units, and the outputs."""
    activations: tuple[str, ...]
    """One name for each hidden layer."""
    norm: str = "none"
    residual: bool = False
    bias: bool = True
    dropout: float = 0.0

    def layers(self, values: Mapping[str, Any] = {}) -> list[Any]:
        """Return Dense, norm, σ and dropout for each hidden layer, and then the output's Dense."""
        layers: list[Any] = []
        for (inputs, units), activation in zip(pairwise(self.sizes), self.activations, strict=False):
            hidden: list[Any] = [Dense(units, self.bias)]
            if self.norm != "none":
                hidden.append(NORMS[self.norm](values))
            hidden.append(Activate(activation))
            if self.dropout:
                hidden.append(Dropout(self.dropout))
            if self.residual and inputs == units:
                hidden = [Residual(hidden)]
            layers += hidden
        return [*layers, Dense(self.sizes[-1], self.bias)]


@MODELS.add("mlp")
class MLP(Architecture):
    """A run with model=mlp keeps its `Chain`. These are the same layers, for models that end in an MLP."""

    def layers(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int],
        activation: str | Sequence[str],
        norm: str,
        residual: bool,
        bias: bool,
        dropout: float,
    ) -> list[Any]:
        activations = [activation] * len(hidden) if isinstance(activation, str) else activation
        chain = Chain((inputs, *hidden, outputs), tuple(activations), norm, residual, bias, dropout)
        return chain.layers(self.values)


@MODELS.add("cnn")
class CNN(MLP):
    """Convolutions that keep their input's size, each with σ and a max pool, and then the MLP."""

    settings: ClassVar[dict[str, Setting]] = {
        "cnn.depth": Setting(2, whole(1, MAX_DEPTH), "the number of convolutions", "graph"),
        "cnn.channels": Setting(16, whole(1, MAX_WIDTH), "the channels of each convolution", "graph"),
        "cnn.kernel": Setting(3, whole(1, MAX_WIDTH), "the side of each convolution's kernel", "graph"),
        "cnn.pool": Setting(2, whole(1, MAX_WIDTH), "the side of each max pool; 1 for none", "graph"),
    }

    def layers(  # type: ignore[override]
        self,
        outputs: int,
        hidden: Sequence[int],
        activation: str | Sequence[str],
        norm: str,
        residual: bool,
        bias: bool,
        dropout: float,
    ) -> list[Any]:
        from bpexp.backprop.convolution import Conv, MaxPool  # it needs torch, which --help doesn't wait for

        if not isinstance(activation, str):
            raise InputError("model=cnn takes one activation for all of its layers, and not a list")
        depth, channels, kernel, pool = (
            self.values.get(key) or s.default for key, s in self.settings.items()
        )
        layers: list[Any] = []
        for _ in range(depth):
            layers += [Conv(channels, kernel, padding="same", bias=bias), Activate(activation)]
            if pool > 1:
                layers.append(MaxPool(pool))
        inputs = 0  # no skip connection leads from an image to the first hidden layer's units
        return layers + super().layers(inputs, outputs, hidden, activation, norm, residual, bias, dropout)
