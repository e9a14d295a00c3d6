"""When each transfer of a phase starts.

The fabric has no shared resource, so every limit is one tile's. This is a list scheduler: the sender that
is free soonest takes the first of its transfers that can start at that event. Each tile's messages are only
ever appended, so a check looks back over the few that are still under way.

No two controls are put in one event. That costs an event now and then, and every row can then be encoded.
"""

import numpy as np

from ipuflow.arrays import Ints, bounds, ints
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import fabric
from ipuflow.target.memory import block_start
from ipuflow.trace import I64, Array, Record, compiled, native, pointer_to, record
from ipuflow.trace.records import table

_NONE = -1
_NEVER = 1 << 60
_LOOK_AHEAD = 64  # how many of a sender's transfers are tried at each turn


@record
class _Send(Record):
    tile: I64
    address: I64
    words: I64
    first_delivery: I64
    end_delivery: I64
    start: I64  # events before the first word leaves
    previous: I64  # on the same tile


@record
class _Delivery(Record):
    tile: I64
    address: I64
    words: I64
    route: I64  # from a send to its selection
    latency: I64  # from a selection to its store
    select: I64
    points: I64  # whether it writes the pointer, or goes on where the previous one ended
    previous: I64


@record
class _Queue(Record):
    """One sender's transfers that are not yet scheduled, as a range of `_Board.pending`."""

    first: I64
    end: I64
    ready: I64


@record
class _Board(Record):
    sends: Array[_Send]
    deliveries: Array[_Delivery]
    queues: Array[_Queue]
    pending: Array[I64]
    heap: Array[I64]  # of queues, soonest first
    last_send: Array[I64]  # by tile
    last_delivery: Array[I64]


def choose_starts(transfers: Transfers, waves: Ints, physical: Ints) -> Ints:
    """The events that pass before each transfer's first word leaves.

    Transfers must be sorted by wave and then by source. Those of one wave may go in any order, but they
    follow whatever an earlier wave does to the same bytes.
    """
    owner, edges = transfers.owner, bounds(transfers.fanout)
    receiver = physical[transfers.receiver]
    sends = table(
        _Send,
        tile=transfers.source,
        address=transfers.address,
        words=transfers.words,
        first_delivery=edges[:-1],
        end_delivery=edges[1:],
    )
    deliveries = table(
        _Delivery,
        tile=transfers.receiver,
        address=transfers.destination,
        words=transfers.words[owner],
        route=fabric.send_to_select(physical[transfers.source][owner], receiver),
        latency=fabric.select_to_store(receiver),
    )
    firsts = np.flatnonzero(np.diff(waves * len(physical) + transfers.source, prepend=-1))
    queues = table(_Queue, first=firsts, end=np.append(firsts[1:], len(transfers)))
    scratch = (np.arange(len(transfers)), np.zeros(len(queues)), *np.full((2, len(physical)), _NONE))
    board = _Board(
        pointer_to(sends, _Send),
        pointer_to(deliveries, _Delivery),
        pointer_to(queues, _Queue),
        *(pointer_to(ints(column)) for column in scratch),
    )
    wave_edges = ints(np.flatnonzero(np.diff(waves[firsts], prepend=-1, append=-1)))
    compiled(_schedule)(board, pointer_to(wave_edges), len(wave_edges) - 1)
    return ints(sends["start"])


@native
def _schedule(board: _Board, wave_edges: Array[I64], waves: int) -> None:
    for wave in range(waves):
        size = wave_edges[wave + 1] - wave_edges[wave]
        for place in range(size):
            board.heap[place] = wave_edges[wave] + place
        while size:
            queue = board.queues[board.heap[0]]
            _take_turn(board, queue)
            if queue.first == queue.end:
                size -= 1
                board.heap[0] = board.heap[size]
            _sift_down(board, size)


@native
def _sift_down(board: _Board, size: int) -> None:
    heap, place = board.heap, 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and board.queues[heap[child + 1]].ready < board.queues[heap[child]].ready:
            child += 1
        if board.queues[heap[place]].ready <= board.queues[heap[child]].ready:
            return
        heap[place], heap[child] = heap[child], heap[place]
        place = child


@native
def _take_turn(board: _Board, queue: _Queue) -> None:
    """Start a transfer at `queue.ready`, or else move that on to when one might start."""
    soonest = _NEVER
    for place in range(queue.first, min(queue.end, queue.first + _LOOK_AHEAD)):
        index = board.pending[place]
        start = _not_before(board, board.sends[index], queue.ready)
        if start == queue.ready:
            _commit(board, index, start)
            for later in range(place, queue.first, -1):
                board.pending[later] = board.pending[later - 1]
            queue.first += 1
            queue.ready = start + board.sends[index].words
            return
        soonest = min(soonest, start)
    queue.ready = soonest


@native
def _not_before(board: _Board, send: _Send, start: int) -> int:
    """`start` if the transfer can start then, or else a later event that the first obstacle allows."""
    last = board.last_send[send.tile]
    if last != _NONE and start < board.sends[last].start + board.sends[last].words:
        return board.sends[last].start + board.sends[last].words
    for index in range(send.first_delivery, send.end_delivery):
        delivery = board.deliveries[index]
        wait = _receiver_wait(board, delivery, start + 1 + delivery.route)
        if wait:
            return start + wait
    return start + _sender_wait(board, send, start)


@native
def _sender_wait(board: _Board, send: _Send, start: int) -> int:
    """How long a send must be put off for the sake of what its own tile receives."""
    index = board.last_delivery[send.tile]
    while index != _NONE:
        incoming = board.deliveries[index]
        store = incoming.select + incoming.latency
        readable = store + incoming.words + fabric.STORE_SHADOW - 1
        if readable <= start:
            break
        if _share_bytes(send, incoming) or (_share_element(send, incoming) and start + send.words > store):
            return readable - start
        if _meets_controls(start, incoming.select, incoming.words, store if incoming.points else _NONE):
            return 1
        index = incoming.previous
    return 0


@native
def _receiver_wait(board: _Board, delivery: _Delivery, select: int) -> int:
    """How long a delivery must be put off for the sake of what its tile receives and sends already."""
    index = board.last_delivery[delivery.tile]
    free = 1 if index == _NONE else board.deliveries[index].select + board.deliveries[index].words
    if select < free:
        return free - select
    while index != _NONE and board.deliveries[index].select + delivery.latency >= select:
        earlier = board.deliveries[index]
        pointed = earlier.select + earlier.latency - select
        if earlier.points and (pointed == 0 or pointed == delivery.words):
            return 1
        index = earlier.previous

    store = select + delivery.latency
    pointing = store if _needs_pointer(board, delivery) else _NONE
    index = board.last_send[delivery.tile]
    while index != _NONE and board.sends[index].start + board.sends[index].words >= select:
        outgoing = board.sends[index]
        too_soon = outgoing.start + outgoing.words - store
        settled = outgoing.start >= store + delivery.words + fabric.STORE_SHADOW - 1
        if too_soon > 0 and (_share_bytes(outgoing, delivery) or (_share_element(outgoing, delivery) and not settled)):
            return too_soon
        if _meets_controls(outgoing.start, select, delivery.words, pointing):
            return 1
        index = outgoing.previous
    return 0


@native
def _commit(board: _Board, index: int, start: int) -> None:
    send = board.sends[index]
    send.start, send.previous = start, board.last_send[send.tile]
    board.last_send[send.tile] = index
    for each in range(send.first_delivery, send.end_delivery):
        delivery = board.deliveries[each]
        delivery.select, delivery.points = start + 1 + delivery.route, _needs_pointer(board, delivery)
        delivery.previous = board.last_delivery[delivery.tile]
        board.last_delivery[delivery.tile] = each


@native
def _needs_pointer(board: _Board, delivery: _Delivery) -> bool:
    last = board.last_delivery[delivery.tile]
    return last == _NONE or _end(board.deliveries[last]) != delivery.address


def _meets_controls(start: int, select: int, words: int, pointing: int) -> bool:
    """No control may fall on a send's first event, or on the one before it."""
    opens, closes, points = ((event - start) >> 1 == 0 for event in (select, select + words, pointing))
    return opens | closes | points


def _end(message: _Send | _Delivery) -> int:
    return message.address + 4 * message.words


def _share_bytes(send: _Send, delivery: _Delivery) -> bool:
    return (send.address < _end(delivery)) & (delivery.address < _end(send))


def _share_element(send: _Send, delivery: _Delivery) -> bool:
    return (block_start(send.address) < _end(delivery)) & (block_start(delivery.address) < _end(send))
