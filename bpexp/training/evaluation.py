"""What one call to a `Network` computes. Each is traced once for a shape, so the next is only its ops."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from bpexp.backprop.inspection import inspect
from bpexp.backprop.model import Model
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.parts import ROWS, UNITS, Parameters
from bpexp.backprop.passes import predict
from bpexp.backprop.plugins import PLUGINS
from bpexp.engine.direct import Direct

_SHAPES_KEPT = 256
_traced: dict[tuple, Direct] = {}


def outputs(model: Model, params: Sequence[Parameters], x: Any) -> dict[str, Any]:
    return {"a": OUTPUTS[model.output]().forward(predict(model.layers, params, x.mT)).mT}


def both_passes(model: Model, params: Sequence[Parameters], x: Any, y: Any) -> dict[str, Any]:
    seen = inspect(model, params, x.mT, y.mT)
    found = {"loss": model.loss.rows(seen[-1].z, y.mT).unsqueeze(UNITS).mean(ROWS, keepdim=True)}
    for i, each in enumerate(seen):
        found |= {f"{name}.{i}": value for name, value in (each.grads | {"delta": each.delta.mT}).items()}
    return found


def evaluate(
    function: Callable[..., dict[str, Any]], model: Model, params: Sequence[Parameters], **batch: Tensor
) -> dict[str, Tensor]:
    if not (key := settled(model)):
        return function(model, params, **batch)
    matrices, x = [*batch.values(), *(tensor for p in params for tensor in p.values())], batch["x"]
    key += function, x.dtype, x.device, *map(tuple, params), *[each.shape for each in matrices]
    if not (direct := _traced.get(key)):

        def by_name(given: dict[str, Any]) -> dict[str, Any]:
            own = [Parameters({name: given[f"{i}.{name}"] for name in p}) for i, p in enumerate(params)]
            return function(model, own, **{name: given[name] for name in batch})

        model.loss  # noqa: B018  # it may refuse the output, and should say so plainly
        if len(_traced) > _SHAPES_KEPT:
            _traced.clear()
        names = [*batch, *(f"{i}.{name}" for i, p in enumerate(params) for name in p)]
        direct = _traced[key] = Direct(by_name, dict(zip(names, matrices, strict=True)))
    return direct(matrices)


def settled(model: Model, *other_parts: str) -> tuple:
    """All that decides what the model computes, or () if it has a plug-in, which may change at any time."""
    names = *model.activations, model.output, *model.losses, model.norm, model.rule, *other_parts
    if any(name in names for _, name in PLUGINS):
        return ()
    return *names, model.sizes, model.residual, model.bias, *model.values.items()
