"""From a grid of jobs to a request: validated runs, with their data and plug-ins. Nothing is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter
from typing import Any

from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.config.arms import Arms, arms_of, swept_with
from bpexp.config.keys import KEY_OF_KIND, Options, checked, named_parts, part_settings
from bpexp.config.plugins.identity import PluginIdentity, identify
from bpexp.config.plugins.loading import load_plugins
from bpexp.config.resolve import resolve
from bpexp.config.run_config import Run, RunConfig
from bpexp.config.schema import DATA_KEYS, SETTING_KEYS, Job, is_plugin_key
from bpexp.config.sizes import model_of
from bpexp.config.sweep_record import SearchRecord
from bpexp.data.dataset import Dataset
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError
from bpexp.limits import MAX_STORED_VALUES

_RECIPE_KEYS = (*(key for key in SETTING_KEYS if key != "seed"), "dtype")

Vet = Callable[[Plugin, bool, dict[str, Any]], None]


@dataclass(frozen=True)
class Request:
    runs: list[Run]
    """One for each job, in order. Jobs that differ in nothing that matters have equal runs."""
    datasets: dict[str, Dataset]
    """By fingerprint."""
    plugins: list[Plugin]
    """Those that the runs use."""
    options: Options
    swept: tuple[str, ...]
    notes: tuple[str, ...]
    arms: dict[str, tuple[str, ...]]
    """The ids of each arm's runs."""
    arm_settings: Arms
    search: SearchRecord | None = None


def make_runs(
    jobs: Sequence[Job], vet: Vet | None = None, load: Callable[[DataOptions], Dataset] = load
) -> Request:
    """Validate every job. `vet` sees each plug-in before it is run, whether it will meet a linear output, and
    the values of its settings."""
    options = Options({key: checked(key, jobs[0][key]) for key in Options.settings})
    load_plugins(options.plugins)
    keys = (*_RECIPE_KEYS, *sorted(filter(is_plugin_key, set().union(*jobs))))
    if keys != _RECIPE_KEYS:
        jobs = [dict.fromkeys(keys) | job for job in jobs]
    settings_of = itemgetter(*keys, *DATA_KEYS)
    labels = [repr(settings_of(job)) for job in jobs]
    distinct = dict(zip(labels, jobs, strict=True))
    values = {label: {key: checked(key, job[key]) for key in keys} for label, job in distinct.items()}
    seeds = [checked("seed", job["seed"]) for job in jobs]
    identities: dict[tuple[Any, ...], PluginIdentity] = {}

    def fingerprint(plugin: Plugin, config: RunConfig) -> tuple[str, str, str]:
        own, linear = {key: config.values[key] for key in plugin.settings}, config.output == "linear"
        if (key := (plugin, linear, *own.values())) not in identities:
            if vet:
                vet(plugin, linear, own)
            identities[key] = identify(plugin, own)
        return plugin.kind, plugin.name, identities[key].fingerprint

    load_once = cache(load)
    configs, datasets = {}, {}
    for label, job in distinct.items():
        source = _data_options(job)
        dataset = load_once(source)
        datasets[dataset.info.fingerprint] = dataset
        config = resolve(values[label], dataset.info)
        used = [PLUGINS[part] for part in named_parts(config.values) if part in PLUGINS]
        plugins = tuple(fingerprint(plugin, config) for plugin in used)
        configs[label] = replace(config, plugins=plugins, data=_data_columns(source))
    runs = [Run(configs[label], seed) for label, seed in zip(labels, seeds, strict=True)]
    _require_storable(runs, datasets)
    swept = _swept(list(distinct.values()), keys, seeds)
    notes = _idle_settings([(values[label], config) for label, config in configs.items()], swept)
    notes += _uncompiled({key[0]: each.untraceable for key, each in identities.items()}, options.engine)
    arms, arm_settings = arms_of(jobs, [run.id for run in runs])
    all_used = list(dict.fromkeys(key[0] for key in identities))
    return Request(
        runs, datasets, all_used, options, swept_with(arm_settings, swept), notes, arms, arm_settings
    )


def _uncompiled(untraceable: dict[Plugin, str | None], engine: str) -> tuple[str, ...]:
    reasons = [
        f"{plugin.name!r} can't be compiled, because of {op}" for plugin, op in untraceable.items() if op
    ]
    if reasons and engine == "native":
        raise InputError(f"the plug-in {reasons[0]}.\nUse engine=auto.")
    return tuple(
        f"The plug-in {reason}. The torch engine takes over." for reason in reasons if engine == "auto"
    )


def _data_options(job: Job) -> DataOptions:
    try:
        return DataOptions(**{key.removeprefix("data."): job[key] for key in DATA_KEYS})
    except TypeError as error:
        given = [f"{key}={job[key]}" for key in DATA_KEYS[1:] if job[key] is not None]
        raise InputError(f"one of {', '.join(given)} has the wrong type: {error}") from None


def _data_columns(source: DataOptions) -> dict[str, Any]:
    always = {"data": source.name, "data.path": source.path, "data.target": source.target}
    default = vars(DataOptions(name="arrays")) | {"name": source.name}
    return always | {f"data.{key}": value for key, value in vars(source).items() if value != default[key]}


def _swept(jobs: list[Job], settings: Sequence[str], seeds: list[int]) -> tuple[str, ...]:
    keys = [key for key in (*DATA_KEYS, *settings) if any(job[key] != jobs[0][key] for job in jobs)]
    if "width" in keys and any(isinstance(job["width"], list) for job in jobs):
        keys[keys.index("width")] = "hidden"  # the column that shows a list of widths
    columns = ["data" if key == "data.name" else key for key in keys]
    return (*columns, *(["seed"] if len(set(seeds)) > 1 else []))


def _idle_settings(
    resolved: list[tuple[dict[str, Any], RunConfig]], swept: tuple[str, ...]
) -> tuple[str, ...]:
    """A note for each setting that was given, or swept, in vain for some of the runs."""
    notes, causes = [], {own: key for kind, key in KEY_OF_KIND.items() for own in part_settings(kind)}
    for key in (key for key in dict.fromkeys((*causes, *swept)) if key in resolved[0][0]):
        if key in ("lr_scales", "width") and all(config.hidden for _, config in resolved):
            continue  # empty for other reasons: factors of 1, layers of several widths
        idle = [
            config for given, config in resolved if given[key] is not None and config.columns.get(key) is None
        ]
        if idle:
            cause = causes.get(key, "depth")
            where = ", ".join(dict.fromkeys(str(config.columns[cause]) for config in idle))
            once = ", so those runs train once" if key in swept else ""
            notes.append(f"{key} has no effect with {cause}={where}{once}.")
    if "batch_size" in swept and len({v["batch_size"] for v, r in resolved if r.batch_size == "full"}) > 1:
        notes.append("Every batch_size that holds all training rows is batch_size=full, and trains once.")
    return tuple(notes)


def _require_storable(runs: list[Run], datasets: dict[str, Dataset]) -> None:
    @cache
    def size(config: RunConfig) -> int:
        weights = model_of(config, datasets[config.data_id].info).structure.weight_count
        return weights * (1 + len(OPTIMIZERS[config.optimizer].memories)) + 20 * config.epochs

    if (total := sum(size(run.config) for run in runs)) > MAX_STORED_VALUES:
        raise InputError(
            f"the sweep would store about {total * 4e-9:,.0f} GB of weights and curves, and the limit is "
            f"{MAX_STORED_VALUES * 4e-9:,.0f} GB.\nSweep fewer runs, smaller networks or fewer epochs."
        )
