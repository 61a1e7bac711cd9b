"""One TensorBoard run for each run, kept up to date while it trains."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from bpexp.config.run_config import Run
from bpexp.data.info import DatasetInfo
from bpexp.errors import InputError
from bpexp.study import hparams
from bpexp.study.datasets import load_info
from bpexp.study.files import Folder
from bpexp.study.names import column_keys
from bpexp.study.run_folders import EVENT_FILES, RunFolders, append_to
from bpexp.study.tfrecords import framed, record, scalar_records
from bpexp.training.records import History, Plan, Result

Piece = Iterable[bytes | memoryview]
"""Some records for each run of a stack."""


class EventLog:
    """A stack's first `append` replaces its runs' events, and must hold all of their history so far.

    So no file is ever continued after a torn record, and no step is there twice.
    """

    def __init__(
        self,
        folder: Folder,
        swept: Sequence[str],
        runs: Sequence[Run],
        earlier: Sequence[Run],
        extras: Iterable[str],
    ) -> None:
        """Prepare to log `runs`, which are all of the study's, finished or to come.

        Only the `earlier` ones may have folders. `extras` are the columns of the metrics that were asked for.
        """
        configs = {run.config.digest: run.config for run in (*earlier, *reversed(runs))}
        all_rows = hparams.with_same_keys([hparams.settings(config) for config in configs.values()])
        known = dict(zip(configs, all_rows, strict=True))
        rows = {run.config.digest: known[run.config.digest] for run in runs}
        settings = list(rows.values())
        shown = sorted(column_keys(settings), key=lambda key: key not in swept)
        if any(run.seed != runs[0].seed for run in runs):
            shown.append("seed")
        infos = list(_infos(folder, {configs[digest].data_id for digest in rows}))
        metrics = hparams.metrics_of(infos, extras)
        columns = hparams.summary(hparams.EXPERIMENT, hparams.experiment(settings, shown, metrics))
        self._folders = RunFolders(folder.path / "tensorboard", rows, record(Event(summary=columns)))
        self._ids = {run.id for run in runs}
        self.logged = self._folders.tidy(earlier, known, self._ids)
        """The ids of the earlier runs that still have a folder."""
        self._starts = hparams.SessionStarts(rows)
        self._files: dict[int, list[str]] = {}

    def append(
        self,
        plan: Plan,
        history: History,
        last_epochs: np.ndarray | None,
        results: list[Result] | None = None,
    ) -> None:
        """Log `history` up to each run's last epoch. No file stays open: a sweep may have thousands."""
        if not self._ids.issuperset(run.id for run in plan.runs):
            return  # a search's scouts
        now = time.time()
        pieces: list[Piece] = []
        if plan.number not in self._files:
            name = os.sep + EVENT_FILES.replace("*", str(time.time_ns()))
            self._files[plan.number] = [self._folders.fresh(run) + name for run in plan.runs]
            pieces += self._openings(plan.runs, now)
        if last_epochs is not None:
            pieces += _scalars(history, last_epochs, now)
            pieces += _histograms(history, last_epochs, now)
        if results:
            pieces += _endings(results, now)
        for path, records in zip(self._files[plan.number], zip(*pieces, strict=True), strict=False):
            append_to(path, b"".join(records))
        if results:
            del self._files[plan.number]

    def _openings(self, runs: Sequence[Run], now: float) -> Iterator[Piece]:
        opening = record(Event(wall_time=now, file_version="brain.Event:2"))
        # START makes a TensorBoard that has read an earlier file of the run forget it.
        opening += record(Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)))
        yield [opening] * len(runs)
        head = Event(wall_time=now).SerializeToString()
        yield (framed(head + self._starts.event(run)) for run in runs)


def _infos(folder: Folder, fingerprints: Iterable[str]) -> Iterator[DatasetInfo]:
    for fingerprint in fingerprints:
        with suppress(InputError):  # an earlier sweep's damaged info is no reason to stop this one
            yield load_info(folder, fingerprint)[0]


def _scalars(history: History, last_epochs: np.ndarray, now: float) -> Iterator[Piece]:
    together = defaultdict(list)  # tags with the same epochs share their events
    for tag, series in history.items():
        if series.values.ndim == 2:
            together[series.epochs.tobytes()].append(tag)
    for tags in together.values():
        epochs = history[tags[0]].epochs
        counts = np.searchsorted(epochs, last_epochs, side="right")
        for block in scalar_records({tag: history[tag].values for tag in tags}, epochs, now):
            yield _first(block, counts)
            counts = counts - block.shape[1]


def _first(block: np.ndarray, counts: np.ndarray) -> Piece:
    """Take each run's first few records, without copying."""
    runs, records, size = block.shape
    starts = np.arange(runs) * records * size
    stops = starts + counts.clip(0, records) * size
    memory = block.reshape(-1).data
    return (memory[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))


def _endings(results: Sequence[Result], now: float) -> Iterator[Piece]:
    """Yield each run's final scores, and then its status."""
    places = defaultdict(list)  # of the runs that have the same metrics
    for place, result in enumerate(results):
        places[tuple(result.metrics)].append(place)
    places.pop((), None)
    finals: dict[int, bytes | memoryview] = dict.fromkeys(range(len(results)), b"")
    for names, group in places.items():
        values = np.array([[*results[place].metrics.values()] for place in group], float)
        metrics = {hparams.FINAL + name: values[:, i, None] for i, name in enumerate(names)}
        (block,) = scalar_records(metrics, np.zeros(1, int), now)
        finals.update(zip(group, _first(block, np.ones(len(group), int)), strict=True))
    yield finals.values()
    end = cache(lambda status: record(Event(wall_time=now, summary=hparams.session_end(status))))
    yield [end(result.status) for result in results]


def _histograms(history: History, last_epochs: np.ndarray, now: float) -> Iterator[Piece]:
    for tag, series in history.items():
        if series.values.ndim != 3 or "/" not in tag:
            continue  # a tensor under a bare name is a metric's, which is only stored
        piece = []
        for values, last_epoch in zip(series.values, last_epochs, strict=True):
            records = [
                record(Event(wall_time=now, step=epoch, summary=_histogram(tag, row)))
                for epoch, row in zip(series.epochs.tolist(), values, strict=True)
                if epoch <= last_epoch
            ]
            piece.append(b"".join(records))
        yield piece


def _histogram(tag: str, row: np.ndarray) -> Summary:
    low, high = row[:2]
    counts = row[2:]
    limits = np.linspace(low, high, len(counts) + 1)[1:]
    histogram = HistogramProto(min=low, max=high, num=counts.sum(), bucket_limit=limits, bucket=counts)
    return Summary(value=[Summary.Value(tag=tag, histo=histogram)])
