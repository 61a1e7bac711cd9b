"""One view of a study, as a TensorBoard data provider."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from tensorboard.data import provider

from bpexp.board.live import LiveStudy
from bpexp.board.logs import STEP, TIME, Log
from bpexp.study import hparams

T = TypeVar("T")
ByRunAndTag = dict[str, dict[str, T]]


class ViewProvider(provider.DataProvider):
    """Each `query` holds TensorBoard's keywords: experiment_id, plugin_name and perhaps run_tag_filter."""

    def __init__(self, study: LiveStudy, address: str) -> None:
        self._study = study
        self._address = address

    @property
    def _logs(self) -> dict[str, Log]:
        return self._study.view(self._address).logs

    def experiment_metadata(self, ctx: object = None, **query: Any) -> provider.ExperimentMetadata:
        return provider.ExperimentMetadata(data_location=str(self._study.path))

    def list_runs(self, ctx: object = None, **query: Any) -> list[provider.Run]:
        return [provider.Run(name, name, start_time=None) for name in sorted(self._logs)]

    def list_plugins(self, ctx: object = None, **query: Any) -> list[str]:
        plugins = ["scalars"]
        if any(log.settings for log in self._logs.values()):
            plugins.append("hparams")
        if any(log.histograms for log in self._logs.values()):
            plugins.append("histograms")
        return plugins

    def list_scalars(self, ctx: object = None, **query: Any) -> ByRunAndTag[provider.ScalarTimeSeries]:
        return self._select(lambda points: provider.ScalarTimeSeries(**_about(points)), **query)

    def read_scalars(
        self, ctx: object = None, *, downsample: int, **query: Any
    ) -> ByRunAndTag[list[provider.ScalarDatum]]:
        def read(points: np.ndarray) -> list[provider.ScalarDatum]:
            return [_scalar(*point) for point in points[_sample(points, downsample)].tolist()]

        return self._select(read, **query)

    def read_last_scalars(self, ctx: object = None, **query: Any) -> ByRunAndTag[provider.ScalarDatum]:
        return self._select(lambda points: _scalar(*points[-1].tolist()), **query)

    def list_tensors(self, ctx: object = None, **query: Any) -> ByRunAndTag[provider.TensorTimeSeries]:
        def session(content: bytes) -> provider.TensorTimeSeries:
            return provider.TensorTimeSeries(**_about([(0, 0)], content))

        if query["plugin_name"] != "hparams":
            return self._select(lambda points: provider.TensorTimeSeries(**_about(points)), **query)
        sessions = self._select(session, **query)
        if sessions:  # any one run may hold the tab's columns
            first = next(iter(sessions.values()))
            first[hparams.EXPERIMENT] = session(self._study.view(self._address).columns)
        return sessions

    def read_tensors(
        self, ctx: object = None, *, downsample: int, **query: Any
    ) -> ByRunAndTag[list[provider.TensorDatum]]:
        def read(points: Sequence[Any]) -> list[provider.TensorDatum]:
            return [provider.TensorDatum(*points[i]) for i in _sample(points, downsample)]

        return self._select(read, **query)

    def list_blob_sequences(self, ctx: object = None, **query: Any) -> ByRunAndTag[Any]:
        return {}  # the Time Series tab asks for images, and a study has none

    def _select(
        self,
        convert: Callable[[Any], T],
        experiment_id: str,
        plugin_name: str,
        run_tag_filter: provider.RunTagFilter | None = None,
    ) -> ByRunAndTag[T]:
        logs = self._logs
        wanted = run_tag_filter or provider.RunTagFilter()
        found = {}
        for name in logs if wanted.runs is None else wanted.runs:
            log = logs.get(name.removesuffix("\\"))  # on Windows, HParams asks for a run as for a folder
            series = _series(log, plugin_name) if log else {}
            tags = [tag for tag in series if wanted.tags is None or tag in wanted.tags]
            if tags:
                found[name] = {tag: convert(series[tag]) for tag in tags}
        return found


def _series(log: Log, plugin_name: str) -> Mapping[str, Any]:
    """Return what one of TensorBoard's plug-ins reads of a log, by tag."""
    if plugin_name == "scalars":
        return log.scalars
    if plugin_name == "histograms":
        return log.histograms
    if not log.settings:
        return {}
    return {hparams.START: log.start_info, hparams.END: hparams.end_info(log.status)}


def _sample(points: Sequence[Any] | np.ndarray, most: int) -> np.ndarray:
    """Return evenly spaced places, the first and the last among them."""
    return np.linspace(0, len(points) - 1, min(len(points), most)).round().astype(int)


def _scalar(step: float, wall_time: float, value: float) -> provider.ScalarDatum:
    return provider.ScalarDatum(int(step), wall_time, value)


def _about(points: Sequence[Any], content: bytes = b"") -> dict[str, Any]:
    last = {"max_step": int(points[-1][STEP]), "max_wall_time": points[-1][TIME]}
    return last | {"plugin_content": content, "description": "", "display_name": ""}
