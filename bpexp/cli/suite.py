"""The networks that `bpexp check` goes through."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.architectures import MODELS
from bpexp.backprop.inits import INITS
from bpexp.backprop.layers import NORMS
from bpexp.backprop.losses import LOSSES, smoothed
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES
from bpexp.checking.full_check import require_fit_for_backward
from bpexp.checking.result import Steps
from bpexp.checking.steps import check_steps
from bpexp.checking.trials import Checked, Trial
from bpexp.cli.cases import Case, make_cases, overridden_keys
from bpexp.config.compose import compose_jobs
from bpexp.config.keys import checked
from bpexp.config.plugins.loading import load_plugins
from bpexp.config.plugins.validation import check_plugin
from bpexp.config.schema import OPTION_KEYS, Job
from bpexp.engine.native.machine import instruction_set
from bpexp.errors import InputError
from bpexp.training.devices import torch_threads

EPOCHS = 3  # enough to move a schedule

Labelled = list[tuple[str, Case]]
"""Each case, with the settings that tell it from the others."""


def check_all(overrides: Sequence[str], config_dir: str | None) -> list[Checked]:
    """Check every combination or, if the overrides say nothing about a network, a bit of everything."""
    jobs = compose_jobs(overrides, config_dir)
    if overridden_keys(overrides) <= set(OPTION_KEYS):
        cases = _everything(jobs[0]) + _other_models(overrides, config_dir)
    else:
        cases = _combinations(jobs)
    with torch_threads(1):
        return [_check(label, case, jobs[0]["engine"]) for label, case in cases]


def trials_for_backward(overrides: Sequence[str], config_dir: str | None, one_output: bool) -> list[Trial]:
    """Return the networks that somebody else's backward pass is tried on."""
    trials = []
    for label, case in _combinations(compose_jobs(overrides, config_dir)):
        if one_output and case.run.config.output == "softmax":
            raise InputError("a softmax over one unit is always 1, so --one-output needs another output")
        trial = _trial(label, case, one_output)
        require_fit_for_backward(trial.net, trial.dropout)
        trials.append(trial)
    return trials


def _trial(label: str, case: Case, one_output: bool = False) -> Trial:
    x, y = case.rows(case.batch_size)
    y = smoothed(torch.from_numpy(y.T), case.run.config.label_smoothing).numpy().T
    if one_output:
        y = y[:, :1]  # the first class against the others
    return Trial(label, case.run.columns, case.network(one_output), x, y)


def _check(label: str, case: Case, engine: str) -> Checked:
    """Check one batch's gradients, and then a few whole steps."""
    config = case.run.config
    trial = _trial(label, case)
    done = trial.run()
    notes = list(done.result.notes)
    steps: tuple[Steps, ...] = ()
    if config.class_weight != "none":
        notes.append("Class weights are left out: every row counts the same.")
    if config.random:
        notes.append("A plug-in draws random numbers, so whole steps aren't compared.")
    elif not done.result.failed:
        steps = _whole_steps(trial, case, engine)
    return replace(done, result=replace(done.result, notes=tuple(notes), steps=steps))


def _whole_steps(trial: Trial, case: Case, engine: str) -> tuple[Steps, ...]:
    """Train on a full batch and a short one, in each engine that can, unless one is named."""
    size = case.batch_size
    short = min(size, max((size + 1) // 2, 2))
    x, y = case.rows(size + short)
    if len(x) == size + 1 > 2:  # the data have run out, and BatchNorm refuses a batch of one row
        x, y = x[:size], y[:size]

    training = case.training() | {"batch_size": size, "epochs": EPOCHS}
    if "lr_step" in training:
        training["lr_step"] = min(training["lr_step"], EPOCHS - 1)  # so that the rate does step

    engines = [engine]
    if engine == "auto":
        compiles = case.device == "cpu" and not case.run.config.untraceable and instruction_set()
        engines = ["native", "torch"] if compiles else ["torch"]
    return check_steps(trial.shaken(), x, y, engines, **training)


def _combinations(jobs: Sequence[Job]) -> Labelled:
    cases, request = make_cases(jobs)
    labelled = []
    for run, case in {case.run: case for case in cases}.items():
        labelled.append((_label({key: run.columns.get(key) for key in request.swept}), case))
    return labelled


def _everything(base: Job) -> Labelled:
    load_plugins(checked("plugins", base["plugins"]))
    for plugin in PLUGINS.values():
        if plugin.kind in ("metric", "callback"):  # no network below uses these
            check_plugin(plugin)
    changes = list(_variations())
    cases, _ = make_cases([base | {"plugins": []} | change for change in changes])
    return list(zip(map(_label, changes), cases, strict=True))


def _other_models(overrides: Sequence[str], config_dir: str | None) -> Labelled:
    """Give each model but the mlp the digits, which serve as images and as flat rows."""
    digits = compose_jobs([*overrides, "data=digits"], config_dir)[0]
    labelled = []
    for name in [name for name in MODELS if name != "mlp"]:
        try:
            (case,), _ = make_cases([digits | {"plugins": [], "model": name}])
        except InputError as error:
            advice = f"It was tried on data=digits. If that doesn't suit it, give model={name} and its data."
            raise InputError(f"{error}\n{advice}") from error
        labelled.append((f"model={name} data=digits", case))
    return labelled


def _variations() -> Iterator[Job]:
    """Yield every registered part at least once, and the shapes and batches that take paths of their own."""
    yield from ({"activation": name, "depth": 2} for name in ACTIVATIONS)
    yield {"activation": ["sigmoid", "leaky_relu", "threshold"], "slope": 2.0, "leak": 0.2}
    for loss in LOSSES:
        may_need_probabilities = loss == "cross_entropy" or ("loss", loss) in PLUGINS
        for output in OUTPUTS:
            if not (output == "linear" and may_need_probabilities):
                yield {"output": output, "loss": loss}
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
    return " ".join(f"{key}={_as_override(value)}" for key, value in settings.items() if value is not None)


def _as_override(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_override, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
