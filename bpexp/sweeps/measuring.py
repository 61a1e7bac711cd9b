"""What a request asks to have measured, and whether the study's runs have it."""

from dataclasses import replace
from functools import cache

from bpexp.backprop.activations import ACTIVATIONS
from bpexp.backprop.metrics import METRICS, Metric, RunMetric
from bpexp.backprop.plugins import PLUGINS, Plugin
from bpexp.config.plugins.identity import identify
from bpexp.config.plugins.validation import check_plugin
from bpexp.config.request import Request
from bpexp.errors import InputError, unknown
from bpexp.sweeps.previews import measured_values
from bpexp.training.log_config import ALWAYS, BUILT_IN, BY_LAYER, LogConfig
from bpexp.training.records import Plan


class Measuring:
    def __init__(self, request: Request, runs: int) -> None:
        """Refuses a metric that the runs can't have."""
        options, self._request = request.options, request
        names = [options.metrics] if isinstance(options.metrics, str) else dict.fromkeys(options.metrics)
        self._covers, self.for_rerun = cache(LogConfig.covers), cache(self._for_rerun)
        self.log_config = LogConfig(
            options.check,
            options.check_every,
            options.diagnostics_every,
            runs == 1 if options.histograms is None else options.histograms,
            options.eval_every,
            tuple((name, self._vetted(name)) for name in names if self._is_extra(name)),
        )
        of_runs = [name for name in self.log_config.names if issubclass(METRICS.get(name, Metric), RunMetric)]
        self.log_config = replace(
            self.log_config, measured=measured_values(of_runs, request, self.log_config)
        )
        histograms = bool(options.histograms)
        every = options.diagnostics_every if histograms else options.diagnostics_every or 0
        self._asked = replace(self.log_config, diagnostics_every=every, histograms=histograms)
        """Diagnostics and histograms that were left to the default are no reason to train again."""
        self.lost: set[str] = set()
        """The metrics that runs lose by being trained again."""

    @property
    def plugins(self) -> list[Plugin]:
        return [PLUGINS["metric", name] for name, fingerprint in self.log_config.metrics if fingerprint]

    def is_met_by(self, plan: Plan) -> bool:
        return self._covers(plan.log_config, self._asked, plan.config.epochs)

    def _for_rerun(self, earlier: LogConfig, epochs: int) -> LogConfig:
        """A study holds no code, so a plug-in's metric is measured only if it is asked for."""
        kept = [
            (name, code) for name, code in earlier.metrics if not code and ("metric", name) not in PLUGINS
        ]
        self.lost |= {*earlier.names} - {*dict(kept), *self.log_config.names}
        return self.log_config.widened(replace(earlier, metrics=tuple(kept)), epochs)

    def _is_extra(self, name: str) -> bool:
        if ("metric", name) in PLUGINS and name in ALWAYS:
            raise InputError(f"every run has its own {name}, so a metric can't take that name.\nRename it.")
        if name not in (*BUILT_IN, *METRICS, *ALWAYS[:3]):
            raise unknown("metric", name, dict.fromkeys((*BUILT_IN, *METRICS)))
        return name not in ALWAYS

    def _vetted(self, name: str) -> str:
        """A plug-in's fingerprint, and nothing for a built-in."""
        configs = {run.config.digest: run.config for run in self._request.runs}.values()
        if plugin := PLUGINS.get(("metric", name)):
            for linear in {config.output == "linear" for config in configs}:
                check_plugin(plugin, linear)
            return identify(plugin, {}).fingerprint
        units = {unit for config in configs for unit in config.activation}
        if name in ("nll", "ece") and any(data.info.regression for data in self._request.datasets.values()):
            reason = "is about classes' probabilities, and the data is a regression"
        elif name in BY_LAYER and not units:
            reason = "is about hidden layers, and depth=0 has none"
        elif name == "sharpness" and (steps := sorted(unit for unit in units if ACTIVATIONS[unit].surrogate)):
            reason = f"needs true derivatives, and activation={steps[0]} learns through a stand-in"
        else:
            return ""
        raise InputError(f"the metric {name} {reason}.\nLeave it out of metrics.")
