"""Each tile's two pools of words: one of its exchange rows, and one of its other tables."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, Words, bounds, ints, round_up
from ipuflow.base.pieces import Pieces
from ipuflow.jit import I64, U32, Array, Record, compiled, native, pointer_to, record

_HASHED_WORDS = 16  # spread over a table. Those that agree in them are compared in full
_MIXER = 0x01000193


@dataclass(frozen=True)
class Pools:
    """The tables lie as they were given, step by step, so that an edit to one step changes one stretch of them."""

    words: Words
    spans: Ints  # in bytes of those: the start and the end of each table, pool by pool
    firsts: Ints  # by pool, its first span
    sizes: Ints  # by pool, in bytes

    def contents(self) -> list[Pieces]:
        """By pool."""
        data = self.words.view(np.uint8)
        ranges = zip(pairwise(self.firsts.tolist()), self.sizes.tolist(), strict=True)
        return [Pieces(data, self.spans[first:end], size) for (first, end), size in ranges]


def pool_tables(words: Words, starts: Ints, lengths: Ints, pools: Ints, pool_count: int) -> tuple[Pools, Ints]:
    """Put each table in its pool, on an 8-byte boundary, unless an equal one is there already.

    Table i is `lengths[i]` of `words` from `starts[i]` on, and belongs in pool `pools[i]`. Also returns each table's
    offset in its pool, in bytes.
    """
    order = np.argsort(pools, kind="stable")
    firsts = ints(pools[order].searchsorted(np.arange(pool_count + 1)))
    slots = np.full(2 << int(np.diff(firsts).max()).bit_length(), -1)
    originals = np.empty(len(order), np.int64)
    columns: list[AnyArray] = [words, starts[order], lengths[order], firsts, slots, originals]
    compiled(_find_originals)(_Pooling(*map(pointer_to, columns), len(slots)), pool_count)

    is_kept = originals == np.arange(len(order))
    kept = order[is_kept]
    edges = bounds(np.where(is_kept, 4 * round_up(lengths[order], 2), 0))
    offsets = np.empty_like(originals)
    offsets[order] = edges[originals] - edges[firsts][pools[order]]
    kept_words, spans = _compacted(words, starts[kept], lengths[kept])
    return Pools(kept_words, 4 * spans, bounds(ints(is_kept))[firsts], np.diff(edges[firsts])), offsets


def _compacted(words: Words, starts: Ints, lengths: Ints) -> tuple[Words, Ints]:
    """Only some tables of `words`, as they lie there but padded to even lengths; and where each starts and ends."""
    order = np.argsort(starts)
    edges = bounds(round_up(lengths[order], 2))
    compacted = np.zeros(edges[-1], np.uint32)
    sources = pointer_to(words), pointer_to(starts[order]), pointer_to(lengths[order])
    compiled(_copy_tables)(*sources, pointer_to(compacted), pointer_to(edges), len(order))
    spans = np.empty((len(order), 2), np.int64)
    spans[order] = np.column_stack([edges[:-1], edges[1:]])
    return compacted, spans


@native
def _copy_tables(
    words: Array[U32], starts: Array[I64], lengths: Array[I64], target: Array[U32], places: Array[I64], count: int
) -> None:
    for table in range(count):
        start = starts[table]
        place = places[table]
        for index in range(lengths[table]):
            target[place + index] = words[start + index]


@record
class _Pooling(Record):
    words: Array[U32]
    starts: Array[I64]  # by table, in order of pools
    lengths: Array[I64]
    firsts: Array[I64]  # by pool, its first table
    slots: Array[I64]  # a hash table of tables. Those of earlier pools count as free slots
    originals: Array[I64]  # by table, the first of its pool that equals it
    slot_count: I64  # a power of two


@native
def _find_originals(job: _Pooling, pool_count: int) -> None:
    for pool in range(pool_count):
        for table in range(job.firsts[pool], job.firsts[pool + 1]):
            slot = _slot_of(job, table, job.firsts[pool])
            if job.slots[slot] < job.firsts[pool]:
                job.slots[slot] = table
            job.originals[table] = job.slots[slot]


@native
def _slot_of(job: _Pooling, table: int, first_in_pool: int) -> int:
    """The slot of an equal table in the same pool, or else a free one."""
    length = job.lengths[table]
    mixed = length
    for index in range(min(length, _HASHED_WORDS)):
        spread = index * length // _HASHED_WORDS if length > _HASHED_WORDS else index
        mixed = (mixed ^ job.words[job.starts[table] + spread]) * _MIXER & 0xFFFFFFFF
        mixed ^= mixed >> 15
    slot = mixed & job.slot_count - 1
    while job.slots[slot] >= first_in_pool and not _are_equal(job, table, job.slots[slot]):
        slot = slot + 1 & job.slot_count - 1
    return slot


@native
def _are_equal(job: _Pooling, table: int, other: int) -> bool:
    if job.lengths[table] != job.lengths[other]:
        return False
    index = 0
    while index < job.lengths[table] and job.words[job.starts[table] + index] == job.words[job.starts[other] + index]:
        index += 1
    return index == job.lengths[table]
