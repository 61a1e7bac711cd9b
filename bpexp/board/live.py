"""A study's views, kept up to date while a sweep writes to it."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from bpexp.board.logs import Logs
from bpexp.board.views import TITLES, View, make_views
from bpexp.errors import InputError
from bpexp.study.reader import StoredStudy

_RELOAD_SECONDS = 2


class LiveStudy:
    """The folder needn't exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version = 0  # counts the changes
        self._logs = Logs(path / "tensorboard")
        self._views = dict.fromkeys(TITLES, View())
        self._lock = threading.Lock()
        self._next_reload = 0.0

    def view(self, address: str) -> View:
        """Reloading waits for a request, so a board that nobody looks at costs nothing."""
        with self._lock:
            start = time.monotonic()
            if start >= self._next_reload:
                if self._logs.reload():
                    self._views = make_views(self._logs.runs, self._logs.columns, self._growing_runs())
                    self.version += 1
                now = time.monotonic()
                self._next_reload = now + max(_RELOAD_SECONDS, 5 * (now - start))  # spare the sweep's cores
            return self._views[address]

    def _growing_runs(self) -> set[str]:
        """Return the ids of the runs of epochs=auto, also those of a round that has just been replaced."""
        ids: set[str] = set()
        with suppress(InputError):  # a damaged record costs no more than stable names
            for sweep in StoredStudy(self.path).sweeps.values():
                if sweep.search and sweep.search["budgets"]:
                    ids.update(sweep.run_ids, sweep.trials)
        return ids
