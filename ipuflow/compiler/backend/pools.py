"""Each tile's two pools of words: one of its exchange rows, and one of its other tables."""

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, Words, ints
from ipuflow.jit import I64, U32, Array, Record, compiled, native, pointer_to, record

_HASHED_WORDS = 16  # spread over a table. Those that agree in them are compared in full
_MIXER = 0x01000193


def pool_tables(words: Words, starts: Ints, lengths: Ints, pools: Ints, pool_count: int) -> tuple[Words, Ints, Ints]:
    """Put each table in its pool, on an 8-byte boundary, unless an equal one is there already.

    Table i is `lengths[i]` of `words` from `starts[i]` on, and belongs in pool `pools[i]`. Returns all the pools end to
    end, where each of them starts, and each table's offset in its pool. All count words.
    """
    order = np.argsort(pools, kind="stable")
    firsts = ints(pools[order].searchsorted(np.arange(pool_count + 1)))
    slots = np.full(2 << int(np.diff(firsts).max()).bit_length(), -1)
    pooled = np.zeros(len(words) + len(lengths), np.uint32)
    edges = np.zeros(pool_count + 1, np.int64)
    offsets = np.zeros(len(lengths), np.int64)
    columns: list[AnyArray] = [words, starts[order], lengths[order], firsts, slots, pooled, edges, offsets]
    compiled(_fill_pools)(_Pooling(*map(pointer_to, columns), len(slots)), pool_count)
    in_given_order = np.empty_like(offsets)
    in_given_order[order] = offsets
    return pooled[: edges[-1]], edges, in_given_order


@record
class _Pooling(Record):
    words: Array[U32]
    starts: Array[I64]  # by table, in order of pools
    lengths: Array[I64]
    firsts: Array[I64]  # by pool, its first table
    slots: Array[I64]  # a hash table of tables. Those of earlier pools count as free slots
    pooled: Array[U32]
    edges: Array[I64]
    offsets: Array[I64]
    slot_count: I64  # a power of two


@native
def _fill_pools(job: _Pooling, pool_count: int) -> None:
    end = 0
    for pool in range(pool_count):
        for table in range(job.firsts[pool], job.firsts[pool + 1]):
            slot = _slot_of(job, table, job.firsts[pool])
            if job.slots[slot] >= job.firsts[pool]:
                job.offsets[table] = job.offsets[job.slots[slot]]
            else:
                job.slots[slot] = table
                job.offsets[table] = end - job.edges[pool]
                start = job.starts[table]
                length = job.lengths[table]
                for index in range(length):
                    job.pooled[end + index] = job.words[start + index]
                end += length + (length & 1)
        job.edges[pool + 1] = end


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
