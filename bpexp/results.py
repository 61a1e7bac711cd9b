"""A study as a user meets it: its runs, the answer they give, and predictions."""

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
    from bpexp.analysis.plots.curves import Log
    from bpexp.analysis.ranking import Place
    from bpexp.study.models import Predictor
    from bpexp.training.network import Network


class Study(StoredStudy):
    """`runs` has every finished run in the folder. The rest is about the latest sweep, or a `select`ion."""

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def compare(
        self, key: str | None = None, *, metric: str | None = None, speed: "Clock" = "epochs"
    ) -> "Comparison":
        """Compare a swept key's values, each at its own best rate. It prints as a verdict and a table.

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
        """Draw one of the report's figures, a stored curve such as "val/loss", or a family such as "dead".

        Curves run against `x`, "epochs" or "steps". `log` names the logarithmic axes: "x", "y" or "xy".
        """
        from bpexp.analysis.figures import plot

        return plot(self.compare(key, metric=metric, speed=x).findings, name, log)

    def best(self) -> str:
        """Return the id of the run that the report names: the best seed of the setting that ranks first."""
        from bpexp.analysis.ranking import best_run

        run = best_run(self._first_place().runs)
        assert run is not None
        return run.id

    def ensemble(self, run_id: str | None = None) -> list[str]:
        """Return the ids of one setting's seeds: those that rank first, or all that share this run's."""
        if run_id is None:
            return [run.id for run in self._first_place().runs]
        config = self.entry(run_id).run.config
        done = [entry.run for entry in self._index.finished.values() if entry.result.status == "done"]
        seeds = sorted((run for run in done if run.config == config), key=lambda run: run.seed)
        return [run.id for run in seeds if not self.flaw(run.id)] or [run_id]

    def network(self, run_id: str | None = None) -> "Network":
        """Return a run's kept weights. The network takes scaled inputs; `predict` takes rows as they are."""
        return self.model(run_id or self.best()).network

    def predict(
        self, source: Any, run_id: str | None = None, *, ensemble: bool = False, keep: Sequence[str] = ()
    ) -> "pd.DataFrame":
        """Predict for a file, DataFrame or array: the original labels with class scores, or values.

        With `ensemble`, the scores or values are means over the runs that `Study.ensemble` names. The columns
        in `keep`, such as an id, are copied to the front.
        """
        import pandas as pd

        from bpexp.data.encode import encode_table, read_new

        ids = self.ensemble(run_id) if ensemble else [run_id or self.best()]
        info = self.info(ids[0])
        models = [self.model(member) for member in ids]
        rows = read_new(info, source)
        table = _predictions(models, encode_table(info, rows))
        kept = rows.select("keep", [keep] if isinstance(keep, str) else keep)
        for place, column in enumerate(kept):
            name = rows.names[column]
            if name in table:
                raise InputError(
                    f"the column {name!r} can't be kept, as the predictions have one of that name."
                )
            table.insert(place, name, pd.array(rows.columns[column].to_pylist()))
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def export(self, path: str | Path, run_id: str | None = None) -> None:
        """Write a run's weights as safetensors that load into a plain `nn.Sequential`. Never overwrites."""
        self.model(run_id or self.best()).export(Path(path))

    def _first_place(self) -> "Place":
        from bpexp.analysis.grid import build_grid
        from bpexp.analysis.ranking import leaderboard

        grid = build_grid(self)
        if places := leaderboard(grid.settings):
            return places[0]
        if any(run.usable for run in grid.runs):
            raise InputError("the selected runs are on several data sets, so none is best. Name a run's id.")
        if flaws := [run.flaw for run in grid.runs if run.flaw]:
            raise InputError(
                f"the finished runs have a flaw: {flaws[0]}\nRepeat the sweep, or name a run's id."
            )
        raise InputError(f"no selected run in {self.path} has finished well")


def _predictions(models: Sequence["Predictor"], x: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    info = models[0].info
    outputs = np.mean([model(x) for model in models], axis=0, dtype=float)
    if not info.classes:
        names = ["prediction"] if info.outputs == 1 else [f"prediction_{name}" for name in info.targets]
        if info.score == "rmse":
            return pd.DataFrame(outputs, columns=names)
        labels = pd.DataFrame((outputs > 0.5).astype(int), columns=names)
        return labels.join(pd.DataFrame(outputs, columns=[f"score_{name}" for name in info.targets]))

    chosen = outputs.argmax(1)
    # Two sigmoids can both round to 1 where their z still differ.
    tied = np.flatnonzero((outputs == outputs.max(1, keepdims=True)).sum(1) > 1)
    chosen[tied] = np.mean([model(x[tied], logits=True) for model in models], axis=0).argmax(1)
    table = pd.DataFrame(outputs, columns=[f"score_{label}" for label in info.classes])
    table.insert(0, "prediction", pd.Series(info.classes).to_numpy()[chosen])
    return table
