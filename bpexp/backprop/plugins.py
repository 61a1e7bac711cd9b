"""Users' own parts. Each keeps the contract of the built-in ones of its kind, and joins their table."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from bpexp.backprop.kinds import KINDS as KINDS
from bpexp.backprop.kinds import Contract
from bpexp.backprop.parts import Tensor
from bpexp.backprop.snapshots import Snapshot
from bpexp.errors import InputError
from bpexp.settings import BOOLEAN, FILE, Setting, real, typed, whole

Class = TypeVar("Class", bound=type)

_CONSTRAINTS = {
    bool: BOOLEAN,
    int: whole(-sys.maxsize),
    float: real("", lambda x: True),
    str: typed(str, "a word"),
}


@dataclass(frozen=True, eq=False)
class Plugin:
    kind: str
    name: str
    part: Any
    """An instance of the user's class, with its settings' defaults."""
    copies: Mapping[str, Path] = field(default_factory=dict)
    """Where another machine keeps its copy of each file that a setting names."""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}"

    @cached_property
    def contract(self) -> Contract:
        """The first of its kind's contracts that it has the methods for."""
        lacking = []
        for contract in KINDS[self.kind].contracts:
            missing = [name for name in contract.required if not callable(getattr(self.part, name, None))]
            if not missing:
                return contract
            lacking.append(missing)
        fewest = min(map(len, lacking))
        choices = [" and ".join(missing) for missing in lacking if len(missing) == fewest]
        raise InputError(f"{self} needs a method named {', or '.join(choices)}")

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """The annotated attributes, as "name.attribute". The methods see plain values, never tensors."""
        annotations: dict[str, Any] = {}
        for cls in reversed(type(self.part).__mro__):
            annotations |= inspect.get_annotations(cls)
        settings = {}
        for attribute, hint in annotations.items():
            if attribute.startswith("_") or attribute in self.contract.optional:
                continue
            if setting := self._setting(getattr(self.part, attribute, None), hint):
                settings[f"{self.name}.{attribute}"] = setting
        return settings

    def _setting(self, default: Any, hint: Any) -> Setting | None:
        text = f"of the {self.kind} {self.name}"
        if isinstance(default, Path) or ("Path" in str(hint) and isinstance(default, str | None)):
            return Setting(str(default) if default else None, FILE, text, "graph")
        if hint in (float, "float") and type(default) is int:
            default = float(default)
        if type(default) in _CONSTRAINTS:
            return Setting(default, _CONSTRAINTS[type(default)], text, "graph")
        return None

    def files(self, values: Mapping[str, Any]) -> dict[str, str]:
        """Return the settings that name a file, with these values."""
        paths = {}
        for key, setting in self.settings.items():
            if setting.constraint is FILE and (path := values.get(key) or setting.default):
                paths[key] = path
        return paths

    def instance(self, values: Mapping[str, Any]) -> Any:
        """Return the user's object with these values. Its `__init__` sees them, and can't undo them."""
        changed = {}
        for key, setting in self.settings.items():
            if values.get(key) not in (None, setting.default):
                changed[key] = values[key]
        for key, path in self.files(values).items():
            changed[key] = self.copies.get(path) or Path(path).expanduser()
        if not changed:
            return self.part
        attributes = {key.partition(".")[2]: value for key, value in changed.items()}
        cls = type(self.part)
        if attributes.keys() <= inspect.signature(cls).parameters.keys():  # as of a dataclass
            return cls(**attributes)
        part = type(cls.__name__, (cls,), attributes | {"__module__": cls.__module__})()
        vars(part).update(attributes)
        return part

    def install(self) -> None:
        """Enter it in its kind's table, in place of any part of that name.

        What is entered is a subclass of the built-in base, whose methods are those of the user's object.
        """
        base: Any = self.contract.base
        given = [name for name in self.contract.required + self.contract.optional if hasattr(self.part, name)]

        def initialise(installed: Any, values: Mapping[str, Any] = {}) -> None:
            base.__init__(installed, values)
            installed.part = self.instance(values)
            for name in given:
                setattr(installed, name, _adapted(self, installed.part, name))

        members: dict[str, Any] = {"__init__": initialise, "plugin": self, **self.settings}
        for name in given:
            if not callable(getattr(self.part, name)):
                members[name] = getattr(self.part, name)
        KINDS[self.kind].registry[self.name] = type(type(self.part).__name__, (base,), members)
        PLUGINS[self.kind, self.name] = self


PLUGINS: dict[tuple[str, str], Plugin] = {}


def takes_activations(send_back: Callable[..., Tensor]) -> bool:
    return "a" in list(inspect.signature(send_back).parameters)[3:]


def _adapted(plugin: Plugin, part: Any, name: str) -> Any:
    """Return one of the user's attributes in the form that the built-in code expects."""
    member = getattr(part, name)
    if name == "send_back":
        return _with_axis_of_runs(member)
    if name in ("before_epoch", "measure"):
        return _without_state(member, part, f"{name} of {plugin}")
    if plugin.kind == "activation" and callable(member):  # `(z > 0).float()` must serve in float64 too
        return lambda z, *a: member(z, *a).to(z.dtype)
    return member


def _with_axis_of_runs(send_back: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A rule is always given a leading axis of networks."""
    wants_a = takes_activations(send_back)

    def call(W: Tensor, delta: Tensor, feedback: Tensor, a: Tensor) -> Tensor:
        if W.ndim == 2:
            return call(*(matrix.unsqueeze(0) for matrix in (W, delta, feedback, a))).squeeze(0)
        return send_back(W, delta, feedback, a=a) if wants_a else send_back(W, delta, feedback)

    return call


def _without_state(method: Callable[[Any], Any], part: Any, title: str) -> Callable[[Any], Any]:
    """One object serves many runs, and isn't checkpointed, so a run fails if it stores something there."""

    def call(run: Any) -> Any:
        before = Snapshot(part)
        result = method(run)
        if name := before.changed_attribute():
            raise InputError(
                f"{title} sets self.{name} or changes it, and all runs share that. Set constants in "
                "__init__, keep what a callback remembers in run.state, and draw from torch's own generator."
            )
        return result

    return call


def _decorator(kind: str, methods: str) -> Callable[[str], Callable[[Class], Class]]:
    def named(name: str) -> Callable[[Class], Class]:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f'a plug-in needs a name of letters, digits and _, as in @bpexp.{kind}("mine")')

        def register(cls: Class) -> Class:
            Plugin(kind, name, cls()).install()
            return cls

        return register

    named.__name__ = named.__qualname__ = kind
    named.__doc__ = f"Register a class with {methods}."
    if KINDS[kind].key:
        named.__doc__ += f" `{KINDS[kind].key}=NAME` chooses it, and its annotated attributes become keys."
    return named


model = _decorator("model", "`layers(outputs)`, which returns a list of layers")
activation = _decorator("activation", "`forward(z)` and `derivative(z, a)`, both elementwise")
layer = _decorator("layer", "`forward(p, z) -> y, saved` and `backward(p, saved, e) -> e_in, grads`")
loss = _decorator("loss", "`rows(z, y)` and `delta(z, y)`, or with `value(a, y)` and `derivative(a, y)`")
rule = _decorator("rule", "`send_back(W, delta, feedback)`, which stands in for `W.mT @ delta`")
optimizer = _decorator("optimizer", "`update(w, g, lr, *memories)`, or `step(params, gradient, lr, state)`")
init = _decorator("init", "`weights(draws)`, which shapes standard normal draws [out, in]")
schedule = _decorator("schedule", "`factor(epoch, epochs)`, the factor on the rate")
callback = _decorator("callback", "`before_epoch(run)`, which may change the run")
metric = _decorator("metric", "`rows(z, y)`, a value for each row, or with `measure(run)`")
