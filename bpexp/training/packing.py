"""A stack's tensors under the names and shapes that a study stores: each W with its b as a last column."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

_AFFINE = re.compile(r"(?:(?P<memory>\w+)\.)?(?P<name>[Wb])\.(?P<layer>\d+)")


def packed(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """ "W.0" and "b.0" become "weights.0", and "mean.W.0" and "mean.b.0" become "mean.0"."""
    stored = {}
    for name, array in arrays.items():
        if not (match := _AFFINE.fullmatch(name)):
            stored[name] = array.copy()
        elif match["name"] == "W":
            bias = arrays.get(f"{name[: match.start('name')]}b.{match['layer']}")
            stored[_stored_name(match)] = np.concatenate(
                [array, 0 * array[..., :1] if bias is None else bias], -1
            )
    return stored


def unpacked(stored: Mapping[str, np.ndarray], names: Iterable[str]) -> dict[str, np.ndarray]:
    columns = {"W": slice(-1), "b": slice(-1, None)}
    return {
        name: stored[_stored_name(match)][..., columns[match["name"]]]
        if (match := _AFFINE.fullmatch(name))
        else stored[name]
        for name in names
    }


def _stored_name(match: re.Match[str]) -> str:
    return f"{match['memory'] or 'weights'}.{match['layer']}"
