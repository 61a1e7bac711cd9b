"""`bpexp check`: the hand-written gradients against autograd. Exit status 0 is a pass, and 1 a failure."""

import argparse
import glob
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from bpexp.errors import InputError

if TYPE_CHECKING:
    from bpexp.checking.trials import Checked, Trial

SECONDS = 10
EXAMPLES = """examples:
  bpexp check                                        a bit of everything that is registered
  bpexp check depth=30 activation=tanh               one network, layer by layer
  bpexp check depth=1,4 optimizer=sgd,adam           every combination
  bpexp check "plugins=[mine.py]" activation=silu    your own activation
  bpexp check "plugins=[mine.py]" model=lenet        your own layers
  bpexp check --backward mine.py depth=2             your own backward pass
  bpexp check --backward class/*.py --csv marks.csv  a class's, each in a process of its own"""


def main(argv: list[str]) -> int:
    arguments = _arguments(argv)

    from bpexp.checking.diagnosis.calling import load_backward, locate
    from bpexp.checking.diagnosis.conventions import accepted
    from bpexp.cli.suite import check_all, trials_for_backward

    if not arguments.backward:
        return _report(arguments, check_all(arguments.overrides, arguments.config_dir))
    accept = accepted(arguments.accept or ())
    for source in arguments.backward:
        locate(source)  # a missing file is bad input, not a failed submission
    trials = trials_for_backward(arguments.overrides, arguments.config_dir, arguments.one_output)
    if len(arguments.backward) > 1 or arguments.csv or arguments.timeout:
        return _grade(arguments, trials, accept)
    backward = load_backward(arguments.backward[0])
    return _report(arguments, [trial.run(backward, accept) for trial in trials])


def _report(arguments: argparse.Namespace, checks: "list[Checked]") -> int:
    from bpexp.checking.trials import summarise

    passed = all(check.result.passed for check in checks)
    print(summarise(checks, arguments.verbose))
    if arguments.json:
        _write_json(arguments.json, {"passed": passed, "checks": [check.to_json() for check in checks]})
    return 0 if passed else 1


def _grade(arguments: argparse.Namespace, trials: "list[Trial]", accept: set[str]) -> int:
    from bpexp.checking.diagnosis import grading

    grades = grading.grade(arguments.backward, trials, accept, arguments.timeout or SECONDS)
    passed = all(grade.passed for grade in grades)
    print(grading.as_table(grades, arguments.verbose))
    if arguments.csv:  # without the byte order mark, Excel shows δ as two other letters
        _write(arguments.csv, grading.as_csv(grades), "utf-8-sig")
    if arguments.json:
        _write_json(arguments.json, {"passed": passed, "files": [asdict(grade) for grade in grades]})
    return 0 if passed else 1


def _write_json(path: Path, report: dict[str, object]) -> None:
    _write(path, json.dumps(report, indent=2, allow_nan=False) + "\n", "utf-8")


def _write(path: Path, text: str, encoding: str) -> None:
    try:
        path.write_text(text, encoding=encoding, errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _arguments(argv: list[str]) -> argparse.Namespace:
    arguments = _parser().parse_intermixed_args(argv)
    given = _expanded(arguments.backward)  # argparse hands it the overrides that follow the files, too
    arguments.backward = [text for text in given if "=" not in text or Path(text).is_file()]
    arguments.overrides += [text for text in given if text not in arguments.backward]
    if not arguments.backward:
        for flag in ("accept", "one-output", "csv", "timeout"):
            if getattr(arguments, flag.replace("-", "_")):
                raise InputError(f"--{flag} is for somebody's backward pass: add --backward FILE")
        if given:
            raise InputError(f"--backward needs a file, and {given[0]} isn't one")
    if arguments.timeout is not None and not 0 < arguments.timeout <= 86400:
        raise InputError(f"--timeout must be a number of seconds, up to a day's; got {arguments.timeout:g}")
    if arguments.json:
        _require_writable(arguments.json, "json")
    if arguments.csv:
        _require_writable(arguments.csv, "csv")
    return arguments


def _require_writable(path: Path, flag: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--{flag} needs the path of a file in a folder that exists; got {path}")
    if path.suffix == ".py":  # as after `--csv *.py`
        raise InputError(f"--{flag} would write over {path}. Name a .{flag} file.")


def _expanded(sources: list[str]) -> list[str]:
    """Replace each pattern, such as `subs/*.py` or `subs/*.py:NAME`, by its files. Windows' shells don't."""
    expanded = []
    for source in sources:
        pattern, colon, name = source.rpartition(":")
        if not (colon and name.isidentifier()):
            pattern = source
        function = source.removeprefix(pattern)
        files = [] if Path(pattern).is_file() else sorted(glob.glob(pattern))  # noqa: PTH207
        expanded += [file + function for file in files] or [source]
    return expanded


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bpexp check",
        description="Compare the hand-written gradients with autograd and finite differences,\n"
        "and whole training steps with torch.optim. Exits with 0 for a pass and 1 for a failure.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for bpexp train and sweep")
    parser.add_argument(
        "--backward",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE[:NAME]",
        help="run these files, and check each one's backward(weights, biases, x, y) instead",
    )
    parser.add_argument("--accept", metavar="NAMES", help="conventions that pass too, such as sum,l2")
    parser.add_argument("--one-output", action="store_true", help="one output unit: the first class or not")
    parser.add_argument("--csv", type=Path, metavar="PATH", help="write each file's grade to this table")
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help=f"for each file and network; {SECONDS} when grading"
    )
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the results to this file")
    parser.add_argument("--config-dir", metavar="FOLDER", help="a further folder of configs")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every network's table")
    return parser
