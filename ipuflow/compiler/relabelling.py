"""What a view does to axes."""

import math
from collections.abc import Sequence

from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.control import READ
from ipuflow.ir.primitives.views import RESHAPE, SELECT, TRANSPOSE
from ipuflow.ir.types import Shape

_LONGEST_RUN = 16  # of names for one value. A longer one is cut by a copy, so that following it is quick


def relabelling(nodes: Sequence[Node], index: int) -> list[int] | None:
    """If a node only reorders axes, or adds or drops some of size 1: the `order` for `Layout.relabelled`."""
    order, before = _order(nodes, index), index
    for _ in range(_LONGEST_RUN):
        if _order(nodes, before) is None:
            return order
        before = nodes[before].inputs[0]
    return order if nodes[index].primitive is READ else None


def _order(nodes: Sequence[Node], index: int) -> list[int] | None:
    node = nodes[index]
    if node.primitive not in (READ, RESHAPE, TRANSPOSE):
        return None
    source = nodes[node.inputs[0]].shape
    axes = [axis for axis, size in enumerate(source) if size > 1]
    if node.primitive is TRANSPOSE:
        return [axes.index(axis) for axis in node.options.axes if axis in axes]
    return list(range(len(axes))) if [source[axis] for axis in axes] == [n for n in node.shape if n > 1] else None


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def minor_through(view: Node, source: Shape, minor: int) -> int | None:
    """The axis of a view along which one steps through the source's axis `minor`. Both count from the end."""
    if -minor > len(source) or source[minor] == 1:
        return None
    found, axis = minor, len(source) + minor
    if view.primitive is TRANSPOSE:
        found = view.options.axes.index(axis) - len(source)
    elif view.primitive is SELECT and axis <= view.options.axis:
        found = axis - len(view.shape)
    elif view.primitive is RESHAPE:
        strides = {math.prod(view.shape[each + 1 :]): each for each in reversed(range(len(view.shape)))}
        found = strides.get(math.prod(source[axis + 1 :]), len(view.shape)) - len(view.shape)
        while found < -1 and view.shape[found] == 1:
            found += 1
    return found if -len(view.shape) <= found < 0 and view.shape[found] > 1 else None
