"""The metrics that a sweep asks for. Each has loops of its own, so that none can disturb training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.metrics import METRICS, dot, is_right, lanczos_step, moments, noise_scale, overconfidence
from bpexp.backprop.model import for_batch, learned
from bpexp.backprop.parts import ROWS, UNITS
from bpexp.backprop.passes import gradients
from bpexp.engine.loops import Loop
from bpexp.engine.tangents import tangents
from bpexp.streams import Stream, generator
from bpexp.training.batches import Batches
from bpexp.training.learning import Learner
from bpexp.training.log_config import BY_LAYER, OF_GRADIENTS
from bpexp.training.scoring import Scorer
from bpexp.training.stack import Matrices, Stack, flattened

BINS = 15  # of confidence, as in Guo et al. (2017)
HESSIAN_ROWS, LANCZOS_STEPS = 2048, 32
_NORMED_ROWS = 32  # under norm=batch, a row has no gradient of its own


class Meters:
    def __init__(
        self, names: Sequence[str], learner: Learner, scorer: Scorer, val: np.ndarray, times: int
    ) -> None:
        """They will be read about so many `times`."""
        kinds: dict[str, Any] = {"gradient_noise": GradientNoise, "sharpness": Sharpness}
        of_gradients = [name for name in names if name in OF_GRADIENTS and name not in METRICS]
        self._of_gradients = {name: kinds[name](learner, times) for name in of_gradients}
        others = [name for name in names if name not in of_gradients]
        self._on_rows = RowMeter(others, learner, scorer, times) if others else None
        self._val = val

    def curves(self) -> dict[str, Tensor]:
        """[runs] by tag, for the weights as they are."""
        found = self._on_rows(self._val) if self._on_rows else {}
        on_rows = {name if "/" in name else f"val/{name}": each for name, each in found.items()}
        return on_rows | {f"train/{name}": meter() for name, meter in self._of_gradients.items()}

    def columns(self, test: np.ndarray) -> dict[str, np.ndarray]:
        """The same by column, and for the `test` rows too. A layer's values have none."""
        found = self._on_rows(test) if self._on_rows else {}
        found = self.curves() | {f"test/{name}": each for name, each in found.items()}
        return {tag.replace("/", "_"): each.cpu().numpy() for tag, each in found.items() if _is_column(tag)}


def _is_column(tag: str) -> bool:
    return tag.count("/") == 1 and tag.startswith(("train/", "val/", "test/"))


class RowMeter:
    """Means over rows that the stack doesn't train on."""

    def __init__(self, names: Sequence[str], learner: Learner, scorer: Scorer, times: int) -> None:
        stack = learner.stack
        self._stack, self._source, self._scorer = stack, learner.source, scorer
        self._plain = [name for name in names if name in METRICS]
        self._by_layer = [name for name in names if name in BY_LAYER and name not in METRICS]
        self._layers = range(1, len(stack.sizes) - 1) if self._by_layer else range(0)
        self._ece = "ece" in names and "ece" not in METRICS
        self._heights = {f"sum.{name}": 1 for name in self._plain} | ({"sum.ece": BINS} if self._ece else {})
        self._heights |= {f"sum.{power}.{i}": 1 for i in self._layers for power in (1, 2)}
        bins = stack.engine.hold(torch.arange(1, BINS + 1).to(stack.like).view(1, -1, 1))
        held = stack.held | self._source.held | {"bins": bins}
        self._loop = Loop(self._add, held, stack.runs * times * scorer.steps)

    def __call__(self, rows: np.ndarray) -> dict[str, Tensor]:
        stack, (operands, count) = self._stack, self._scorer.operands(rows)
        sums = {name: _zeros(stack, 1, height) for name, height in self._heights.items()}
        if sums:
            stack.engine.run([(self._loop, operands | sums)], stack.runs)
        mean = {name.removeprefix("sum."): each[:, 0, :, 0] / count for name, each in sums.items()}
        found: dict[str, Any] = {name: mean[name][:, 0] for name in self._plain}
        if self._ece:
            found["ece"] = sum(mean["ece"].abs().unbind(1))
        for i in self._layers:
            first, second = mean[f"1.{i}"][:, 0], mean[f"2.{i}"][:, 0]
            values = dict(zip(BY_LAYER, (first, (second - first * first).clamp(min=0).sqrt()), strict=True))
            found |= {f"{name}/layer_{i}": values[name] for name in self._by_layer}
        return found

    def _add(self, given: Matrices) -> dict[str, Any]:
        model, (z, y, label), rows = self._stack.model(given), self._source.batch(given), {}
        for i, (layer, p) in enumerate(zip(model.layers, self._stack.params(given), strict=True), start=1):
            z = layer.predict(p, z)
            if i in self._layers:
                rows[f"sum.1.{i}"], rows[f"sum.2.{i}"] = moments(z)
        for name in self._plain:
            rows[f"sum.{name}"] = METRICS[name]({"output": model.output}).rows(z, y).unsqueeze(UNITS)
        if self._ece:
            right = is_right(z, label, given["classes"])
            rows["sum.ece"] = overconfidence(model.loss.output, z, right, given["bins"])
        return {
            name: given[name] + (each * given["weight"]).double().sum(ROWS, keepdim=True)
            for name, each in rows.items()
        }


class GradientNoise:
    """Over all training rows, one at a time."""

    def __init__(self, learner: Learner, times: int) -> None:
        self._learner, stack, count = learner, learner.stack, learner.rows.shape[1]
        size = min(_NORMED_ROWS, max(count // 2, 1)) if stack.config.norm == "batch" else 1
        self._batches = Batches(count - count % size, size, stack.like)
        self._operands = _sample(learner, self._batches)
        self._names = _learned(stack)
        self._sums = _vector(stack, "sum", torch.float64)
        self._sums["squares"] = stack.per_run([0] * stack.runs, torch.float64)
        held = stack.held | learner.source.held | self._sums
        self._loops = (
            Loop(self._add, held, stack.runs * times * self._batches.steps),
            Loop(self._conclude, self._sums, stack.runs * times),
        )

    def __call__(self) -> Tensor:
        stack, scale = self._learner.stack, _zeros(self._learner.stack, 1)
        for total in self._sums.values():
            total.zero_()
        stack.engine.run(list(zip(self._loops, (self._operands, {"scale": scale}), strict=True)), stack.runs)
        return scale.flatten()

    def _add(self, given: Matrices) -> dict[str, Any]:
        g = {name: each.double() for name, each in _gradient(self._learner, given).items()}
        sums = {f"sum.{name}": given[f"sum.{name}"] + g[name] for name in g}
        return sums | {"squares": given["squares"] + dot(g, g)}

    def _conclude(self, given: Matrices) -> dict[str, Any]:
        batches = self._batches
        mean = {name: given[f"sum.{name}"] / batches.steps for name in self._names}
        return {"scale": noise_scale(given["squares"] / batches.steps, mean, batches.size, batches.count)}


class Sharpness:
    """The Hessian's top eigenvalue. H v is how fast the gradient changes as the weights move along v."""

    def __init__(self, learner: Learner, times: int) -> None:
        self._learner, stack, count = learner, learner.stack, min(learner.rows.shape[1], HESSIAN_ROWS)
        self._operands, self._names = _sample(learner, Batches(count, count, stack.like)), _learned(stack)
        random = generator(0, Stream.PROBE, 0)
        start = {name: random.standard_normal(stack.weights[name].shape[1:]) for name in self._names}
        length = np.sqrt(sum(np.square(each).sum() for each in start.values()))
        self._start = {f"v.{name}": stack.like.new_tensor(each / length) for name, each in start.items()}
        self._held = {"beta": stack.per_run([0] * stack.runs)}
        for role in ("v", "before"):
            self._held |= _vector(stack, role)
        held = stack.held | learner.source.held | self._held
        self._loop = Loop(self._step, held, stack.runs * times * LANCZOS_STEPS)

    def __call__(self) -> Tensor:
        stack = self._learner.stack
        for name, tensor in self._held.items():
            tensor[:] = self._start.get(name, 0)
        entries = {name: _zeros(stack, LANCZOS_STEPS) for name in ("diagonal", "beside")}
        stack.engine.run([(self._loop, self._operands | entries)], stack.runs, LANCZOS_STEPS)
        alpha, beta = (each.flatten(1).cpu() for each in entries.values())
        lower = alpha.diag_embed() + beta[:, :-1].diag_embed(-1)
        finite = lower.isfinite().all(2).all(1)
        top = np.linalg.eigvalsh(lower.where(finite[:, None, None], 0).numpy())[:, -1]
        return torch.from_numpy(top).where(finite, torch.nan)

    def _step(self, given: Matrices) -> dict[str, Any]:
        at, v, before = ({name: given[role + name] for name in self._names} for role in ("", "v.", "before."))
        Hv = tangents(lambda moved: _gradient(self._learner, {**given, **moved}), at, v)
        alpha, beta, new = lanczos_step(v, Hv, before, given["beta"])
        vectors = {f"v.{name}": new[name] for name in v} | {f"before.{name}": v[name] for name in v}
        return vectors | {"beta": beta, "diagonal": alpha, "beside": beta}


def _gradient(learner: Learner, given: Matrices) -> dict[str, Any]:
    """The true one of the batch's loss, whatever the rule, and without dropout or weight decay."""
    model, (x, y, _) = replace(learner.stack.model(given), rule="backprop"), learner.source.batch(given)
    params = for_batch(learner.stack.params(given), given["share"], given["presence"])
    y = learner.step.targets(given, y)
    return flattened(gradients(model.layers, model.loss, params, x, y, given["share"])[2])


def _sample(learner: Learner, batches: Batches) -> dict[str, Tensor]:
    """Of the training rows, and the same every time."""
    count = learner.rows.shape[1]
    places = np.stack([generator(seed, Stream.PROBE, 1).permutation(count) for seed in learner.seeds])
    return learner.operands(batches, places[:, None])


def _learned(stack: Stack) -> list[str]:
    return [f"{name}.{i}" for i, p in enumerate(stack.params(stack.held)) for name in learned(p)]


def _vector(stack: Stack, role: str, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """Zeros, with an entry for every parameter."""
    return {
        f"{role}.{name}": stack.engine.hold(torch.zeros_like(stack.weights[name], dtype=dtype))
        for name in _learned(stack)
    }


def _zeros(stack: Stack, epochs: int, height: int = 1) -> Tensor:
    return stack.like.new_zeros(stack.runs, epochs, height, 1, dtype=torch.float64)
