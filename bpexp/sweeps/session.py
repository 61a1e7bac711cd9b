"""One command's or one call's way from jobs to results: validate them and their plug-ins, then train."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from bpexp.config.keys import Options
from bpexp.config.plugins.validation import Validator
from bpexp.config.request import Request, make_request
from bpexp.config.run_config import Run
from bpexp.config.schema import Job, searched
from bpexp.data.dataset import Dataset
from bpexp.data.load import load
from bpexp.data.options import DataOptions
from bpexp.data.wording import count
from bpexp.errors import InputError
from bpexp.sweeps.display import Display
from bpexp.sweeps.running import run_sweep
from bpexp.training.records import Result


@contextmanager
def _old_objects_spared() -> Iterator[None]:
    """Keep the garbage collector from going through all that torch has imported, which takes 0.1 s."""
    freezes = gc.get_freeze_count() == 0
    if freezes:
        gc.freeze()
    try:
        yield
    finally:
        if freezes:
            gc.unfreeze()


class Session:
    """A sweeper may send its jobs in several batches. Together they are one sweep."""

    def __init__(
        self,
        command: str,
        overrides: Sequence[str],
        arrays: tuple[Any, Any] | None = None,
        client: Any = None,
        quiet: bool = False,
        test: tuple[Any, Any] | None = None,
        val: tuple[Any, Any] | None = None,
    ) -> None:
        self._command = command
        self._overrides = tuple(overrides)
        self._arrays = arrays
        self._val = val
        self._test = test
        self._client = client
        self._display = Display(quiet)
        self._load = cache(self._dataset)
        self._jobs: list[Job] = []
        self._validator = Validator()
        self.options = Options()
        self.results: dict[Run, Result] = {}
        self.chosen: list[Run] = []
        """After a search, the run that it found for each job."""

    @_old_objects_spared()
    def train(self, jobs: Sequence[Job]) -> list[Result]:
        """Return each job's result. Under lr=auto it is that of the rate which is best on validation."""
        if self._arrays is not None:
            jobs = [_on_own_data(job) for job in jobs]
        self._jobs += jobs
        if any(searched(job) for job in self._jobs):
            results = self._search()
        else:
            results = self._run(self._request(self._jobs))
        if failed := self.failed:
            run, result = failed[0]
            Display().note(f"{count(len(failed), 'run')} failed. The first, {run.id}: {result.error}")
        return results[-len(jobs) :]

    @property
    def failed(self) -> list[tuple[Run, Result]]:
        return [(run, result) for run, result in self.results.items() if result.status == "failed"]

    def _request(self, jobs: Sequence[Job]) -> Request:
        request = make_request(jobs, self._validator, self._load)
        for data in request.datasets.values():
            self._display.note("\n".join(data.info.notes))
        for note in request.notes:
            self._display.note(note)
        if self._client is not None and request.options.cluster:
            raise InputError("the cluster is given twice, as an override and as an argument. Leave one out.")
        return request

    def _run(self, request: Request) -> list[Result]:
        cluster = request.options.cluster if self._client is None else self._client
        results = run_sweep(request, self._command, self._overrides, self._display, cluster)
        self.options = request.options
        self.results = dict(zip(request.runs, results, strict=True))
        return results

    def _search(self) -> list[Result]:
        from bpexp.sweeps.search.rounds import Search  # imports the analysis

        search = Search(self._jobs, self._request)
        for number, (request, description) in enumerate(search.rounds(), 1):
            self._display.round = f"Round {number}"
            self._display.note(f"Round {number}: {description}.")
            self._run(request)
        self._run(search.outcome())
        self.chosen = search.chosen()
        return [self.results[run] for run in self.chosen]

    def _dataset(self, options: DataOptions) -> Dataset:
        return load(options, self._arrays, self._test, self._val)


def _on_own_data(job: Job) -> Job:
    if job["data.name"] != DataOptions.name:
        raise InputError("data doesn't apply to data=(x, y). Leave one out.")
    return job | {"data.name": "arrays"}
