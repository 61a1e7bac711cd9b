"""A part of a study, or all of it, described as if one sweep had named it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bpexp.config.run_config import Run
from bpexp.config.sweep_record import SweepRecord
from bpexp.errors import InputError, unknown
from bpexp.study.names import telling_keys
from bpexp.study.run_table import Row


def by_arm(sweep: SweepRecord, rows: Iterable[Row]) -> list[Row]:
    """The rows of the sweep's runs. With arms, a run has a row for each arm that it serves."""
    named = set(sweep.run_ids)
    rows = [row for row in rows if row["id"] in named]
    members = {name: set(ids) for name, ids in sweep.arms.items()}
    return [row | {"arm": name} for name, ids in members.items() for row in rows if row["id"] in ids] or rows


def of_latest_code(sweeps: Sequence[SweepRecord], runs: Sequence[Run]) -> list[Run]:
    """Where one setting has run with several versions of a plug-in, only the version that was named last."""

    def setting(run: Run) -> str:
        return repr((run.config.data_id, sorted({**run.config.stored, "lr": None}.items())))

    named = {key: place for place, sweep in enumerate(sweeps) for key in sweep.run_ids}
    by_age = sorted((run for run in runs if run.config.plugins), key=lambda run: named.get(run.id, -1))
    latest = {setting(run): run.config.plugins for run in by_age}
    return [run for run in runs if not run.config.plugins or run.config.plugins == latest[setting(run)]]


def merged(sweeps: Sequence[SweepRecord], rows: Sequence[Row]) -> SweepRecord:
    """The runs of `rows`, which hold their ids and settings. The command is the last sweep's."""
    present = dict.fromkeys(row["id"] for row in rows)
    in_order = dict.fromkeys(key for sweep in sweeps for key in sweep.run_ids if key in present) | present
    arm_settings = {name: settings for sweep in sweeps for name, settings in sweep.arm_settings.items()}
    arms = {
        name: tuple(dict.fromkeys(key for sweep in sweeps for key in sweep.arms.get(name, ())))
        for name in arm_settings
    }
    redefined = any(arm_settings[name] != own for sweep in sweeps for name, own in sweep.arm_settings.items())
    if redefined or present.keys() - {key for ids in arms.values() for key in ids}:
        arms, arm_settings = {}, {}
    whole = replace(
        sweeps[-1],
        run_ids=tuple(in_order),
        versions={
            name: _listed(sweep.versions.get(name) for sweep in sweeps) for name in sweeps[-1].versions
        },
        device=_listed(sweep.device for sweep in sweeps),
        created=sweeps[0].created,
        sources={key: source for sweep in sweeps for key, source in sweep.sources.items()},
        arms=arms,
        arm_settings=arm_settings,
    )
    typed = [text.partition("=")[0].lstrip("+") for sweep in sweeps for text in sweep.overrides]
    named = {*typed, *(key for sweep in sweeps for key in sweep.swept)}
    return replace(whole, swept=_swept(by_arm(whole, rows), named))


def narrowed(sweep: SweepRecord, rows: Sequence[Row], where: Mapping[str, Any]) -> SweepRecord:
    """Those of the sweep's runs whose columns have these values. A list stands for any of its values."""
    rows = by_arm(sweep, rows)
    columns = dict.fromkeys(key for row in rows for key in row)
    for key, wanted in where.items():
        if key not in columns:
            raise unknown("column", key, columns)
        values = [*map(_plain, wanted if isinstance(wanted, list | tuple | set | range) else [wanted])]
        if not (kept := [row for row in rows if _plain(row.get(key)) in values]):
            found = list(dict.fromkeys("null" if row.get(key) is None else str(row[key]) for row in rows))
            shown = ", ".join(found[:20]) + (", ..." if found[20:] else "")
            raise InputError(f"no selected run has {key}={wanted}.\nChoose from: {shown}")
        rows = kept
    ids, pairs = {row["id"] for row in rows}, {(row.get("arm"), row["id"]) for row in rows}
    arms = {name: tuple(key for key in keys if (name, key) in pairs) for name, keys in sweep.arms.items()}
    return replace(
        sweep,
        swept=tuple(key for key in sweep.swept if _varies(rows, key)),
        run_ids=tuple(key for key in sweep.run_ids if key in ids),
        arms={name: keys for name, keys in arms.items() if keys},
        arm_settings={name: sweep.arm_settings[name] for name, keys in arms.items() if keys},
    )


def _swept(rows: Sequence[Row], named: Collection[str]) -> tuple[str, ...]:
    """The columns that vary, less those that no command named and that follow from others."""
    columns = dict.fromkeys(key for row in rows for key in row if key != "id")
    varying = [key for key in columns if _varies(rows, key)]
    given = [key for key in varying if key in named or key in ("arm", "seed")]
    # Nothing follows from a rate or a seed: runs that differ in more would be taken for one setting.
    order = [key for key in dict.fromkeys((*given, *varying)) if key not in ("lr", "seed")]
    telling = telling_keys([{key: row.get(key) for key in (*order, "lr")} for row in rows], always=())
    return tuple(key for key in varying if key in given or key in telling)


def _varies(rows: Sequence[Row], key: str) -> bool:
    return any(row.get(key) != rows[0].get(key) for row in rows)


def _plain(value: object) -> float | str:
    """The same for 2, 2.0 and "2", and for None and "null"."""
    text = "null" if value is None else str(value)
    try:
        return float(text)
    except ValueError:
        return text.lower() if text in ("True", "False") else text


def _listed(values: Iterable[str | None]) -> str:
    return " and ".join(dict.fromkeys(filter(None, values)))
