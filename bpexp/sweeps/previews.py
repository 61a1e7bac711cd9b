"""Trying the metrics that see a run, before anything trains, to learn what they return and how much."""

from collections.abc import Sequence

from bpexp.config.request import Request
from bpexp.config.run_config import Run
from bpexp.errors import InputError
from bpexp.limits import MAX_MEASURED_VALUES
from bpexp.training.log_config import ALWAYS, BUILT_IN, LogConfig, Measured
from bpexp.training.records import COLUMNS
from bpexp.training.run_metrics import preview

_OF_EVERY_ROW = ("id", "status", "error", "arm", "flaw")


def measured_values(names: Sequence[str], request: Request, log_config: LogConfig) -> tuple[Measured, ...]:
    """List what these metrics return. Refuse a name that is taken, and more numbers than can be stored."""
    alike: dict[str, list[Run]] = {}
    for run in dict.fromkeys(request.runs) if names else ():
        alike.setdefault(_network_of(run), []).append(run)

    found: dict[str, Measured] = {}
    stored = 0
    for runs in alike.values():
        points = sum(len(log_config.evaluated(run.config.epochs)) for run in runs)
        taken = _taken_names(runs[0], log_config)
        for metric in names:
            values = preview(metric, runs[0], request.datasets[runs[0].config.data_id])
            if not values:
                raise InputError(f"the metric {metric!r} returned an empty dict")
            for name, value in values.items():
                measured = Measured(metric, name, is_number=value.ndim == 0)
                if name in taken or found.setdefault(name, measured) != measured:
                    raise InputError(
                        f"the metric {metric!r} would be stored as {name!r}, and a column or another metric "
                        "has that name.\nRename it."
                    )
                stored += points * value.size
    if stored > MAX_MEASURED_VALUES:
        raise InputError(
            f"the metrics would store {stored:,} numbers, and the limit is {MAX_MEASURED_VALUES:,}.\n"
            "Raise eval_every, or use eval_every=log, or return smaller tensors."
        )
    return tuple(found.values())


def _network_of(run: Run) -> str:
    """Describe a run by all but the settings that sweeps vary most, and that change no tensor's shape."""
    settings = {key: value for key, value in run.config.stored.items() if key not in ("lr", "loss", "epochs")}
    return repr((run.config.data_id, settings))


def _taken_names(run: Run, log_config: LogConfig) -> set[str]:
    of_metrics = [
        f"{part}_{name}" for name in (*BUILT_IN, *log_config.names) for part in ("train", "val", "test")
    ]
    return {*_OF_EVERY_ROW, *COLUMNS, *ALWAYS, *run.columns, *of_metrics}
