"""What a request asks to have measured, and whether the study's runs have it."""

from dataclasses import replace
from functools import cache, cached_property

from bpexp.backprop.metrics import METRICS, Metric, RunMetric
from bpexp.backprop.passes import Activate
from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.config.models import model_of
from bpexp.config.plugins.identity import Identity
from bpexp.config.plugins.samples import Setup
from bpexp.config.plugins.shipping import with_files
from bpexp.config.plugins.validation import engine_notes
from bpexp.config.request import Request
from bpexp.errors import InputError, unknown
from bpexp.sweeps.previews import measured_values
from bpexp.training.log_config import ALWAYS, BUILT_IN, BY_LAYER, LogConfig
from bpexp.training.records import Plan


class Measuring:
    def __init__(self, request: Request, runs: int) -> None:
        """Settle what so many `runs` will measure, and refuse a metric that they can't have."""
        self._request = request
        self._identities: list[Identity] = []
        self._covers = cache(LogConfig.covers)
        self.for_rerun = cache(self._for_rerun)
        self.log_config = self._log_config(runs)
        self.notes = engine_notes(self._identities, request.options.engine)

        # Diagnostics and histograms that were left to the default are no reason to train a run again.
        histograms = bool(request.options.histograms)
        every = request.options.diagnostics_every
        if every is None and not histograms:
            every = 0
        self._asked = replace(self.log_config, diagnostics_every=every, histograms=histograms)

    @property
    def plugins(self) -> list[Plugin]:
        """The metrics' plug-ins, ready to be sent to a cluster."""
        plugins = [PLUGINS["metric", name] for name, fingerprint in self.log_config.metrics if fingerprint]
        return [with_files(plugin, plugin.files({}).values()) for plugin in plugins]

    def is_met_by(self, plan: Plan) -> bool:
        return self._covers(plan.log_config, self._asked, plan.config.epochs)

    def _for_rerun(self, earlier: LogConfig, epochs: int) -> LogConfig:
        """Return what a run measures when it is trained again, so that it loses nothing that it had.

        A study holds no code, so the values of a plug-in that isn't asked for again are copied.
        """
        built_in = [
            (name, fingerprint)
            for name, fingerprint in earlier.metrics
            if not fingerprint and ("metric", name) not in PLUGINS
        ]
        again = self.log_config.widened(replace(earlier, metrics=tuple(built_in)), epochs)
        return replace(
            again,
            copied_columns=tuple(name for name in earlier.columns if name not in again.columns),
            copied_curves=tuple(tag for tag in earlier.curves if tag not in again.curves),
        )

    def _log_config(self, runs: int) -> LogConfig:
        options = self._request.options
        names = [options.metrics] if isinstance(options.metrics, str) else dict.fromkeys(options.metrics)
        log_config = LogConfig(
            check=options.check,
            check_every=options.check_every,
            diagnostics_every=options.diagnostics_every,
            histograms=runs == 1 if options.histograms is None else options.histograms,
            eval_every=options.eval_every,
            metrics=tuple((name, self._fingerprint(name)) for name in names if _is_extra(name)),
        )
        of_runs = [name for name in log_config.names if issubclass(METRICS.get(name, Metric), RunMetric)]
        return replace(log_config, measured=measured_values(of_runs, self._request, log_config))

    @cached_property
    def _setups(self) -> list[Setup]:
        setups = []
        for config in dict.fromkeys(run.config for run in self._request.runs):
            info = self._request.datasets[config.data_id].info
            setups.append(Setup.of(config, model_of(config, info), info.sizes[0]))
        return setups

    def _fingerprint(self, name: str) -> str:
        """Validate a metric for every run. Return a plug-in's fingerprint, and nothing for a built-in."""
        plugin = PLUGINS.get(("metric", name))
        if plugin is None:
            if reason := self._objection(name):
                raise InputError(f"the metric {name} {reason}.\nLeave it out of metrics.")
            return ""
        identities = [self._request.validator.identity(plugin, setup) for setup in self._setups]
        self._identities += identities
        return " ".join(sorted({identity.fingerprint for identity in identities}))

    def _objection(self, name: str) -> str | None:
        """Say why the runs can't have this built-in metric, if they can't."""
        infos = [dataset.info for dataset in self._request.datasets.values()]
        if name in ("nll", "ece") and any(info.regression for info in infos):
            return "is about classes' probabilities, and the data is a regression"
        if name in ("nll", "ece") and any(info.multilabel for info in infos):
            return "is about rows of one class each, and the data is multilabel"
        if name in BY_LAYER and all(len(setup.model.structure.heads) == 1 for setup in self._setups):
            return "is about hidden layers, and depth=0 has none"
        if name == "sharpness":
            for setup in self._setups:
                for layer in setup.model.flat_layers:
                    if isinstance(layer, Activate) and layer.sigma.surrogate:
                        return (
                            f"needs true derivatives, and activation={layer.name} learns through a stand-in"
                        )
        return None


def _is_extra(name: str) -> bool:
    """Tell whether a metric is more than every run has. Refuse an unknown name."""
    if ("metric", name) in PLUGINS and name in ALWAYS:
        raise InputError(f"every run has its own {name}, so a metric can't take that name.\nRename it.")
    if name not in (*BUILT_IN, *METRICS, "loss", "accuracy", "rmse"):
        raise unknown("metric", name, dict.fromkeys((*BUILT_IN, *METRICS)))
    return name not in ALWAYS
