"""`bpexp report`: the table, verdict and figures for a study's latest sweep."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("bpexp report", description="Report on a study's latest sweep.")
    parser.add_argument("study", metavar="STUDY", help="the folder that out= named")
    parser.add_argument("--compare", metavar="KEY", help="the swept key to compare along (default: loss)")
    arguments = parser.parse_args(argv)
    show_report(arguments.study, arguments.compare)
    return 0


def show_report(path: str, key: str | None = None) -> None:
    from bpexp.results import Study

    print(Study(path).report(key))
    print(f"\nReport: {Path(path, 'report', 'index.html')}")
