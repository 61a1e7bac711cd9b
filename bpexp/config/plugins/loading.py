"""Running a user's file."""

import runpy
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from bpexp.backprop.plugins import KINDS, PLUGINS
from bpexp.errors import InputError

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = {*sys.stdlib_module_names, "bpexp", "torch", "numpy"}

_imported: dict[Path, set[str]] = {}
"""For each file, the user's modules that it was the first to import."""


def existing(path: str | Path) -> Path:
    found = Path(path).expanduser()
    if not found.is_file():
        raise InputError(f"the file {found} doesn't exist")
    return found


def run_file(path: str | Path, run_name: str) -> dict[str, Any]:
    """Run a file and return its globals. Like a script, it may import the files beside it.

    It runs afresh, as do the user's modules that it brought in, so that an edit takes effect in a process
    that has seen them before.
    """
    path = existing(path)
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    for name in _imported.pop(path.resolve(), ()):
        sys.modules.pop(name, None)
    modules_before = set(sys.modules)
    bytecode_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # cached bytecode misses an edit within the second that keeps the length
    try:
        return runpy.run_path(str(path), run_name=run_name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} raised {describe(error, str(path))}") from error
    finally:
        sys.dont_write_bytecode = bytecode_setting
        new_modules = sys.modules.keys() - modules_before
        _imported[path.resolve()] = {name for name in new_modules if is_users(sys.modules[name])}


def load_plugins(paths: str | Path | Iterable[str | Path] | None) -> None:
    if isinstance(paths, str | Path):
        paths = [paths]
    for path in paths or ():
        before = dict(PLUGINS)
        run_file(path, "bpexp_plugin")
        if all(plugin is before.get(key) for key, plugin in PLUGINS.items()):
            raise InputError(
                f'{path} registers nothing. Put @bpexp.KIND("name") on a class, where KIND is one of: '
                f"{', '.join(KINDS)}."
            )


def describe(error: BaseException, file: str | None = None) -> str:
    """Give the error, and the last line of the user's `file` that led to it: by default, the first called."""
    text = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame.filename for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    file = file or next(iter(outside), None)
    for frame in reversed(frames):
        if frame.filename == file:
            return f"{text}\n  at {Path(frame.filename).name}, line {frame.lineno}: {frame.line}"
    return text


def is_users(module: object) -> bool:
    """Tell whether it is a Python file outside the standard library and the installed packages."""
    if type(module) is not ModuleType:
        return False
    path = Path(vars(module).get("__file__") or "")
    is_library = module.__name__.partition(".")[0] in _LIBRARIES
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return path.suffix == ".py" and not is_library and not is_installed
