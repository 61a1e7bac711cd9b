"""What the board adds to TensorBoard's page: a script, the status that it asks for, and HParams' curves."""

import io
import json
import zipfile
from collections.abc import Callable
from importlib.resources import files
from typing import IO

from tensorboard.backend.http_util import Respond
from werkzeug import Request, Response

from bpexp.board.live import LiveStudy
from bpexp.board.logs import VALUE
from bpexp.board.views import TITLES
from bpexp.study.hparams import FINAL


def with_script(assets: Callable[[], IO[bytes]]) -> bytes:
    """Return TensorBoard's zip of web files, with page.js added."""
    with assets() as source, zipfile.ZipFile(source) as theirs:
        contents = {name: theirs.read(name) for name in theirs.namelist()}
    script = b'<script src="bpexp.js"></script>'
    contents["index.html"] = contents["index.html"].replace(b"<script ", script + b"<script ", 1)
    contents["bpexp.js"] = f"const VIEWS = {json.dumps(TITLES)};\n".encode()
    contents["bpexp.js"] += files("bpexp.board").joinpath("page.js").read_bytes()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as ours:
        for name, content in contents.items():
            ours.writestr(name, content)
    return packed.getvalue()


def status(study: LiveStudy, view: str, request: Request) -> Response:
    answer = {"caption": study.view(view).caption, "version": study.version}
    return Respond(request, answer, "application/json")


def metric_curve(study: LiveStudy, view: str, request: Request) -> Response:
    """Answer "Show Metrics" with a final metric's curve, or else with its one value at the kept epoch."""
    try:
        asked = json.loads(request.data or request.args["request"])
        scalars = study.view(view).logs[asked["sessionName"]].scalars
        tag = asked["metricName"]["tag"]
        name = tag.removeprefix(FINAL)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Respond(request, "no such run or metric", "text/plain", code=404)
    points = []
    for candidate in (name, name.replace("_", "/", 1), f"check/{name}", tag):
        if candidate in scalars:
            points = [[time, int(step), value] for step, time, value in scalars[candidate].tolist()]
            break
    if points and candidate.startswith(FINAL) and f"{FINAL}kept_epoch" in scalars:
        points[0][1] = round(scalars[f"{FINAL}kept_epoch"][0, VALUE])
    return Respond(request, points, "application/json")


ROUTES = {"/bpexp/status": status, "/data/plugin/hparams/metric_evals": metric_curve}
