"""`bpexp board`: a study in TensorBoard, on this machine alone."""

import argparse
from contextlib import suppress
from pathlib import Path

from bpexp.study.files import Folder


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("bpexp board", description="Open a study in TensorBoard, on 127.0.0.1.")
    parser.add_argument("study", metavar="STUDY", help="the folder that out= names; it is followed live")
    parser.add_argument("--port", type=int, help="default: 6006, or any free one if that is taken")
    arguments = parser.parse_args(argv)
    path = Path(arguments.study).expanduser()
    # A sweep makes the folder, then its hidden lock, and then the study.
    waiting = not path.exists() or (path.is_dir() and not any(path.glob("[!.]*")))
    if not waiting:
        Folder(path).require_study()

    from bpexp.board.live import LiveStudy
    from bpexp.board.server import HOST, listen
    from bpexp.board.views import TITLES

    study = LiveStudy(path)
    with listen(study, arguments.port) as server, suppress(KeyboardInterrupt):
        for view, title in TITLES.items():
            print(f"{title} ({len(study.view(view).logs):,}): http://{HOST}:{server.server_port}{view}/")
        if waiting:
            print(f"There is no study in {path.absolute()} yet. The board will show it once a sweep starts.")
        print("In a view of over 500, tick the runs to draw. Ctrl-C stops the server.", flush=True)
        server.serve_forever()
    return 0
