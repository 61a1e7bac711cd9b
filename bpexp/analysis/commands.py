"""The commands that a verdict suggests. Each is the sweep's own, with some keys changed."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from bpexp.analysis.grid import may_be_null
from bpexp.analysis.phrases import label
from bpexp.analysis.runs import ScoredRun, value_of
from bpexp.analysis.setting import TunedSetting
from bpexp.config.arms import arm_overrides
from bpexp.config.defaults import defaults_for
from bpexp.config.grammar import parse
from bpexp.config.quoting import command_line, protect
from bpexp.config.sweep_record import SweepRecord
from bpexp.limits import MAX_EPOCHS
from bpexp.study.reader import StoredStudy

LONGER = 3  # the factor on epochs that were chosen to be more than the default


def advice(study: StoredStudy, out: Path | None, purpose: str, *changes: str) -> str:
    """Return the sentence and the command that repeat the sweep with `changes`, or "" if none can.

    A selection has no one command, an arm's keys can't be overridden, and another sweeper reads a list as a
    space to search.
    """
    sweep = study.latest
    keys = set(map(_key, changes))
    if len(study.selected) > 1 or study.where or (changes and sweep.other_sweeper):
        return ""
    if any(keys & settings.keys() for settings in sweep.arm_settings.values()):
        return ""
    _, command, *arguments = shlex.split(sweep.command)
    if not is_sweep(sweep) and any(map(_sweeps, changes)):
        return ""
    return f" {purpose}:\n{_written(study, command, _changed(arguments, changes, out))}"


def more_epochs(study: StoredStudy, out: Path | None, settings: Sequence[TunedSetting]) -> str:
    """Advise longer training. `epochs=auto` starts from the default, so it may stop short of more."""
    sweep = study.latest
    if "epochs" in sweep.swept or (sweep.search and sweep.search["budgets"]):
        return ""
    within_default = all(setting.epochs <= defaults_for(setting.task.info).epochs for setting in settings)
    if within_default and may_search(sweep):
        return advice(study, out, "To train on, up to a cap, until all has converged", "epochs=auto")
    epochs = LONGER * max(setting.epochs for setting in settings)
    if epochs > MAX_EPOCHS:
        return ""
    return advice(study, out, f"To train for {epochs:,} epochs", f"epochs={epochs}")


def train_alone(study: StoredStudy, run: ScoredRun, out: Path | None) -> str:
    """Return the command that names this one run, from that of the last selected sweep to name it."""
    sweeps = [study.sweeps[number] for number in reversed(study.selected)]
    sweep = next((sweep for sweep in sweeps if run.id in sweep.run_ids), sweeps[0])
    changes = {}
    for name, ids in sweep.arms.items():
        if run.id in ids:
            changes = {_key(text): text for text in arm_overrides(name, sweep.arm_settings[name])[:-1]}
    searched = ["lr", "epochs"] if sweep.search else []
    for key in (*sweep.swept, *searched):
        value = value_of(run.row.get(key))
        is_null = may_be_null(key, run.row) and not key.startswith("data.")
        if key != "arm" and (value is not None or is_null):
            changes[key] = f"{key}={value if isinstance(value, float) else label(value)}"

    arguments = []
    for argument in shlex.split(sweep.command)[2:]:
        is_grid = argument in ("-m", "--multirun") or _key(argument) == "arms" or _sweeps(argument)
        if not is_grid and not _key(argument).startswith(("hydra/", "hydra.")):
            arguments.append(argument)
    arguments = _changed(arguments, list(changes.values()), out)
    if "experiment" in map(_key, arguments) and not sweep.other_sweeper:
        arguments += ["arms=null", "-m"]  # or the settings in the experiment's grid would be left aside
    return _written(study, "train", arguments)


def typed(sweep: SweepRecord) -> str:
    """Return the sweep's own command, quoted for this system."""
    return command_line(shlex.split(sweep.command))


def is_sweep(sweep: SweepRecord) -> bool:
    """Tell a sweep from a plain `bpexp train`, which takes no lists."""
    _, command, *arguments = shlex.split(sweep.command)
    return command == "sweep" or "-m" in arguments or "--multirun" in arguments


def may_search(sweep: SweepRecord) -> bool:
    """Tell whether lr=auto and epochs=auto are open to it. They need bpexp's own sweeper and launcher."""
    return not any(_key(text) in ("hydra/sweeper", "hydra/launcher") for text in sweep.overrides)


def _changed(arguments: Sequence[str], changes: Sequence[str], out: Path | None) -> list[str]:
    changes = [*changes, f"out={out}"] if out else changes
    replaced = set(map(_key, changes))
    return [*(argument for argument in arguments if _key(argument) not in replaced), *changes]


def _written(study: StoredStudy, command: str, arguments: list[str]) -> str:
    """No command line can name arrays, or plug-ins that a program registered, so those get a call."""
    entries = [study.entry(run_id) for run_id in study.latest.run_ids if run_id in study]
    info = study.info(entries[0].run.id)
    fingerprints = dict(entries[0].plan.log_config.metrics).values()  # a built-in metric has none
    has_plugins = any(fingerprints) or any(entry.run.config.plugins for entry in entries)
    names_files = {"plugins", "experiment"} & set(map(_key, arguments))
    if info.name != "arrays" and (names_files or not has_plugins):
        return command_line(["bpexp", command, *arguments])

    keywords = ["data=(x, y)"] if info.name == "arrays" else []
    if info.name == "arrays" and info.splitting == "given":
        keywords.append("val=(x_val, y_val)")
    if info.name == "arrays" and info.splitting in ("given", "fixed_test") and info.rows_of("test") == "test":
        keywords.append("test=(x_test, y_test)")
    if "--config-dir" in arguments[:1]:
        keywords.append(f"config_dir={arguments[1]!r}")
        arguments = arguments[2:]
    overrides = [repr(argument) for argument in arguments if argument != "-m"]
    if command == "train":
        overrides.append(repr("report=false"))
    return f"bpexp.sweep({', '.join([*overrides, *keywords])})"


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _sweeps(argument: str) -> bool:
    return "=" in argument and not argument.startswith("-") and parse(protect(argument)).is_sweep_override()
