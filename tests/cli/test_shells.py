"""Commands in the shells that this system has."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bpexp.config.quoting import command_line, from_cmd_exe

EVERYDAY = [
    "depth=1,2",
    "seed=range(5)",
    "hidden=[32, 32]",
    "arms={a:{lr:0.1},b:{lr:0.3}}",
    "data.path=Bob's data & more; (1).csv",
    r"out=C:\my studies\first",
    "data.target=好瓜",
    "data.drop=a,",
    "~",
    "#1 <b> | *",
]
AWKWARD = ["data.target=$HOME", "data.target=`pwd`", 'data.target=a" & "b', r"out=\\host\share", "out=a b\\"]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
SHELLS = {"sh": ["sh"], "pwsh": ["pwsh", "-NoProfile", "-File"]}


def received(shell, arguments, folder, windows):
    """Return the arguments that a program gets when the shell reads their `command_line`."""
    if not shutil.which(shell) or (shell == "sh" and os.name == "nt"):
        pytest.skip(f"needs {shell}")
    (folder / "echo.py").write_text(ECHO)
    program = {"sh": '"$PYTHON"', "cmd": '"%PYTHON%"', "pwsh": "& $env:PYTHON"}[shell]
    line = f"{program} echo.py {command_line(arguments, windows)}"
    environment = os.environ | {"PYTHON": sys.executable}
    if shell == "cmd":  # it would read a script in the console's code page
        command = f'cmd /d /s /c "{line}"'
    else:
        (folder / "script.ps1").write_text(line, encoding="utf-8")
        command = [*SHELLS[shell], "script.ps1"]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


@pytest.mark.parametrize("shell", ["sh", "cmd", "pwsh"])
def test_one_command_means_the_same_in_every_shell(shell, tmp_path):
    assert command_line(EVERYDAY, windows=True) == command_line(EVERYDAY, windows=False)
    assert received(shell, EVERYDAY, tmp_path, windows=True) == EVERYDAY


def test_text_that_a_shell_would_run_stays_text(tmp_path):
    if os.name == "nt":
        assert from_cmd_exe(received("cmd", AWKWARD, tmp_path, windows=True)) == AWKWARD
    else:
        assert received("sh", AWKWARD, tmp_path, windows=False) == AWKWARD


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("sweep 'seed=range(5)' depth=1,2", ["sweep", "seed=range(5)", "depth=1,2"]),
        ("'hidden=[8, 8, 4]' 'seed=range(5)'", ["hidden=[8, 8, 4]", "seed=range(5)"]),
        ("report 'my study'", ["report", "my study"]),
        ("data.path='my data.csv' lr=1", ["data.path='my data.csv'", "lr=1"]),
        ("data.path=o'brien.csv out=jones'", ["data.path=o'brien.csv", "out=jones'"]),
        ("out='90s lr=1", ["out='90s", "lr=1"]),
    ],
)
def test_single_quotes_work_in_cmd_exe(typed, meant):
    assert from_cmd_exe(typed.split()) == meant


@pytest.mark.skipif(os.name != "nt", reason="needs cmd.exe")
def test_cmd_exe_runs_a_command_that_was_written_for_sh():
    line = f"\"{sys.executable}\" -m bpexp train 'hidden=[7, 5]' --cfg job"
    assert "hidden:\n- 7\n- 5\n" in subprocess.check_output(line, shell=True, text=True)
