"""Layouts for pooling and depthwise convolution, in which each channel's windows are reduced on their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.plan.buffers import line_bytes
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.search import grids_within
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.windows import windows_of
from ipuflow.target import chip
from ipuflow.target.layout import Cuts, Layout, in_lines
from ipuflow.target.windows import Window, with_halos, without_halos

CHANNELS = -3  # the axis along which the lines run
_TAP_CYCLES = 6  # for a line of FP16 values, roughly


@dataclass(frozen=True)
class WindowReduction:
    """Each tile computes a box of the result. The operands are the images, and then any filters."""

    op: str  # the name of the primitive
    windows: tuple[Window, ...]
    boxes: Layout  # of the images, as the tiles read them. With halos, they overlap and reach into the padding
    result: Layout

    def __str__(self) -> str:
        return f"{self.op} of {' x '.join(str(window.taps) for window in self.windows)}"


def decide_windows(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    images, *filters = node.inputs
    shape = decider.nodes[images].shape
    windows = tuple(windows_of(node.options, [decider.nodes[operand].shape for operand in node.inputs]))

    present = decider.layout_of(images)
    if present and (result := _where_they_lie(decider, node, windows, present)):
        boxes = source = present
    else:
        result = _best_grid(node, windows, decider.tiles, present)
        boxes = _recut(result, shape, list(map(with_halos, result.cuts[2:], windows)))
        disjoint = _recut(result, shape, list(map(without_halos, result.cuts[2:], windows)))
        source = present if present and present.minor == CHANNELS else disjoint

    by_channel = [None, (1, result.cuts[1]), None, None]
    wanted = [(own, Layout.over(result.tiles, decider.nodes[own].shape, CHANNELS, by_channel)) for own in filters]
    work = WindowReduction(node.op, windows, boxes, result)
    return decider.compute(index, work, decider.fetch(index, [(images, source), *wanted]), result)


def _recut(layout: Layout, shape: tuple[int, ...], cuts: Sequence[Cuts]) -> Layout:
    """With other cuts of the height and the width."""
    return replace(layout, shape=shape, cuts=(*layout.cuts[:2], *cuts))


def _where_they_lie(decider: Decider, node: Node, windows: Sequence[Window], images: Layout) -> Layout | None:
    """The result's layout if nothing need move: each window is inside one box, and the boxes are well spread."""
    if images.minor != CHANNELS or images.copies > 1 or any(window.before for window in windows):
        return None
    cuts = []
    for window, own in zip(windows, images.cuts[2:], strict=True):
        first, stop = (np.minimum(ceil_div(edge, window.stride), window.stops) for edge in (own.starts, own.stops))
        cuts.append(Cuts.of(first, stop))
        if ((stop > first) & (window.reach(stop) > own.stops)).any() or stop[-1] < window.stops:
            return None
    result = _recut(images, node.shape, cuts)
    even_share = ceil_div(math.prod(in_lines(node.shape, CHANNELS)), decider.tiles)
    taps = windows[0].taps * windows[1].taps
    return result if (result.lines - 2 * even_share) * taps * _TAP_CYCLES < costs.EMPTY_PHASE else None


def _best_grid(node: Node, windows: Sequence[Window], tiles: int, images: Layout | None) -> Layout:
    """Long rows make few messages, and square boxes small halos."""
    sizes = in_lines(node.shape, CHANNELS)
    grids = grids_within(sizes, tiles)
    count, strips, height, width = block = ceil_div(np.array(sizes)[:, None], grids)
    down, across = windows
    rows = count * strips * down.reach(height)
    words = rows * across.reach(width) * line_bytes(node.dtype) // 4
    senders: Any = images.tiles.shape[3] if images else grids[3]  # along a whole row
    messages = rows * np.minimum(senders, ceil_div(senders, grids[3]) + 2)
    # The workers share one of the loops.
    lines = (block.prod(axis=0) * round_up(block, chip.WORKERS) / block).min(axis=0)
    cycles = costs.exchange_cycles(words, words, messages) + lines * down.taps * across.taps * _TAP_CYCLES
    parts = grids[:, np.argmin(cycles + costs.MESSAGE_PRICE * messages + costs.TILE_PRICE * grids.prod(axis=0))]

    # From the last tile down, since others count up: what a tile has already must be copied in a step of its own.
    grid = tiles - 1 - np.arange(parts.prod()).reshape(*parts, 1)
    cuts = tuple(Cuts.whole(size).split(int(part)) for size, part in zip(sizes, parts, strict=True))
    return Layout(node.shape, CHANNELS, cuts, grid)
