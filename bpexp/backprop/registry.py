"""Tables of the parts that a config names."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar

from bpexp.errors import unknown

T = TypeVar("T")


class Part:
    """An activation, optimizer or schedule that may read settings of its own."""

    uses: ClassVar[Mapping[str, float]] = {}
    """The settings that it reads, with their defaults. One that no part of a run reads is left unset."""


class Registry(dict[str, T]):
    """A dict whose missing key is a user's typo."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, name: str) -> T:
        raise unknown(self.kind, name, self)

    def add(self, name: str) -> Callable[[T], T]:
        def register(part: T) -> T:
            self[name] = part
            return part

        return register
