"""`bpexp train`: one run, or with -m a sweep without the report."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from bpexp.cli.app import run_app

if TYPE_CHECKING:
    from bpexp.sweeps.session import Session


def main(argv: list[str]) -> int:
    session = run_app("train", argv)
    if session is None:
        return 0
    print(summary(session))
    return 1 if session.failed else 0


def summary(session: "Session") -> str:
    results = session.results
    errors = [result.metrics["grad_error"] for result in results.values() if "grad_error" in result.metrics]
    lines = []
    named = session.chosen or list(results)
    run, result = named[0], results[named[0]]
    if len(named) == 1:
        if len(results) > 1:
            lines.append(f"The best on validation of {len(results):,} rates:")
        shown = {
            key: run.columns[key] for key in ("hidden", "activation", "loss", "optimizer", "lr", "epochs")
        }
        lines.append(" ".join(f"{key}={value}" for key, value in shown.items() if value is not None))
        figures = [
            f"{name} {value:.4g}"
            for name, value in result.metrics.items()
            if name not in ("kept_epoch", "grad_error")
        ]
        lines.append(f"Run {run.id} {result.status}: {', '.join(figures) or result.error}.")
    else:
        statuses = Counter(result.status for result in results.values())
        lines.append(
            f"{len(results):,} runs: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}."
        )
    if errors:
        unchecked = f" ({len(results) - len(errors):,} untested)" if len(errors) < len(results) else ""
        lines.append(f"Worst gradient error against autograd: {max(errors):.1e}{unchecked}.")
    out = shlex.quote(session.options.out)
    lines.append(f"Results: {Path(session.options.out, 'runs.csv')}. Curves: bpexp board {out}")
    if len(results) == 1 and run.columns["depth"] > 1 and session.options.diagnostics_every != 0:
        lines.append(f"Every layer's gradient in one figure: bpexp report {out}")
    return "\n".join(lines)
