"""A plug-in's identity: its traced graph with its constants, or else its text."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from bpexp.backprop.parts import Parameters
from bpexp.backprop.plugins import KINDS, Plugin
from bpexp.config.plugins.description import describe_all
from bpexp.config.run_config import RANDOM, UNTRACEABLE
from bpexp.engine.tracing import Untraceable, trace

_UNITS, _ROWS = 5, 7


@dataclass(frozen=True)
class PluginIdentity:
    fingerprint: str
    untraceable: str | None
    """The op that keeps a step with this plug-in from being compiled."""


def identify(plugin: Plugin, values: Mapping[str, Any]) -> PluginIdentity:
    part = KINDS[plugin.kind][0][plugin.name]({**values, "output": "sigmoid"})
    optional = () if plugin.kind == "layer" else plugin.contract.optional
    flags = [getattr(part, name) for name in optional if not callable(getattr(part, name))]
    shapes, use = _USES[plugin.kind]
    outside_the_step, op = plugin.kind in ("init", "schedule"), None

    def function(matrices: dict[str, Any]) -> dict[str, Any]:
        return {f"result {i}": result for i, result in enumerate(use(part, *matrices.values()))}

    if plugin.kind == "layer":
        flags.append(
            {name: torch.as_tensor(first).tolist() for name, first in part.parameters(_UNITS).items()}
        )
    if not outside_the_step:
        try:
            graph = trace(function, {str(i): (shape, torch.float64) for i, shape in enumerate(shapes)})
            return PluginIdentity(
                _hash(flags, graph.text(), _shapes_seen(plugin, values, graph.reads_shapes)), None
            )
        except Untraceable as error:
            op = str(error)
    # Its results count too, to 6 digits, which machines agree on: it may read its constants from anywhere.
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        state = torch.default_generator.manual_seed(0).get_state()
        matrices = {str(i): _sample(shape, i) for i, shape in enumerate(shapes)}
        results = [
            f"{x:.6g}"
            for each in function(matrices).values()
            for x in torch.as_tensor(each).flatten().tolist()
        ]
        draws = not torch.equal(state, torch.get_rng_state())
    return PluginIdentity(
        _hash(flags, describe_all(plugin.instance(values)), results)
        + UNTRACEABLE * bool(op)
        + RANDOM * draws,
        op,
    )


def _shapes_seen(plugin: Plugin, values: Mapping[str, Any], reads_shapes: bool) -> list[str]:
    """One that looks at its tensors' shapes may do otherwise for other shapes, so its code counts too."""
    return describe_all(plugin.instance(values)) if reads_shapes else []


def _hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _sample(shape: tuple[int, int], number: int) -> torch.Tensor:
    values = torch.linspace(-4.6, 4.7, shape[0] * shape[1], dtype=torch.float64).sinh().view(1, *shape)
    return values if number == 0 else (number * values).sin().abs()


def _layer(layer: Any, z: Any, e: Any, column: Any) -> list[Any]:
    firsts = {name: torch.as_tensor(first, dtype=z.dtype) for name, first in layer.parameters(_UNITS).items()}
    p = Parameters(
        {
            name: (column if first.ndim == 0 else z.new_ones((1, *first.shape)) * first) * (i + 2)
            for i, (name, first) in enumerate(firsts.items())
        }
    )
    y, saved = layer.forward(p, z)
    e_in, grads = layer.backward(p, saved, e)
    return [y, e_in, *(grads[name] for name in firsts)]


def _optimizer(optimizer: Any, w: Any, g: Any, lr: Any, memory: Any, clock: Any) -> list[Any]:
    memories = [memory * (i + 2) for i in range(len(optimizer.memories))]
    clocks = optimizer.tick(*(clock * (i + 2) for i in range(len(optimizer.clocks))))
    new = optimizer.update(w, g, lr, *memories, *clocks)
    return [*(new if isinstance(new, tuple | list) else [new]), *clocks]


_BATCH, _W = (_UNITS, _ROWS), (_UNITS, 4)
_USES: dict[str, tuple[list[tuple[int, int]], Callable[..., list[Any]]]] = {
    "activation": ([_BATCH], lambda unit, z: [a := unit.forward(z), unit.derivative(z, a)]),
    "layer": ([_BATCH, _BATCH, (_UNITS, 1)], _layer),
    "loss": ([_BATCH, _BATCH], lambda loss, z, y: [loss.rows(z, y), loss.delta(z, y)]),
    "rule": ([_W, _BATCH, _W, (4, _ROWS)], lambda rule, *tensors: [rule.send_back(*tensors)]),
    "optimizer": ([_W, _W, (1, 1), _W, (1, 1)], _optimizer),
    "init": ([_W, (_UNITS, 1)], lambda init, W, b: [init.weights(W[0]), init.biases(b[0])]),
    "schedule": ([], lambda schedule: [schedule.factor(epoch, 100) for epoch in range(100)]),
    "metric": ([_BATCH, _BATCH], lambda metric, z, y: [metric.rows(z, y)]),
}
"""For each kind: the shapes of some matrices, and everything that a part computes from them."""
