"""The compiled metrics that a sweep asks for. Each has a loop of its own, so none can disturb training."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from bpexp.backprop.inspection import watch_prediction
from bpexp.backprop.metrics import METRICS, is_right, moments, overconfidence
from bpexp.backprop.parts import UNITS, Tensors
from bpexp.training.device_dataset import Carry, Examples
from bpexp.training.gradient_metrics import GRADIENT_METRICS
from bpexp.training.log_config import BY_LAYER
from bpexp.training.loop import TrainingLoop
from bpexp.training.scoring import Scorer

BINS = 15  # of confidence, as in Guo et al. (2017)


class Metrics:
    def __init__(
        self, names: Sequence[str], loop: TrainingLoop, rows_at_once: int, val: np.ndarray, evaluations: int
    ) -> None:
        """Prepare the named metrics. The number of `evaluations` decides how much compiling is worthwhile."""
        built_in = [name for name in names if name not in METRICS]  # a plug-in may take one's name
        self._of_gradients = {
            name: GRADIENT_METRICS[name](loop, evaluations) for name in built_in if name in GRADIENT_METRICS
        }
        self._of_rows = [name for name in names if name in METRICS]
        self._by_layer = [name for name in built_in if name in BY_LAYER]
        self._has_ece = "ece" in built_in
        hidden_layers = len(loop.stack.shared_model.structure.heads) - 1
        self._layers = range(1, hidden_layers + 1) if self._by_layer else range(0)
        self._val = val

        heights = dict.fromkeys(self._of_rows, 1)
        heights |= {f"{moment}/{number}": 1 for number in self._layers for moment in ("mean", "square")}
        if self._has_ece:
            heights["ece"] = BINS
        self._scorer = None
        if heights:
            bins = loop.stack.upload(np.arange(1, BINS + 1).reshape(-1, 1)) if self._has_ece else None
            row_values = partial(_row_values, self._of_rows, self._layers, bins)
            expected_steps = evaluations * math.ceil(val.shape[1] / rows_at_once)
            self._scorer = Scorer(loop.carry, row_values, heights, rows_at_once, expected_steps)
            self._val_batches = self._scorer.batches(val)

    def curves(self) -> Tensors:
        """Return [runs] by tag, for the weights as they are."""
        found: Tensors = {}
        if self._scorer:
            means = self._means(self._scorer.sums(self._val_batches), self._val.shape[1])
            found |= {f"val/{name}": value for name, value in self._scores(means).items()}
            found |= self._layer_statistics(means)
        return found | {f"train/{name}": metric() for name, metric in self._of_gradients.items()}

    def columns(self, test: np.ndarray) -> dict[str, np.ndarray]:
        """Return the same by column, and for the `test` rows too. A layer's statistics have no column."""
        found: Tensors = {}
        for tag, value in self.curves().items():
            if tag.startswith(("train/", "val/")):
                found[tag.replace("/", "_")] = value
        if self._scorer:
            means = self._means(self._scorer.sums(self._scorer.batches(test)), test.shape[1])
            found |= {f"test_{name}": value for name, value in self._scores(means).items()}
        return {column: value.cpu().numpy() for column, value in found.items()}

    def _means(self, sums: Tensors, count: int) -> Tensors:
        return {name: total[:, 0, :, 0] / count for name, total in sums.items()}

    def _scores(self, means: Tensors) -> Tensors:
        scores: dict[str, Any] = {name: means[name][:, 0] for name in self._of_rows}
        if self._has_ece:
            scores["ece"] = sum(means["ece"].abs().unbind(1))
        return scores

    def _layer_statistics(self, means: Tensors) -> Tensors:
        found: Tensors = {}
        for number in self._layers:
            mean = means[f"mean/{number}"][:, 0]
            variance = means[f"square/{number}"][:, 0] - mean * mean
            statistics = {"activation_mean": mean, "activation_std": variance.clamp(min=0).sqrt()}
            found |= {f"{name}/layer_{number}": statistics[name] for name in self._by_layer}
        return found


def _row_values(
    names: Sequence[str], numbers: range, bins: torch.Tensor | None, carry: Carry, examples: Examples
) -> Tensors:
    model = carry.stack.model
    z, layers = watch_prediction(model, carry.stack.scored_params, examples.x)
    values = {}
    for name in names:
        values[name] = METRICS[name]({"output": model.output}).rows(z, examples.y).unsqueeze(UNITS)
    for number in numbers:
        handed_up = layers[model.structure.heads[number].place].a_in
        values[f"mean/{number}"], values[f"square/{number}"] = moments(handed_up)
    if bins is not None:
        right = is_right(z, examples.label, carry.data.classes)
        values["ece"] = overconfidence(model.output_units, z, right, bins)
    return values
