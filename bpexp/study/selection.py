"""A part of a study, or all of it, described as if one sweep had named it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bpexp.config.run_config import Run
from bpexp.config.sweep_record import SweepRecord, varying_keys
from bpexp.errors import InputError, unknown
from bpexp.study.names import telling_keys
from bpexp.study.run_table import Row, value_when_empty


def by_arm(sweep: SweepRecord, rows: Iterable[Row]) -> list[Row]:
    """Keep the rows of the sweep's runs. With arms, a run has a row for each arm that it serves."""
    named = set(sweep.run_ids)
    rows = [row for row in rows if row["id"] in named]
    arm_rows = []
    for arm, run_ids in sweep.arms.items():
        members = set(run_ids)
        arm_rows += [row | {"arm": arm} for row in rows if row["id"] in members]
    return arm_rows or rows


def of_latest_code(sweeps: Sequence[SweepRecord], runs: Sequence[Run]) -> list[Run]:
    """Where one setting has run with several versions of a plug-in, keep the version that was named last."""

    def setting(run: Run) -> str:
        return repr(
            (run.config.data_id, sorted({**run.config.stored, **run.config.files, "lr": None}.items()))
        )

    last_named: dict[str, int] = {}
    for number, sweep in enumerate(sweeps):
        last_named |= dict.fromkeys(sweep.run_ids, number)
    with_plugins = [run for run in runs if run.config.plugins]
    oldest_first = sorted(with_plugins, key=lambda run: last_named.get(run.id, -1))
    latest = {setting(run): run.config.plugins for run in oldest_first}
    return [run for run in runs if not run.config.plugins or run.config.plugins == latest[setting(run)]]


def merged(sweeps: Sequence[SweepRecord], rows: Sequence[Row]) -> SweepRecord:
    """Describe the runs of `rows`, which hold their ids and settings. The command is the last sweep's."""
    present = dict.fromkeys(row["id"] for row in rows)
    run_ids: list[str] = []
    sources: dict[str, Any] = {}
    named_keys: set[str] = set()
    for sweep in sweeps:
        run_ids += [run_id for run_id in sweep.run_ids if run_id in present]
        sources |= sweep.sources
        named_keys.update(sweep.swept)
        named_keys.update(override.partition("=")[0].lstrip("+") for override in sweep.overrides)
    versions = {}
    for package in sweeps[-1].versions:
        versions[package] = _listed(sweep.versions.get(package) for sweep in sweeps)
    arms, arm_settings = _merged_arms(sweeps, present.keys())
    whole = replace(
        sweeps[-1],
        run_ids=tuple(dict.fromkeys([*run_ids, *present])),
        versions=versions,
        device=_listed(sweep.device for sweep in sweeps),
        created=sweeps[0].created,
        sources=sources,
        arms=arms,
        arm_settings=arm_settings,
    )
    return replace(whole, swept=_swept(by_arm(whole, rows), named_keys))


def _merged_arms(
    sweeps: Sequence[SweepRecord], run_ids: Iterable[str]
) -> tuple[dict[str, tuple[str, ...]], dict[str, Any]]:
    """Return each arm's runs and settings. There are none if an arm was redefined, or a run has no arm."""
    arms: dict[str, tuple[str, ...]] = {}
    arm_settings: dict[str, Any] = {}
    for sweep in sweeps:
        for arm, settings in sweep.arm_settings.items():
            if arm_settings.setdefault(arm, settings) != settings:
                return {}, {}
            arms[arm] = tuple(dict.fromkeys([*arms.get(arm, ()), *sweep.arms.get(arm, ())]))
    if set(run_ids).difference(*arms.values()):
        return {}, {}
    return arms, arm_settings


def narrowed(sweep: SweepRecord, rows: Sequence[Row], where: Mapping[str, Any]) -> SweepRecord:
    """Keep the sweep's runs whose columns have these values. A list stands for any of its values."""
    rows = by_arm(sweep, rows)
    columns = _columns(rows)
    for key, wanted in where.items():
        if key not in columns:
            raise unknown("column", key, columns)
        rows = _matching(rows, key, wanted)
    kept = {row["id"] for row in rows}
    kept_in_arms = {(row.get("arm"), row["id"]) for row in rows}
    arms = {}
    for arm, run_ids in sweep.arms.items():
        if members := tuple(run_id for run_id in run_ids if (arm, run_id) in kept_in_arms):
            arms[arm] = members
    return replace(
        sweep,
        swept=tuple(varying_keys(rows, sweep.swept)),
        run_ids=tuple(run_id for run_id in sweep.run_ids if run_id in kept),
        arms=arms,
        arm_settings={arm: sweep.arm_settings[arm] for arm in arms},
    )


def _matching(rows: Sequence[Row], key: str, wanted: Any) -> list[Row]:
    values = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
    plain_values = [_plain(value) for value in values]
    if _plain(value_when_empty(key)) in plain_values:
        plain_values.append(_plain(None))
    if matching := [row for row in rows if _plain(row.get(key)) in plain_values]:
        return matching
    found = list(dict.fromkeys("null" if row.get(key) is None else str(row[key]) for row in rows))
    shown = ", ".join(found[:20]) + (", ..." if found[20:] else "")
    raise InputError(f"no selected run has {key}={wanted}.\nChoose from: {shown}")


def _swept(rows: Sequence[Row], named: Collection[str]) -> tuple[str, ...]:
    """List the columns that vary, less those that no command named and that follow from others."""
    varying = [key for key in varying_keys(rows, _columns(rows)) if key != "id"]
    given = [key for key in varying if key in named or key in ("arm", "seed")]
    # Nothing follows from a rate or a seed: runs that differ in more would be taken for one setting.
    order = [key for key in dict.fromkeys((*given, *varying)) if key not in ("lr", "seed")]
    settings = [{key: row.get(key) for key in (*order, "lr")} for row in rows]
    telling = telling_keys(settings, always=())
    return tuple(key for key in varying if key in given or key in telling)


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _plain(value: object) -> float | str:
    """Make 2, 2.0 and "2" the same, and None and "null" too."""
    text = "null" if value is None else str(value)
    try:
        return float(text)
    except ValueError:
        return text.lower() if text in ("True", "False") else text


def _listed(values: Iterable[str | None]) -> str:
    return " and ".join(dict.fromkeys(filter(None, values)))
