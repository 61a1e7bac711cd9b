"""The networks that `bpexp check` goes through."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.inits import INITS
from bpexp.backprop.layers import NORMS
from bpexp.backprop.losses import LOSSES, smoothed
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES
from bpexp.checking.steps import check_steps
from bpexp.checking.trials import Checked, Trial
from bpexp.cli.cases import Case, keys, make_cases
from bpexp.config.compose import compose_jobs
from bpexp.config.keys import checked
from bpexp.config.plugins.loading import load_plugins
from bpexp.config.plugins.validation import check_plugin
from bpexp.config.schema import OPTION_KEYS, Job
from bpexp.engine.native.machine import instruction_set
from bpexp.errors import InputError
from bpexp.training.devices import torch_threads

EPOCHS = 3  # enough to move a schedule


def check_all(overrides: Sequence[str], config_dir: str | None) -> list[Checked]:
    """Every combination or, if the overrides say nothing about a network, a bit of everything."""
    jobs = compose_jobs(overrides, config_dir)
    labelled = _everything(jobs[0]) if keys(overrides) <= set(OPTION_KEYS) else _combinations(jobs)
    with torch_threads(1):
        return [_check(label, case, jobs[0]["engine"]) for label, case in labelled]


def trials(overrides: Sequence[str], config_dir: str | None, one_output: bool) -> list[Trial]:
    """For somebody else's backward pass."""
    labelled = _combinations(compose_jobs(overrides, config_dir))
    if any(case.run.config.dropout for _, case in labelled):
        raise InputError("backward(weights, biases, x, y) gets no dropout mask, so check it without dropout")
    if one_output and any(case.run.config.output == "softmax" for _, case in labelled):
        raise InputError("a softmax over one unit is always 1, so --one-output needs another output")
    return [_trial(label, case, 1 if one_output else None) for label, case in labelled]


def _trial(label: str, case: Case, outputs: int | None = None) -> Trial:
    """Fewer `outputs` have the first of the data's targets: for classes, the first against the others."""
    x, y = case.rows(case.batch_size)
    y = smoothed(torch.from_numpy(y.T), case.run.config.label_smoothing).numpy().T
    return Trial(label, case.run.columns, case.network(outputs), x, y[:, :outputs])


def _check(label: str, case: Case, engine: str) -> Checked:
    """One batch's gradients, and a few whole steps in each engine."""
    trial, size, config = _trial(label, case), case.batch_size, case.run.config
    result = (done := trial.run()).result
    notes = [
        "Class weights are left out: every row counts the same." * (config.class_weight != "none"),
        f"{config.rule} draws random numbers, so whole steps aren't compared." * config.random,
    ]
    result = replace(result, notes=(*result.notes, *filter(None, notes)))
    if not (result.failed or config.random):
        compiles = case.device == "cpu" and not config.untraceable and instruction_set()
        engines = [engine] if engine != "auto" else ["native", "torch"] if compiles else ["torch"]
        x, y = case.rows(size + min(size, max((size + 1) // 2, 2)))  # a batch, and a short one after it
        if len(x) == size + 1 > 2:  # BatchNorm refuses a batch of one row
            x, y = x[:size], y[:size]
        training = case.training() | {"batch_size": size, "epochs": EPOCHS}
        training |= {"lr_step": min(training["lr_step"], EPOCHS - 1)} if "lr_step" in training else {}
        result = replace(result, steps=check_steps(trial.shaken(), x, y, engines, **training))
    return replace(done, result=result)


def _combinations(jobs: Sequence[Job]) -> list[tuple[str, Case]]:
    cases, request = make_cases(jobs)
    distinct = {case.run: case for case in cases}
    return [
        (_label({key: run.columns.get(key) for key in request.swept}), case) for run, case in distinct.items()
    ]


def _everything(base: Job) -> list[tuple[str, Case]]:
    load_plugins(checked("plugins", base["plugins"]))
    for plugin in PLUGINS.values():
        if plugin.kind == "metric":  # the only kind that no network below uses
            check_plugin(plugin)
    changes = list(_variations())
    cases, _ = make_cases([base | {"plugins": []} | change for change in changes])
    return list(zip(map(_label, changes), cases, strict=True))


def _variations() -> Iterator[Job]:
    """Every registered part at least once, and the shapes and batches that take paths of their own."""
    yield from ({"activation": name, "depth": 2} for name in ACTIVATIONS)
    yield {"activation": ["sigmoid", "leaky_relu", "threshold"], "slope": 2.0, "leak": 0.2}
    for loss in LOSSES:
        # Cross-entropy needs probabilities, and a plug-in may.
        bounded = loss == "cross_entropy" or ("loss", loss) in PLUGINS
        yield from ({"output": name, "loss": loss} for name in OUTPUTS if name != "linear" or not bounded)
    yield from ({"optimizer": name, "weight_decay": 0.01} for name in OPTIMIZERS)
    yield from ({"schedule": name} for name in SCHEDULES)
    yield from ({"rule": name, "depth": 2} for name in RULES)
    yield from ({"init": name} for name in INITS)
    yield from ({"depth": depth} for depth in (0, 12, 30))
    yield from ({"batch_size": size} for size in (1, "full"))
    yield from ({"norm": name, "residual": True, "depth": 2} for name in NORMS)
    yield {"residual": True, "bias": False, "depth": 3}
    yield {"lr_scales": [2, 0.5], "warmup": 1.5, "clip": 0.1, "label_smoothing": 0.1}
    yield from ({"parametrization": "mup", "optimizer": name, "depth": 2} for name in ("sgd", "adam"))
    yield {"dropout": 0.3, "depth": 2}


def _label(settings: Job) -> str:
    given = {key: value for key, value in settings.items() if value is not None}
    return " ".join(
        f"{key}={value}".replace("'", "").replace("True", "true").replace("False", "false").replace(", ", ",")
        for key, value in given.items()
    )
