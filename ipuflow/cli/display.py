"""What the commands print. Names are the user's own, so nothing is read as markup."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO, cast

from ipuflow.cache.executor import Executor
from ipuflow.session import devices
from ipuflow.target import chip


def print_table(
    stream: TextIO, headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()
) -> None:
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'>' if index in numeric else '<'}{widths[index]}}" for index, cell in enumerate(line))
        print("  ".join(cells).rstrip(), file=stream)


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 1000:
            return f"{count:.{int(unit != 'bytes')}f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def figures_text(figures: Mapping[str, Any]) -> str:
    cycles, tiles = figures["cycles"], figures["tiles_used"]
    kind = "simulated" if devices.current().is_simulated else "measured"
    time = "ran" if cycles is None else f"{cycles:,} {kind} cycles ({1e6 * cycles / chip.CLOCK_HZ:,.1f} us)"
    where = f" on {tiles:,} tile{'s' * (tiles > 1)}" if tiles else ""
    return f"{time}{where}; {size_text(figures['host_bytes'])} from the host"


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
                print(f"{name}: done in {count.seconds:.1f} s", file=sys.stderr, flush=True)


class _Preceded:
    """A stream that makes a call before each write. The bars would overwrite a line that is not finished yet."""

    def __init__(self, stream: TextIO, call: Callable[[], None]) -> None:
        self._stream, self._call = stream, call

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
        stack.enter_context(contextlib.redirect_stdout(cast(TextIO, _Preceded(sys.stdout, self.display.live.stop))))

    def update(self) -> None:
        for name, count in self.counts.items():
            if count.tasks:
                if name not in self.bars:
                    self.bars[name] = self.display.add_task(name)
                self.display.update(self.bars[name], total=count.tasks, completed=count.tasks_done)
