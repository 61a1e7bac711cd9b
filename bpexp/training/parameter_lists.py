"""The lists `net.weights`, `net.biases` and `net.norms`, which are views of `net.params`."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from bpexp.backprop.layers import Norm
from bpexp.backprop.parts import Parameters
from bpexp.backprop.structure import Structure
from bpexp.errors import InputError
from bpexp.training.arguments import as_tensor


class EditableParameters(Parameters):
    """An entry of `net.params`. As `p.W` is `p["W"]`, so setting one sets the other."""

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class ParameterList(list):
    """A list that tells the network when one of its entries is replaced."""

    def __init__(self, what: str, entries: Sequence[Any], put: Callable[[int, Any], None]) -> None:
        super().__init__(entries)
        self._what = what
        self._put = put

    def __setitem__(self, index: Any, value: Any) -> None:
        indices = range(len(self))[index]
        values = list(value) if isinstance(index, slice) else [value]
        indices = indices if isinstance(index, slice) else [indices]
        if len(values) != len(indices):
            raise InputError(f"the network needs {len(indices)} {self._what}; got {len(values)}")
        for position, entry in zip(indices, values, strict=True):
            self._put(position, entry)
            super().__setitem__(position, entry)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list, which has nothing to do with the network."""
        return list, (list(self),)


def matrices(layers: Sequence[Parameters], name: str) -> ParameterList:
    """List the tensor of this name in each of the layers."""

    def put(index: int, matrix: Any) -> None:
        layers[index][name] = matrix

    return ParameterList("weight matrices", [dict.get(p, name) for p in layers], put)


class BiasVectors:
    """Each b [out, 1] as a vector in the same memory, which stays one object for as long as b does."""

    def __init__(self) -> None:
        self._vectors: dict[int, Tensor] = {}
        self._addresses: dict[int, int] = {}
        """Where each vector and its b were, when they were last known to be one."""

    def listed(self, params: list[Parameters], places: Sequence[int]) -> ParameterList:
        def put(index: int, vector: Any) -> None:
            self._put(params, places[index], vector)

        self.follow(params)
        return ParameterList("bias vectors", [self._get(params, place) for place in places], put)

    def follow(self, params: list[Parameters]) -> None:
        """Let each b follow its vector, if that was given other memory, as by `vector.data = ...`."""
        for place, vector in self._vectors.items():
            column = params[place].get("b")
            address = self._addresses[place]
            if vector.data_ptr() != address and isinstance(column, Tensor) and column.data_ptr() == address:
                self._put(params, place, vector)

    def _get(self, params: list[Parameters], place: int) -> Tensor | None:
        if "b" not in params[place]:
            return None
        if not isinstance(params[place]["b"], Tensor):
            params[place]["b"] = as_tensor(params[place]["b"], "b")
        column = params[place]["b"]
        vector = self._vectors.get(place)
        if vector is None or vector.data_ptr() != column.data_ptr() or vector.shape != column.shape[:1]:
            vector = self._vectors[place] = column.detach().squeeze(-1).detach()
        self._addresses[place] = vector.data_ptr()
        return vector

    def _put(self, params: list[Parameters], place: int, given: Any) -> None:
        vector = as_tensor(given, "biases")
        if vector.ndim != 1:
            raise InputError(f"each layer needs biases [out]; got {list(vector.shape)}")
        params[place]["b"] = vector.unsqueeze(1)
        self._vectors[place] = given if isinstance(given, Tensor) else vector
        self._addresses[place] = vector.data_ptr()


def norm_dicts(params: list[Parameters], structure: Structure) -> ParameterList:
    """List the norm's tensors for each hidden layer. One without a norm has an empty dict."""
    norms = []
    for block in structure.blocks[:-1]:
        places = [slot.place for slot in block if isinstance(slot.layer, Norm)]
        norms.append(params[places[0]] if places else Parameters())

    def put(index: int, tensors: Any) -> None:
        if not set(tensors) <= set(norms[index]):
            raise InputError(f"that norm has the parameters {list(norms[index])}; got {list(tensors)}")
        dict.update(norms[index], tensors)

    return ParameterList("dicts for its norms", norms, put)
