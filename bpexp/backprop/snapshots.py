"""Noticing that a user's object has changed, quickly enough to do so at every epoch."""

from collections import deque
from functools import cached_property
from typing import Any


class Snapshot:
    """An object's own attributes as they are now, but for its cached properties."""

    def __init__(self, part: Any) -> None:
        self._part = part
        self._before = _attributes(part)

    def changed_attribute(self) -> str | None:
        """Return the name of an attribute that has been set or changed since."""
        for name, contents in _attributes(self._part).items():
            if contents != self._before.get(name):
                return name
        return None


def _attributes(part: Any) -> dict[str, Any]:
    attributes = {}
    for name, value in getattr(part, "__dict__", {}).items():
        if not isinstance(getattr(type(part), name, None), cached_property):
            attributes[name] = _contents(value)
    return attributes


def _contents(value: Any) -> Any:
    """Return something that differs once the value is replaced, or changed in place."""
    import numpy as np  # --help and reports import this module, and needn't wait for these
    import torch

    if isinstance(value, dict):
        return [(key, _contents(entry)) for key, entry in value.items()]
    if isinstance(value, list | tuple | set | deque):
        return [_contents(entry) for entry in value]
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    edits = value._version if isinstance(value, torch.Tensor) and not value.is_inference() else 0
    return id(value), edits, value  # holding the value keeps its id from being used again
