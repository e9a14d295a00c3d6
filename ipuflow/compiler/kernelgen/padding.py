"""Telling a shard's elements from its padding, on the tile.

Kernels work through padding as through everything else, and it may hold anything. So before one raises an error, it
asks whether the place is an element. One number describes a tile's box for that: the place of its last element.
A place is 16 times the number of a line, plus the lane.
"""

from ipuflow.base.arrays import Ints, ints
from ipuflow.target.layout import LINE, Layout


def last_places(layout: Layout) -> Ints:
    """The place of the last element, for each tile that holds a shard."""
    minor, *others = layout.order
    last_line, last_lane = divmod(layout.spans(minor)[1] - 1, LINE)
    lines = last_line * layout.strides[minor] + sum(
        (layout.spans(axis)[1] - 1) * layout.strides[axis] for axis in others
    )
    return ints(LINE * lines + last_lane)


def elements_source(layout: Layout) -> str:
    """The helper `elements_in(line, last)`: how many lanes at the start of a line are elements, from 0 to 16."""
    minor, *others = layout.order
    pitch = layout.strides[minor]
    body = [f"count = {LINE}"]
    if (layout.spans(minor)[1] < LINE * layout.block[minor]).any():
        strips_left = f"last // {LINE * pitch} - line // {pitch}"
        body = [f"count = max(0, min({LINE}, {LINE} * ({strips_left}) + last % {LINE} + 1))"]
    for axis in others:
        if (layout.spans(axis)[1] < layout.block[axis]).any():
            along = f"// {layout.strides[axis]} % {layout.block[axis]}"
            body.append(f"count = where(line {along} > last // {LINE} {along}, 0, count)")
    return "\n    ".join(["def elements_in(line, last):", *body, "return count"])
