"""The folders under tensorboard/, one for each run. Whatever else a user puts there is left alone."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bpexp.config.run_config import Run
from bpexp.study.files import patiently, remove_file
from bpexp.study.hparams import Settings
from bpexp.study.names import RUN_NAME, could_label, labels

EVENT_FILES = "events.out.tfevents.*.bpexp"
# One run's folder holds the HParams columns: anywhere else they would make a run of their own. TensorBoard
# reads a folder's files in the order of their names, and goes on watching only the last.
COLUMNS_FILE = EVENT_FILES.replace("*", "0")

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class RunFolders:
    """Paths are plain strings here: a `Path` costs as much as the system call that it is for."""

    def __init__(self, root: Path, rows: Mapping[str, Settings], columns: bytes) -> None:
        """Take each config's settings by its digest, and the content of the `COLUMNS_FILE`."""
        root.mkdir(exist_ok=True)
        self._root = root
        self._prefix = f"{root}{os.sep}"
        self._labels = dict(zip(rows, labels(list(rows.values())), strict=True))
        self._columns = columns  # until there is a folder to write them to

    def tidy(self, earlier: Sequence[Run], rows: Mapping[str, Settings], kept: Collection[str]) -> set[str]:
        """Rename the folders of the `earlier` runs whose ids are `kept`, and remove those of the others.

        Returns the ids that have a folder. A new name makes a running TensorBoard read the new columns.
        """
        found = defaultdict(list)
        with os.scandir(self._root) as entries:
            for entry in entries:
                match = RUN_NAME.fullmatch(entry.name)
                if match and entry.is_dir(follow_symlinks=False):
                    found[match["id"]].append(match)
        names = {}
        for run in earlier:
            matches = found.get(run.id, ())
            name = self._name(run) if run.id in kept else None
            if name and any(match[0] == name for match in matches):
                names[run.id] = name
                continue
            settings = rows[run.config.digest]
            ours = [self._root / match[0] for match in matches if could_label(match["label"], settings)]
            if ours and name:
                patiently(partial(min(ours).rename, self._root / name))
                names[run.id] = name
            elif ours:
                _remove(min(ours))
        if folders := sorted(names.values()):
            holders = (name for name in folders if os.path.lexists(f"{self._prefix}{name}/{COLUMNS_FILE}"))
            self._place_columns(self._root / next(holders, folders[0]))
        return set(names)

    def fresh(self, run: Run) -> str:
        """Return the run's folder, emptied of events."""
        path = self._prefix + self._name(run)
        try:
            os.mkdir(path)  # noqa: PTH102
        except FileExistsError:
            for file in Path(path).glob(EVENT_FILES):
                if file.name != COLUMNS_FILE:
                    # Were it deleted, TensorBoard's Python loader would never move on.
                    patiently(partial(os.truncate, file, 0))
        if self._columns:
            self._place_columns(Path(path))
        return path

    def _name(self, run: Run) -> str:
        return f"{self._labels[run.config.digest]},seed={run.seed},{run.id}"

    def _place_columns(self, folder: Path) -> None:
        path = folder / COLUMNS_FILE
        if not path.exists() or path.read_bytes() != self._columns:
            remove_file(path)  # the fast loader has it open, and would read on from mid-record
            path.write_bytes(self._columns)
        self._columns = b""


def append_to(path: str, content: bytes) -> None:
    """Append to a file in three system calls, where `open` makes seven."""
    file = patiently(lambda: os.open(path, _APPEND, 0o666))
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)


def _remove(folder: Path) -> None:
    """Remove the folder of a run that is no row of runs.csv. Resuming writes its events anew."""
    for path in folder.glob(EVENT_FILES):
        remove_file(path)
    with suppress(OSError):  # a user's own files keep it
        folder.rmdir()
