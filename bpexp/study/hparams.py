"""TensorBoard's HParams tab: a row for each run, and the columns that it opens on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from bpexp.config.keys import RunKeys, part_settings
from bpexp.config.run_config import Run, RunConfig
from bpexp.data.info import DatasetInfo
from bpexp.data.options import DataOptions
from bpexp.training.records import Status

EXPERIMENT, START, END = (
    f"_hparams_/{name}" for name in ("experiment", "session_start_info", "session_end_info")
)
# The metrics aren't the curves' last points: those would be wrong under keep=best, and would rank diverged
# runs. A run without a metric sorts last in both directions, whereas a NaN would upset the whole column.
FINAL = "final/"
# For a setting that doesn't apply; none is negative. Parallel coordinates leave out a run that lacks a key.
NO_NUMBER = -1

Settings = dict[str, float | str]

_DECLARED = RunKeys.settings | {key: found[0] for key, found in part_settings().items()}
_NUMBERS = {"depth", "width", "lr", "epochs", "seed"}
_NUMBERS |= {f"data.{name}" for name in ("bits", "modulus", "folds", "train_size", "label_noise")}
_NUMBERS |= {
    key for key, setting in _DECLARED.items() if setting.constraint.kind in (int, float) and "." not in key
}
_DATA_KEYS = ("data", *(f"data.{field.name}" for field in fields(DataOptions) if field.name != "name"))
_FIRST_SHOWN = 5  # TensorBoard's own limit


def settings(config: RunConfig) -> Settings:
    values = dict.fromkeys(_DATA_KEYS) | config.columns
    values["plugins"] = " ".join(f"{name}-{fingerprint[:8]}" for _, name, fingerprint in config.plugins)
    if config.batch_size != "full":
        values["batch_size"] = f"{config.batch_size:9}"  # as text, 8 < 32 < full
    return {key: _typed(key, value) for key, value in values.items()}


def with_same_keys(rows: Sequence[Settings]) -> list[Settings]:
    """Give every row every key, with one type for each key, as TensorBoard can't sort mixed types.

    A plug-in's setting is a number if all of its values are.
    """
    filled: list[Settings] = [{} for _ in rows]
    for key in dict.fromkeys(key for row in rows for key in row):
        is_number = key in _NUMBERS or all(not isinstance(row.get(key), str) for row in rows)
        for row, full_row in zip(rows, filled, strict=True):
            full_row[key] = row.get(key, NO_NUMBER) if is_number else _text(row.get(key))
    return filled


def is_set(value: float | str) -> bool:
    return value not in (NO_NUMBER, "")


def experiment(rows: Sequence[Settings], keys: Sequence[str], metrics: Sequence[str]) -> bytes:
    """Return the columns for runs with these settings. The tab opens on the first five keys and metrics."""
    data = HParamsPluginData()
    for key in (*rows[0], "seed"):
        if key not in keys:
            continue
        column = data.experiment.hparam_infos.add(name=key, differs=key in keys[:_FIRST_SHOWN])
        if key == "seed" or not isinstance(rows[0][key], str):
            column.type = api_pb2.DATA_TYPE_FLOAT64
        else:
            column.type = api_pb2.DATA_TYPE_STRING
            column.domain_discrete.extend(sorted({row[key] for row in rows}))
    for name in metrics:
        tag = name if "/" in name else FINAL + name
        data.experiment.metric_infos.add(name=api_pb2.MetricName(tag=tag), display_name=name)
    return data.SerializeToString()


class SessionStarts:
    """Makes the event that gives a run's settings.

    Joining serialised messages merges them, so what runs share is serialised once for each config and seed.
    """

    _ANY_ID = "r" * 13

    def __init__(self, rows: Mapping[str, Settings]) -> None:
        self._rows = rows
        self._heads: dict[str, bytes] = {}
        self._tails: dict[int, bytes] = {}

    def event(self, run: Run) -> bytes:
        digest, seed = run.config.digest, run.seed
        if seed not in self._tails:
            self._tails[seed] = start_info(self._ANY_ID, {"seed": seed})
        tail = self._tails[seed]  # as long for any seed, and the last field of its event
        if digest not in self._heads:
            whole = Event(summary=summary(START, start_info("", self._rows[digest]) + tail))
            self._heads[digest] = whole.SerializeToString().removesuffix(tail)
        return self._heads[digest] + tail.replace(self._ANY_ID.encode(), run.id.encode())


def session_end(status: Status) -> Summary:
    return summary(END, end_info(api_pb2.STATUS_SUCCESS if status == "done" else api_pb2.STATUS_FAILURE))


def end_info(status: int) -> bytes:
    data = HParamsPluginData()
    data.session_end_info.status = status
    return data.SerializeToString()


def start_info(name: str, values: Settings) -> bytes:
    data = HParamsPluginData()
    info = data.session_start_info
    info.group_name = name
    for key, value in values.items():
        if isinstance(value, str):
            info.hparams[key].string_value = value
        else:
            info.hparams[key].number_value = value
    return data.SerializeToString()


def metrics_of(infos: Collection[DatasetInfo], extras: Iterable[str]) -> list[str]:
    """Return the metrics of runs on this data, the most telling first, and last the main curves."""
    scores = {
        "accuracy": any(not info.regression for info in infos),
        "rmse": any(info.regression for info in infos),
        "balanced_accuracy": any(info.unbalanced for info in infos),
    }
    names = [f"{part}_{score}" for score, used in scores.items() if used for part in ("val", "test")]
    curves = [f"val/{score}" for score in ("accuracy", "rmse") if scores[score]] + ["val/loss", "train/loss"]
    return [*names, "val_loss", "train_loss", *extras, "grad_error", "kept_epoch", *curves]


def _typed(key: str, value: Any) -> float | str:
    if key in _NUMBERS:
        return NO_NUMBER if value is None else value
    of_a_part = "." in key and key not in _DATA_KEYS
    if of_a_part and type(value) in (int, float) and value >= 0:
        return value
    return _text(value)


def as_logged_today(key: str, value: float | str) -> float | str:
    """Convert a value that was read from an event. Format 2 logged some numbers as text."""
    if key in _NUMBERS and isinstance(value, str):
        return float(value) if value else NO_NUMBER
    return value


def _text(value: Any) -> str:
    return "" if value is None else str(value).encode(errors="backslashreplace").decode()


def summary(tag: str, content: bytes) -> Summary:
    summary = Summary()
    plugin = summary.value.add(tag=tag).metadata.plugin_data
    plugin.plugin_name, plugin.content = "hparams", content
    return summary
