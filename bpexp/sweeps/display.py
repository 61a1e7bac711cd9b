"""What a sweep says while it runs. All of it goes to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.round = ""
        """The name of a search's current round. Its bar takes this name, and goes when the round ends."""
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        """Say something once, however many batches a sweeper sends."""
        if not self.quiet and text not in self._said:
            print(text, file=sys.stderr)
        self._said.add(text)

    @contextmanager
    def progress(self, runs: int, work: float) -> Iterator[Callable[[float, int], None]]:
        """Yield a function to call with the work and the runs that were done since its last call."""
        if self.quiet or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
            yield lambda *_: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        title = self.round or "Training"
        with Progress(
            title,
            BarColumn(),
            TaskProgressColumn(),
            f"{{task.fields[runs]:,}}/{runs:,} runs",
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=bool(self.round),
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task("", total=work, runs=0)

            def advance(more_work: float, more_runs: int) -> None:
                finished = bar.tasks[0].fields["runs"] + more_runs
                done = work if finished == runs else bar.tasks[0].completed + more_work
                bar.update(task, completed=done, runs=finished, refresh=True)

            yield advance
