"""Runs' names in TensorBoard, such as depth=2,loss=cross_entropy,lr=0.1,seed=0,r1a2b3c4d5e6f."""

import re
from collections.abc import Mapping, Sequence

from bpexp.study.hparams import Settings, is_set

RUN_NAME = re.compile(r"(?P<label>.*),seed=\d+,(?P<id>r[0-9a-f]{12})")

_ALWAYS = ("depth", "loss", "lr")
# These may merely follow from other keys.
_FOLLOWERS = ("output", "lr", "batch_size", "last_batch", "epochs", "data_id", "plugins")
_SHORT = {"weight_decay": "wd", "batch_size": "batch"}
_MOST_BYTES = 64  # Windows allows a path 260 characters; with this, about 145 of them are inside the study


def telling_keys(rows: Sequence[Mapping[str, object]], always: Sequence[str] = _ALWAYS) -> list[str]:
    """Return the keys that tell these settings apart, less those that follow from others, as `hidden` may."""
    keys = list(always)
    groups = [0] * len(rows)  # rows that the keys so far can't tell apart have one number
    for key in sorted(rows[0], key=lambda key: (key != "model", key in _FOLLOWERS)):
        numbers: dict[tuple[int, object], int] = {}
        finer = []
        for group, row in zip(groups, rows, strict=True):
            finer.append(numbers.setdefault((group, row[key]), len(numbers)))
        if len(numbers) > max(groups) + 1:
            keys.append(key)
        groups = finer
    return [key for key in rows[0] if key in keys]


def column_keys(rows: Sequence[Settings]) -> list[str]:
    """Return the keys for the HParams tab, which would open on five columns even if they are constant."""
    telling = telling_keys(rows, always=())
    if len({row["lr"] for row in rows}) > 1:
        telling.append("lr")
    return [key for key in rows[0] if key in (telling or _ALWAYS)]


def labels(rows: Sequence[Settings]) -> list[str]:
    """Name each setting in text that is short, valid as a folder's name anywhere, and free of markup."""
    keys = telling_keys(rows)
    texts = [",".join(f"{key}={_plain(row[key])}" for key in keys) for row in rows]
    if any(len(text.encode()) > _MOST_BYTES for text in texts):
        keys = telling_keys(rows, always=()) or list(_ALWAYS)
        texts = [brief_label(row, keys) for row in rows]
    return [_cut(text) for text in texts]


def brief_label(row: Settings, keys: Sequence[str]) -> str:
    """Name a setting in few letters: depth=2,relu,lr=0.1."""
    return ",".join(_brief(key, row[key]) for key in keys)


def could_label(label: str, row: Settings) -> bool:
    """Tell whether these settings get this label in some study. Its end may have been cut off."""
    *parts, last = label.split(",")
    words = {*row, *_SHORT.values(), *map(_plain, row.values())}
    return all(part.partition("=")[0] in words for part in parts) and any(
        word.startswith(last.partition("=")[0]) for word in words
    )


def _brief(key: str, value: float | str) -> str:
    """A word such as relu speaks for itself, and goes without its key."""
    text = _plain(value)
    is_word = text[0].isalpha() and text not in ("none", "auto", "True", "False")
    if is_word and not key.startswith("data."):
        return text
    return f"{_SHORT.get(key, key)}={text.removesuffix('.0')}"


def _cut(label: str) -> str:
    """Shorten a label by whole parts, since a number that is cut short is another number."""
    while len(label.encode()) > _MOST_BYTES and "," in label:
        label = label.rpartition(",")[0]
    return label.encode()[:_MOST_BYTES].decode(errors="ignore")


def _plain(value: float | str) -> str:
    if not is_set(value):
        return "none"
    text = re.sub(r"[^\w.+-]+", "_", str(value)).strip("_")
    return text[-24:] or "none"  # the end of a path says the most
