"""The `bpexp` command: pick a subcommand, and turn errors into messages and exit statuses."""

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys

from bpexp import __version__
from bpexp.errors import InputError, RunError

# Each is a module here with a `main(argv)`, imported only when it is chosen.
COMMANDS = {
    "train": "train one network; a Hydra app (-m, --cfg job, --config-dir)",
    "sweep": "train every combination of comma lists and ranges, then report",
    "check": "compare the hand-written gradients with autograd",
    "explain": "show one training step, BP1 to BP4, with its numbers",
    "report": "table, verdict and figures for a study's latest sweep",
    "board": "open a study in TensorBoard",
    "predict": "predict new rows with a study's best run, as CSV",
}


def main(argv: list[str] | None = None) -> int:
    if argv is None:
        argv = _take_over_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected on Windows, it would get a code page that has no δ.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    command = _parser().parse_args(argv[:1]).command
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        return importlib.import_module(f"bpexp.cli.{command}").main(argv[1:])
    except (InputError, RunError) as error:
        print(f"bpexp {command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interrupt:
        if command in ("train", "sweep"):
            print("\nStopped. Repeat the command to go on from here.", file=sys.stderr)
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:  # bpexp predict ... | head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        signal.signal(signal.SIGTERM, previous)


def _take_over_process() -> list[str]:
    """Set up a process that runs nothing but this command, and return its arguments."""
    gc.set_threshold(50_000)  # collecting garbage among torch's imports only takes time
    atexit.register(_skip_last_collection)
    if os.name != "nt":
        return sys.argv[1:]
    from bpexp.config.quoting import from_cmd_exe

    return from_cmd_exe(sys.argv[1:])


def _skip_last_collection() -> None:
    """Spare the exit a walk through all of torch's objects, unless Triton would report its own as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def _terminate(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bpexp",
        usage="bpexp COMMAND [arguments]",
        description="Experiments on hand-written backpropagation, checked against autograd.\n\n"
        + "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items()),
        epilog='example:\n  bpexp sweep depth=1,2 loss=cross_entropy,squared_error lr=0.1,1 "seed=range(5)"',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see bpexp COMMAND --help")
    parser.add_argument("--version", action="version", version=f"bpexp {__version__}")
    return parser
