"""What the commands print. Names come from users' files, so none may act as markup or steer the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TextIO

from ipuflow.base.text import counted, one_line, printable
from ipuflow.target import chip


def show(text: str, file: TextIO | None = None, end: str = "\n") -> None:
    """As `print`, with control characters escaped."""
    print(printable(text), file=file, end=end)


def print_table(
    stream: TextIO, headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()
) -> None:
    """`numeric` lists the columns that are aligned to the right. A row stays on one line, for grep."""
    from rich.cells import cell_len  # rich's own tables would be a tenth of a run that changes nothing

    table = [[one_line(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip_longest(*table, fillvalue="")]
    for row in table:
        cells = []
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - cell_len(cell))
            cells.append(padding + cell if index in numeric else cell + padding)
        print("  ".join(cells).rstrip(), file=stream)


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
    if figures.get("modelled_seconds") and cycles is not None:
        text += f"; with the transfers, a model gives {1e6 * figures['modelled_seconds']:,.1f} us"
    return f"{text}; {size_text(figures['host_bytes'])} from the host"
