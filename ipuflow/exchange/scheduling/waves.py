"""The order in which the scheduler meets a phase's transfers. It does not depend on how independent ones are listed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, bounds, ints
from ipuflow.exchange.messages import NONE, partners
from ipuflow.exchange.scheduling.rounds import rounds_of
from ipuflow.exchange.transfers import Flags, Transfers
from ipuflow.jit import I64, Array, Record, compiled, native, pointer_to, record
from ipuflow.target import memory

_FAMILIES = 4
_SMALLEST_GROUP = 3


class Order(NamedTuple):
    """Nested runs: a flow is one sender's transfers to the same receivers, and a queue is its flows in a wave."""

    transfers: Ints
    flow_edges: Ints  # in `transfers`
    queue_edges: Ints  # in flows
    wave_edges: Ints  # in queues
    turns: Ints  # the flows, with those of each queue in the order of their rounds
    rounds: Ints  # of `turns`


def with_receivers_in_order(transfers: Transfers) -> Transfers:
    keys = transfers.owner << 16 | transfers.receiver
    if (keys[1:] > keys[:-1]).all():
        return transfers
    order = np.argsort(keys)
    return replace(transfers, receiver=transfers.receiver[order], destination=transfers.destination[order])


def levels_of(transfers: Transfers) -> Ints:
    """For each transfer, a level above those of all earlier ones that touch its bytes, where either writes."""
    read = transfers.source * memory.END + transfers.address
    written = transfers.receiver * memory.END + transfers.destination
    read_ends = read + 4 * transfers.words
    written_ends = written + np.repeat(4 * transfers.words, transfers.fanout)
    levels = np.zeros(len(transfers), dtype=np.int64)
    starts = np.sort(written)
    ends = np.sort(written_ends)
    is_overwritten = (starts[1:] < ends[:-1]).any()
    if is_overwritten or (np.searchsorted(starts, read_ends) > np.searchsorted(ends, read, "right")).any():
        cuts, spans = np.unique(np.concatenate([read, written, read_ends, written_ends]), return_inverse=True)
        columns = *ints(spans).reshape(2, -1), bounds(transfers.fanout), *np.zeros((2, len(cuts)), dtype=np.int64)
        compiled(_find_levels)(_SpanRanges(*map(pointer_to, columns)), pointer_to(levels), len(levels))
    return levels


@record
class _SpanRanges(Record):
    """Ranges of spans of memory: one for each transfer's source, and then one for each delivery."""

    first: Array[I64]
    end: Array[I64]
    delivery_edges: Array[I64]
    may_read: Array[I64]  # by span, the least level that may
    may_write: Array[I64]


@native
def _find_levels(accesses: _SpanRanges, levels: Array[I64], count: int) -> None:
    for index in range(count):
        first = count + accesses.delivery_edges[index]
        end = count + accesses.delivery_edges[index + 1]
        level = 0
        for span in range(accesses.first[index], accesses.end[index]):
            level = max(level, accesses.may_read[span])
        for delivery in range(first, end):
            for span in range(accesses.first[delivery], accesses.end[delivery]):
                level = max(level, accesses.may_write[span])
        levels[index] = level
        for span in range(accesses.first[index], accesses.end[index]):
            accesses.may_write[span] = max(accesses.may_write[span], level + 1)
        for delivery in range(first, end):
            for span in range(accesses.first[delivery], accesses.end[delivery]):
                accesses.may_read[span] = accesses.may_write[span] = level + 1


def order_of(transfers: Transfers, paired: Flags, levels: Ints, physical: Ints) -> Order:
    """A wave is one family of one level. Receivers must be in order."""
    firsts = transfers.firsts
    tiles = len(physical)
    lowest = transfers.receiver[firsts]
    highest = transfers.receiver[firsts + transfers.fanout - 1]
    audience = np.add.reduceat((transfers.receiver + 1) ** 5 % 0x7FFFFFFF, firsts)  # a hash of the receivers

    families = np.full(len(transfers), _FAMILIES)
    wide = np.flatnonzero(transfers.fanout >= _SMALLEST_GROUP)
    if len(wide):
        wide = wide[np.lexsort([key[wide] for key in (audience, lowest, highest - lowest, -transfers.fanout, levels)])]
        columns = wide, levels, bounds(transfers.fanout), transfers.receiver.copy(), families
        groups = np.full(_FAMILIES * tiles, -1)
        compiled(_find_families)(_Families(*map(pointer_to, (*columns, groups)), tiles), len(wide))

    wave = levels * (_FAMILIES + 1) + families
    # Partners that use each other's buses take their turns as one.
    partner = partners(physical)[transfers.source]
    is_second = np.isin(wave, wave[paired]) & (partner != NONE) & (partner < transfers.source)
    queue = wave * tiles + np.where(is_second, partner, transfers.source)
    # Each sender starts with its next neighbour, so that they do not all queue for one receiver.
    shift = (lowest - transfers.source) % tiles
    flow = (shift << 1 | is_second) << 48 | audience
    order = np.lexsort((transfers.destination[firsts] << 32 | transfers.address, flow, queue))
    flow_edges = _edges(queue[order], flow[order])
    queue_edges = _edges(queue[order[flow_edges[:-1]]])
    wave_edges = _edges(wave[order[flow_edges[queue_edges[:-1]]]])
    heads = order[flow_edges[:-1]]
    rounds = rounds_of(wave[heads], queue[heads] % tiles, lowest[heads], shift[heads], queue_edges)
    turns = np.lexsort((rounds, queue[heads]))
    return Order(order, flow_edges, queue_edges, wave_edges, turns, rounds[turns])


def _edges(*keys: Ints) -> Ints:
    """Where the runs of equal keys start, and where the last one ends."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))


@record
class _Families(Record):
    """A family is multicasts to groups of tiles that do not overlap, such as the rows of a grid, or its columns.

    The groups of one family work side by side, whereas one multicast of another would hold up all of them.
    """

    order: Array[I64]
    levels: Array[I64]
    delivery_edges: Array[I64]
    receivers: Array[I64]
    families: Array[I64]
    groups: Array[I64]  # by family and tile: the place in `order` of the multicast that founded its group
    tiles: I64


@native
def _find_families(board: _Families, count: int) -> None:
    level_start = 0
    for place in range(count):
        index = board.order[place]
        if board.levels[index] != board.levels[board.order[level_start]]:
            level_start = place
        for family in range(_FAMILIES):
            if _joins(board, family * board.tiles, place, level_start):
                board.families[index] = family
                break


@native
def _joins(board: _Families, offset: int, place: int, level_start: int) -> bool:
    """Found a group, or join the only one that the receivers meet, if half of them are in it."""
    first = board.delivery_edges[board.order[place]]
    end = board.delivery_edges[board.order[place] + 1]
    group = place
    members = 0
    for delivery in range(first, end):
        found = board.groups[offset + board.receivers[delivery]]
        if found >= level_start:
            if members and found != group:
                return False
            group = found
            members = members + 1
    if 0 < 2 * members < end - first:
        return False
    for delivery in range(first, end):
        board.groups[offset + board.receivers[delivery]] = group
    return True
