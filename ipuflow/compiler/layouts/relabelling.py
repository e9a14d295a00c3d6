"""What a view does to axes and to lines."""

import math
from collections.abc import Sequence

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.views import CONCATENATE, RESHAPE, SELECT, SLICE, TRANSPOSE
from ipuflow.ir.types import Shape
from ipuflow.target.layout import LINE

_LONGEST_RUN = 16  # of names for one value. A longer one is cut by a copy, so that following it is quick


def relabelling(nodes: Sequence[Node], index: int) -> list[int] | None:
    """If a view only reorders axes, or adds or drops some of size 1: the `order` for `Layout.relabelled`."""
    earlier = index
    for _ in range(_LONGEST_RUN):
        if _order(nodes, earlier) is None:
            return _order(nodes, index)
        (earlier,) = nodes[earlier].inputs
    return None


def _order(nodes: Sequence[Node], index: int) -> list[int] | None:
    node = nodes[index]
    if node.primitive not in (RESHAPE, TRANSPOSE):
        return None
    source = nodes[node.inputs[0]].shape
    axes = [axis for axis, size in enumerate(source) if size > 1]
    if node.primitive is TRANSPOSE:
        return [axes.index(axis) for axis in node.options.axes if axis in axes]
    if [source[axis] for axis in axes] == [size for size in node.shape if size > 1]:
        return list(range(len(axes)))
    return None


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def minor_through(view: Node, source: Shape, minor: int) -> int | None:
    """The axis of a view along which one steps through the source's axis `minor`. Both count from the end.

    From shape (6, 4) to (2, 3, 4), axis -1 stays -1, and axis -2 stays -2: a step along either skips 4 elements.
    """
    if -minor > len(source) or source[minor] == 1:
        return None
    axis = len(source) + minor
    rank = len(view.shape)
    found = minor
    if view.primitive is TRANSPOSE:
        found = view.options.axes.index(axis) - rank
    elif view.primitive is SELECT and axis <= view.options.axis:
        found = axis - rank
    elif view.primitive is RESHAPE:
        axis_by_stride = {math.prod(view.shape[other + 1 :]): other for other in reversed(range(rank))}
        found = axis_by_stride.get(math.prod(source[axis + 1 :]), rank) - rank
        while found < -1 and view.shape[found] == 1:
            found += 1
    return found if -rank <= found < 0 and view.shape[found] > 1 else None


def minor_keeping_lines(view: Node, operands: Sequence[Shape], minor: int) -> int | None:
    """As `minor_through`, but only if each line of the view is then a copy of one line of an operand."""
    source = operands[0]
    found = minor_through(view, source, minor)
    if found is None:
        return None
    if view.primitive is RESHAPE:
        sizes = (source[minor], view.shape[found])
        return found if sizes[0] == sizes[1] or all(size % LINE == 0 for size in sizes) else None
    if view.primitive not in (SLICE, SELECT, CONCATENATE) or view.options.axis != len(source) + minor:
        return found
    if view.primitive is SLICE:
        is_whole = view.options.kept.step == 1 and view.options.kept.start % LINE == 0
    elif view.primitive is SELECT:
        is_whole = view.options.indices.ndim == 1 and _are_whole_lines(view.options.indices)
    else:
        is_whole = all(shape[minor] % LINE == 0 for shape in operands[:-1])
    return found if is_whole else None


def _are_whole_lines(indices: AnyArray) -> bool:
    """Whether they run from 16 * n to 16 * n + 15 again and again. The last run may stop early."""
    line, lane = np.divmod(np.arange(len(indices)), LINE)
    return bool(np.array_equal(indices, indices[line * LINE] // LINE * LINE + lane))
