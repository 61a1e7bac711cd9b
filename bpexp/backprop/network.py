"""One network, for use from Python: a stack of one."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.arguments import as_inputs, as_targets, as_tensor
from bpexp.backprop.initial import feedback_matrices, initial_weights
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.products import laid_out
from bpexp.backprop.rules import RULES
from bpexp.backprop.stack import Stack
from bpexp.backprop.workspace import Gradients, Workspace
from bpexp.errors import InputError

T = TypeVar("T")

_KEPT_VALUES = 1 << 22  # of a batch's inputs and units: a larger one's buffers aren't kept for the next call


class Network:
    """A multilayer perceptron. `Network([4, 2, 3])` has 4 inputs, 2 hidden units and 3 outputs.

    `activation` is one name, or one for each hidden layer. `weights` ([out, in]) and `biases` ([out]) are
    lists that may be edited. `feedback` holds the matrices of a `rule` that needs them, drawn from `seed`.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Sequence[str] = "sigmoid",
        output: str = "sigmoid",
        seed: int = 0,
        *,
        init: str = "fan_in",
        rule: str = "backprop",
        slope: float | None = None,
        leak: float | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        if dtype not in (torch.float32, torch.float64) or not isinstance(seed, Integral) or seed < 0:
            raise InputError(
                f"dtype is torch.float32 or torch.float64, and seed 0 or more; got {dtype!r}, {seed!r}"
            )
        if np.ndim(sizes) != 1 or len(sizes) < 2 or not all(isinstance(n, Integral) and n > 0 for n in sizes):
            raise InputError(
                f"sizes needs two or more positive whole numbers, such as [4, 2, 3]; got {sizes}"
            )
        drawn = [w.to(device, dtype) for w in initial_weights([int(size) for size in sizes], init, seed)]
        self._adopt([w[:, :-1] for w in drawn], [w[:, -1] for w in drawn])
        self._configure(activation, output, seed, rule, slope, leak)

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[Any],
        biases: Sequence[Any],
        activation: str | Sequence[str] = "sigmoid",
        output: str = "sigmoid",
        seed: int = 0,
        *,
        rule: str = "backprop",
        slope: float | None = None,
        leak: float | None = None,
    ) -> Self:
        """A network with a copy of these weights, in their dtype and on their device."""
        net = cls.__new__(cls)
        net._adopt(weights, biases)
        net._configure(activation, output, seed, rule, slope, leak)
        return net

    @property
    def sizes(self) -> list[int]:
        return [self.weights[0].shape[1], *(w.shape[0] for w in self.weights)]

    def __call__(self, x: Any) -> Tensor:
        """[rows, features] -> [rows, outputs]"""
        stack = self.stack()
        return self._run(Workspace.outputs, stack, as_inputs(x, stack))

    def gradients(self, x: Any, y: Any, loss: str = "cross_entropy") -> Gradients:
        """One backward pass. y is [rows, outputs], or a class index for each row."""
        stack = self.stack(loss)
        x = as_inputs(x, stack)
        return self._run(Workspace.gradients, stack, x, as_targets(y, len(x), stack))

    def to_torch(self) -> "torch.nn.Sequential":
        """An `nn.Sequential` with a copy of the weights, which gives the same outputs."""
        from bpexp.backprop.modules import sequential  # the only user of torch.nn in this package

        return sequential(self.stack())

    def stack(self, loss: str = "squared_error") -> Stack:
        """This network as a stack of one, which shares its weights."""
        if self._marks() != self._adopted:  # an entry of the lists, or its data, has been replaced
            self._adopt(self.weights, self.biases)
        like = self._packed[0]
        numbers = {key: like.new_full((1, 1, 1), value) for key, value in self._numbers.items()}
        feedback = [as_tensor(matrix, "feedback", like)[None] for matrix in self.feedback]
        return Stack(self._packed, self.activations, self.output, (loss,), self.rule, numbers, feedback)

    def __repr__(self) -> str:
        return f"Network({self.sizes}, activation={list(self.activations)}, output={self.output!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workspaces": {}, "_adopted": []}  # a copy packs its own weights

    def _run(self, method: Callable[..., T], stack: Stack, x: Tensor, *more: Tensor) -> T:
        """Use this method's last workspace, unless anything that went into it has changed."""
        rows, plugins = x.shape[0], list(PLUGINS.values())
        needs = rows, stack.losses, self.activations, self.output, self.rule, plugins
        # It is taken out while in use, so that another thread makes one of its own.
        made_for, workspace = self._workspaces.pop(method, (None, None))
        if workspace is None or made_for != needs or stack.feedback:
            with torch.inference_mode(False):
                workspace = Workspace(stack, rows)
        result = method(workspace, x, *more)
        if rows * self._units <= _KEPT_VALUES:
            self._workspaces[method] = needs, workspace
        return result

    def _adopt(self, weights: Sequence[Any], biases: Sequence[Any]) -> None:
        """Copy each W and b into one matrix, and expose views of it."""
        if len(weights) == 0 or len(weights) != len(biases):
            raise InputError(f"got {len(weights)} weight matrices and {len(biases)} bias vectors")
        like = as_tensor(weights[0], "weights")
        pairs = [
            (as_tensor(w, "weights", like), as_tensor(b, "biases", like))
            for w, b in zip(weights, biases, strict=True)
        ]
        if any(w.ndim != 2 or b.shape != w.shape[:1] for w, b in pairs) or any(
            below.shape[0] != above.shape[1] for (below, _), (above, _) in pairwise(pairs)
        ):
            shapes = ", ".join(f"{list(w.shape)} and {list(b.shape)}" for w, b in pairs)
            raise InputError(
                f"each layer needs weights [out, in] and biases [out] that fit the last; got {shapes}"
            )
        self._packed = [laid_out(torch.cat([w, b[:, None]], dim=1)[None]) for w, b in pairs]
        self.weights = [w[0, :, :-1] for w in self._packed]
        self.biases = [w[0, :, -1] for w in self._packed]
        self._adopted, self._units = self._marks(), sum(self.sizes)
        self._workspaces: dict[Callable, tuple[tuple, Workspace]] = {}

    def _marks(self) -> list[object]:
        """Where in memory each entry of the lists lies."""
        entries = *self.weights, *self.biases
        return [isinstance(t, Tensor) and (t.data_ptr(), t.shape, t.stride()) for t in entries]

    def _configure(
        self,
        activation: str | Sequence[str],
        output: str,
        seed: int,
        rule: str,
        slope: float | None,
        leak: float | None,
    ) -> None:
        depth = len(self.weights) - 1
        self.activations = (activation,) * depth if isinstance(activation, str) else tuple(activation)
        if len(self.activations) != depth:
            raise InputError(f"got {len(self.activations)} activations for {depth} hidden layers")
        for name in self.activations:
            ACTIVATIONS[name]
        OUTPUTS[output]
        if (slope is not None and not slope > 0) or (leak is not None and not 0 <= leak < 1):
            raise InputError(
                f"slope must be above 0, and leak at least 0 and below 1; got {slope} and {leak}"
            )
        self.output, self.rule = output, rule
        self._numbers = {key: value for key, value in (("slope", slope), ("leak", leak)) if value is not None}
        kind = RULES[rule]
        self.feedback = feedback_matrices(self.sizes, kind.direct, seed) if kind.needs_feedback else []
