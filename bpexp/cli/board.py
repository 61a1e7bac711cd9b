"""`bpexp board`: a study in TensorBoard, on this machine alone."""

import argparse
from contextlib import suppress
from pathlib import Path

from bpexp.study.files import Folder


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("bpexp board", description="Open a study in TensorBoard, on 127.0.0.1.")
    parser.add_argument("study", metavar="STUDY", help="the folder that out= named; its sweep may be running")
    parser.add_argument("--port", type=int, help="default: 6006, or any free one if that is taken")
    arguments = parser.parse_args(argv)
    folder = Folder(Path(arguments.study).expanduser())
    folder.require_study()

    from bpexp.board.provider import MEANS, OVERVIEW, RUNS, StudyProvider
    from bpexp.board.server import address, listen

    study = StudyProvider(folder)
    titles = {OVERVIEW: "Overview, start here", MEANS: "Means over seeds", RUNS: "All runs"}
    with listen(study, arguments.port) as server, suppress(KeyboardInterrupt):
        for view, title in titles.items():
            print(f"{title} ({len(study.view(view)):,} so far):\n  {address(server, view)}")
        print("Ctrl-C stops it.", flush=True)
        server.serve_forever()
    return 0
