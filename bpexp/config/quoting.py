"""Quotes: those that a shell needs, and those that Hydra's grammar needs."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from bpexp.config.schema import is_plugin_key

_PATHS = ("out", "data.path", "data.test_path", "plugins")
_FOR_HYDRA = re.compile(r"""\[?['"]|(choice|range|glob|sort|shuffle)\(|.*\$\{|null$""")
_LITERAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?|true|false|null", re.IGNORECASE | re.ASCII)

_PLAIN = re.compile(r"[\w+=:./-]+(,[\w+=:./-]+)*")
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r"""["“”„$`!]|\\\\|\\$""")
_STOP_PARSING = "--%"  # PowerShell reads what follows it as cmd.exe would


def command_line(arguments: Iterable[str], windows: bool = os.name == "nt") -> str:
    """Join arguments into a command that means the same in sh, cmd.exe and PowerShell.

    Double quotes do that for nearly any text. The rest is quoted for this system's shells alone.
    """
    words = []
    for argument in arguments:
        if _PLAIN.fullmatch(argument):
            words.append(argument)
        elif not _SPECIAL_IN_DOUBLE_QUOTES.search(argument):
            words.append(f'"{argument}"')
        elif not windows:
            words.append(shlex.quote(argument))
        else:
            if _STOP_PARSING not in words:
                words.append(_STOP_PARSING)
            escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", argument).replace('"', '""')
            words.append(f'"{escaped}"')
    return " ".join(words)


def from_cmd_exe(arguments: Sequence[str]) -> list[str]:
    """Return the arguments that sh or PowerShell would have made of the same command.

    cmd.exe doesn't know single quotes: it passes them on, and splits at the spaces between them.
    """
    words = [word for word in arguments if word != _STOP_PARSING]
    joined = []
    while words:
        word = words.pop(0)
        opens = word.startswith("'") or word.partition("=")[2].startswith("'")
        if opens and word.count("'") == 1 and any(later.endswith("'") for later in words):
            word += " " + words.pop(0)
            while not word.endswith("'"):
                word += " " + words.pop(0)
        if len(word) > 1 and word[0] == word[-1] == "'":
            word = word[1:-1]
        joined.append(word)
    return joined


def protect(override: str) -> str:
    """Quote the value of an override whose key takes free text. Commas still sweep, and [a,b] is a list.

    The shell strips the quotes from `data.path="my data (1).csv"`, and Hydra's grammar would then reject the
    spaces, the brackets and any Chinese.
    """
    key, equals, value = override.partition("=")
    name = key.lstrip("+")
    if equals and is_plugin_key(key):
        return f"++{key}={_with_files_quoted(value)}"  # the schema can't know it
    if not equals or not (name in _PATHS or name.startswith("data.")) or _FOR_HYDRA.match(value):
        return override
    is_path = name in _PATHS
    is_list = value.startswith("[") and value.endswith("]")
    if is_list and value == "[]":
        return override
    items = (value[1:-1] if is_list else value).split(",")
    if name == "out" or "" in items or (is_path and os.path.lexists(value)):
        return f"{key}={quote(value)}"
    if len(items) > 1:
        items = [item.strip() for item in items]
    text = ",".join(item if _LITERAL.fullmatch(item) and not is_path else quote(item) for item in items)
    return f"{key}=[{text}]" if is_list else f"{key}={text}"


def _with_files_quoted(value: str) -> str:
    """Which of a plug-in's settings are paths isn't known yet, so this goes by the files that exist."""
    items = [value] if os.path.isfile(value) else value.split(",")  # noqa: PTH113  # Path raises on long text
    is_file = [os.path.isfile(item) and not _LITERAL.fullmatch(item) for item in items]  # noqa: PTH113
    return ",".join(map(quote, items)) if all(is_file) else value


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
