"""What a study keeps of its data: the info, and for two features some rows to draw boundaries among."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bpexp.data.dataset import Dataset
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError
from bpexp.study.files import Folder, read_json, write_json

T = TypeVar("T")
Points = tuple[np.ndarray, np.ndarray]  # some rows, and their targets

_MAX_POINTS = 2000


def save_info(folder: Folder, data: Dataset) -> None:
    """Write a data set's record. Whatever else the record held, such as a flaw, stays."""
    try:
        record = read_record(folder, data.info.fingerprint, dict)
    except InputError:
        record = {}
    record |= {"card": data.info.to_json(), "points": None}
    if data.x.shape[1] == 2:
        rows = np.linspace(0, data.rows - 1, min(data.rows, _MAX_POINTS)).astype(int)
        rows = rows[~np.isnan(data.x[rows]).any(axis=1)]
        record["points"] = {"x": data.x[rows].tolist(), "y": data.y[rows].tolist()}
    write_json(folder.info(data.info.fingerprint), record)


def load_info(folder: Folder, fingerprint: str) -> tuple[DatasetInfo, Points | None]:
    def parse(record: dict[str, Any]) -> tuple[DatasetInfo, Points | None]:
        info = DatasetInfo.from_json(record["card"])
        if record["points"] is None:
            return info, None
        return info, (np.array(record["points"]["x"]), np.array(record["points"]["y"]))

    return read_record(folder, fingerprint, parse)


def read_record(folder: Folder, fingerprint: str, parse: Callable[[Any], T]) -> T:
    return read_json(folder.info(fingerprint), parse, "Repeat the sweep: it writes this file anew.")
