"""The memory that nothing uses, as rectangles of addresses and phases."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, bounds, expand, ints
from ipuflow.target import memory

_TILE_SHIFT = 32  # with this, the addresses of all tiles sort as one


class Rectangles(NamedTuple):
    owner: Ints
    start: Ints
    stop: Ints
    first: Ints
    last: Ints


def gaps(buffers: Rectangles, present: NDArray[np.bool_], fixed: Rectangles, phases: range) -> Rectangles:
    """`present` says which tiles each buffer lies on. A `fixed` block has a tile as its owner, and lasts throughout."""
    patterns, pattern = np.unique(present, axis=1, return_inverse=True)
    between = _between_buffers(*_with_floors(buffers, patterns, phases))
    counts = np.bincount(between.owner, minlength=patterns.shape[1])
    tile, number = expand(counts[pattern.ravel()])
    rows = np.argsort(between.owner, kind="stable")[bounds(counts)[pattern.ravel()][tile] + number]
    return _outside(Rectangles(tile, *(column[rows] for column in between[1:])), fixed, present.shape[1])


def _with_floors(
    buffers: Rectangles, present: NDArray[np.bool_], phases: range
) -> tuple[Rectangles, NDArray[np.bool_]]:
    """Add empty buffers at the top of memory and under the lowest, so that the gaps among the code stay whole."""
    floors = np.where(present, buffers.start[:, None], memory.END).min(axis=0, initial=memory.END)
    marks = np.unique(np.append(floors, memory.END))
    added = np.broadcast_arrays(0, marks, marks, phases[0], phases[-1])
    on = (marks[:, None] == floors) | (marks[:, None] == memory.END)
    joined = Rectangles(*map(np.concatenate, zip(added, buffers, strict=True)))
    order = np.argsort(joined.start, kind="stable")
    return Rectangles(*(column[order] for column in joined)), np.vstack([on, present])[order]


def _between_buffers(buffers: Rectangles, present: NDArray[np.bool_]) -> Rectangles:
    """Each gap lies under a live buffer, and lasts until that one or the one beneath it changes."""
    none = memory.END
    bottom = np.full(present.shape, none)
    since = np.zeros(present.shape, np.int64)
    found = [Rectangles(*[ints([])] * 5)]
    for phase in np.unique(np.concatenate([buffers.first, buffers.last + 1])).tolist():
        rows = np.flatnonzero((buffers.first <= phase) & (phase <= buffers.last + 1))
        is_live = present[rows] & (phase <= buffers.last[rows])[:, None]
        ends = np.vstack([np.full(present.shape[1], memory.BASE), np.where(is_live, buffers.stop[rows, None], 0)])
        below = np.maximum.accumulate(ends)[:-1]
        now = np.where(is_live & (below < buffers.start[rows, None]), below, none)
        changed, owner = np.nonzero(now != bottom[rows])
        row = rows[changed]
        ended = (owner, bottom[row, owner], buffers.start[row], since[row, owner], np.full(len(row), phase - 1))
        found.append(Rectangles(*(column[ended[1] != none] for column in ended)))
        bottom[row, owner] = now[changed, owner]
        since[row, owner] = phase
    return Rectangles(*map(np.concatenate, zip(*found, strict=True)))


def _outside(spaces: Rectangles, fixed: Rectangles, tiles: int) -> Rectangles:
    """Cut the fixed blocks, which do not overlap, out of the spaces."""
    starts, stops = (np.sort((fixed.owner << _TILE_SHIFT) + edge) for edge in (fixed.start, fixed.stop))
    free_starts = np.append(-1, stops)
    free_stops = np.append(starts, tiles << _TILE_SHIFT)
    base = spaces.owner << _TILE_SHIFT
    first = np.searchsorted(free_stops, base + spaces.start, "right")
    row, number = expand(np.maximum(np.searchsorted(free_starts, base + spaces.stop) - first, 0))
    start = np.maximum(free_starts[first[row] + number] - base[row], spaces.start[row])
    stop = np.minimum(free_stops[first[row] + number] - base[row], spaces.stop[row])
    pieces = (spaces.owner[row], start, stop, spaces.first[row], spaces.last[row])
    return Rectangles(*(column[stop > start] for column in pieces))
