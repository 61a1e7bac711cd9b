"""From overrides to plain settings, by Hydra's composition.

Composing takes as long as training a hundred small runs. So it is done once for each combination of config
groups, or not at all for a built-in data set alone. Overrides that only set a key are applied to copies.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import OverrideType, ValueType
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from bpexp.config.expansion import expand
from bpexp.config.grammar import parse
from bpexp.config.launching import other_launcher, require_local_launcher
from bpexp.config.loader import CONF, config_loader
from bpexp.config.quoting import protect
from bpexp.config.schema import KEYS, Config, Job, is_plugin_key
from bpexp.data.options import NAMES
from bpexp.errors import InputError, unknown


def compose_jobs(overrides: Sequence[str], config_dir: str | Path | None = None) -> list[Job]:
    """Return the grid that `bpexp sweep` would run for these overrides, outside of any Hydra app."""
    overrides = [protect(text) for text in overrides]
    if config_dir is None and all(map(_is_basic, overrides)) and _sets_nothing(_read("config")):
        return _Composer().jobs(expand({}, None, overrides, None))
    with config_loader(config_dir) as loader, as_input_errors():
        composer = HydraComposer(loader, "config")
        config = composer.config([text for text in overrides if not parse(text).is_sweep_override()])
        require_local_launcher(config)
        sweeper = config.hydra.sweeper
        if not sweeper._target_.endswith((".GridSweeper", ".BasicSweeper")):
            raise InputError("Hydra's other sweepers need the command line: bpexp sweep hydra/sweeper=...")
        return composer.jobs(expand(sweeper.params or {}, config.get("arms"), overrides, loader))


class _Composer:
    """This one does without Hydra. It serves overrides that set a key or choose a built-in data set."""

    def __init__(self) -> None:
        self._plain: dict[str, Job | None] = {}
        """The value that each override sets, or None if it needs composition."""
        self._bases: dict[tuple[str, ...], Job] = {}

    def jobs(self, grid: Sequence[Sequence[str]], first: int = 0) -> list[Job]:
        return [self._job(overrides, number) for number, overrides in enumerate(grid, first)]

    def _job(self, overrides: Sequence[str], number: int) -> Job:
        structural, values = self._separate(overrides)
        if structural not in self._bases:
            name = parse(structural[-1]).value() if structural else "iris"
            data = {f"data.{key}": value for key, value in _read(f"data/{name}").items()}
            self._bases[structural] = _defaults() | data
        return self._bases[structural] | values

    def _separate(self, overrides: Sequence[str]) -> tuple[tuple[str, ...], Job]:
        """Return the overrides that need composition, and the values of the rest."""
        structural: list[str] = []
        values: Job = {}
        for text in overrides:
            if text not in self._plain:
                self._plain[text] = _as_plain(text)
            if plain := self._plain[text]:
                values |= plain
            else:
                structural.append(text)
        return tuple(structural), values


class _Composed(NamedTuple):
    config: DictConfig
    job: Job
    """Its values, with their interpolations as they were written."""
    needs_resolving: bool


class HydraComposer(_Composer):
    def __init__(self, loader: ConfigLoader, config_name: str, shared: Sequence[str] = ()) -> None:
        """The `shared` overrides hold for every job."""
        super().__init__()
        self._loader = loader
        self._config_name = config_name
        self._shared = list(shared)
        self._composed: dict[tuple[str, ...], _Composed] = {}

    def config(self, overrides: Sequence[str]) -> DictConfig:
        """Return the composed config, without the overrides that only set a key."""
        structural, _ = self._separate(overrides)
        return self._compose(structural).config

    def _job(self, overrides: Sequence[str], number: int) -> Job:
        structural, values = self._separate(overrides)
        composed = self._compose(structural)
        job = composed.job | values
        if not composed.needs_resolving and "${" not in "".join(overrides):
            return job
        if "${hydra" not in repr(job):
            return to_job(_nested(job))
        return self._job_that_asks_hydra(overrides, number)

    def _job_that_asks_hydra(self, overrides: Sequence[str], number: int) -> Job:
        """Compose a job in full, for an interpolation such as ${hydra:job.num}."""
        config = self._load(overrides)
        config.hydra.job.id = config.hydra.job.num = number
        previous = HydraConfig.instance().cfg
        try:
            HydraConfig.instance().set_config(config)
            return to_job(config)
        finally:
            HydraConfig.instance().cfg = previous

    def _compose(self, overrides: tuple[str, ...]) -> _Composed:
        if overrides not in self._composed:
            config = self._load(overrides)
            job = _flatten(config, resolve=False)
            needs_resolving = "${" in repr(job) or job.keys() != set(KEYS)
            self._composed[overrides] = _Composed(config, job, needs_resolving)
        return self._composed[overrides]

    def _load(self, overrides: Sequence[str]) -> DictConfig:
        return self._loader.load_configuration(self._config_name, [*self._shared, *overrides], RunMode.RUN)


def to_job(config: DictConfig) -> Job:
    """Return a config's values, resolved. A key that was deleted with ~key has its default."""
    job = _flatten(config, resolve=True)
    written = repr(_flatten(config, resolve=False).values())
    # A key of the user's own is there to be referred to. Any other that the schema lacks is a plug-in's.
    others = [key for key in job if key not in KEYS and f"${{{key.partition('.')[0]}" not in written]
    for key in others:
        if not is_plugin_key(key):
            raise unknown("key", key, KEYS)
    return _defaults() | {key: value for key, value in job.items() if key in KEYS or key in others}


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn the complaints of Hydra, OmegaConf and YAML into a few lines."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _input_error(error) from None


def _input_error(error: Exception) -> InputError:
    missing = getattr(error, "missing_cfg_file", None) or ""
    if missing.startswith("data/"):
        hint = "For a file, write data=file data.path=FILE."
        return InputError(f"{unknown('data set', missing.removeprefix('data/'), NAMES)}\n{hint}")
    if missing.startswith("hydra/launcher/"):
        return other_launcher(missing.removeprefix("hydra/launcher/"))
    for reason in (error, error.__cause__):
        if isinstance(reason, ConfigAttributeError | ConfigKeyError) and reason.full_key:
            return unknown("key", reason.full_key, ("data", "experiment", *KEYS))
    text = str(error)
    if isinstance(error.__cause__, OmegaConfBaseException):
        text += f"\n{error.__cause__}"
    lines = text.partition("Config search path:")[0].replace("\n\t", " ").splitlines()
    return InputError("\n".join(line for line in lines if line and "object_type=" not in line))


def _is_basic(text: str) -> bool:
    """Tell whether an override only sets a key, or chooses among the built-in data sets."""
    override = parse(text)
    is_glob = override.value_type == ValueType.GLOB_CHOICE_SWEEP
    if override.type != OverrideType.CHANGE or is_glob or "${" in text:
        return False
    if override.get_key_element() == "data":
        return all(name in NAMES for name in text.partition("=")[2].split(","))
    return override.get_key_element() in KEYS and override.key_or_group != "arms"


def _sets_nothing(config: dict[str, Any]) -> bool:
    """Tell whether conf/config.yaml leaves every value to the schema, as it does until it is edited."""
    groups = ["schema", "runner", {"data": "iris"}, "_self_", {"experiment": None}]
    unswept = config.keys() == {"defaults", "hydra"} and "sweeper" not in config["hydra"]
    return unswept and [entry for entry in config["defaults"] if "hydra/" not in str(entry)] == groups


def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load((CONF / f"{name}.yaml").read_bytes())


def _defaults() -> Job:
    config = Config()
    values = vars(config) | {f"data.{key}": value for key, value in vars(config.data).items()}
    return {key: values[key] for key in KEYS}


def _as_plain(text: str) -> Job | None:
    """Return the key and value of an override that does nothing but set one."""
    override = parse(text)
    key = override.key_or_group
    if is_plugin_key(key):
        sets_key = override.type in (OverrideType.CHANGE, OverrideType.FORCE_ADD)
    else:
        sets_key = override.type == OverrideType.CHANGE and override.get_key_element() in KEYS
    return {key: override.value()} if sets_key else None


def _flatten(config: DictConfig, resolve: bool) -> Job:
    job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    values: Any = OmegaConf.to_container(job, resolve=resolve, throw_on_missing=resolve)
    flat: Job = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and key != "arms":
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif key != "data":
            flat[key] = value
    return flat


def _nested(job: Job) -> DictConfig:
    nested: dict[str, Any] = {}
    for key, value in job.items():
        if "." in key:
            group, name = key.split(".", 1)
            nested.setdefault(group, {})[name] = value
        else:
            nested[key] = value
    return OmegaConf.create(nested)
