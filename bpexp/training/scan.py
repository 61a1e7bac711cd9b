"""A function of typed state, for an engine to call over and over, in the manner of `jax.lax.scan`.

An engine knows matrices by name alone. Here they are named by their paths in a *tree*: tensors in lists,
dicts and named tuples. Anything else in a tree is fixed, and passes through as it is.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from torch import Tensor

from bpexp.engine.loops import Call, Loop, one_run_at_a_time
from bpexp.engine.tracing import Traced

Tree = TypeVar("Tree")
Carry = TypeVar("Carry")
Inputs = TypeVar("Inputs")

_PLACEHOLDER = Tensor()


class Scan(Generic[Carry, Inputs]):
    """`function(carry, inputs)` returns both anew, and the tensors that it replaced are overwritten.

    The carry's tensors are [runs, height, width]. The inputs have further axes for epochs and steps, as
    `engine.loops` describes. The function sees the matrices of one step. A result for each epoch or step,
    such as a sum of losses, is a field of the inputs that the function replaces.
    """

    def __init__(
        self,
        function: Callable[[Carry, Inputs], tuple[Carry, Inputs]],
        carry: Carry,
        expected_steps: int,
        one_run: bool = False,
    ) -> None:
        """`expected_steps`, over all runs, decides how much compiling is worthwhile."""
        self._by_name = _ByName(function, carry)
        by_name = one_run_at_a_time(self._by_name) if one_run else self._by_name
        self._loop = Loop(by_name, leaves(carry, "carry"), expected_steps)

    def over(self, inputs: Inputs) -> Call:
        """Return the call that an engine runs. All inputs of one scan must have the same tree."""
        if self._by_name.inputs is None:
            self._by_name.inputs = map_tensors(lambda _: _PLACEHOLDER, inputs)
        return self._loop, leaves(inputs, "inputs")

    def expect(self, steps: int) -> None:
        """Have the engine prepare it anew, now that so many steps are expected."""
        self._loop = Loop(self._loop.function, self._loop.held, steps)


class _ByName:
    """The function as an engine calls it."""

    def __init__(self, function: Callable[[Any, Any], tuple[Any, Any]], carry: Any) -> None:
        self.function = function
        self.carry = carry
        self.inputs: Any = None

    def __call__(self, given: Mapping[str, Any]) -> dict[str, Any]:
        carry = _rebuilt(self.carry, "carry", lambda path, _: given[path])
        inputs = _rebuilt(self.inputs, "inputs", lambda path, _: given[path])
        carry, inputs = self.function(carry, inputs)
        results = leaves(carry, "carry") | leaves(inputs, "inputs")
        return {path: value for path, value in results.items() if value is not given[path]}


def leaves(tree: Any, path: str = "") -> dict[str, Any]:
    """Return the tree's tensors by their paths."""
    if isinstance(tree, Tensor | Traced):
        return {path: tree}
    found = {}
    for key, branch in _branches(tree):
        if branch is not None:
            found.update(leaves(branch, f"{path}.{key}"))
    return found


def map_tensors(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    """Return a tree like this one, with the function applied to each tensor."""
    return _rebuilt(tree, "", lambda _, tensor: function(tensor))


def copy_tensors(target: Tree, source: Tree) -> None:
    """Copy each tensor of `source` into the tensor at the same path in `target`."""
    values = leaves(source)
    for path, tensor in leaves(target).items():
        tensor.copy_(values[path])


def _branches(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tree.items()
    if isinstance(tree, list):
        return enumerate(tree)
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return zip(tree._fields, tree, strict=True)
    return ()


def _rebuilt(tree: Any, path: str, replace: Callable[[str, Tensor], Any]) -> Any:
    if isinstance(tree, Tensor):
        return replace(path, tree)
    new = {key: _rebuilt(branch, f"{path}.{key}", replace) for key, branch in _branches(tree)}
    if isinstance(tree, dict):
        return new
    if isinstance(tree, list):
        return list(new.values())
    return type(tree)(**new) if new else tree
