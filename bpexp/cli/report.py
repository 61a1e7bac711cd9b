"""`bpexp report`: the table, verdict and figures for a sweep, a whole study or a part of either."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bpexp.errors import InputError

if TYPE_CHECKING:
    from bpexp.analysis.compare import Comparison
    from bpexp.analysis.plots.curves import Log


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    where = _conditions(arguments.where)

    from bpexp.results import Study

    study = Study(arguments.study).select(arguments.sweep, arguments.all, where)
    comparison = study.compare(arguments.compare, metric=arguments.metric, speed=arguments.speed)
    _show(arguments.study, comparison, arguments.plot, arguments.log)
    return 0


def show_report(path: str) -> None:
    from bpexp.results import Study

    _show(path, Study(path).compare())


def _show(path: str, comparison: "Comparison", plots: Sequence[str] = (), log: "Log" = "") -> None:
    """The verdict comes first, so that it is there even if the files can't be written."""
    from bpexp.analysis.methods import scope
    from bpexp.analysis.publishing import write_report
    from bpexp.config.quoting import command_line

    study = comparison.findings.study
    print(comparison, end="\n\n", flush=True)
    if len(study.sweeps) > 1:
        print(f"{scope(study)} For others: {command_line(['bpexp', 'report', path])} --sweep N, or --all")
    print(f"Report: {Path(path, write_report(comparison, plots, log).relative_to(study.path))}")


def _conditions(texts: Sequence[str]) -> dict[str, list[str]]:
    """A comma parts values, except within the brackets of a list such as hidden=[8,4]."""
    where: dict[str, list[str]] = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not equals or key in where:
            raise InputError(f"--where takes each key once, as in depth=2 or lr=0.1,1; got {text!r}")
        where[key] = re.findall(r"\[[^]]*]|[^,]+", values)
    return where


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bpexp report", description="Report on a study's latest sweep, or on other runs of it."
    )
    add = parser.add_argument
    add("study", metavar="STUDY", help="the folder that out= named")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--sweep", metavar="N", type=int, help="an earlier sweep, counted from 1")
    which.add_argument("--all", action="store_true", help="the runs of every sweep together")
    add("--where", metavar="KEY=VALUE", action="append", default=[], help="only these runs; may be repeated")
    add(
        "--compare",
        metavar="KEY",
        help="the swept key to compare along (default: arm, else loss)",
    )
    add("--metric", metavar="NAME", help="compare this in place of accuracy or RMSE, such as loss or ece")
    add("--speed", choices=("epochs", "steps"), default="epochs", help="the unit of time (default: epochs)")
    add("--plot", metavar="TAG", action="append", default=[], help="also draw this curve; may be repeated")
    add("--log", choices=("x", "y", "xy"), default="", help="the logarithmic axes of curves over training")
    return parser
