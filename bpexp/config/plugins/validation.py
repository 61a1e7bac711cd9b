"""A plug-in on its own, before it trains: does it keep the contract, and are its derivatives right?"""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.parts import ROWS, UNITS, Parameters
from bpexp.backprop.plugins import OnOutputs, Plugin, takes_activations
from bpexp.config.plugins.calls import DIFFERENTIABLE, STEP, Method, WrongDerivative, agree
from bpexp.config.plugins.elementwise import vet_activation, vet_loss_on_outputs
from bpexp.config.plugins.foreign import mapped
from bpexp.config.plugins.loading import describe
from bpexp.errors import InputError

Results = dict[str, Tensor]

RUNS, WIDTH, BATCH = 2, 12, 7
MOST_EPOCHS = 1000  # of a schedule, spread over the run


def check_plugin(plugin: Plugin, linear_output: bool = False, values: Mapping[str, Any] = {}) -> None:
    """Raise `InputError` unless it is fit to train with these settings.

    Under a `linear_output`, a loss or a metric meets outputs and targets beyond (0, 1).
    """
    try:
        part = plugin.instance(values)
    except Exception as error:
        raise InputError(f"the {plugin.kind} {plugin.name!r} raised {describe(error)}") from error
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        if plugin.kind == "activation":
            vet_activation(plugin, part)
        elif plugin.contract.base is OnOutputs:
            vet_loss_on_outputs(plugin, part, linear_output)
        else:
            getattr(_Vetting(plugin, part, linear_output, values), plugin.kind)()


class _Vetting:
    """It has a method for each kind that isn't elementwise."""

    def __init__(self, plugin: Plugin, part: Any, linear_output: bool, values: Mapping[str, Any]) -> None:
        self.plugin, self.part, self.linear_output, self.values = plugin, part, linear_output, values
        self.random, self.title = np.random.default_rng(0), f"the {plugin.kind} {plugin.name!r}"

    def layer(self) -> None:
        forward, backward = self._method("forward"), self._method("backward")
        first = {name: t + 0.2 * self._normal(*t.shape) for name, t in self._parameters().items()}
        p = Parameters(first)
        z, e, attributes = self._normal(WIDTH, BATCH), self._normal(WIDTH, BATCH), self._attributes()

        def up(p: Parameters, z: Tensor) -> Results:
            y, _ = forward.several(forward.run(p, z), "its output", "what backward needs")
            return {"its output": forward.shaped(y, z.shape)}

        def down(p: Parameters, z: Tensor, e: Tensor) -> Results:
            saved = forward.run(p, z)[1]
            e_in, grads = backward.several(
                backward.run(p, saved, e), "∂C/∂ of its input", "a dict of gradients"
            )
            if not isinstance(grads, dict) or grads.keys() != first.keys():
                got = list(grads) if isinstance(grads, dict) else type(grads).__name__
                raise InputError(f"{backward} must return a dict of gradients for {list(first)}; got {got}")
            own = {f"∂C/∂{name}": backward.shaped(grads[name], p[name].shape, name) for name in first}
            return {"∂C/∂ of its input": backward.shaped(e_in, z.shape, "its input")} | own

        self._by_run(forward, up, p, z)
        if any(value is not attributes.get(name) for name, value in self._attributes().items()):
            raise InputError(
                f"{forward} keeps something on self, which all layers share. Return it as `saved`."
            )
        self._by_row(forward, lambda z: up(p, z), z)
        found = self._by_run(backward, down, p, z, e)

        def cost(z: Tensor, *own: Tensor) -> Tensor:
            return (forward.function(Parameters(zip(first, own, strict=True)), z)[0] * e).sum()

        self._require_gradients(forward, found, cost, [z, *first.values()])

    def loss(self) -> None:
        rows, delta = self._method("rows"), self._method("delta")
        z, y = self._rows(rows)
        found = self._by_run(delta, lambda z, y: {"delta": delta(z, y)}, z, y)
        hint = "\nIt must return ∂/∂z of each row's own loss, not divided by the number of rows."
        self._require_gradients(rows, found, lambda z: rows.function(z, y).sum(), [z], hint)

    def metric(self) -> None:
        self._rows(self._method("rows"))

    def rule(self) -> None:
        send_back, direct = self._method("send_back"), getattr(self.part, "direct", False)
        source, wants_a = 3 if direct else 5, takes_activations(send_back.function)
        W, delta, *rest = (self._normal(*shape) for shape in ((5, 4), (source, 6), (source, 4), (4, 6)))

        def send(*tensors: Tensor) -> Results:
            with_a = (lambda *t: send_back.function(*t[:3], a=t[3])) if wants_a else None
            sent = send_back.run(*tensors[: 3 + wants_a], function=with_a)
            return {"sent": send_back.shaped(sent, (RUNS, 4, 6))}

        sent = self._by_run(send_back, send, W, delta, *rest, alone=False)["sent"].double()
        exact = not direct and torch.allclose(sent, W.mT @ delta, rtol=1e-12, atol=1e-12)
        if not exact and not getattr(self.part, "approximate", False):
            raise WrongDerivative(
                f"{send_back} doesn't give Wᵀ δ, so the rule doesn't follow the true gradient.\n"
                "If that is the idea, set `approximate = True` on the class."
            )

    def optimizer(self) -> None:
        update, tick = self._method("update"), self._method("tick")
        memories, clock_names = self._names("memories"), self._names("clocks")

        def ticked(*clocks: Tensor) -> Results:
            new = tick.run(*clocks) if hasattr(self.part, "tick") else [clock + 1 for clock in clocks]
            named = zip(clock_names, tick.several(new, *clock_names), clocks, strict=True)
            return {name: tick.shaped(value, old.shape, name) for name, value, old in named}

        def step(w: Tensor, *rest: Tensor) -> Results:
            new = update.run(w, *rest)
            new = update.several(new if memories or isinstance(new, tuple | list) else [new], "w", *memories)
            return {k: update.shaped(t, w.shape, k) for k, t in zip(("w", *memories), new, strict=True)}

        lr = torch.tensor([0.01, 0.03], dtype=torch.float64).view(RUNS, 1, 1)
        for shape in ((5, 4), (3, 6), (5, 1)):
            w, clocks = self._normal(*shape), [lr * 0 for _ in clock_names]
            kept = [w * 0 for _ in memories]
            self._by_run(update, step, w, self._normal(*shape), lr, *kept, *ticked(*clocks).values())
            for g in (w * 0, self._normal(*shape), self._normal(*shape)):  # a dead layer has a gradient of 0
                clocks = list(ticked(*clocks).values())
                stepped = step(w, g, lr, *kept, *clocks)
                w, *kept = self._finite(update, stepped, " or a gradient of 0").values()

    def init(self) -> None:
        for name, shapes in (("weights", ((5, 4), (3, 6), (1, 1))), ("biases", ((5, 1),))):
            for shape in shapes if hasattr(self.part, name) else ():
                self._finite(self._method(name), {name: self._method(name)(self._normal(*shape)[0])})

    def schedule(self) -> None:
        factor, epochs = self._method("factor"), self.values.get("epochs")
        epochs = epochs if isinstance(epochs, int) else 10
        for epoch in sorted({*range(0, epochs, math.ceil(epochs / MOST_EPOCHS)), epochs - 1}):
            value = factor.run(epoch, epochs)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise InputError(
                    f"{factor} must return a number from 0 up, and returned {value!r} for epoch={epoch}, "
                    f"epochs={epochs}"
                )

    def _method(self, name: str) -> Method:
        return Method(self.plugin, self.part, name)

    def _normal(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.random.standard_normal((RUNS, *shape)))

    def _attributes(self) -> dict[str, Any]:
        return dict(getattr(self.part, "__dict__", {}))

    def _names(self, attribute: str) -> Sequence[str]:
        names = getattr(self.part, attribute, ())
        listed = isinstance(names, tuple | list)
        words = listed and all(isinstance(name, str) and name.isidentifier() for name in names)
        if not words or len({"w", *names}) <= len(names):
            raise InputError(
                f'{attribute} of {self.title} must be distinct names, as in ("m",); got {names!r}'
            )
        return names

    def _parameters(self) -> Results:
        """A layer's first tensors."""
        method, tensors = self._method("parameters"), {}
        first = method.run(WIDTH) if hasattr(self.part, "parameters") else {}
        if not isinstance(first, dict):
            raise InputError(
                f'{method} must return a dict, such as {{"gain": 1.0}}; got {type(first).__name__}'
            )
        for name, value in first.items():
            if not str(name).isidentifier():
                raise InputError(f"{self.title} can't have a parameter named {name!r}. Choose another word.")
            if not isinstance(value, Real) and getattr(value, "ndim", None) not in (0, 2):
                raise InputError(f"{method} must give {name} a number, or a matrix such as [units, 1]")
            tensor = torch.as_tensor(value, dtype=torch.float64)
            tensors[name] = tensor if tensor.ndim else tensor.expand(WIDTH, 1)
        return self._finite(method, tensors)

    def _rows(self, rows: Method) -> tuple[Tensor, Tensor]:
        """The z and y at which a value for each row has been found to be just that."""
        z, y = 2 * self._normal(5, BATCH), self._normal(5, BATCH)
        if not self.linear_output:
            y = (y == y.amax(UNITS, keepdim=True)).double()
            y = y.lerp(y.mean(UNITS, keepdim=True), self.values.get("label_smoothing") or 0.0)

        def compute(z: Tensor, y: Tensor) -> Results:
            return {"rows": rows(z, y, shape=(*z.shape[:UNITS], BATCH))}

        self._by_run(rows, compute, z, y)
        self._by_row(rows, compute, z, y)
        return z, y

    def _finite(self, method: Method, results: Results, or_else: str = "") -> Results:
        if not all(tensor.isfinite().all() for tensor in results.values()):
            raise InputError(f"{method} returns NaN or infinity for ordinary numbers{or_else}")
        return results

    def _by_run(
        self, method: Method, compute: Callable[..., Results], *arguments: Any, alone: bool = True
    ) -> Results:
        """The results, once the first run's are known to be the same beside another run, and `alone`."""
        results = self._finite(method, compute(*arguments))
        self._finite(method, compute(*mapped(Tensor.float, arguments)), " in float32")
        others = [compute(*mapped(lambda t: torch.stack([t[0], 3 * t[1]]), arguments))]
        if alone:
            others.append(mapped(lambda t: t[None], compute(*mapped(lambda t: t[0], arguments))))
        if not all(agree(other[name][0], results[name][0]) for other in others for name in results):
            raise InputError(
                f"{method} mixes up runs. Any axis before the last two holds separate networks, so count "
                "axes from the end, and take sums, means and norms over the last two only."
            )
        return results

    def _by_row(self, method: Method, compute: Callable[..., Results], *arguments: Tensor) -> None:
        others = (torch.cat([t[..., :1], t[..., 1:].roll(1, UNITS) / 2], ROWS) for t in arguments)
        pairs = zip(compute(*others).values(), compute(*arguments).values(), strict=True)
        if not all(agree(other[..., 0], own[..., 0]) for other, own in pairs):
            raise InputError(
                f"{method} mixes up rows. They lie along the last axis, and may be padding, so take sums, "
                "means and norms over the units, which are axis -2."
            )

    def _require_gradients(
        self, method: Method, found: Results, cost: Callable[..., Tensor], point: list[Tensor], hint: str = ""
    ) -> None:
        """`found` has the cost's gradient by each tensor of `point`. A difference confirms autograd."""
        leaves = [tensor.clone().requires_grad_() for tensor in point]
        try:
            right = torch.autograd.grad(cost(*leaves), leaves, materialize_grads=True)
        except Exception as error:
            raise InputError(f"autograd can't see through {method}: {error}\n{DIFFERENTIABLE}") from error
        moves = [self._normal(*tensor.shape[1:]) for tensor in point]
        ends = ([t + h * move for t, move in zip(point, moves, strict=True)] for h in (STEP, -STEP))
        above, below = (cost(*end) for end in ends)
        terms = torch.cat([(g * move).flatten() for g, move in zip(right, moves, strict=True)])
        if not abs(terms.sum() - (above - below) / (2 * STEP)) <= 1e-4 * terms.norm() + 1e-7 * abs(above):
            raise InputError(
                f"autograd can't see through {method}: its slopes miss the values'.\n{DIFFERENTIABLE}"
            )
        pairs = {name: (g.double(), r) for (name, g), r in zip(found.items(), right, strict=True)}
        wrong = [name for name, pair in pairs.items() if not agree(*pair)]
        if wrong:
            g, r = (tensor.flatten() for tensor in pairs[wrong[0]])
            entry, sound = (g - r).abs().argmax(), [name for name in pairs if name not in wrong]
            raise WrongDerivative(
                f"{self.title} has a wrong {' and a wrong '.join(wrong)}: for one entry it gives "
                f"{g[entry]:.9g}, and the right value is {r[entry]:.9g}."
                + (f" Right: {', '.join(sound)}." if sound else hint)
            )
