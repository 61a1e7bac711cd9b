"""`bpexp train`: one run, or with -m a sweep without the report."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bpexp.cli.app import run_app
from bpexp.config.quoting import command_line
from bpexp.data.wording import count

if TYPE_CHECKING:
    from bpexp.config.run_config import Run
    from bpexp.sweeps.session import Session
    from bpexp.training.records import Result

_SHOWN = ("hidden", "activation", "loss", "optimizer", "lr", "epochs")
_NOT_SHOWN = ("kept_epoch", "grad_error")


def main(argv: list[str]) -> int:
    session = run_app("train", argv)
    if session is None:
        return 0
    print(summary(session))
    if note := _unfinished(session):
        print(note)
    return 1 if session.failed else 0


def summary(session: "Session") -> str:
    results = session.results
    named = session.chosen or list(results)
    lines = _one_run(session, named[0]) if len(named) == 1 else [_statuses(results)]
    errors = [result.metrics["grad_error"] for result in results.values() if "grad_error" in result.metrics]
    if errors:
        unchecked = f" ({len(results) - len(errors):,} untested)" if len(errors) < len(results) else ""
        lines.append(f"Worst gradient error against autograd: {max(errors):.1e}{unchecked}.")
    out = session.options.out
    lines.append(f"Results: {Path(out, 'runs.csv')}. Curves: {command_line(['bpexp', 'board', out])}")
    if len(results) == 1 and len(named[0].config.hidden) > 1 and session.options.diagnostics_every != 0:
        lines.append(f"Every layer's gradient in one figure: {command_line(['bpexp', 'report', out])}")
    return "\n".join(lines)


def _statuses(results: Mapping["Run", "Result"]) -> str:
    statuses = Counter(result.status for result in results.values())
    return f"{len(results):,} runs: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}."


def _one_run(session: "Session", run: "Run") -> list[str]:
    result = session.results[run]
    lines = []
    if len(session.results) > 1:
        lines.append(f"The best on validation of {len(session.results):,} rates:")
    lines.append(" ".join(f"{key}={run.columns[key]}" for key in _SHOWN if run.columns.get(key) is not None))
    figures = [f"{name} {value:.4g}" for name, value in result.metrics.items() if name not in _NOT_SHOWN]
    lines.append(f"Run {run.id} {result.status}: {', '.join(figures) or result.error}.")
    return lines


def _unfinished(session: "Session") -> str | None:
    """Say so if a lone run stopped short, by the verdict's own rule, and give the command that goes on."""
    from bpexp.analysis.commands import more_epochs
    from bpexp.analysis.progress import measure_progress
    from bpexp.analysis.selected import read_tasks, rows_by_id
    from bpexp.analysis.setting import TunedSetting
    from bpexp.study.reader import StoredStudy

    (run, result), *others = session.results.items()
    if others or result.status != "done":
        return None
    study = StoredStudy(session.options.out)
    (task,) = read_tasks(study, rows_by_id(study, [run.id])).values()
    setting = TunedSetting({}, {}, task, tuple(task.runs))
    pace = measure_progress(study, [setting])[setting]
    if pace.stopped or (setting.learned and not pace.improving):
        return None
    state = "looks unfinished: it was still improving" if setting.learned else "had not left chance"
    note = f"It {state} after {count(setting.epochs, 'epoch')}."
    return note + more_epochs(study, None, [setting]).replace("\n", "\n  ")
