"""What it takes to open a study that bpexp 0.1 stored, in format 1.

Its stacks kept their weights alone, so no run goes on from them. And some of its runs are flawed: they met
a fault that has since been fixed. Most flaws show in what is stored. The others show only in the data's
rows, so they are found, and recorded, when a sweep next loads that data.
"""

import re
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from itertools import chain

import numpy as np

from bpexp.config.run_config import RunConfig
from bpexp.data.building import fingerprint
from bpexp.data.dataset import Dataset
from bpexp.data.ids import ID_NAME, JOINED_ID_NAME
from bpexp.data.info import DatasetInfo
from bpexp.data.options import DataOptions
from bpexp.data.sampling import Sampling, Structure
from bpexp.errors import InputError
from bpexp.study.datasets import read_record
from bpexp.study.files import Folder, write_json
from bpexp.training.records import Plan

_JSON_FRAGMENT = r'\{".*|"?[^{]*: ?[^{]*\}'  # an object's first or last pair


class Flaw(StrEnum):
    """Why a run can't be trusted, as a sentence."""

    SCALING = "It trained on inputs that were scaled wrongly."
    ID = "An id column was among its inputs, and may have given the target away."
    COPIES = "Copies of its training rows were among its validation or test rows."
    JSON = "Its JSON file was read as CSV."
    LAST_BATCH = (
        "Each epoch ended with a full step on under half a batch, which can undo much of its training."
    )
    UNDERFLOW = "Its plug-in loss may have diverged only because an output was rounded to 0 or 1."


def spoils_predictions(flaw: str | None) -> bool:
    """Tell whether the stored network must not predict. Under any other flaw only its scores mislead."""
    return flaw in (Flaw.SCALING, Flaw.JSON)


class Format1Stacks:
    """Those of a study's stacks that are stored in format 1."""

    def __init__(self, folder: Folder) -> None:
        self.numbers: set[int] = set()
        self._folder = folder
        self._data: dict[str, tuple[Flaw | None, int]] = {}

    def __contains__(self, plan: Plan) -> bool:
        return plan.number in self.numbers

    def flaw(self, plan: Plan, config: RunConfig, diverged: bool) -> Flaw | None:
        """Return the gravest flaw of one of a stack's runs."""
        if plan not in self:
            return None
        data_flaw, training_rows = self._about(config.data_id)
        if data_flaw:
            return data_flaw
        if diverged and any(kind == "loss" for kind, *_ in config.plugins):
            return Flaw.UNDERFLOW
        batch = config.batch_rows(training_rows)
        if training_rows and 0 < training_rows % batch < batch / 2:
            return Flaw.LAST_BATCH
        return None

    def may_resume(self, plan: Plan) -> bool:
        """Tell whether a stack's checkpoint is sure to hold no flaw."""
        return not any(self.flaw(plan, run.config, diverged=True) for run in plan.runs)

    def record_flaws(self, data: Dataset) -> None:
        """Store what was wrong with this data in 0.1, before a newer description of it hides that."""
        if not self.numbers:
            return
        flaws = flaws_in_rows(data)
        known, _ = self._about(data.info.fingerprint)
        if known:
            flaws[data.info.fingerprint] = known
        for data_id, flaw in flaws.items():
            with suppress(InputError):  # the study needn't hold that data
                record = read_record(self._folder, data_id, dict)
                write_json(self._folder.info(data_id), record | {"flaw": flaw.name})
        self._data.clear()

    def _about(self, data_id: str) -> tuple[Flaw | None, int]:
        """Return a data set's flaw, and its number of training rows."""
        if data_id not in self._data:
            try:
                self._data[data_id] = read_record(self._folder, data_id, _parse)
            except InputError:  # whatever needs the description itself says that it is damaged
                return None, 0
        return self._data[data_id]


def _parse(record: dict) -> tuple[Flaw | None, int]:
    info = DatasetInfo.from_json(record["card"])
    flaw = Flaw[record["flaw"]] if "flaw" in record else flaw_in_info(info)
    return flaw, info.sizes[0]


def flaw_in_info(info: DatasetInfo) -> Flaw | None:
    """Find what a stored description shows to be wrong with all runs on its data."""
    if info.version > 1:
        return None
    if info.name in ("xor", "parity"):
        return Flaw.SCALING
    layout = info.layout
    texts = chain(layout.columns, map(str, info.classes), *layout.categories.values())
    if any(re.fullmatch(_JSON_FRAGMENT, text) for text in texts):
        return Flaw.JSON
    # A column under a plainer id name was an input only if the user asked for it.
    numeric = [name for name in layout.inputs if name not in layout.categories]
    if any(re.search(JOINED_ID_NAME, name) and not re.search(ID_NAME, name) for name in numeric):
        return Flaw.ID
    return None


def flaws_in_rows(data: Dataset) -> dict[str, Flaw]:
    """Find what 0.1 got wrong about these rows, by the fingerprint that it gave them."""
    raw = data.unmended
    if raw is None:
        return {}
    flaw = Flaw.COPIES
    if raw.narrow_x is not None:
        # It rounded the mean to the data's own type, and took only NumPy's arrays for images.
        flaw = Flaw.SCALING
        raw = replace(raw, x=np.ascontiguousarray(raw.narrow_x), white=None)
    try:
        sampling = Sampling(raw.target.y, Structure(test_rows=raw.structure.test_rows), DataOptions())
    except InputError:  # it refused the data
        return {}
    return {fingerprint(raw, sampling, {}): flaw}
