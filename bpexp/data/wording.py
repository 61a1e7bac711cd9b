"""Counts and lists for notes and messages."""

from collections.abc import Sequence

_LONGEST = 60


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[object], limit: int = 8) -> str:
    """List the first few items, on one line."""
    shown = ", ".join(brief(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def brief(item: object) -> str:
    """Make a user's text printable and short."""
    text = str(item)
    shown = printable(text[:_LONGEST])
    return shown if len(text) <= _LONGEST else f"{shown}..."


def printable(text: str) -> str:
    """Blank out control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
