"""What the parts of a network share, and the tables in which a config finds them by name."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from bpexp.errors import unknown
from bpexp.settings import Configurable

if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = Any  # the parts call only a tensor's methods, so --help and reports needn't wait for torch

UNITS, ROWS = -2, -1

Shape = tuple[int, ...]
Tensors = dict[str, Tensor]
"""One layer's parameters or gradients, by name."""

Part = TypeVar("Part", bound=Configurable)


class Parameters(dict[str, Tensor]):
    """One layer's tensors, by name: `p.W` is `p["W"]`.

    The attributes below tell a layer about its place and its batch. A tensor of the same name hides one.
    """

    shape: Shape = ()
    """The shape of one row as it comes in, such as (channels, height, width)."""
    lowest: bool = False
    """Whether no layer lies below this one, so that nothing needs to be sent back."""
    share: Any = None
    """Each row's part in the batch's loss, as [1, rows]."""
    presence: Any = None
    """Each row's part in a mean over the batch: 1 / m for each of m rows, and 0 for padding."""
    mask: Any = None
    """Dropout's mask, if this batch has one."""
    top: Any = None
    """The output layer's δ, during the backward pass."""

    def __getattribute__(self, name: str) -> Any:
        if name in self:
            return self[name]
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(f"the layer has no {name!r}, only {', '.join(self)}")


class Registry(dict[str, type[Part]]):
    """A dict whose missing key is a user's typo."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, name: str) -> type[Part]:
        raise unknown(self.kind, name, self)

    def add(self, name: str) -> Callable[[Any], Any]:
        def register(part: type[Part]) -> type[Part]:
            self[name] = part
            return part

        return register


def first_tensor(params: Sequence[Tensors]) -> Tensor:
    """Return the tensor whose dtype and device count as a network's."""
    return next(p[name] for p in params for name in p)
