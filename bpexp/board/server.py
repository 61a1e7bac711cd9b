"""TensorBoard's own web app, served from this process: when it ends, however it ends, nothing is left."""

import io
import os
from collections.abc import Iterable
from functools import cache
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tensorboard.assets import get_default_assets_zip_provider
from tensorboard.backend.application import TensorBoardWSGIApp
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.distribution.distributions_plugin import DistributionsPlugin
from tensorboard.plugins.histogram.histograms_plugin import HistogramsPlugin
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin
from tensorboard.program import TensorBoard
from werkzeug import Request

from bpexp.board.live import LiveStudy
from bpexp.board.page import ROUTES, with_script
from bpexp.board.provider import ViewProvider
from bpexp.board.views import RUNS, TITLES
from bpexp.errors import InputError

HOST = "127.0.0.1"
USUAL_PORT = 6006
_TABS = (MetricsPlugin, ScalarsPlugin, DistributionsPlugin, HistogramsPlugin, HParamsPlugin)


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows it would take a port that is in use
    request_queue_size = 64  # a browser opens several connections at once


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *message: Any) -> None:
        """Don't print a line for every request."""


def listen(study: LiveStudy, port: int | None) -> Server:
    """Open the server. Without a `port` it is on TensorBoard's usual one if that is free, and else on any."""
    try:
        server = Server((HOST, USUAL_PORT if port is None else port), _QuietHandler)
    except (OSError, OverflowError) as error:
        if port is None:
            return listen(study, 0)
        reason = error.strerror if isinstance(error, OSError) else "ports go from 0 to 65535"
        raise InputError(
            f"cannot listen on port {port}: {reason}.\nChoose another --port, or give none."
        ) from None
    server.set_app(_router(study))
    return server


def _app(study: LiveStudy, view: str, assets: bytes) -> WSGIApplication:
    program = TensorBoard(plugins=[CorePluginLoader(), *_TABS])
    program.configure(["tensorboard"], logdir="unused but required", path_prefix=view)
    provider = ViewProvider(study, view)
    return TensorBoardWSGIApp(program.flags, program.plugin_loaders, provider, lambda: io.BytesIO(assets))


def _router(study: LiveStudy) -> WSGIApplication:
    assets = with_script(get_default_assets_zip_provider())
    app = cache(lambda view: _app(study, view, assets))  # each compresses the assets anew

    def route(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        view = "/".join(path.split("/")[:2])
        if view not in TITLES:
            view = RUNS
        if handler := ROUTES.get(path.removeprefix(view)):
            return handler(study, view, Request(environ))(environ, respond)
        return app(view)(environ, respond)

    return route
