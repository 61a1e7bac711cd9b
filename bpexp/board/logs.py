"""A study's event files, in memory.

TensorBoard's fast loader keeps every file open, and drops the runs beyond the open-file limit. Its other
loader takes minutes over a large study. This one reads only what bpexp writes, and holds no file.
"""

from array import array
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from bpexp.study import hparams
from bpexp.study.hparams import Settings
from bpexp.study.names import RUN_NAME
from bpexp.study.run_folders import EVENT_FILES
from bpexp.study.tfrecords import read_events

STEP, TIME, VALUE = range(3)  # the columns of a curve

Stamp = list[tuple[Path, int, int]]
"""A folder's files, with their sizes and times."""


@dataclass(frozen=True, eq=False)
class Log:
    """What TensorBoard calls a run: one of ours, a mean over seeds, or a layer."""

    scalars: dict[str, np.ndarray]  # each tag's curve, [points, 3]
    histograms: dict[str, list[tuple[int, float, np.ndarray]]] = field(default_factory=dict)
    settings: Settings = field(default_factory=dict)  # all but the seed
    seed: int = hparams.NO_NUMBER
    id: str = ""  # names its row in the HParams tab
    status: int = api_pb2.STATUS_UNKNOWN  # until it has ended

    @property
    def broke_down(self) -> bool:
        """Whether it diverged or failed."""
        return self.status == api_pb2.STATUS_FAILURE

    @cached_property
    def start_info(self) -> bytes:
        """Return the run's row of the HParams tab."""
        return hparams.start_info(self.id, self.settings | {"seed": self.seed})


class Logs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[str, tuple[Stamp, Log]] = {}
        self.columns = b""  # those of the HParams tab

    @property
    def runs(self) -> list[Log]:
        """The runs that have begun, in the order of their folders' names. A copied folder counts once."""
        by_id = {log.id: log for _, log in self._folders.values() if log.settings}
        return list(by_id.values())

    def reload(self) -> bool:
        """Read the runs whose files have changed, and say whether there were any."""
        folders = {}
        for folder in sorted(self._root.glob("*")):
            if not RUN_NAME.fullmatch(folder.name):
                continue
            with suppress(FileNotFoundError, PermissionError):  # a sweep is changing it, so wait for that
                stamp = _stamp(folder)
                known = self._folders.get(folder.name)
                folders[folder.name] = known if known and known[0] == stamp else (stamp, self._read(stamp))
        changed = folders != self._folders
        self._folders = folders
        return changed

    def _read(self, stamp: Stamp) -> Log:
        points: dict[str, array[float]] = defaultdict(lambda: array("d"))
        histograms = defaultdict(list)
        sessions: dict[str, HParamsPluginData] = defaultdict(HParamsPluginData)
        for path, _, _ in stamp:
            for event in read_events(path.read_bytes()):
                for value in event.summary.value:
                    kind = value.WhichOneof("value")
                    if kind == "simple_value":
                        points[value.tag].extend((event.step, event.wall_time, value.simple_value))
                    elif kind == "histo":
                        histograms[value.tag].append((event.step, event.wall_time, _buckets(value.histo)))
                    else:
                        sessions[value.tag].ParseFromString(value.metadata.plugin_data.content)
        if hparams.EXPERIMENT in sessions:
            self.columns = sessions[hparams.EXPERIMENT].SerializeToString()

        start = sessions[hparams.START].session_start_info
        settings = {}
        for key, stored in sorted(start.hparams.items()):
            settings[key] = hparams.as_logged_today(key, getattr(stored, stored.WhichOneof("kind")))
        seed = int(settings.pop("seed", hparams.NO_NUMBER))
        scalars = {tag: np.array(flat).reshape(-1, 3) for tag, flat in points.items()}
        status = sessions[hparams.END].session_end_info.status
        return Log(scalars, dict(histograms), settings, seed, start.group_name, status)


def _stamp(folder: Path) -> Stamp:
    stats = [(path, path.stat()) for path in sorted(folder.glob(EVENT_FILES))]
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def _buckets(histogram: HistogramProto) -> np.ndarray:
    """Return each bin's left edge, right edge and count, as [bins, 3]."""
    edges = [histogram.min, *histogram.bucket_limit]
    return np.column_stack([edges[:-1], edges[1:], histogram.bucket])
