"""From a grid of jobs to a request: validated runs, with their data and plug-ins. Nothing is written.

A job is one point of the grid, as plain keys and values. An arm is a named set of keys that go together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter
from typing import Any

from bpexp.backprop.optimizers import OPTIMIZERS
from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.config.arms import Arms, arms_of, swept_with
from bpexp.config.idle_keys import Resolved, idle_notes
from bpexp.config.keys import Options, checked
from bpexp.config.models import model_of
from bpexp.config.plugins.identity import Identity
from bpexp.config.plugins.samples import Setup
from bpexp.config.plugins.shipping import with_files
from bpexp.config.plugins.validation import Validator, engine_notes, plugins_of, require_same_layers
from bpexp.config.resolve import resolve
from bpexp.config.run_config import Run, RunConfig
from bpexp.config.schema import DATA_KEYS, SETTING_KEYS, Job, is_plugin_key
from bpexp.config.sweep_record import SearchRecord, varying_keys
from bpexp.data.dataset import Dataset
from bpexp.data.info import DatasetInfo
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError
from bpexp.limits import MAX_STORED_VALUES

_CONFIG_KEYS = (*(key for key in SETTING_KEYS if key != "seed"), "dtype")
_CURVES = 20  # about how many numbers a run logs in an epoch


@dataclass(frozen=True)
class Request:
    runs: list[Run]
    """One run for each job, in order. Jobs that differ in nothing that matters have equal runs."""
    datasets: dict[str, Dataset]
    """The data sets, by fingerprint."""
    plugins: list[Plugin]
    """The plug-ins that the runs use, ready to be sent to a cluster."""
    options: Options
    swept: tuple[str, ...]
    """The columns that the jobs differ in. The sweep's record keeps them for the report and the board."""
    notes: tuple[str, ...]
    arms: dict[str, tuple[str, ...]]
    """The ids of each arm's runs."""
    arm_settings: Arms
    validator: Validator
    search: SearchRecord | None = None


def make_request(
    jobs: Sequence[Job], validator: Validator | None = None, load: Callable[[DataOptions], Dataset] = load
) -> Request:
    """Validate every job. A command that makes several requests passes the same `validator` for all."""
    validator = validator or Validator()
    options = Options({key: checked(key, jobs[0][key]) for key in Options.settings})
    validator.load(options.plugins)
    plugin_keys = sorted(filter(is_plugin_key, set().union(*jobs)))
    if plugin_keys:  # an arm may set a key that the other jobs lack
        jobs = [dict.fromkeys(plugin_keys) | job for job in jobs]
    keys = (*_CONFIG_KEYS, *plugin_keys)

    # Jobs that differ only in their seed have the same text, and are resolved once.
    settings_of = itemgetter(*keys, *DATA_KEYS)
    texts = [repr(settings_of(job)) for job in jobs]
    distinct = dict(zip(texts, jobs, strict=True))
    given = {text: {key: checked(key, job[key]) for key in keys} for text, job in distinct.items()}
    seeds = [checked("seed", job["seed"]) for job in jobs]

    load_once = cache(load)
    datasets = {}
    resolved = {}
    identities: list[Identity] = []
    for text, job in distinct.items():
        source = _data_options(job)
        dataset = load_once(source)
        datasets[dataset.info.fingerprint] = dataset
        config = replace(resolve(given[text], dataset.info), data=_data_columns(source))
        if PLUGINS:
            config, found = _with_plugins(config, given[text], dataset.info, validator)
            identities += found
        resolved[text] = Resolved(given[text], config)

    runs = [Run(resolved[text].config, seed) for text, seed in zip(texts, seeds, strict=True)]
    _require_storable(runs, datasets)
    swept = _swept(list(distinct.values()), keys, seeds)
    notes = idle_notes(list(resolved.values()), swept) + engine_notes(identities, options.engine)
    arms, arm_settings = arms_of(jobs, [run.id for run in runs])
    return Request(
        runs=runs,
        datasets=datasets,
        plugins=_to_send([config for _, config in resolved.values()]),
        options=options,
        swept=swept_with(arm_settings, swept),
        notes=tuple(notes),
        arms=arms,
        arm_settings=arm_settings,
        validator=validator,
    )


def _with_plugins(
    config: RunConfig, given: Mapping[str, Any], info: DatasetInfo, validator: Validator
) -> tuple[RunConfig, list[Identity]]:
    """Validate the run's plug-ins, and make their fingerprints a part of its config."""
    model = model_of(config, info)
    if ("model", config.model) in PLUGINS:
        require_same_layers(config.model, model, model_of(config, info))
    plugins = plugins_of(config.values, model)
    stored = dict(config.stored)
    files: dict[str, str] = {}
    for plugin in plugins:  # among them are activations that only the model's list names
        for key, setting in plugin.settings.items():
            stored[key] = setting.default if given.get(key) is None else given[key]
        files |= plugin.files(stored)
    stored = {key: value for key, value in stored.items() if value is not None and key not in files}
    config = replace(config, stored=stored, files=files)

    setup = Setup.of(config, model, info.sizes[0])
    identities = {plugin: validator.identity(plugin, setup) for plugin in plugins}
    fingerprints = [(plugin.kind, plugin.name, identities[plugin].fingerprint) for plugin in plugins]
    return replace(config, plugins=tuple(fingerprints)), list(identities.values())


def _to_send(configs: Sequence[RunConfig]) -> list[Plugin]:
    paths: dict[Plugin, set[str]] = {}
    for config in configs:
        for kind, name, _ in config.plugins:
            plugin = PLUGINS[kind, name]
            paths.setdefault(plugin, set()).update(plugin.files(config.values).values())
    return [with_files(plugin, paths[plugin]) for plugin in paths]


def _data_options(job: Job) -> DataOptions:
    try:
        return DataOptions(**{key.removeprefix("data."): job[key] for key in DATA_KEYS})
    except TypeError as error:
        given = [f"{key}={job[key]}" for key in DATA_KEYS[1:] if job[key] is not None]
        raise InputError(f"one of {', '.join(given)} has the wrong type: {error}") from None


def _data_columns(source: DataOptions) -> dict[str, Any]:
    """Return the data's name, path and target, and any other option that isn't at its default."""
    columns = {"data": source.name, "data.path": source.path, "data.target": source.target}
    defaults = vars(DataOptions(name="arrays"))
    for key, value in vars(source).items():
        if key != "name" and value != defaults[key]:
            columns[f"data.{key}"] = value
    return columns


def _swept(jobs: list[Job], keys: Sequence[str], seeds: list[int]) -> tuple[str, ...]:
    """List the keys that the jobs differ in, each by the name of its column."""
    columns = {"data.name": "data"}
    if any(isinstance(job["width"], list) for job in jobs):
        columns["width"] = "hidden"
    swept = [columns.get(key, key) for key in varying_keys(jobs, [*DATA_KEYS, *keys])]
    if len(set(seeds)) > 1:
        swept.append("seed")
    return tuple(swept)


def _require_storable(runs: list[Run], datasets: dict[str, Dataset]) -> None:
    @cache
    def size(config: RunConfig) -> int:
        weights = model_of(config, datasets[config.data_id].info).structure.weight_count
        return weights * (1 + len(OPTIMIZERS[config.optimizer].memories)) + _CURVES * config.epochs

    total = sum(size(run.config) for run in runs)
    if total > MAX_STORED_VALUES:
        raise InputError(
            f"the sweep would store about {total * 4e-9:,.0f} GB of weights and curves, and the limit is "
            f"{MAX_STORED_VALUES * 4e-9:,.0f} GB.\nSweep fewer runs, smaller networks or fewer epochs."
        )
