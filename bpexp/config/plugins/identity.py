"""A plug-in's identity: its traced graphs at the run's own sizes, or else its text and its results."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpexp.backprop.plugins import Plugin
from bpexp.config.plugins.description import describe_with_files
from bpexp.config.plugins.foreign import mapped
from bpexp.config.plugins.loading import existing
from bpexp.config.plugins.promises import seeded_results
from bpexp.config.plugins.samples import Sample
from bpexp.config.run_config import RANDOM, UNTRACEABLE
from bpexp.engine.graph import Graph
from bpexp.engine.loops import Loop, one_run_at_a_time
from bpexp.engine.tracing import Untraceable


@dataclass(frozen=True)
class Identity:
    fingerprint: str
    untraceable: str | None
    """Which code keeps a step from being compiled, and why."""


def identify(samples: Iterable[Sample], dtype: torch.dtype, declared: Any = None) -> Identity:
    """Make one fingerprint of the samples, and of what else has been `declared`."""
    facts = [declared]
    untraceable = None
    draws = False
    for sample in samples:
        facts.append(mapped(_rounded, sample.facts))
        results, sample_draws = seeded_results(sample, sample.inputs)
        try:
            if sample.compiled and sample_draws:
                raise Untraceable("the random numbers that it draws")
            graph = _graph(sample, dtype) if sample.compiled else None
        except Untraceable as cause:
            graph = None
            untraceable = untraceable or f"{sample.code.title} can't be compiled, because of {cause}"
        draws |= sample_draws
        if graph:
            facts.append(graph.text())
        else:  # its results count too, since it may read its constants from anywhere
            facts.append(mapped(_rounded, results))
        if not graph or graph.reads_shapes:  # for another number of rows it may do something else
            facts.append(describe_with_files(sample.code.part, sample.code.files))
    fingerprint = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    if untraceable:
        fingerprint += UNTRACEABLE
    if draws:
        fingerprint += RANDOM
    return Identity(fingerprint, untraceable)


def declarations(plugin: Plugin, values: Mapping[str, Any]) -> list[Any]:
    """Return what the samples don't show: a plug-in's flags, and the content of its files."""
    part = plugin.instance(values)
    declared: list[Any] = []
    for name in plugin.contract.optional:
        if hasattr(part, name) and not callable(getattr(part, name)):
            declared.append((name, getattr(part, name)))
    for key, path in plugin.files(values).items():
        declared.append((key, _digest(existing(path))))
    return declared


def _graph(sample: Sample, dtype: torch.dtype) -> Graph:
    """Trace the sample as an engine would, which compares the graph with a direct call."""
    if not sample.inputs:
        return Graph()

    def function(given: dict[str, Any]) -> Mapping[str, Any]:
        results = sample.use(sample.code.call, given)
        return {f"result {number}": result for number, result in enumerate(results.values())}

    inputs = {name: tensor.to(dtype) for name, tensor in sample.inputs.items()}
    if sample.stacked:
        return Loop(function, inputs).trace({})
    return Loop(one_run_at_a_time(function), {name: matrix[None] for name, matrix in inputs.items()}).trace(
        {}
    )


def _rounded(tensor: Tensor) -> str:
    """Digest a tensor to 7 digits of its largest entry, which different machines agree on."""
    array = tensor.double().nan_to_num().numpy()
    largest = np.abs(array).max(initial=1e-300)
    digits = np.rint(array / largest * 1e7).astype(np.int64)
    return f"{array.shape} {largest:.8g} {hashlib.sha256(digits.tobytes()).hexdigest()}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
