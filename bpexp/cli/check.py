"""`bpexp check`: the hand-written gradients against autograd. Exit status 0 is a pass, and 1 a failure."""

import argparse
import json
from pathlib import Path

from bpexp.errors import InputError

EXAMPLES = """examples:
  bpexp check                                        a bit of everything that is registered
  bpexp check depth=30 activation=tanh               one network, layer by layer
  bpexp check depth=1,4 optimizer=sgd,adam           every combination
  bpexp check 'plugins=[mine.py]' activation=silu    your own activation
  bpexp check --backward mine.py depth=2             your own backward pass"""


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        raise InputError(f"--json needs the path of a file in a folder that exists; got {arguments.json}")

    from bpexp.checking.backward import load_backward
    from bpexp.checking.summary import summarise
    from bpexp.cli.suite import check_all

    backward = load_backward(arguments.backward) if arguments.backward else None
    checks = check_all(arguments.overrides, arguments.config_dir, backward)
    passed = all(check.result.passed for check in checks)
    if arguments.json:
        _write(arguments.json, {"passed": passed, "checks": [check.to_json() for check in checks]})
    print(summarise(checks, arguments.verbose))
    return 0 if passed else 1


def _write(path: Path, report: dict[str, object]) -> None:
    try:
        path.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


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
        metavar="FILE[:NAME]",
        help="check this file's backward(weights, biases, x, y) -> (weight_grads, bias_grads) instead",
    )
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the results to this file")
    parser.add_argument("--config-dir", metavar="FOLDER", help="a further folder of configs")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every network's table")
    return parser
