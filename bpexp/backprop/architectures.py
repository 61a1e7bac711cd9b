"""Architectures: each turns a run's settings into a list of layers."""

from typing import Any

from bpexp.backprop.parts import Registry
from bpexp.settings import Configurable


class Architecture(Configurable):
    def layers(self, *arguments: Any, **keys: Any) -> list[Any]:
        """Return the layers. It is given the number of `outputs`, and the keys of the run that it names."""
        raise NotImplementedError


MODELS: Registry[Architecture] = Registry("model")
