"""Time bpexp against its peers. Progress goes to stderr and Markdown to stdout. Keep the machine idle."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.hardware import Hardware
from benchmarks.process import Crash, call
from benchmarks.race import CONTENDERS, Entry, Race
from benchmarks.report import markdown, write_json
from benchmarks.workloads import WORKLOADS, Workload, drawn
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.errors import InputError

PEERS = [name for name in CONTENDERS if name != "bpexp"]


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the GPU's memory at start
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    try:
        races = [_race(workload, args) for workload in _workloads(args)]
        hardware = _survey(args)
        if args.json:
            write_json(args.json, hardware, races)
    except (InputError, OSError) as error:
        parser.error(str(error))
    except Crash as crash:
        parser.error(f"torch could not multiply matrices on {args.device}: {crash}")
    for race in races:
        for name in race.run(args.repeats):
            entry = race.entries[name]
            outcome = f"crashed: {entry.crash}" if entry.crash else f"{entry.measurements[-1].seconds:.2f} s"
            print(f"{race.workload.name}, {CONTENDERS[name].label}: {outcome}", file=sys.stderr)
            if args.json:
                write_json(args.json, hardware, races)
    print(markdown(hardware, races))
    return int(any(entry.crash for race in races for entry in race.entries.values()))


def _workloads(args: argparse.Namespace) -> list[Workload]:
    workloads = [WORKLOADS[name] for name in args.workloads or ()]
    if args.draw is not None:
        workloads += [drawn(args.draw, number) for number in range(10)]
    return workloads or [workload for workload in WORKLOADS.values() if workload.device == args.device]


def _race(workload: Workload, args: argparse.Namespace) -> Race:
    workload = replace(workload, epochs=args.epochs or workload.epochs)
    path = str(args.mnist.resolve()) if args.mnist and workload.data == "mnist" else None
    data = DataOptions(name=workload.data, path=path)
    info = load(data).info  # this also downloads and warms the files, so no contender pays for being first
    names = ["bpexp", *(peer for peer in workload.peers if peer in args.peers)]
    return Race(workload, data, args.device, workload.flops(info), args.timeout, {n: Entry() for n in names})


def _survey(args: argparse.Namespace) -> Hardware:
    with TemporaryDirectory(prefix="bpexp-benchmark-") as scratch:
        return call("benchmarks.hardware:survey", args.device, Path(scratch), args.timeout, {}).answer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, help="default: all that are meant for the device")
    add("--draw", type=int, metavar="SEED", help="race ten long workloads, drawn at random from this seed")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all; name none for bpexp alone")
    add("--repeats", type=positive, default=3, metavar="N", help="turns per contender (default: 3)")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    add("--mnist", type=Path, metavar="PATH", help="the folder of IDX files (default: bpexp's download)")
    add("--json", type=Path, metavar="FILE", help="write every measurement here, as it is taken")
    add("--epochs", type=positive, metavar="N", help="replace each workload's epochs, for a quick try")
    add("--timeout", type=positive, default=300, metavar="SECONDS", help="per measurement (default: 300)")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
