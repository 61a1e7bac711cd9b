"""Hydra's loader for bpexp's config, kept apart from any Hydra app that calls bpexp."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import OmegaConf

from bpexp.config.schema import Config
from bpexp.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has conf/ inside the package; a checkout has it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@contextmanager
def own_hydra() -> Iterator[None]:
    """Give Hydra bpexp's schema for a while. Its state is global, so the caller's is put aside."""
    Plugins.instance()  # importing them stores their configs
    store = ConfigStore.instance()
    state = Singleton._instances
    configs = store.repo
    callers: dict[type, Singleton] = {
        kind: state.pop(kind) for kind in (GlobalHydra, JobRuntime, VersionBase) if kind in state
    }
    try:
        store.repo = {name: configs[name] for name in ("hydra", "_dummy_empty_config_.yaml")}  # Hydra's own
        store.store(name="schema", node=Config)
        OmegaConf.register_new_resolver("bpexp.expanduser", os.path.expanduser, replace=True)
        yield
    finally:
        store.repo = configs
        for kind in (GlobalHydra, JobRuntime, VersionBase):
            state.pop(kind, None)
        state.update(callers)


@contextmanager
def config_loader(config_dir: str | Path | None) -> Iterator[ConfigLoader]:
    if config_dir is not None and not Path(config_dir).is_dir():
        raise InputError(f"the config folder {config_dir} doesn't exist")
    with own_hydra():
        initialize_config_dir(str(CONF), job_name="bpexp", version_base="1.3")
        loader = GlobalHydra.instance().config_loader()
        if config_dir is not None:
            search_path = loader.get_search_path()
            search_path.prepend(
                "command-line", f"file://{Path(config_dir).resolve()}", SearchPathQuery("schema")
            )
            loader = type(loader)(search_path)  # type: ignore[call-arg]
        yield loader
