"""A stack's state and history, as one safetensors file. The last one holds its runs' kept weights."""

import json
from pathlib import Path

import google_crc32c
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bpexp.study.files import checksummed, damaged, replace_file, verified
from bpexp.training.records import History, Plan, Series, State

REMEDY = "Delete it and repeat the sweep, which then trains its runs again."


def save_checkpoint(path: Path, plan: Plan, state: State, history: History, durable: bool = False) -> None:
    arrays = dict(state.arrays)
    for tag, series in history.items():
        arrays |= {f"epochs/{tag}": series.epochs, f"values/{tag}": series.values}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    about = {
        "runs": _ids(plan),
        "epoch": state.epoch,
        "failures": list(state.failures.items()),
        "step": state.step,
        "crc32c": {name: _checksum(array) for name, array in arrays.items()},
    }
    metadata = {"bpexp": json.dumps(checksummed(about))}
    replace_file(path, save(arrays, metadata), durable)


def load_checkpoint(
    path: Path, only: tuple[str, ...] = ("",), plan: Plan | None = None, curves: bool = True
) -> tuple[State, History]:
    """Read and verify the arrays whose names start with one of `only`, and that they are those of `plan`."""
    try:
        with safe_open(path, "numpy") as file:
            about = verified(json.loads(file.metadata()["bpexp"]))
            names = [name for name in about["crc32c"] if name.startswith(only)]
            if not curves:
                names = [name for name in names if "/" not in name]
            arrays = {name: file.get_tensor(name) for name in names}
        for name, array in arrays.items():
            if _checksum(array) != about["crc32c"][name]:
                raise ValueError(f"{name} fails its checksum")
        if plan and about["runs"] != _ids(plan):
            raise ValueError("it holds other runs")
        epoch = about["epoch"]
        failures = dict(about["failures"])
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path, error, REMEDY) from None
    tags = [name.removeprefix("epochs/") for name in arrays if name.startswith("epochs/")]
    history = {tag: Series(arrays.pop(f"epochs/{tag}"), arrays.pop(f"values/{tag}")) for tag in tags}
    return State(epoch, arrays, failures, about.get("step", 0)), history


def _ids(plan: Plan) -> list[str]:
    return [run.id for run in plan.runs]


def _checksum(array: np.ndarray) -> int:
    return google_crc32c.value(array.tobytes())
