import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

import bpexp
from bpexp.study.writer import StudyWriter
from bpexp.training.trainer import Trainer


class Server:
    """A real server on 127.0.0.1, asked what TensorBoard's page would ask it."""

    def __init__(self, process):
        self.process, said = process, ""
        while not (found := re.search(r"http://127\.0\.0\.1:(\d+)", said)):
            line = process.stdout.readline()
            assert line, said
            said += line
        self.url, self.port = found[0], int(found[1])

    def get(self, route, view="", **query):
        url = f"{self.url}{view}/data/{route}?{urlencode(query)}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
            return json.load(response)

    def runs(self, view=""):
        return self.get("runs", view)

    def curves(self, tag, view=""):
        """The steps and values of each run."""
        request = json.dumps([{"plugin": "scalars", "tag": tag}])
        (found,) = self.get("plugin/timeseries/timeSeries", view, requests=request)
        return {
            run: ([point["step"] for point in points], [float(point["value"]) for point in points])
            for run, points in found["runToSeries"].items()
        }

    def columns(self):
        """The hparams and the metrics that the HParams tab opens on."""
        found = self.get("plugin/hparams/experiment", request="{}")
        return (
            [info["name"] for info in found["hparamInfos"] if info["differs"]],
            [info["displayName"] for info in found["metricInfos"][:5]],
        )

    def rows(self, view="", **column):
        request = {
            "allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE"],
            "colParams": [column] if column else [],
            "sliceSize": 10_000,
        }
        return self.get("plugin/hparams/session_groups", view, request=json.dumps(request))["sessionGroups"]

    def eventually(self, check):
        """A server takes a moment to reload."""
        for _ in range(300):
            try:
                return check(self)
            except AssertionError:
                time.sleep(0.1)
        return check(self)


@pytest.fixture
def serve():
    """Start `bpexp board`, or TensorBoard with its "fast" or its "python" loader."""

    def start(kind, study, setup=None):
        command = ["bpexp", "board", study]
        if kind != "board":
            command = ["tensorboard.main", "--logdir", study, "--host=127.0.0.1", "--reload_interval=1"]
            command += [f"--load_fast={'auto' if kind == 'fast' else 'false'}"]
        process = subprocess.Popen(
            [sys.executable, "-m", *command, "--port=0"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=setup,
        )
        running.enter_context(process)
        running.callback(process.terminate)
        return Server(process)

    with ExitStack() as running:
        yield start


@pytest.fixture
def study(tmp_path):
    return tmp_path / ("研究 &lt;b&gt;$x_=1" if sys.platform == "win32" else "研究 <b>$x_=1")


@pytest.fixture
def train(study):
    """Sweep into the test's one study. Returns the rows of runs.csv by id."""

    def run(overrides, *more):
        fixed = ("report=false", "device=cpu", "workers=1", f"out={study}")
        return bpexp.sweep(*fixed, *overrides.split(), *more, quiet=True).runs.set_index("id")

    return run


@pytest.fixture
def interrupt(train):
    """Sweep an epoch at a time; at `epoch`, call `meanwhile` and then press Ctrl-C."""

    def run(overrides, epoch, meanwhile=lambda: None):
        advance, record = Trainer.advance, StudyWriter.record

        def stop(writer, plan, progress):
            record(writer, plan, progress)
            if progress.state.epoch == epoch:
                meanwhile()
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Trainer, "advance", lambda trainer, seconds: advance(trainer, 0))
            patch.setattr(StudyWriter, "record", stop)
            train(overrides)

    return run
