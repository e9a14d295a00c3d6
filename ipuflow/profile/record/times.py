"""From the stamps of a counter that wraps, to times; and arithmetic on groups of intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ipuflow.base.arrays import Ints, bounds, ints

if TYPE_CHECKING:
    from ipuflow.formats.profile_file import ProfileFile

_WRAP = 2**32
_MOST_OVERLAP = 2**28  # a sample that starts up to this long before the last one ended is not a wrap later


def origin(file: ProfileFile) -> int:
    """The stamp at which the first tile starts."""
    firsts = file.start[file.firsts]
    return (int(firsts[0]) + int((firsts - firsts[0]).view(np.int32).min())) % _WRAP if len(firsts) else 0


def wrapped(file: ProfileFile) -> tuple[Ints, Ints]:
    """Each sample's start and end as ipu-stack takes them, which is right for a run of under 2^32 cycles."""
    start = ints(file.start - np.uint32(origin(file)))
    return start, start + (file.end - file.start)


def unwrapped(file: ProfileFile, cycles: Ints) -> tuple[Ints, Ints]:
    """Each sample's start and end, given its length, through any number of wraps."""
    if not len(file):
        return cycles, cycles
    gaps = (ints(file.start) - np.roll(file.end, 1) + _MOST_OVERLAP) % _WRAP - _MOST_OVERLAP
    gaps[file.firsts] = file.start[file.firsts] - np.uint32(origin(file))
    running = bounds(gaps + cycles)
    end = running[1:] - np.repeat(running[file.firsts], file.counts[file.counts > 0])
    return end - cycles, end


def numbered(*keys: Ints) -> tuple[Ints, Ints]:
    """Number the distinct rows of some columns of 32-bit values, in order. Also returns the first row of each."""
    codes = np.zeros_like(keys[0])
    count = 1
    for key in keys:
        size = int(key.max(initial=0)) + 1
        if count * size > len(key):
            codes, count = _ranks(codes, count)
        codes = codes * size + key
        count = count * size
    codes, count = _ranks(codes, count)
    return codes, -max_by(codes, -np.arange(len(codes)), count)


def _ranks(values: Ints, limit: int) -> tuple[Ints, int]:
    """Each value's place among the distinct ones, and how many those are. Few enough need no sorting."""
    if limit > 4 * len(values):
        distinct, ranks = np.unique(values, return_inverse=True)
        return ranks, len(distinct)
    seen = np.cumsum(np.bincount(values, minlength=limit) > 0)
    return seen[values] - 1, int(seen[-1]) if limit else 0


def sum_by(group: Ints, values: Ints, count: int) -> Ints:
    sums = np.zeros(count, np.int64)
    np.add.at(sums, group, values)
    return sums


def max_by(group: Ints, values: Ints, count: int) -> Ints:
    """0 for a group that is empty."""
    greatest = np.zeros(count, np.int64)
    greatest[group] = values
    np.maximum.at(greatest, group, values)
    return greatest


def covered(group: Ints, start: Ints, end: Ints, count: int) -> Ints:
    """The length of the union of each group's intervals."""
    order = np.lexsort((start, group))
    apart = group[order] * (int(end.max(initial=0)) + 1)
    start, end = start[order] + apart, end[order] + apart
    reached = np.maximum.accumulate(np.concatenate([[0], end]))[:-1]
    return sum_by(group[order], np.maximum(end - np.maximum(start, reached), 0), count)


def percentiles(group: Ints, values: Ints, *percents: int) -> list[Ints]:
    """Of each group, none of which may be empty. They are rounded down to a member."""
    ordered = values[np.lexsort((values, group))]
    sizes = np.bincount(group)
    return [ordered[bounds(sizes)[:-1] + (sizes - 1) * percent // 100] for percent in percents]
