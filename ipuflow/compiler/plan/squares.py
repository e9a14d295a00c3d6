"""The layouts between which a tile can turn a tensor's lines by itself."""

from ipuflow.compiler.plan.spread import spread
from ipuflow.target.layout import Layout, in_lines


def in_squares(shape: tuple[int, ...], tiles: int, old: int, new: int) -> tuple[Layout, Layout]:
    """The same boxes of whole squares of 16 lines, with their lines along the axis `old`, and then along `new`."""
    squares = spread(in_lines(shape, new), tiles, smallest=1, minor=old)

    def by_lines(minor: int, across: int) -> Layout:
        cuts = list(squares.cuts)
        cuts[across] = cuts[across].in_elements(shape[across])
        return Layout(shape, minor, tuple(cuts), squares.tiles)

    return by_lines(old, new), by_lines(new, old)
