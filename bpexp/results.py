"""A study as a user meets it: its runs, the answer they give, and predictions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bpexp.errors import InputError
from bpexp.study.reader import StoredStudy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from bpexp.analysis.compare import Comparison
    from bpexp.analysis.measures import Clock
    from bpexp.analysis.plots.histories import Log
    from bpexp.analysis.runs import ScoredRun
    from bpexp.training.network import Network


class Study(StoredStudy):
    """`runs` has every finished run in the folder. The rest is about the latest sweep, or a `select`ion."""

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def compare(
        self, key: str | None = None, *, metric: str | None = None, speed: "Clock" = "epochs"
    ) -> "Comparison":
        """Compare a swept key's values, each at its own best rate. Prints as a table and a verdict.

        `metric` takes the place of accuracy or RMSE. `speed` is counted in "epochs" or "steps".
        """
        from bpexp.analysis.compare import compare

        return compare(self, key, metric, speed)

    def report(
        self,
        key: str | None = None,
        *,
        metric: str | None = None,
        speed: "Clock" = "epochs",
        plots: Sequence[str] = (),
        log: "Log" = "",
    ) -> "Comparison":
        """Compare, and write the page, figures and tables to the study's report/, with these `plots` too."""
        from bpexp.analysis.publishing import write_report

        comparison = self.compare(key, metric=metric, speed=speed)
        write_report(comparison, [plots] if isinstance(plots, str) else plots, log)
        return comparison

    def plot(
        self,
        name: str,
        key: str | None = None,
        *,
        metric: str | None = None,
        x: "Clock" = "epochs",
        log: "Log" = "",
    ) -> "Figure":
        """One of the report's figures, a stored curve such as "val/loss", or a family such as "saturated".

        Curves run against `x`, "epochs" or "steps". `log` names the logarithmic axes: "x", "y" or "xy".
        """
        from bpexp.analysis.figures import plot

        return plot(self.compare(key, metric=metric, speed=x).findings, name, log)

    def best(self) -> str:
        """The id of the run that is best on validation. Ties go to the lower validation loss."""
        from bpexp.analysis.ranking import rank

        return min(self._candidates(), key=lambda run: rank([run])).id

    def ensemble(self, run_id: str | None = None) -> list[str]:
        """The ids of one setting's seeds: the best on validation, or all that the study has of this run's."""
        from bpexp.analysis.ranking import rank

        if run_id:
            named = self.entry(run_id).run.config
            done = [each.run for each in self._index.finished.values() if each.result.status == "done"]
            seeds = sorted((run for run in done if run.config == named), key=lambda run: run.seed)
            return [run.id for run in seeds if not self.flaw(run.id)] or [run_id]
        settings = defaultdict(list)
        for run in self._candidates():
            settings[self.entry(run.id).run.config].append(run)
        return [run.id for run in min(settings.values(), key=rank)]

    def network(self, run_id: str | None = None) -> "Network":
        """A run's kept weights. The network takes scaled inputs; `predict` takes rows as they are."""
        return self.model(run_id or self.best()).network

    def predict(self, source: Any, run_id: str | None = None, *, ensemble: bool = False) -> "pd.DataFrame":
        """Predictions for a file, DataFrame or array: the original labels with class scores, or values.

        With `ensemble`, the scores or values are means over the runs that `Study.ensemble` names.
        """
        import pandas as pd

        from bpexp.data.encode import encode_new

        ids = self.ensemble(run_id) if ensemble else [run_id or self.best()]
        info, models = self.info(ids[0]), [self.model(each) for each in ids]
        x = encode_new(info, source)
        outputs = sum((model(x) for model in models), np.zeros(1)) / len(models)
        index = source.index if isinstance(source, pd.DataFrame) else None
        if info.regression:
            names = ["prediction"] if info.outputs == 1 else [f"prediction_{name}" for name in info.targets]
            return pd.DataFrame(outputs, index, names)
        chosen = outputs.argmax(1)
        # Two sigmoids can both round to 1 where their z still differ.
        tied = np.flatnonzero((outputs == outputs.max(1, keepdims=True)).sum(1) > 1)
        chosen[tied] = np.mean([model(x[tied], logits=True) for model in models], axis=0).argmax(1)
        table = pd.DataFrame(outputs, index, [f"score_{label}" for label in info.classes])
        table.insert(0, "prediction", pd.Series(info.classes).to_numpy()[chosen])
        return table

    def export(self, path: str | Path, run_id: str | None = None) -> None:
        """Write a run's weights as safetensors that load into a plain `nn.Sequential`. Never overwrites."""
        self.model(run_id or self.best()).export(Path(path))

    def _candidates(self) -> list["ScoredRun"]:
        """The selected runs that finished well and have no flaw, on one data set."""
        from bpexp.analysis.selected import read_rows, read_tasks

        tasks = read_tasks(self, read_rows(self)).values()
        usable = [runs for task in tasks if (runs := [run for run in task.runs if run.usable])]
        if len(usable) > 1:
            raise InputError("the selected runs are on several data sets, so none is best. Name a run's id.")
        if usable:
            return usable[0]
        if flaw := next((run.flaw for task in tasks for run in task.runs if run.flaw), None):
            raise InputError(f"the finished runs have a flaw: {flaw}\nRepeat the sweep, or name a run's id.")
        raise InputError(f"no selected run in {self.path} has finished well")
