"""One TensorBoard run for each run, kept up to date while it trains."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from bpexp.config.recipe import Run
from bpexp.study import hparams
from bpexp.study.records import History, Plan, Result
from bpexp.study.tfrecords import record, scalar_records

_OURS = re.compile(r"events\.out\.tfevents\.\d+\.bpexp")
_ALWAYS_NAMED = ("depth", "loss", "lr")


class EventLog:
    """A stack's first `append` replaces its runs' files, and must hold all of their history so far.

    So no file is ever continued after a torn record, and no step is there twice.
    """

    def __init__(self, root: Path, swept: Sequence[str]) -> None:
        root.mkdir(exist_ok=True)
        self._root = root
        self._keys = [key for key in dict.fromkeys((*_ALWAYS_NAMED, *swept)) if key != "seed"]
        self._folders = {name.rpartition(",")[2]: name for name in os.listdir(root)}  # noqa: PTH208
        self._files: dict[int, list[Path]] = {}

    def append(
        self,
        plan: Plan,
        history: History,
        last_epochs: np.ndarray | None,
        results: list[Result] | None = None,
    ) -> None:
        """Log `history` up to each run's last epoch. No file stays open: a sweep may have thousands."""
        now = time.time()
        chunks: list[list[bytes]] = [[] for _ in plan.runs]
        if plan.number not in self._files:
            self._files[plan.number] = [self._new_file(run) for run in plan.runs]
            opening = record(Event(wall_time=now, file_version="brain.Event:2"))
            # START makes a TensorBoard that has read an earlier file of the run forget it.
            opening += record(Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)))
            for run, chunk in zip(plan.runs, chunks, strict=True):
                chunk += opening, record(Event(wall_time=now, summary=hparams.session_start(run)))
        if last_epochs is not None:
            _add_scalars(chunks, history, last_epochs, now)
            _add_histograms(chunks, history, last_epochs, now)
        for result, chunk in zip(results or (), chunks, strict=False):
            chunk.append(record(Event(wall_time=now, summary=hparams.session_end(result))))
        for path, chunk in zip(self._files[plan.number], chunks, strict=True):
            with path.open("ab") as file:
                file.write(b"".join(chunk))
        if results:
            del self._files[plan.number]

    def _new_file(self, run: Run) -> Path:
        if run.id in self._folders:
            for old in (self._root / self._folders[run.id]).iterdir():
                if _OURS.fullmatch(old.name):
                    old.unlink()
        else:
            self._folders[run.id] = self._name(run)
            (self._root / self._folders[run.id]).mkdir()
        return self._root / self._folders[run.id] / f"events.out.tfevents.{time.time_ns()}.bpexp"

    def _name(self, run: Run) -> str:
        """Such as depth=2,loss=cross_entropy,lr=0.1,seed=0,r1a2b3c4d5e6f: short, and valid on any system."""
        columns = run.recipe.columns
        values = {
            key: re.sub(r"[^\w.+-]+", "_", str(columns[key])).strip("_")
            for key in self._keys
            if columns.get(key) is not None
        }
        settings = ",".join(f"{key}={value[-24:]}" for key, value in values.items())
        return f"{settings.encode()[:160].decode(errors='ignore')},seed={run.seed},{run.id}"


def _add_scalars(chunks: list[list[bytes]], history: History, last_epochs: np.ndarray, now: float) -> None:
    together = defaultdict(list)  # tags with the same epochs share their events
    for tag, series in history.items():
        if series.values.ndim == 2:
            together[series.epochs.tobytes()].append(tag)
    for tags in together.values():
        epochs = history[tags[0]].epochs
        counts = np.searchsorted(epochs, last_epochs, side="right")
        for block in scalar_records(
            tags, epochs, np.stack([history[tag].values for tag in tags], axis=2), now
        ):
            for chunk, records, count in zip(chunks, block, counts.tolist(), strict=True):
                chunk.append(records[:count].tobytes())
            counts = np.maximum(counts - block.shape[1], 0)


def _add_histograms(chunks: list[list[bytes]], history: History, last_epochs: np.ndarray, now: float) -> None:
    for tag, series in history.items():
        if series.values.ndim == 3:
            for chunk, values, last in zip(chunks, series.values, last_epochs, strict=True):
                chunk += [
                    record(Event(wall_time=now, step=epoch, summary=_histogram(tag, row)))
                    for epoch, row in zip(series.epochs.tolist(), values, strict=True)
                    if epoch <= last
                ]


def _histogram(tag: str, row: np.ndarray) -> Summary:
    low, high, counts = row[0], row[1], row[2:]
    limits = np.linspace(low, high, len(counts) + 1)[1:]
    histogram = HistogramProto(min=low, max=high, num=counts.sum(), bucket_limit=limits, bucket=counts)
    return Summary(value=[Summary.Value(tag=tag, histo=histogram)])
