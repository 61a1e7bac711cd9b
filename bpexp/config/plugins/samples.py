"""Sample uses of each kind of plug-in, at a run's own sizes. Validation and identity both walk them.

`backprop.kinds` names the function here that goes with each contract.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.layers import Norm
from bpexp.backprop.model import Model
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.parts import UNITS, Parameters, Tensors
from bpexp.backprop.passes import Activate
from bpexp.backprop.plugins import Plugin, takes_activations
from bpexp.backprop.structure import Slot, Structure, first_parameters, is_built_in
from bpexp.backprop.whole_step import WholeDescent
from bpexp.config.plugins.description import describe_values
from bpexp.config.plugins.foreign import UserCode
from bpexp.config.plugins.loading import describe
from bpexp.config.run_config import RunConfig
from bpexp.errors import InputError

RUNS = 2
ROWS = 7
REAL_ROWS = 5  # the others stand for a short batch's padding
_MOST_EPOCHS = 1000  # of a schedule that are tried, spread over the run

Call = Callable[..., Any]
"""It calls one of the user's methods: `call("forward", z)`."""


@dataclass(frozen=True)
class Setup:
    """What a plug-in meets in a run."""

    model: Model
    dtype: torch.dtype = torch.float64
    epochs: int = 10
    padded: bool = True
    """Whether a batch is short, and so is filled up."""

    @classmethod
    def of(cls, config: RunConfig, model: Model, rows: int) -> Self:
        """Return the setup of a run that has so many training rows."""
        padded = config.last_batch == "keep" and rows % config.batch_rows(rows) > 0
        model = replace(model, values={**config.values, **model.values})
        return cls(model, getattr(torch, config.dtype), config.epochs, padded)


@dataclass(frozen=True)
class Derivative:
    """The claim that some results are gradients of Σ value."""

    method: str
    value: Callable[[Tensors], Tensor]
    gradients: dict[str, str]
    """For each such result, the input that it is the gradient by."""
    hint: str = ""
    """What to say if it is wrong."""
    otherwise: str = ""
    """What to say if autograd can't follow the method."""
    surrogate: bool = False
    """Whether the method leads autograd away from its true slopes on purpose."""


@dataclass(frozen=True)
class Sample:
    code: UserCode
    inputs: Tensors
    """Matrices in float64, after an axis of runs if the sample is `stacked`."""
    use: Callable[[Call, Tensors], Tensors]
    """It calls the user's methods on such inputs, and returns all that they compute, by name."""
    derivative: Derivative | None = None
    facts: Any = None
    """What else decides a run's result, such as the first parameters."""
    by_row: tuple[str, ...] = ()
    """The inputs and results in which the `REAL_ROWS` must not depend on the other rows."""
    elementwise: bool = False
    stacked: bool = True
    always_stacked: bool = False
    """Whether the code may count on the axis of runs."""
    compiled: bool = True
    may_draw: bool = True
    """Whether it may draw from torch's generator."""


def samples_of(plugin: Plugin, setup: Setup) -> list[Sample]:
    try:
        part = plugin.instance(setup.model.values)
    except Exception as error:
        raise InputError(f"{plugin} raised {describe(error)}") from error
    files = tuple(Path(path).expanduser() for path in plugin.files(setup.model.values).values())
    make_samples = globals()[plugin.contract.samples]
    return list(make_samples(plugin, UserCode(str(plugin), part, files), setup))


def _normal(random: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(random.standard_normal((RUNS, *shape)))


def _distinct(shapes: Iterator[Any]) -> list[Any]:
    return list(dict.fromkeys(shapes))


def activation(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    def use(call: Call, given: Tensors) -> Tensors:
        z = given["z"]
        a = code.tensor("forward", call("forward", z), z.shape).to(z.dtype)
        slopes = code.tensor("derivative", call("derivative", z, a), z.shape)
        return {"forward": a, "derivative": slopes.to(z.dtype)}

    claim = None
    if not getattr(code.part, "surrogate", False):
        claim = Derivative(
            "forward",
            lambda given: code.call("forward", given["z"]),
            {"derivative": "z"},
            "If it is meant as a stand-in for the true derivative, set `surrogate = True` on the class.",
            "If it has no useful derivative, as a step hasn't, set `surrogate = True` on the class.",
        )
    # There are no round numbers, where kinks tend to be, except 0.
    sizes = np.concatenate([np.arange(400) * 0.02 + 0.007, np.geomspace(0.00013, 99.7, 99), [0]])
    grid = np.stack([sizes, -sizes]).reshape(RUNS, 20, 25)
    yield Sample(code, {"z": torch.from_numpy(grid)}, use, claim, elementwise=True)
    slots = [slot for slot in setup.model.structure.slots if isinstance(slot.layer, Activate)]
    for units in _distinct(slot.units for slot in slots if slot.layer.name == plugin.name):
        z = np.random.default_rng(0).choice(grid.ravel(), (RUNS, units, ROWS))
        yield Sample(code, {"z": torch.from_numpy(z)}, use, claim, elementwise=True)


def loss_on_outputs(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    def use(call: Call, given: Tensors) -> Tensors:
        a = given["a"]
        return {
            method: code.tensor(method, call(method, a, given["y"]), a.shape).to(a.dtype)
            for method in ("value", "derivative")
        }

    outputs = np.arange(100) * 0.01 + 0.0037
    targets = np.array([1, 0, 0.25, 0.6])
    if setup.model.output == "linear":
        outputs = outputs * 12 - 6
        targets = targets * 4 - 2
    a, y = (torch.from_numpy(grid).view(RUNS, 20, 10) for grid in np.meshgrid(outputs, targets))
    claim = Derivative(
        "value",
        lambda given: code.call("value", given["a"], given["y"]),
        {"derivative": "a"},
        "It must return ∂value/∂a, not ∂value/∂z: the output unit's σ′ is applied for you.",
    )
    yield Sample(code, {"a": a, "y": y}, use, claim, elementwise=True)


def loss(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    def use(call: Call, given: Tensors) -> Tensors:
        z = given["z"]
        rows = _rows(code, call, given)
        return rows | {"delta": code.tensor("delta", call("delta", z, given["y"]), z.shape).to(z.dtype)}

    claim = Derivative(
        "rows",
        lambda given: code.call("rows", given["z"], given["y"]),
        {"delta": "z"},
        "It must return ∂/∂z of each row's own loss, not divided by the number of rows.",
    )
    yield Sample(code, _outputs_and_targets(setup), use, claim, by_row=("z", "y", "rows"))


def metric(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    def use(call: Call, given: Tensors) -> Tensors:
        return _rows(code, call, given)

    yield Sample(code, _outputs_and_targets(setup), use, by_row=("z", "y", "rows"), may_draw=False)


def _rows(code: UserCode, call: Call, given: Tensors) -> Tensors:
    z = given["z"]
    rows = code.tensor("rows", call("rows", z, given["y"]), (*z.shape[:UNITS], ROWS))
    return {"rows": rows.to(z.dtype).unsqueeze(UNITS)}


def _outputs_and_targets(setup: Setup) -> Tensors:
    random = np.random.default_rng(0)
    outputs = setup.model.sizes[-1]
    z = 2 * _normal(random, outputs, ROWS)
    y = _normal(random, outputs, ROWS)
    if setup.model.output != "linear":
        y = (y == y.amax(UNITS, keepdim=True)).double()
        y = y.lerp(y.mean(UNITS, keepdim=True), setup.model.values.get("label_smoothing") or 0.0)
    return {"z": z, "y": y}


def rule(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    wants_a = takes_activations(code.part.send_back)
    direct = getattr(code.part, "direct", False)
    approximate = getattr(code.part, "approximate", False)

    def use(call: Call, given: Tensors) -> Tensors:
        a = given["a"]
        named = {"a": a} if wants_a else {}
        sent = call("send_back", given["W"], given["delta"], given["feedback"], **named)
        return {"Wᵀ δ": code.tensor("send_back", sent, a.shape).to(a.dtype)}

    claim = Derivative(
        "send_back",
        lambda given: given["next delta" if direct else "delta"] * (given["W"] @ given["a"]),
        {"Wᵀ δ": "a"},
        "So it doesn't follow the true gradient. If that is the idea, set `approximate = True` on the class.",
    )
    random = np.random.default_rng(0)
    for units, inputs in _distinct(slot.shapes["W"] for slot in setup.model.structure.weighted[1:]):
        source = setup.model.sizes[-1] if direct else units
        shapes = {
            "W": (units, inputs),
            "delta": (source, ROWS),
            "feedback": (source, inputs),
            "a": (inputs, ROWS),
            "next delta": (units, ROWS),
        }
        given = {name: _normal(random, *shape) for name, shape in shapes.items()}
        yield Sample(code, given, use, None if approximate else claim, always_stacked=True)


def optimizer(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    memories = _names(code, "memories")
    clocks = _names(code, "clocks")

    def tick(call: Call, times: list[Tensor]) -> list[Tensor]:
        if not hasattr(code.part, "tick"):
            return [time + 1 for time in times]
        new = code.several("tick", call("tick", *times), *clocks)
        return [code.tensor("tick", new[i], times[i].shape, name) for i, name in enumerate(clocks)]

    def use(call: Call, given: Tensors) -> Tensors:
        w = given["w"]
        remembered = [given[f"memory {name}"] for name in memories]
        times = [given[f"clock {name}"] for name in clocks]
        names = ["w", *memories]
        results = {}
        for gradient in ("a gradient of 0", "an ordinary gradient"):  # a dead layer has the first
            times = tick(call, times)
            new = call("update", w, given[gradient], given["lr"], *remembered, *times)
            if not memories and not isinstance(new, tuple | list):
                new = [new]
            new = code.several("update", new, *names)
            w, *remembered = (code.tensor("update", new[i], w.shape, name) for i, name in enumerate(names))
            results[f"the new w after {gradient}"] = w
            for name, memory in zip(memories, remembered, strict=True):
                results[f"the memory {name} after {gradient}"] = memory
        return results | {f"the clock {name}": time for name, time in zip(clocks, times, strict=True)}

    random = np.random.default_rng(0)
    lr = torch.tensor([0.01, 0.03], dtype=torch.float64).view(RUNS, 1, 1)
    for shape in _distinct(
        slot.shapes[name] for slot in setup.model.structure.slots for name in slot.trained
    ):
        zeros = lr.new_zeros(RUNS, *shape)
        given = {"w": _normal(random, *shape), "lr": lr}
        given |= {"a gradient of 0": zeros, "an ordinary gradient": _normal(random, *shape)}
        given |= {f"memory {name}": zeros for name in memories}
        given |= {f"clock {name}": torch.zeros_like(lr) for name in clocks}
        yield Sample(code, given, use)


def _names(code: UserCode, attribute: str) -> Sequence[str]:
    names = getattr(code.part, attribute, ())
    words = isinstance(names, tuple | list) and all(isinstance(name, str) for name in names)
    if not words or len(set(names)) < len(names) or any("." in name for name in names):
        raise InputError(f'{attribute} of {code.title} must be distinct names, as in ("m",); got {names!r}')
    return names


def whole_optimizer(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    """Take two steps down a bowl, ½ Σ (w − target)², with the model's own parameters."""
    model = Model(setup.model.structure)  # without clipping or weight decay
    part: Any = OPTIMIZERS[plugin.name](setup.model.values)
    slots = model.structure.slots
    random = np.random.default_rng(0)
    inputs = {"lr": torch.full((1, 1), 0.01, dtype=torch.float64)}
    for slot in slots:
        for name in slot.trained:
            inputs[f"{slot.place}.{name}"], inputs[f"target {slot.place}.{name}"] = _normal(
                random, *slot.shapes[name]
            )

    def by_layer(given: Tensors, prefix: str = "") -> list[Tensors]:
        return [{name: given[f"{prefix}{slot.place}.{name}"] for name in slot.trained} for slot in slots]

    def by_name(params: list[Tensors], prefix: str) -> Tensors:
        return {f"{prefix} {place}.{name}": p[name] for place, p in enumerate(params) for name in p}

    first = _foreign(code, WholeDescent(model, part, None).first_state, by_layer(inputs))
    inputs |= {f"state {name}": matrix for name, matrix in first.optimizer.items()}

    def steps(given: Tensors) -> Tensors:
        def gradient(params: list[Tensors]) -> list[Tensors]:
            pairs = zip(params, by_layer(given, "target "), strict=True)
            return [{name: p[name] - target[name] for name in target} for p, target in pairs]

        descent = WholeDescent(model, part, given["lr"])
        remembered = {name: given[f"state {name}"] for name in first.optimizer}
        state = first._replace(params=by_layer(given), optimizer=remembered)
        state = descent.step(descent.step(state, gradient), gradient)
        results = by_name(state.params, "the new") | by_name(descent.eval_params(state), "the scored")
        return results | {f"the new state {name}": matrix for name, matrix in state.optimizer.items()}

    facts: list[Any] = [first.optimizer, first.shapes]
    if hasattr(code.part, "init"):  # what it makes of other weights can't be seen in one sample
        facts.append(describe_values(code.part.init))
    yield Sample(code, inputs, lambda call, given: _foreign(code, steps, given), facts=facts, stacked=False)


def _foreign(code: UserCode, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of ours that calls the user's code in its turn."""
    try:
        return function(*arguments)
    except InputError as error:
        raise InputError(f"{code.title} can't be used: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{code.title} raised {describe(error)}") from error


class _Draw:
    """A fixed stand-in for the `draw` that a layer's `parameters` is given. It notes what is asked of it."""

    def __init__(self) -> None:
        self.shapes: list[tuple[int, int]] = []
        self._random = np.random.default_rng(0)

    def __call__(self, units: int, inputs: int) -> Tensor:
        self.shapes.append((units, inputs))
        return torch.from_numpy(self._random.standard_normal((units, inputs))) / math.sqrt(inputs)

    def biases(self) -> Tensor:
        return torch.from_numpy(self._random.standard_normal((self.shapes[-1][0], 1))) / 10


def init(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    def use(call: Call, given: Tensors) -> Tensors:
        return {
            method: code.tensor(method, call(method, draws), draws.shape).to(draws.dtype)
            for method, draws in given.items()
            if hasattr(code.part, method)
        }

    draw = _Draw()
    for slot in setup.model.structure.slots:
        first_parameters(slot.layer, slot.input_shape, draw)
    random = np.random.default_rng(0)
    for units, inputs in dict.fromkeys(draw.shapes):
        given = {"weights": _normal(random, units, inputs)[0], "biases": _normal(random, units, 1)[0]}
        yield Sample(code, given, use, stacked=False, compiled=False, may_draw=False)


def schedule(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    """The facts don't depend on the run's length, so that a longer run can go on from a shorter one."""

    def use(call: Call, given: Tensors) -> Tensors:
        epochs = setup.epochs
        for epoch in sorted({*range(0, epochs, math.ceil(epochs / _MOST_EPOCHS)), epochs - 1}):
            factor = call("factor", epoch, epochs)
            if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
                raise InputError(
                    f"factor of {code.title} must return a number from 0 up, and returned {factor!r} for "
                    f"epoch={epoch}, epochs={epochs}"
                )
        return {}

    def factor_or_error(epoch: int, epochs: int) -> str:
        try:
            return f"{code.call('factor', epoch, epochs):.9g}"
        except Exception as error:  # it may be written for the run's own length alone
            return type(error).__name__

    facts = [factor_or_error(epoch, epochs) for epochs in (10, 100, 2000) for epoch in range(epochs)]
    yield Sample(code, {}, use, facts=facts, stacked=False, compiled=False, may_draw=False)


def watcher(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    """A callback or a metric that is given the run can't be called without one."""
    (method,) = plugin.contract.required
    try:
        inspect.signature(getattr(code.part, method)).bind("run")
    except TypeError:
        raise InputError(f"{method} of {code.title} must take one argument, the run") from None
    yield Sample(code, {}, lambda call, given: {}, stacked=False, compiled=False)


def norm(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    slots = [slot for slot in setup.model.structure.slots if getattr(slot.layer, "plugin", None) is plugin]
    for slot in {slot.input_shape: slot for slot in slots}.values():
        if slot.units != math.prod(slot.input_shape):
            raise InputError(f"forward of {code.title} must keep the shape of z, as a layer for norm= does")
        yield _layer(code, slot, setup)


def model(plugin: Plugin, code: UserCode, setup: Setup) -> Iterator[Sample]:
    """A model is its list: the built-in layers with their arguments, and a sample of each other one."""
    structure = setup.model.structure
    listed = structure.nested([_arguments(slot) for slot in structure.slots])
    yield Sample(code, {}, lambda call, given: {}, facts=listed, stacked=False)
    yield from listed_layers(setup, f" in {code.title}")


def _arguments(slot: Slot) -> tuple[Any, ...]:
    if not is_built_in(slot.layer):
        return slot.input_shape, slot.output_shape
    plain = {name: value for name, value in vars(slot.layer).items() if isinstance(value, Real | str | tuple)}
    return type(slot.layer).__name__, sorted(plain.items())


def listed_layers(setup: Setup, where: str = "") -> Iterator[Sample]:
    for slot in users_slots(setup.model.structure):
        yield _layer(UserCode(f"{slot}{where}", slot.layer), slot, setup)


def users_slots(structure: Structure) -> list[Slot]:
    """List the places whose layer is a user's, and no plug-in of its own."""
    users = [slot for slot in structure.slots if not is_built_in(slot.layer)]
    return [slot for slot in users if type(slot.layer).__module__ != Plugin.__module__]


def _layer(code: UserCode, slot: Slot, setup: Setup) -> Sample:
    first, facts = _first_parameters(code, slot)
    # Like BatchNorm, a layer that predicts in its own way may mix rows in training. Padding must stay out.
    padded = setup.padded or not hasattr(code.part, "predict")
    inputs = _layer_inputs(slot, first, REAL_ROWS if padded else ROWS)

    def parameters(given: Tensors, training: bool = True) -> Parameters:
        p = Parameters({name: given[f"p.{name}"] for name in first})
        p.shape = slot.input_shape
        if training:
            p.share = given["share"]
            p.presence = given["presence"]
        return p

    def use(call: Call, given: Tensors) -> Tensors:
        p = parameters(given)
        a = given["a"]
        e = given["e"]
        output, saved = code.several("forward", call("forward", p, a), "its output", "what backward needs")
        results = {"its output": code.tensor("forward", output, e.shape)}
        returned = call("backward", p, saved, e)
        e_in, grads = code.several("backward", returned, "∂C/∂ of its input", "a dict of gradients")
        results["∂C/∂ of its input"] = code.tensor("backward", e_in, a.shape, "its input")
        if not isinstance(grads, dict) or not set(slot.trained) <= set(grads) <= set(first):
            got = list(grads) if isinstance(grads, dict) else type(grads).__name__
            raise InputError(
                f"backward of {code.title} must return a dict of gradients for {list(slot.trained)}; "
                f"got {got}"
            )
        for name in slot.trained:
            results[f"∂C/∂{name}"] = code.tensor("backward", grads[name], p[name].shape, name)
        if hasattr(code.part, "remember"):
            results |= _remembered(code, slot, p, call("remember", p, saved))
        p = parameters(given, training=False)
        prediction = call("predict", p, a) if hasattr(code.part, "predict") else call("forward", p, a)[0]
        results["its prediction"] = code.tensor("predict", prediction, e.shape)
        return results

    def output(given: Tensors) -> Tensor:
        return code.call("forward", parameters(given), given["a"])[0]

    # Before σ a layer meets any number, but one further up may count on positive ones.
    with suppress(InputError):  # validation meets the same error, and has more to say
        tried = code.call_carefully("forward", parameters(inputs), inputs["a"])
        if not isinstance(slot.layer, Norm) and not tried[0].isfinite().all():
            inputs["a"] = inputs["a"].sigmoid()
    gradients = {} if slot.takes_codes else {"∂C/∂ of its input": "a"}
    gradients |= {f"∂C/∂{name}": f"p.{name}" for name in slot.trained}
    claim = Derivative(
        "forward",
        lambda given: output(given) * given["e"],
        gradients,
        otherwise="If .detach() makes a straight-through gradient, set `surrogate = True` on the class.",
        surrogate=getattr(code.part, "surrogate", False),
    )
    by_row = ("a", "its prediction", "its output") if padded else ("a", "its prediction")
    return Sample(code, inputs, use, claim if gradients else None, facts, by_row)


def _first_parameters(code: UserCode, slot: Slot) -> tuple[Tensors, list[Any]]:
    """Return a layer's first parameters, and the facts that they add to its identity."""
    draw = _Draw()
    state = torch.default_generator.manual_seed(0).get_state()
    first = first_parameters(slot.layer, slot.input_shape, draw)
    for name, tensor in first.items():
        if not tensor.isfinite().all():
            raise InputError(f"parameters of {code.title} returns NaN or infinity for {name}")
    facts: list[Any] = [first, slot.trained, slot.decayed]
    if draw.shapes or not torch.equal(state, torch.get_rng_state()):  # other draws may show an edit
        facts.append(describe_values(code.part.parameters))
    return first, facts


def _layer_inputs(slot: Slot, first: Tensors, real_rows: int) -> Tensors:
    random = np.random.default_rng(0)
    is_real = (torch.arange(ROWS) < real_rows).double().expand(RUNS, 1, ROWS)
    inputs = {
        "a": _normal(random, math.prod(slot.input_shape), ROWS),
        "e": _normal(random, slot.units, ROWS) * is_real,
        "share": is_real / real_rows,
        "presence": is_real / real_rows,
    }
    if slot.takes_codes:  # any table has the entries 0 and 1, and a second run of zeros can be scaled
        inputs["a"] = (inputs["a"] > 0).double()
        inputs["a"][1] = 0
    for name, tensor in first.items():
        inputs[f"p.{name}"] = tensor.expand(RUNS, *tensor.shape).clone()
        if name in slot.trained:  # a gain of 1 or a bias of 0 would hide a wrong term
            size = float(tensor.abs().mean()) or 1 / math.sqrt(tensor.shape[1])
            inputs[f"p.{name}"] += size * torch.from_numpy(random.uniform(-0.3, 0.3, (RUNS, *tensor.shape)))
    return inputs


def _remembered(code: UserCode, slot: Slot, p: Parameters, returned: Any) -> Tensors:
    fixed = [name for name in slot.shapes if name not in slot.trained]
    if not isinstance(returned, dict) or not set(returned) <= set(fixed):
        got = list(returned) if isinstance(returned, dict) else type(returned).__name__
        raise InputError(
            f"remember of {code.title} must return a dict with new values for some of its fixed parameters, "
            f"{fixed}; got {got}"
        )
    return {
        f"the new {name}": code.tensor("remember", returned[name], p[name].shape, name) for name in returned
    }
