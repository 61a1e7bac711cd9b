"""The network that a backward pass was written for, when that isn't the one that it was checked on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from bpexp.backprop.structure import Structure, first_parameters
from bpexp.checking.agreement import RELATIVE
from bpexp.checking.diagnosis.conventions import Convention, fitting_conventions, unexplained
from bpexp.checking.problem import ParameterPath, Problem, TensorsByPath
from bpexp.checking.reference import forward, loss_delta

ACTIVATIONS = ("sigmoid", "tanh", "relu", "leaky_relu", "identity")
OUTPUTS_AND_LOSSES = (
    ("sigmoid", "cross_entropy"),
    ("softmax", "cross_entropy"),
    ("sigmoid", "squared_error"),
    ("softmax", "squared_error"),
    ("linear", "squared_error"),
)
CLOSEST = 3  # so many networks are tried under every convention

Overrides = dict[str, Any]


@dataclass(frozen=True)
class OtherNetwork:
    overrides: Overrides
    """The run's keys that differ."""
    problem: Problem
    convention: Convention
    found: TensorsByPath
    """The gradients that were found, for the parameters that this network has."""

    @property
    def mistakes(self) -> tuple[str, ...]:
        """The names that `Diagnosis.mistakes` gives these differences."""
        lacking = {("bias", False): "no_biases", ("norm", "none"): "no_norm"}
        return tuple(lacking.get((key, value), f"other_{key}") for key, value in self.overrides.items())

    def text(self, is_right: bool) -> str:
        """Say what the pass is right for: as a whole if it `is_right`, and else in the output layer."""
        overrides = " ".join(f"{key}={str(value).lower()}" for key, value in self.overrides.items())
        network = "without biases" if self.overrides == {"bias": False} else f"with {overrides}"
        subject = "The gradients are" if is_right else "The output layer's ∂C/∂W is"
        finding = f"{subject} right for a network {network}"
        advice = f"To check it as that, give {overrides}"
        if self.convention.names:
            finding += f", and for {self.convention}"
            advice += f", and {self.convention.advice}"
        return f"{finding}: a different forward pass?\n{advice}."


def other_networks(problem: Problem, found: TensorsByPath) -> Iterator[OtherNetwork]:
    """Yield those that explain the output layer's ∂C/∂W under some convention, the likeliest first."""
    candidates = sorted(_candidates(problem, found), key=lambda candidate: candidate[0])
    for _, overrides in candidates[:CLOSEST]:
        other = _changed(problem, overrides)
        paths = _counterparts(problem, other)
        shared = {paths[path]: g for path, g in found.items() if path in paths}
        for convention in fitting_conventions(other, shared):
            yield OtherNetwork(overrides, other, convention, shared)


def _changed(problem: Problem, overrides: Overrides) -> Problem:
    """Return the problem with another mlp, which has the same weights wherever it has a place for them."""
    fields = {key: value for key, value in overrides.items() if key in ("norm", "residual", "bias")}
    if "activation" in overrides:
        fields["activations"] = (overrides["activation"],) * len(problem.mlp.activations)
    structure = Structure.of_chain(replace(problem.mlp, **fields), problem.model.values)
    output = overrides.get("output", problem.model.output)
    loss = overrides.get("loss", problem.model.losses[0])
    other = problem.with_model(structure=structure, output=output, losses=(loss,))

    params: list[dict[str, Tensor]] = [{} for _ in structure.slots]
    for block in other.blocks:
        if block.norm is not None:  # a norm that is new starts with its gains at 1 and its offsets at 0
            slot = structure.slots[block.norm]
            first = first_parameters(slot.layer, slot.input_shape, None)
            params[block.norm] = {name: tensor[None].to(problem.x) for name, tensor in first.items()}
    kept = {new: problem.tensor(old) for old, new in _counterparts(problem, other).items()}
    return replace(other, params=params).with_tensors(kept)


def _counterparts(problem: Problem, other: Problem) -> dict[ParameterPath, ParameterPath]:
    """Map each parameter that both mlps have from its path in the first to its path in the other."""
    paths: dict[ParameterPath, ParameterPath] = {}
    for old, new in zip(problem.blocks, other.blocks, strict=True):
        for old_place, new_place in ((old.head, new.head), (old.norm, new.norm)):
            new_paths = {path.name: path for path in other.trained(new_place)}
            paths |= {
                path: new_paths[path.name] for path in problem.trained(old_place) if path.name in new_paths
            }
    return paths


def _candidates(problem: Problem, found: TensorsByPath) -> Iterator[tuple[tuple[float, int], Overrides]]:
    """Yield each other network's overrides with its rank: how badly it fits, then how many keys differ."""
    g = found[problem.blocks[-1].W]
    for hidden in _hidden_overrides(problem):
        other = _changed(problem, hidden)
        misfits: dict[tuple[str, str], float] = {}
        for minus_bias in {False, other.mlp.bias}:
            with torch.no_grad():
                passed = forward(Convention(minus_bias=minus_bias).applied(other))
            for output, loss in _outputs_and_losses(problem):
                delta = loss_delta(
                    other.with_model(output=output, losses=(loss,)), passed.outputs[-1], other.y
                )
                rest = unexplained(problem, delta @ passed.inputs[-1].mT, g)
                misfit = float((rest.abs().max() / g.abs().max()).nan_to_num(torch.inf))
                misfits[output, loss] = min(misfit, misfits.get((output, loss), torch.inf))
        for (output, loss), misfit in misfits.items():
            overrides = hidden | _differing(problem, {"output": output, "loss": loss})
            if overrides:
                yield (max(misfit, RELATIVE), len(overrides)), overrides


def _hidden_overrides(problem: Problem) -> Iterator[Overrides]:
    """Yield every way to change what comes before the output units, and the way that changes nothing."""
    mlp = problem.mlp
    choices: dict[str, tuple[Any, ...]] = {"bias": (False,)}
    if mlp.activations:
        choices = {"activation": ACTIVATIONS, "norm": ("none", "layer", "batch")} | choices
    if any(inputs == units for inputs, units in zip(mlp.sizes[:-2], mlp.sizes[1:-1], strict=True)):
        choices["residual"] = (False, True)
    changes = []
    for key, values in choices.items():
        differing = [{key: value} for value in values if _differing(problem, {key: value})]
        changes.append([{}, *differing])
    for combination in product(*changes):
        yield {key: value for change in combination for key, value in change.items()}


def _outputs_and_losses(problem: Problem) -> list[tuple[str, str]]:
    given = problem.model.output, problem.model.losses[0]
    return list(dict.fromkeys([given, *OUTPUTS_AND_LOSSES]))


def _differing(problem: Problem, overrides: Overrides) -> Overrides:
    mlp = problem.mlp
    given = {
        "activation": mlp.activations[0] if len(set(mlp.activations)) == 1 else None,
        "norm": mlp.norm,
        "residual": mlp.residual,
        "bias": mlp.bias,
        "output": problem.model.output,
        "loss": problem.model.losses[0],
    }
    return {key: value for key, value in overrides.items() if value != given[key]}
