"""Why a run that was stored in format 1 can't be trusted: it met a fault that has since been fixed."""

from contextlib import suppress

from bpexp.config.run_config import RunConfig
from bpexp.data.flaws import Flaw
from bpexp.errors import InputError
from bpexp.study.datasets import load_flaw, load_info
from bpexp.study.files import Folder

LAST_BATCH = "Each epoch ended with a full step on under half a batch, which can undo much of its training."
UNDERFLOW = "Its plug-in loss may have diverged only because an output was rounded to 0 or 1."


class Flaws:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._data: dict[str, tuple[Flaw | None, int]] = {}

    def of(self, config: RunConfig, diverged: bool) -> str | None:
        """The gravest reason, as a sentence."""
        flaw, rows = self._about(config.data_id)
        if flaw:
            return flaw
        if diverged and any(kind == "loss" for kind, *_ in config.plugins):
            return UNDERFLOW
        batch = config.batch_rows(rows)
        return LAST_BATCH if rows and 0 < rows % batch < batch / 2 else None

    def reload(self) -> None:
        self._data.clear()

    def _about(self, fingerprint: str) -> tuple[Flaw | None, int]:
        """A data set's flaw and training rows."""
        if fingerprint not in self._data:
            self._data[fingerprint] = None, 0
            with suppress(InputError):  # whatever needs the info itself says that it is damaged
                rows = load_info(self._folder, fingerprint)[0].sizes[0]
                self._data[fingerprint] = load_flaw(self._folder, fingerprint), rows
        return self._data[fingerprint]


def spoils_predictions(flaw: str | None) -> bool:
    return isinstance(flaw, Flaw) and flaw.spoils_predictions
