"""From the address of each element that a gather wants to the runs of words that it must move.

An address counts elements through the shards of all the sources, end to end, from FIRST_ADDRESS on. Two smaller
numbers are not addresses: PADDING marks an element that may hold anything, and FILL one that holds a constant.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import AnyArray, Ints, bounds, ceil_div, expand, ints
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Layout

PADDING = 0  # what `Layout.pack` leaves
FILL = 1
FIRST_ADDRESS = LINE
NO_SOURCE = -1  # of a run of fill

_SAMPLE = 256 * LINE  # addresses. Most views that are not aligned show it within so many


class Runs(NamedTuple):
    """Words that are neighbours both where they lie and where they are wanted. Offsets count words in a shard."""

    source: Ints  # its place among the gather's sources
    sender: Ints
    read: Ints
    receiver: Ints
    written: Ints
    length: Ints

    @property
    def is_empty(self) -> bool:
        return not len(self.length)

    def only(self, rows: NDArray[np.bool_] | Ints) -> Self:
        return type(self)(*(column[rows] for column in self))

    def scaled(self, factor: int) -> Self:
        return self._replace(read=factor * self.read, written=factor * self.written, length=factor * self.length)

    def in_pieces(self, longest: int) -> Self:
        parent, number = expand(ints(ceil_div(self.length, longest)))
        runs = self.only(parent)
        skipped = number * longest
        length = np.minimum(runs.length - skipped, longest)
        return runs._replace(read=runs.read + skipped, written=runs.written + skipped, length=length)


def address_count(layout: Layout) -> int:
    """How many addresses a source takes up."""
    return math.prod((len(layout.holders.tiles), layout.lines, LINE))


def element_addresses(sources: Sequence[Sharded]) -> list[AnyArray]:
    """For each of a gather's sources, an array of its shape."""
    firsts = FIRST_ADDRESS + bounds(ints([address_count(source.layout) for source in sources]))
    return [_addresses(source.layout, int(first)) for source, first in zip(sources, firsts, strict=False)]


def line_addresses(sources: Sequence[Sharded]) -> list[AnyArray]:
    """For each of a gather's sources, the address at which each of its lines starts, in C order."""
    firsts = FIRST_ADDRESS + bounds(ints([address_count(source.layout) for source in sources]))
    arrays = []
    for source, first in zip(sources, firsts, strict=False):
        numbers = source.layout.line_numbers()
        held = np.flatnonzero(numbers >= 0)
        addresses = np.empty(len(held), np.int32)
        addresses[numbers[held]] = first + LINE * held
        arrays.append(addresses)
    return arrays


@lru_cache(maxsize=1)  # many slices are often taken of one tensor
def _addresses(layout: Layout, first: int) -> AnyArray:
    return layout.unpack(first + np.arange(address_count(layout), dtype=np.int32))


def is_aligned(addresses: AnyArray, granule: int) -> bool:
    """Whether each aligned group of `granule` elements is a copy of one aligned group, or is all fill.

    With a granule of 2, [18, 19, 32, PADDING] is aligned. [19, 20] and [18, FILL] are not.
    """
    if granule == 1:
        return True
    flat = addresses.ravel()
    if len(flat) > _SAMPLE and not is_aligned(flat[:_SAMPLE], granule):
        return False
    groups = flat.reshape(-1, granule)
    first = groups[:, :1]
    is_filled = first == FILL
    expected = np.where(is_filled, first, first + np.arange(granule, dtype=np.int32))
    return bool((is_filled | (first % granule == 0)).all() and ((groups == expected) | (groups == PADDING)).all())


def find_runs(sources: Sequence[Sharded], tiles: Ints, addresses: AnyArray, granule: int, element_bits: int) -> Runs:
    """The runs for a target whose boxes lie on `tiles`, by box and copy.

    `addresses` has a row for each box, with the address of the first element of each of its granules.
    """
    shard_counts = [len(source.layout.holders.tiles) for source in sources]
    shard_sizes = np.repeat(ints([source.layout.lines * LINE for source in sources]), shard_counts)
    shard_starts = FIRST_ADDRESS + bounds(shard_sizes)
    starts_shard = np.zeros(shard_starts[-1] // granule + 1, bool)
    starts_shard[shard_starts // granule] = True

    width = addresses.shape[1]
    flat = addresses.ravel()
    starts_run = starts_shard[flat // granule]
    starts_run[1:] |= np.diff(flat) != np.where(flat[:-1] >= FIRST_ADDRESS, np.int32(granule), np.int32(0))
    starts_run[::width] = True
    starts = np.flatnonzero(starts_run)
    is_wanted = flat[starts] != PADDING

    copies = tiles.shape[1]
    length = np.repeat(np.diff(starts, append=len(flat))[is_wanted], copies)
    address = np.repeat(ints(flat[starts[is_wanted]]), copies)
    box, written = np.divmod(starts[is_wanted], width)
    receiver = tiles[box].ravel()

    shard = np.searchsorted(shard_starts, address, "right") - 1
    first_shards = bounds(ints(shard_counts))
    source = np.where(address == FILL, NO_SOURCE, np.searchsorted(first_shards, shard, "right") - 1)
    sender = receiver.copy()
    for number in np.unique(source[source != NO_SOURCE]):
        rows = np.flatnonzero(source == number)
        sender[rows] = _senders(sources[number].layout, shard[rows] - first_shards[number], receiver[rows])

    granule_words = granule * element_bits // (8 * WORD)
    read = np.where(source == NO_SOURCE, 0, address - shard_starts[shard]) // granule * granule_words
    return Runs(source, sender, read, receiver, np.repeat(written, copies) * granule_words, length * granule_words)


def _senders(layout: Layout, boxes: Ints, receivers: Ints) -> Ints:
    """The receiver itself if it has a copy of the box, and otherwise the tile that has the first copy."""
    holders = layout.holders.tiles
    box_on = np.full(chip.TILES, -1)
    box_on[holders] = np.arange(len(holders))[:, None]
    return np.where(box_on[receivers] == boxes, receivers, holders[boxes, 0])


def table_rows(owner: Ints, entries: AnyArray, count: int) -> AnyArray:
    """A row for each of `count` owners, with its entries in order, and zeros after them."""
    sizes = np.bincount(owner, minlength=count)
    table = np.zeros((count, sizes.max(), *entries.shape[1:]), entries.dtype)
    table[expand(sizes)] = entries[np.argsort(owner, kind="stable")]
    return table.reshape(count, -1)
