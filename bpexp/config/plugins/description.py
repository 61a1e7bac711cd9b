"""A user's object as text: its code, and every value that the code can reach."""

import copyreg
import hashlib
import inspect
import linecache
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from numbers import Number
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from bpexp.config.plugins.loading import is_users

Members = Iterator[tuple[str, Any]]

_MAX_DEPTH = 50
_NAMED = (type, ModuleType, FunctionType, BuiltinMethodType)
_SPECIAL_METHODS = ("__call__", "__getattr__", "__getitem__")


def describe_values(part: Any) -> dict[str, str]:
    """Return the text of each value that an object or a method reaches, by its path, such as "self.steps"."""
    return _Walk(part).texts


def describe_with_files(part: Any, by_content: Collection[Path] = ()) -> list[Any]:
    """Add the text of the files that define its code, and of the user's modules that those import.

    The paths that count `by_content` are left out.
    """
    walk = _Walk(part, by_content)
    files = set[str]()
    waiting = list(walk.namespaces)
    while waiting:
        namespace = waiting.pop()
        file = namespace.get("__file__")
        if file and file not in files and Path(file).is_file():
            files.add(file)
            modules = map(_module_of, list(namespace.values()))
            waiting += [vars(module) for module in modules if is_users(module)]
    return [walk.texts, sorted(Path(file).read_text("utf-8", errors="replace") for file in files)]


def _module_of(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return value
    return sys.modules.get(getattr(value, "__module__", None) or "") if callable(value) else None


class _Walk:
    """A library's functions, classes and modules are named. Everything else is looked into."""

    def __init__(self, part: Any, ignored: Collection[Path] = ()) -> None:
        self._ignored = ignored
        self.texts: dict[str, str] = {}
        self.namespaces: list[dict[str, Any]] = []
        """The globals of the user's functions that were met."""
        self._seen: dict[int, tuple[str, Any]] = {}
        self._home = getattr(part, "__module__", None)
        if isinstance(part, MethodType):  # of its object, only what it names counts
            self._visit(part.__name__, part.__func__, 0)
            names = _names_in(inspect.unwrap(part).__code__)
            for name in sorted(names & set(dir(part.__self__))):
                self._visit(f"self.{name}", getattr(part.__self__, name, None), 0)
        else:
            self._visit("self", part, 0)

    def _visit(self, path: str, value: Any, depth: int) -> None:
        if value is None or isinstance(value, Number | str | bytes | torch.dtype | np.dtype):
            self.texts[path] = repr(value)
        elif isinstance(value, torch.Tensor | np.ndarray) and (text := _array_text(value)):
            self.texts[path] = text
        elif isinstance(value, Path) and value in self._ignored:
            self.texts[path] = "a file"
        elif id(value) in self._seen:
            self.texts[path] = f"as {self._seen[id(value)][0]}"
        elif depth < _MAX_DEPTH:
            if not isinstance(value, tuple):
                self._seen[id(value)] = path, value  # kept alive, so that no other object gets its id
            self.texts[path] = value.__name__ if isinstance(value, _NAMED) else type(value).__name__
            for member_path, member in self._members(path, value):
                self._visit(member_path, member, depth + 1)

    def _members(self, path: str, value: Any) -> Members:
        if type(value) is dict:
            for place, (key, entry) in enumerate(list(value.items())):
                if not isinstance(key, Number | str):
                    yield f"{path}.keys[{place}]", key
                yield f"{path}[{key if isinstance(key, Number | str) else place}]", entry
        elif type(value) in (list, tuple, set, frozenset) or isinstance(value, np.ndarray):
            entries = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
            for place, entry in enumerate(entries):
                yield f"{path}[{place}]", entry
        elif isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self.namespaces.append(vars(value))
                yield from _attributes(path, value)
        elif isinstance(value, type):
            for cls in reversed(value.__mro__):
                if self._is_users(cls.__module__):
                    yield from _attributes(path, cls)
        elif isinstance(value, FunctionType):
            yield from self._of_function(path, value)
        else:
            yield from self._of_object(path, value)

    def _of_function(self, path: str, function: FunctionType) -> Members:
        yield f"{path}(attributes)", vars(function)  # among them the function that a decorator wrapped
        if not self._is_users(function.__globals__.get("__name__")):
            return
        self.namespaces.append(function.__globals__)
        yield f"{path}(code)", _code_text(function.__code__)
        yield f"{path}(defaults)", (function.__defaults__, function.__kwdefaults__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                yield f"{name} in {path}", cell.cell_contents
        for name in sorted(_names_in(function.__code__)):
            if name in function.__globals__ and not name.startswith("__"):
                yield f"{name} in {path}", function.__globals__[name]
            elif is_users(sys.modules.get(name)):  # it is imported inside the function
                yield name, sys.modules[name]
        for code in _nested(function.__code__):
            for constant in code.co_consts:
                if isinstance(constant, str) and constant.isidentifier() and constant in os.environ:
                    yield f"${constant}", os.environ[constant]

    def _of_object(self, path: str, value: Any) -> Members:
        if isinstance(value, MethodType | BuiltinMethodType):
            yield f"{path}(function)", getattr(value, "__func__", None)
            yield f"{path}(owner)", value.__self__
        elif isinstance(value, property | cached_property):
            yield f"{path}(getter)", value.fget if isinstance(value, property) else value.func
        elif inspect.getattr_static(value, "__wrapped__", None):
            yield f"{path}(wrapped)", value.__wrapped__
        elif self._is_users(type(value).__module__) and not isinstance(value, dict | list | tuple | set):
            yield f"type({path})", type(value)
            for name in (*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())):
                yield f"{path}.{name}", getattr(value, name, None)
        else:
            yield f"{path}(state)", _pickled_state(value)

    def _is_users(self, module: str | None) -> bool:
        if module is not None and module.startswith("bpexp."):
            return False
        if module in (self._home, "__main__") or module not in sys.modules:
            return True
        return is_users(sys.modules[module])


def _attributes(path: str, owner: Any) -> Members:
    for name, member in sorted(vars(owner).items()):
        if not name.startswith(("__", "_abc_")) or name in _SPECIAL_METHODS:
            yield f"{path}.{name}", member


def _pickled_state(value: Any) -> Any:
    """Return what pickle would keep of an object, without pickling it. An open file has nothing."""
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return None
    if isinstance(parts, str):
        return parts
    return [list(part) if isinstance(part, Iterator) else part for part in parts[1:]]


def _array_text(value: torch.Tensor | np.ndarray) -> str | None:
    """Return a digest of the numbers, or None for an array of objects."""
    if isinstance(value, torch.Tensor):
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            return type(value).__name__
        array = value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8).numpy()
    elif value.dtype.hasobject:
        return None if value.ndim else repr(value.item())
    else:
        array = value
    return f"{value.dtype} {list(value.shape)} {hashlib.sha256(array.tobytes()).hexdigest()}"


def _code_text(code: CodeType) -> str:
    """Return a function's source. If that is lost, or has been edited since it ran, return its bytecode."""
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    if code in _compiled(source):
        return _source_of(code, source)
    parts = []
    for inner in _nested(code):
        constants = [value for value in inner.co_consts if not isinstance(value, CodeType)]
        constants = [
            sorted(value, key=repr) if isinstance(value, frozenset) else value for value in constants
        ]
        parts.append((inner.co_code, inner.co_names, constants))
    return repr(parts)


@lru_cache(256)
def _source_of(code: CodeType, source: str) -> str:
    """The file's `source` is only a part of the cache's key."""
    return f"{inspect.getsource(code)} {sorted(_names_in(code))}"


@lru_cache(16)
def _compiled(source: str) -> frozenset[CodeType]:
    try:
        return frozenset(_nested(compile(source, "<plug-in>", "exec", dont_inherit=True)))
    except SyntaxError:
        return frozenset()


def _names_in(code: CodeType) -> set[str]:
    """Return the globals and attributes that the code names, whether or not Python inlines comprehensions."""
    return {name for inner in _nested(code) for name in inner.co_names}


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
