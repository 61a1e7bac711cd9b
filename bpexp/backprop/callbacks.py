"""Callbacks, which may change a run between its epochs. None is built in."""

from typing import Any

from bpexp.backprop.parts import Registry
from bpexp.settings import Configurable


class Callback(Configurable):
    def before_epoch(self, run: Any) -> None:
        """Look at the run, and edit its weights, its optimizer's state or its rate, or stop it."""
        raise NotImplementedError


CALLBACKS: Registry[Callback] = Registry("callback")
