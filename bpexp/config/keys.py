"""Every key of the config. A part's own settings are declared on the part, and the others here."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.architectures import MODELS
from bpexp.backprop.callbacks import CALLBACKS
from bpexp.backprop.inits import INITS
from bpexp.backprop.layers import NORMS
from bpexp.backprop.losses import LOSSES
from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.outputs import OUTPUTS
from bpexp.backprop.plugins import KINDS
from bpexp.backprop.rules import RULES
from bpexp.backprop.schedules import SCHEDULES
from bpexp.errors import InputError, unknown
from bpexp.limits import MAX_DEPTH, MAX_EPOCHS, MAX_WIDTH
from bpexp.settings import (
    BOOLEAN,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Configurable,
    Setting,
    list_of,
    one_of,
    or_word,
    searchable,
    setting,
    typed,
    whole,
)

_WIDTH = whole(1, MAX_WIDTH)


class RunKeys(Configurable):
    """What decides a run's result. A default of None follows the data, or means that there is none."""

    model: str = setting("mlp", one_of(MODELS), "what makes the list of layers", "graph")
    depth: int = setting(None, whole(0, MAX_DEPTH), "hidden layers", "graph")
    width: int = setting(None, list_of(_WIDTH, or_one=True), "units in each hidden layer", "graph")
    hidden: tuple[int, ...] = setting(None, list_of(_WIDTH), "widths, in place of depth and width", "graph")
    activation: tuple[str, ...] = setting(
        "sigmoid",
        list_of(one_of(ACTIVATIONS), or_one=True),
        "the hidden units, or one for each layer",
        "graph",
    )
    norm: str = setting("none", one_of(["none"], NORMS), "a layer before each hidden activation", "graph")
    residual: bool = setting(False, BOOLEAN, "add a hidden layer's input to its output", "graph")
    bias: bool = setting(True, BOOLEAN, "whether the layers have biases", "graph")
    output: str = setting("auto", one_of(["auto"], OUTPUTS), "the output units", "graph")
    loss: str = setting(None, one_of(LOSSES), "what training minimises")
    label_smoothing: float = setting(0.0, FRACTION, "the share of a target spread over all classes", "switch")
    class_weight: str = setting(
        "none", one_of(["none", "balanced"]), "each class's weight in the loss", "graph"
    )
    lr: float = setting(None, searchable(NOT_NEGATIVE), "the learning rate")
    lr_scales: tuple[float, ...] | None = setting(
        None, list_of(NOT_NEGATIVE), "a factor on the rate for each layer, the output layer last", "switch"
    )
    schedule: str = setting("constant", one_of(SCHEDULES), "how the rate changes from epoch to epoch")
    warmup: float = setting(0.0, NOT_NEGATIVE, "epochs over which the rate rises from 0", "switch")
    optimizer: str = setting("sgd", one_of(OPTIMIZERS), "how a gradient becomes a step", "graph")
    clip: float | None = setting(None, POSITIVE, "the largest norm of all gradients together", "switch")
    init: str = setting("fan_in", one_of(INITS), "how the first weights are drawn")
    init_scale: float = setting(1.0, NOT_NEGATIVE, "a factor on the first weights and biases")
    init_seed: int | None = setting(None, whole(0), "redraws the first weights alone")
    parametrization: str = setting("standard", one_of(["standard", "mup"]), "how rates follow width", "graph")
    rule: str = setting("backprop", one_of(RULES), "how δ is sent down", "graph")
    weight_decay: float = setting(0.0, NOT_NEGATIVE, "λ, on the weights but not the biases", "switch")
    dropout: float = setting(0.0, FRACTION, "the share of hidden units dropped for each row", "switch")
    batch_size: int | str = setting(
        None, or_word("full", whole(1), "a number of rows"), "rows a step", "graph"
    )
    last_batch: str = setting("auto", one_of(["auto", "keep", "drop"]), "an epoch's short batch", "graph")
    epochs: int = setting(None, searchable(whole(1, MAX_EPOCHS)), "passes over the training rows", "graph")
    seed: int = setting(0, whole(0), "fixes the split, the first weights, the batch order and dropout")
    keep: str = setting("last", one_of(["last", "best"]), "which epoch's weights are kept")
    patience: int | None = setting(None, whole(1), "stop after this many epochs without a new best")
    callback: str = setting(
        "none", one_of(["none"], CALLBACKS), "what may change a run between epochs", "graph"
    )
    dtype: str = setting("float32", one_of(["float32", "float64"]), "the precision of training", "graph")


class Options(Configurable):
    """How a sweep is carried out. These hold for all of its runs."""

    out: str = setting("study", typed(str, "a folder"), "the study's folder")
    plugins: tuple[str, ...] = setting(
        (), list_of(typed(str, "a list of Python files"), or_one=True), "files with plug-ins"
    )
    device: str = setting("auto", one_of(["auto", "cpu", "cuda"]), "where to train")
    engine: str = setting("auto", one_of(["auto", "native", "torch"]), "compiled code, or torch's own ops")
    workers: int | None = setting(None, whole(1, 1024), "how many cores to use; by default, all")
    cluster: str | None = setting(
        None, typed(str, "a scheduler's address, such as tcp://host:8786"), "a Dask scheduler's address"
    )
    report: bool = setting(True, BOOLEAN, "write the report after a sweep")
    question: str | None = setting(None, typed(str, "a sentence"), "what the study asks")
    published: str | None = setting(None, typed(str, "a sentence"), "what others have found")
    compare_by: str | None = setting(None, typed(str, "a swept key"), "the key that answers the question")
    compare_metrics: tuple[str, ...] = setting(
        (), list_of(typed(str, "a list of names"), or_one=True), "the metrics that answer it"
    )
    plots: tuple[str, ...] = setting(
        (), list_of(typed(str, "a list of names"), or_one=True), "the figures or curves that answer it"
    )
    log_axes: str | None = setting(None, one_of(["x", "y", "xy"]), "the logarithmic axes of those curves")
    check: bool = setting(True, BOOLEAN, "compare each run with autograd, before and after training")
    check_every: int = setting(0, whole(0), "epochs between further checks")
    metrics: tuple[str, ...] = setting(
        (), list_of(typed(str, "a list of names"), or_one=True), "what else to measure, such as [nll,ece]"
    )
    eval_every: int | str = setting(
        1, or_word("log", whole(1), "a number of epochs"), "epochs between the points of a curve, or log"
    )
    diagnostics_every: int | None = setting(None, whole(0), "epochs between diagnostics; 0 turns them off")
    histograms: bool | None = setting(None, BOOLEAN, "log histograms; by default, for a single run")


KEY_OF_KIND = {name: kind.key for name, kind in KINDS.items() if kind.key}
"""The key that names a run's part of each kind."""


def part_settings(*kinds: str) -> dict[str, list[Setting]]:
    """Return the settings of all registered parts, or of these kinds. Several parts may declare one key."""
    found: dict[str, list[Setting]] = {}
    for kind in kinds or KEY_OF_KIND:
        for part in KINDS[kind].registry.values():
            for key, declared in part.settings.items():
                found.setdefault(key, []).append(declared)
    return found


def named_parts(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each part that these settings name."""
    for kind, key in KEY_OF_KIND.items():
        names = values.get(key) or ()
        for name in sorted({names} if isinstance(names, str) else set(names)):
            if (kind, name) not in (("layer", "none"), ("callback", "none")):
                yield kind, name


def settings_in_force(values: Mapping[str, Any]) -> dict[str, Setting]:
    """Return the settings of the parts that `values` name, as far as those are registered."""
    settings: dict[str, Setting] = {}
    for kind, name in named_parts(values):
        if name in KINDS[kind].registry:
            settings |= KINDS[kind].registry[name].settings
    return settings


def checked(key: str, value: Any) -> Any:
    """Return the value in its one canonical form, or raise an `InputError` that says what the key takes."""
    if general := RunKeys.settings.get(key) or Options.settings.get(key):
        return general.checked(key, value)
    if value is None:
        return None
    declared = part_settings()
    if key not in declared:
        raise unknown("key", key, [*RunKeys.settings, *declared])
    *others, last = declared[key]
    for candidate in others:  # which of them applies isn't known yet
        with suppress(InputError):
            return candidate.checked(key, value)
    return last.checked(key, value)


def checked_keywords(given: Mapping[str, Any], allowed: Collection[str]) -> dict[str, Any]:
    """Check a function's keywords, and add the defaults of the others. That of a part's setting is None."""
    for key in given.keys() - allowed:
        raise unknown("keyword", key, allowed)
    defaults = {key: getattr(RunKeys, key, None) for key in allowed}
    return defaults | {key: checked(key, value) for key, value in given.items()}
