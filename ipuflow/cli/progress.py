"""Showing the stages of a build as they run."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from ipuflow.base.text import one_line
from ipuflow.cache.executor import Executor


@contextlib.contextmanager
def showing_progress(executor: Executor) -> Iterator[None]:
    """On a terminal, a live bar for each stage that has work, until the user's code prints.

    Elsewhere, a line as each finishes.
    """
    with contextlib.ExitStack() as stack:
        executor.on_progress = _Bars(executor, stack).update if sys.stderr.isatty() else _Lines(executor).update
        yield


class _Lines:
    def __init__(self, executor: Executor) -> None:
        self.counts = executor.counts
        self.reported: dict[str, int] = {}

    def update(self) -> None:
        for name, count in self.counts.items():
            if count.ran > self.reported.get(name, 0) and count.tasks_done == count.tasks:
                self.reported[name] = count.ran
                print(f"{one_line(name)}: done in {count.seconds:.1f} s", file=sys.stderr, flush=True)


class _HookedStream:
    """A stream that makes a call before each write. The bars would overwrite a line that is not finished yet."""

    def __init__(self, stream: TextIO, call: Callable[[], None]) -> None:
        self._stream = stream
        self._call = call

    def write(self, text: str) -> int:
        self._call()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Bars:
    def __init__(self, executor: Executor, stack: contextlib.ExitStack) -> None:
        from rich import progress
        from rich.console import Console

        self.counts = executor.counts
        self.bars: dict[str, progress.TaskID] = {}
        columns = (
            progress.SpinnerColumn(finished_text="✓"),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
        )
        self.display = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        stack.enter_context(self.display)
        stack.enter_context(contextlib.redirect_stdout(cast(TextIO, _HookedStream(sys.stdout, self.display.live.stop))))

    def update(self) -> None:
        for name, count in self.counts.items():
            if count.tasks:
                if name not in self.bars:
                    self.bars[name] = self.display.add_task(one_line(name))
                self.display.update(self.bars[name], total=count.tasks, completed=count.tasks_done)
