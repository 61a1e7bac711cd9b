"""The errors that a user can act on. The commands print them without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, file or argument is wrong, and nothing was written. The commands exit with status 2."""


class RunError(RuntimeError):
    """Work began and could not be finished. What was finished is kept. The commands exit with status 1."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that isn't among `known`, with the nearest one if it looks like a typo."""
    choices = list(known)
    near = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"unknown {what} {name!r}.{hint}\nChoose from: {', '.join(choices)}")
