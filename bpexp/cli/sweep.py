"""`bpexp sweep`: `train -m`, then the report on the runs that it named."""

from bpexp.cli.app import run_app
from bpexp.cli.report import show_report
from bpexp.cli.train import summary

_ONLY_PRINTS = ("--cfg", "-c", "--info", "-i", "--shell-completion", "-sc")  # Hydra refuses these beside -m


def main(argv: list[str]) -> int:
    only_prints = any(argument.partition("=")[0] in _ONLY_PRINTS for argument in argv)
    session = run_app("sweep", argv, [] if only_prints else ["--multirun"])
    if session is None:
        return 0
    print(summary(session), flush=True)
    if session.options.report and len(session.failed) < len(session.results):
        print()
        show_report(session.options.out)
    return 1 if session.failed else 0
