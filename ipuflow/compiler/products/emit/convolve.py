"""Calling a convolution's kernel on every tile of a grid. A table tells it where each pixel and each tap lies."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, bounds, expand, ints
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.compiler.products.emit.multiply import constrain_operands, float8_settings, routine_for
from ipuflow.compiler.products.emit.turns import Turn
from ipuflow.compiler.products.planner import costs, pairs
from ipuflow.compiler.products.planner.pairs import SquareAxis
from ipuflow.compiler.products.planner.schedule import Convolve
from ipuflow.target import chip
from ipuflow.target.layout import LINE
from ipuflow.target.windows import Window

_LONGEST_STEP = 4096  # bytes from one pixel to the next, that a load can add to its pointer
_LOAD_BYTES = 8
_ROUND_BYTES = 32  # of A, that each pixel gives to one panel
_STRIDE_VALUES = 1024  # in each field of $STRIDES
_HEAD_WORDS = 4 * chip.WORKERS + 1  # of the table, before its runs


def convolve(builder: PlanBuilder, step: Convolve, turn: Turn, c: Sharded, a: Sharded, b: Sharded) -> None:
    """Every tile works through a whole block of pixels, so that one table serves all that have as many inner strips."""
    kernel = step.kernel
    windows = step.a.windows
    layout = c.layout
    cells = np.indices(layout.tiles.shape).reshape(layout.tiles.ndim, -1)
    groups, *pixels = (cuts.sizes[cell] for cuts, cell in zip(layout.cuts[:-1], cells, strict=False))
    strips = turn.cuts[step.b.outer_axis].sizes[cells[-2]]
    inner = turn.cuts[step.b.minor_axis]
    depths = inner.sizes[cells[-1]]
    taps = b.layout.shape[1:-2]
    flops = 2 * LINE * LINE * math.prod(taps) * int(np.prod([groups, *pixels, depths, strips], axis=0).sum())
    axes = pairs.square_axes(b.layout.block[-1], taps, windows, a.layout.block, step.keeps_strips)
    # There is a call for each group, and `strides` has the lines from one group to the next in C, A and B.
    strides = [value.layout.strides[0] for value in (c, a, b)]
    a_start = np.zeros_like(depths)
    if step.keeps_strips:  # each strip of channels is a group
        groups = strips
        strips = np.minimum(strips, 1)
        strides = [c.layout.strides[-1], a.layout.strides[-1], LINE]
        a_start = axes[0].distance * inner.starts[cells[-1]]
    callers, group = expand(np.where(depths * strips > 0, groups, 0))  # places in the grid, one for each call
    tiles = layout.tiles.ravel()[callers]

    step_bytes, headers, runs = _worker_words(windows, c, a)
    list_panels = _paired_panels if kernel.squares_at_once > 1 else _single_panels
    all_depths, variants = np.unique(depths[callers], return_inverse=True)
    panels = [list_panels([axes[0]._replace(size=depth), *axes[1:]], a, b, step_bytes) for depth in all_depths]
    rows = [np.concatenate([headers, [own.strides], runs, own.words]) for own in panels]
    words = ints([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows]).astype(np.int32).view(np.uint32)
    holders, first_calls = np.unique(tiles, return_index=True)
    table = builder.table(holders, words[variants[first_calls]])
    constrain_operands(builder, kernel, c, a, b)
    builder.constrain(a, step_bytes // a.line_bytes + 1)  # it loads a pixel beyond the last

    c_lines, a_lines, b_lines = np.outer(strides, group)
    a_lines += a_start[callers]
    loads = ints([own.loads for own in panels])[variants]
    cycles = groups[callers] * costs.convolution_cycles(kernel, layout.block[1:-1], loads, strips[callers])
    builder.call(
        routine_for(builder, kernel, turn.is_first(step.b.minor_axis)),
        tiles,
        [(c, c_lines * c.line_bytes), (a, a_lines * a.line_bytes), (b, b_lines * b.line_bytes), (table, 0)],
        WORD * (_HEAD_WORDS + len(runs)),
        loads,
        strips[callers],
        int(layout.strides[-1]) | float8_settings(step),
        cycles=int(cycles.max()),
        flops=flops,
        peak=kernel.peak,
    )


def _worker_words(windows: Sequence[Window], c: Sharded, a: Sharded) -> tuple[int, Ints, Ints]:
    """The usual step from one pixel's window to the next, in bytes, and the table's words for workers and runs."""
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
        headers += [own[0], first * c.line_bytes, first_jump, WORD * (_HEAD_WORDS + len(runs))]
        starts = [place for place, jump in enumerate(jumps) if jump or not place]
        stops = [*starts[1:], len(jumps)]
        entries = [(stop - start, jumps[start]) for start, stop in zip(starts, stops, strict=False)] or [(0, 0)]
        runs += [*chain.from_iterable(entries), -WORD * (2 * len(entries) + 1)]
    return step, ints(headers), ints(runs)


class _Panels(NamedTuple):
    loads: int  # squares, or with FP8 pairs of them
    strides: int  # the table's word for $STRIDES
    words: Ints  # its last part


def _square_offsets(axes: Sequence[SquareAxis], a: Sharded, b: Sharded) -> tuple[Ints, Ints]:
    """In bytes of A and of B, by strip and tap."""
    places = np.moveaxis(np.indices([axis.size for axis in axes]), 0, -1)
    _, b_row, b_column, _, b_strip = b.layout.strides
    return a.line_bytes * places @ [axis.distance for axis in axes], b.line_bytes * places @ [b_strip, b_row, b_column]


def _single_panels(axes: Sequence[SquareAxis], a: Sharded, b: Sharded, step_bytes: int) -> _Panels:
    """A line of FP32 values has two panels."""
    squares = _square_offsets(axes, a, b)
    in_a, in_b = (np.add.outer(offsets, range(0, a.line_bytes, _ROUND_BYTES)).ravel() for offsets in squares)
    words = np.column_stack([in_a, np.roll(in_b, -1)]).ravel()
    return _Panels(squares[0].size, (step_bytes - _ROUND_BYTES) // _LOAD_BYTES + 1, ints(words))


def _paired_panels(axes: Sequence[SquareAxis], a: Sharded, b: Sharded, step_bytes: int) -> _Panels:
    """A square that has no partner is the second of its panel. The first is zeros, and meets its neighbour's lines."""
    counts = pairs.panels_by_axis(axes)
    axis = int(counts.argmin())
    in_a, in_b = (np.moveaxis(offsets, axis, -1) for offsets in _square_offsets(axes, a, b))
    has_pairs = counts[axis] < in_a.size
    run = axes[axis].size if has_pairs else 1
    distance = axes[axis].distance * a.line_bytes if has_pairs else 0

    words = []
    for a_run, b_run in zip(in_a.reshape(-1, run).tolist(), in_b.reshape(-1, run).tolist(), strict=True):
        for first in range(0, run - 1, 2):
            words += [b_run[first], a_run[first], b_run[first + 1]]
        if run % 2:
            words += [0, -1, b_run[-1], a_run[-1] - distance]
    to_next_pixel = (step_bytes - distance) // _LOAD_BYTES - 1
    to_second_line = distance // _LOAD_BYTES - 1
    strides = to_next_pixel % _STRIDE_VALUES | to_second_line % _STRIDE_VALUES << 20
    return _Panels(int(counts[axis]), strides, np.roll(words, -1))
