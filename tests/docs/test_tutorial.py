"""The tutorial's commands run, and print what it says that they print."""

import re
import shlex
from pathlib import Path

from bpexp.cli.main import main

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    statuses = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.S | re.M):
        if language == "python":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        elif language == "sh":
            statuses.append(main(shlex.split(block)[1:]))
            printed = " ".join(capsys.readouterr().out.split())
        else:
            for passage in block.split("..."):
                assert " ".join(passage.split()) in printed
    assert statuses == [0, 0, 0, 0, 1, 0]
