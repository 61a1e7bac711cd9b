"""What a sweep says while it runs. All of it goes to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bpexp.data.wording import count


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        """Say something once, however many batches a sweeper sends."""
        if not self.quiet and text not in self._said:
            print(text, file=sys.stderr)
        self._said.add(text)

    @contextmanager
    def progress(self, runs: int, reused: int, work: float) -> Iterator[Callable[[int, float, int], None]]:
        """Yields a function to call with a stack's number, its work so far and its finished runs."""
        if reused:
            self.note(f"The study has {count(reused, 'finished run')} of this sweep; {runs:,} to train.")
        if self.quiet or not runs or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
            yield lambda *_: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        columns = "Training", BarColumn(), TaskProgressColumn(), f"{{task.fields[runs]:,}}/{runs:,} runs"
        # No refreshing thread and no redirected streams: the workers are forked while the bar is up.
        with Progress(
            *columns,
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task, stacks = bar.add_task("", total=work, runs=0), dict[int, tuple[float, int]]()

            def advance(stack: int, done: float, finished: int) -> None:
                stacks[stack] = done, finished
                all_done, all_finished = map(sum, zip(*stacks.values(), strict=True))
                bar.update(
                    task,
                    completed=work if all_finished == runs else all_done,
                    runs=all_finished,
                    refresh=True,
                )

            yield advance
