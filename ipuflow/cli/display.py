"""What the commands print. Names come from users' files, so none may act as markup or steer the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from ipuflow.base.text import counted, one_line, printable
from ipuflow.target import chip

_WIDEST_TABLE = 10_000  # so that a row stays on one line, for grep and for narrow terminals alike


def show(text: str, file: TextIO | None = None, end: str = "\n") -> None:
    """As `print`, with control characters escaped."""
    print(printable(text), file=file, end=end)


def print_table(
    stream: TextIO, headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()
) -> None:
    """`numeric` lists the columns that are aligned to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if index in numeric else "left")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    for line in Console(width=_WIDEST_TABLE).render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip(), file=stream)


def size_text(count: float) -> str:
    from rich import filesize

    return filesize.decimal(int(count))


def figures_text(figures: Mapping[str, Any], is_simulated: bool) -> str:
    """A run's cycles, tiles and host traffic, as one line."""
    text = "ran"
    if (cycles := figures["cycles"]) is not None:
        origin = "simulated" if is_simulated else "measured"
        text = f"{cycles:,} {origin} cycles ({1e6 * cycles / chip.CLOCK_HZ:,.1f} us)"
    if figures["tiles_used"]:
        text += f" on {counted(figures['tiles_used'], 'tile')}"
    return f"{text}; {size_text(figures['host_bytes'])} from the host"
