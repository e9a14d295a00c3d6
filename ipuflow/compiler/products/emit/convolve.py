"""Calling a convolution's kernel on every tile of a grid. A table tells it where each pixel and each tap lies."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from ipuflow.base.arrays import Ints, bounds, expand, ints
from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.plan.buffers import UNIT, WORD, Sharded
from ipuflow.compiler.products.emit.multiply import constrain_operands, routine_for
from ipuflow.compiler.products.emit.turns import Turn
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.schedule import Convolve
from ipuflow.target import chip
from ipuflow.target.layout import LINE
from ipuflow.target.windows import Window

_LONGEST_STEP = 4096  # bytes from one pixel to the next, that a load can add to its pointer
_WORKER_WORDS = 4


def convolve(builder: Builder, step: Convolve, turn: Turn, c: Sharded, a: Sharded, b: Sharded) -> None:
    """Every tile works through a whole block of pixels, so that one table serves them all."""
    kernel = step.kernel
    windows = step.a.windows
    layout = c.layout
    cells = np.indices(layout.tiles.shape).reshape(layout.tiles.ndim, -1)
    groups, *pixels = (cuts.sizes[cell] for cuts, cell in zip(layout.cuts[:-1], cells, strict=False))
    strips = turn.cuts[step.b.outer_axis].sizes[cells[-2]]
    inner = turn.cuts[step.b.minor_axis]
    squares = math.prod(b.layout.shape[1:-2]) * inner.sizes[cells[-1]]
    flops = 2 * LINE * LINE * int(np.prod([groups, *pixels, squares, strips], axis=0).sum())
    # There is a call for each group, and `strides` has the lines from one group to the next in C, A and B.
    strides = [value.layout.strides[0] for value in (c, a, b)]
    a_strip = int(a.layout.strides[-1])  # the lines of A between what one strip of B meets and the next
    a_start = np.zeros_like(squares)
    if step.a.minor_axis == step.c.minor_axis:  # each strip of channels is a group, and each of B a row of taps
        groups = strips
        strips = np.minimum(strips, 1)
        strides = [c.layout.strides[-1], a_strip, LINE]
        a_strip = windows[0].dilation * int(a.layout.strides[-3])
        a_start = a_strip * inner.starts[cells[-1]]
    callers, group = expand(np.where(squares * strips > 0, groups, 0))  # places in the grid, one for each call
    tiles = layout.tiles.ravel()[callers]

    step_bytes, workers = _worker_words(windows, c, a)
    words = np.concatenate([workers, _panel_words(windows, a, b, a_strip)]).astype(np.int32).view(np.uint32)
    holders = np.unique(tiles)
    table = builder.table(holders, np.broadcast_to(words, (len(holders), len(words))))
    constrain_operands(builder, kernel, c, a, b)
    builder.constrain(a, step_bytes // a.line_bytes + 1)  # it loads a pixel beyond the last

    c_lines, a_lines, b_lines = np.outer(strides, group)
    a_lines += a_start[callers]
    cycles = groups * costs.convolution_cycles(kernel, layout.block[1:-1], squares, strips)
    builder.call(
        routine_for(builder, kernel, turn.is_first(step.b.minor_axis)),
        tiles,
        [(c, c_lines * c.line_bytes), (a, a_lines * a.line_bytes), (b, b_lines * b.line_bytes), (table, 0)],
        WORD * len(workers),
        squares[callers],
        strips[callers],
        int(layout.strides[-1]) | step_bytes << 16,
        cycles=int(cycles.max()),
        flops=flops,
        peak=kernel.peak,
    )


def _worker_words(windows: Sequence[Window], c: Sharded, a: Sharded) -> tuple[int, Ints]:
    """The usual step from one pixel's window to the next, in bytes, and the first part of device/conv.S's table."""
    down, across = windows
    steps = a.line_bytes * a.layout.strides[1:-1] * (1, down.stride, across.stride)
    addresses = steps @ np.indices(c.layout.block[1:-1]).reshape(len(steps), -1)
    step = int(addresses[1]) if len(addresses) > 1 and addresses[1] <= _LONGEST_STEP else a.line_bytes

    headers = []
    runs: list[int] = []
    shares = np.array_split(addresses, chip.WORKERS)
    for own, first in zip(shares, bounds(ints(list(map(len, shares)))), strict=False):
        if not len(own):
            headers += [-1, 0, 0, 0]
            continue
        # From each pixel to the next. The last step is to a pixel that is loaded but not used.
        first_jump, *jumps = np.append(np.diff(own) - step, 0).tolist()
        headers += [own[0], first * c.line_bytes, first_jump, WORD * (_WORKER_WORDS * chip.WORKERS + len(runs))]
        starts = [place for place, jump in enumerate(jumps) if jump or not place]
        stops = [*starts[1:], len(jumps)]
        entries = [(stop - start, jumps[start]) for start, stop in zip(starts, stops, strict=False)] or [(0, 0)]
        runs += [*chain.from_iterable(entries), -WORD * (2 * len(entries) + 1)]
    return step, ints(headers + runs)


def _panel_words(windows: Sequence[Window], a: Sharded, b: Sharded, a_strip: int) -> Ints:
    """The second part: for each panel its offset in A, and the next one's in B. A line of FP32 values has two."""
    down, across = windows
    shape = (b.layout.block[-1], *b.layout.shape[1:-2], a.line_bytes // UNIT)
    strip, row, column, half = np.indices(shape).reshape(len(shape), -1)
    *_, a_row, a_column, _ = a.layout.strides
    _, b_row, b_column, _, b_strip = b.layout.strides
    a_lines = strip * a_strip + row * down.dilation * a_row + column * across.dilation * a_column
    b_lines = strip * b_strip + row * b_row + column * b_column
    a_offsets = a_lines * a.line_bytes + half * UNIT
    b_offsets = b_lines * b.line_bytes + half * UNIT
    return ints(np.column_stack([a_offsets, np.roll(b_offsets, -1)]).ravel())
