"""What a study keeps of its data: the info, and for two features some rows to draw boundaries among."""

from contextlib import suppress
from typing import Any

import numpy as np

from bpexp.data.dataset import Dataset
from bpexp.data.flaws import Flaw, flaw
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError
from bpexp.study.files import Folder, read_json, write_json

_MAX_POINTS = 2000
_REMEDY = "Repeat the sweep: it writes this file anew."


def save_info(folder: Folder, data: Dataset) -> None:
    stored: dict[str, Any] = {"card": data.info.to_json(), "points": None}
    if data.x.shape[1] == 2:
        rows = np.linspace(0, data.rows - 1, min(data.rows, _MAX_POINTS)).astype(int)
        rows = rows[~np.isnan(data.x[rows]).any(1)]
        stored["points"] = {"x": data.x[rows].tolist(), "y": data.y[rows].tolist()}
    with suppress(InputError):
        if earlier := load_flaw(folder, data.info.fingerprint):  # the new info no longer shows it
            stored["flaw"] = earlier.name
    write_json(folder.info(data.info.fingerprint), stored)
    for fingerprint, found in data.flawed.items():
        with suppress(InputError):  # the study needn't hold that data
            path = folder.info(fingerprint)
            write_json(path, read_json(path, dict, _REMEDY) | {"flaw": found.name})


def load_info(folder: Folder, fingerprint: str) -> tuple[DatasetInfo, tuple[np.ndarray, np.ndarray] | None]:
    def parse(stored: dict[str, Any]) -> tuple[DatasetInfo, tuple[np.ndarray, np.ndarray] | None]:
        points = stored["points"]
        return DatasetInfo.from_json(stored["card"]), points and (
            np.array(points["x"]),
            np.array(points["y"]),
        )

    return read_json(folder.info(fingerprint), parse, _REMEDY)


def load_flaw(folder: Folder, fingerprint: str) -> Flaw | None:
    """What is wrong with this data's runs, if they are stored in format 1."""

    def parse(stored: dict[str, Any]) -> Flaw | None:
        return Flaw[stored["flaw"]] if "flaw" in stored else flaw(DatasetInfo.from_json(stored["card"]))

    return read_json(folder.info(fingerprint), parse, _REMEDY)
