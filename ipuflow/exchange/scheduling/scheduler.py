"""When each message of a phase starts.

The fabric has no shared resource, so every limit is one tile's. Senders take turns to book a flow at the earliest
time that it can go. A tile's sends, and its deliveries, are only ever appended, so each wave follows whatever earlier
ones do to the same bytes. There are two ways to take turns, and the better one is kept:

- In rounds, each sender going through its flows in order. A regular all-to-all is then a series of permutations.
- Greedily. The sender that is free soonest books the flow that can start first, or whose receiver has most to do.
"""

import numpy as np

from ipuflow.base.arrays import bounds, ints
from ipuflow.exchange.controls import (
    MOST_CONTROLS,
    Control,
    ControlRange,
    add_controls,
    entry_at,
    first_from,
    needs_pointer,
    touches,
)
from ipuflow.exchange.estimate import LATENCY
from ipuflow.exchange.messages import NONE, DeliveryRecord, Messages, Send
from ipuflow.exchange.scheduling.waves import Order
from ipuflow.exchange.transfers import blocks_of
from ipuflow.jit import I64, Array, Record, compiled, native, pointer_to, record
from ipuflow.jit.records import blank
from ipuflow.target import fabric

_NEVER = 1 << 60
_LOOK_AHEAD = 64  # how many of a sender's flows are weighed at each turn
_IMPATIENCE = 32  # starting one event later is worth this many items of a receiver's backlog
_CLOSE_ENOUGH = 1.02
_FORMAT_GAP = 2  # events between deliveries in different formats, so that one is stored before the other starts
_MUX, _POINTER, _ALONE = range(3)  # kinds of control. Only an ordinary mux write and pointer write can share an event


@record
class _Tile(Record):
    bus_free: I64  # the least start of its next send
    receiver_free: I64  # the least event of its next selection
    work_left: I64  # items that are yet to be booked for it to receive
    last_send: I64
    last_delivery: I64
    blocks_sent: I64
    blocks_received: I64
    controls: ControlRange
    starts: ControlRange  # of its sends


@record
class _Board(Record):
    sends: Array[Send]
    deliveries: Array[DeliveryRecord]
    tiles: Array[_Tile]
    controls: Array[Control]
    flow_edges: Array[I64]
    queue_edges: Array[I64]
    wave_edges: Array[I64]
    rounds: Array[I64]
    pending: Array[I64]  # flows. Those of a queue that are not yet booked lie at the end of its range
    next_pending: Array[I64]  # by queue
    heap: Array[I64]  # of a queue's round, or the time at which it is ready, above its number in the wave
    previous_send: Array[I64]  # on the same tile
    doubles: I64
    in_rounds: I64
    horizon: I64


def choose_starts(messages: Messages, order: Order, doubles: bool) -> None:
    """Fill in the starts of messages that are listed in `order`. With `doubles`, two controls may share an event."""
    sends, deliveries, _ = messages
    horizon = _book_all(messages, order, doubles, in_rounds=True)
    has_choice = len(order.flow_edges) > len(order.queue_edges)
    if has_choice and horizon - LATENCY > _CLOSE_ENOUGH * np.bincount(deliveries["tile"], deliveries["items"]).max():
        starts = sends["start"].copy()
        if _book_all(messages, order, doubles, in_rounds=False) >= horizon:
            sends["start"] = starts


def _book_all(messages: Messages, order: Order, doubles: bool, in_rounds: bool) -> int:
    sends, deliveries, count = messages
    receivers = ints(deliveries["tile"])
    rooms = MOST_CONTROLS * np.bincount(receivers, minlength=count), np.bincount(sends["tile"], minlength=count)
    edges = bounds(np.concatenate(rooms))
    tiles = blank(_Tile, count)
    tiles["receiver_free"] = 1
    tiles["last_send"] = NONE
    tiles["last_delivery"] = NONE
    tiles["work_left"] = np.bincount(receivers, deliveries["items"], count)
    for line, firsts in ((tiles["controls"], edges[:count]), (tiles["starts"], edges[count:-1])):
        line["first"] = line["end"] = firsts
    scratch = order.turns.copy(), order.queue_edges.copy(), np.arange(count), np.arange(len(sends))
    board = _Board(
        pointer_to(sends, Send),
        pointer_to(deliveries, DeliveryRecord),
        pointer_to(tiles, _Tile),
        pointer_to(blank(Control, edges[-1]), Control),
        *map(pointer_to, (order.flow_edges, order.queue_edges, order.wave_edges, order.rounds, *scratch)),
        doubles,
        in_rounds,
    )
    compiled(_schedule)(board, len(order.wave_edges) - 1)
    return board.horizon


@native
def _schedule(board: _Board, waves: int) -> None:
    for wave in range(waves):
        first_queue = board.wave_edges[wave]
        size = board.wave_edges[wave + 1] - first_queue
        for place in range(size):
            first_round = board.rounds[board.queue_edges[first_queue + place]]
            board.heap[place] = first_round * board.in_rounds << 16 | place
        for place in range(size >> 1, -1, -1):
            _sift_down(board.heap, place, size)
        while size:
            place = board.heap[0] & 0xFFFF
            queue = first_queue + place
            ready = _take_turn(board, queue)
            if board.next_pending[queue] == board.queue_edges[queue + 1]:
                size -= 1
                board.heap[0] = board.heap[size]
            else:
                board.heap[0] = (board.rounds[board.next_pending[queue]] if board.in_rounds else ready) << 16 | place
            _sift_down(board.heap, 0, size)


@native
def _sift_down(heap: Array[I64], place: int, size: int) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[place] <= heap[child]:
            return
        heap[place], heap[child] = heap[child], heap[place]
        place = child


@native
def _take_turn(board: _Board, queue: int) -> int:
    """Book one flow. Returns when its sender is free again."""
    first = board.next_pending[queue]
    chosen = first if board.in_rounds else _most_urgent(board, first, board.queue_edges[queue + 1])
    flow = board.pending[chosen]
    for place in range(chosen, first, -1):
        board.pending[place] = board.pending[place - 1]
    board.next_pending[queue] += 1
    for index in range(board.flow_edges[flow], board.flow_edges[flow + 1]):
        send = board.sends[index]
        send.start = _free_from(board, send)
        wait = _obstacle(board, send)
        while wait:
            send.start += wait
            wait = _obstacle(board, send)
        _book(board, index)
    return board.tiles[board.sends[board.flow_edges[flow]].tile].bus_free


@native
def _most_urgent(board: _Board, first: int, end: int) -> int:
    chosen = first
    least = _NEVER
    for place in range(first, min(end, first + _LOOK_AHEAD)):
        send = board.sends[board.flow_edges[board.pending[place]]]
        backlog = board.tiles[board.deliveries[send.first_delivery].tile].work_left
        cost = _IMPATIENCE * _free_from(board, send) - backlog
        if cost < least:
            chosen = place
            least = cost
    return chosen


@native
def _free_from(board: _Board, send: Send) -> int:
    """The least start at which the buses and all the receivers are free."""
    start = board.tiles[send.tile].bus_free
    if send.partner != NONE:
        start = max(start, board.tiles[send.partner].bus_free)
    for index in range(send.first_delivery, send.end_delivery):
        delivery = board.deliveries[index]
        start = max(start, board.tiles[delivery.tile].receiver_free - 1 - delivery.route)
    return start


@native
def _obstacle(board: _Board, send: Send) -> int:
    """How much later a send must start because of the first obstacle, or 0 if it has none."""
    tile = board.tiles[send.tile]
    # No control may fall on a send's first event, or on the one before it.
    control = first_from(board.controls, tile.controls, send.start)
    if control < tile.controls.end and board.controls[control].event <= send.start + 1:
        return board.controls[control].event + 1 - send.start
    wait = _wait_for_stores(board, send)
    for index in range(send.first_delivery, send.end_delivery):
        if wait:
            break
        delivery = board.deliveries[index]
        delivery.select = send.start + 1 + delivery.route
        delivery.previous = board.tiles[delivery.tile].last_delivery
        wait = _wait_for_sends(board, delivery) or _controls_clash(board, delivery)
    return wait


def _readable(delivery: DeliveryRecord) -> int:
    """The least start of a send from an element that the delivery stores in."""
    return delivery.select + delivery.latency + delivery.items + fabric.STORE_SHADOW - 1


def _blocks(delivery: DeliveryRecord) -> int:
    blocks: int = blocks_of(delivery.address, delivery.size)
    return blocks


def _share_bytes(send: Send, delivery: DeliveryRecord) -> bool:
    return (send.address < delivery.address + delivery.size) & (delivery.address < send.address + send.size)


@native
def _wait_for_stores(board: _Board, send: Send) -> int:
    tile = board.tiles[send.tile]
    index = tile.last_delivery if tile.blocks_received & send.blocks else NONE
    while index != NONE and _readable(board.deliveries[index]) > send.start:
        incoming = board.deliveries[index]
        ends_first = send.start + send.items <= incoming.select + incoming.latency
        if _share_bytes(send, incoming) or (send.blocks & _blocks(incoming) and not ends_first):
            return _readable(incoming) - send.start
        index = incoming.previous
    return 0


@native
def _wait_for_sends(board: _Board, delivery: DeliveryRecord) -> int:
    tile = board.tiles[delivery.tile]
    store = delivery.select + delivery.latency
    index = tile.last_send if tile.blocks_sent & _blocks(delivery) else NONE
    while index != NONE and board.sends[index].start + board.sends[index].items > store:
        outgoing = board.sends[index]
        ends_first = _readable(delivery) <= outgoing.start
        if _share_bytes(outgoing, delivery) or (outgoing.blocks & _blocks(delivery) and not ends_first):
            return outgoing.start + outgoing.items - store
        index = board.previous_send[index]
    return 0


@native
def _controls_clash(board: _Board, delivery: DeliveryRecord) -> bool:
    tile = board.tiles[delivery.tile]
    select = delivery.select
    changes_format = delivery.previous != NONE and board.deliveries[delivery.previous].format != delivery.format
    if changes_format and select < tile.receiver_free + _FORMAT_GAP:
        return True
    # A delivery that touches the previous one opens in the events in which that one would have closed.
    opens = not touches(board.deliveries, delivery)
    store = select + delivery.latency
    mux = _MUX
    pointer = _POINTER
    if delivery.format or not board.doubles:
        mux = pointer = _ALONE
    if delivery.mux != NONE and _window_clashes(board, tile, select, delivery.items, opens, mux):
        return True
    if delivery.format and _window_clashes(board, tile, store - fabric.FORMAT_LEAD, delivery.items, opens, _ALONE):
        return True
    return needs_pointer(board.deliveries, delivery) and _is_taken(board, tile, store, pointer)


@native
def _window_clashes(board: _Board, tile: _Tile, event: int, length: int, opens: bool, kind: int) -> bool:
    return (opens and _is_taken(board, tile, event, kind)) or _is_taken(board, tile, event + length, kind)


@native
def _is_taken(board: _Board, tile: _Tile, event: int, kind: int) -> bool:
    send = first_from(board.controls, tile.starts, event - 1)
    if send < tile.starts.end and board.controls[send].event <= event:
        return True
    place = first_from(board.controls, tile.controls, event)
    if place == tile.controls.end or board.controls[place].event != event:
        return False
    # A mux write can only meet an earlier delivery's PIC, and that is ordinary if the delivery is.
    return kind != _MUX or not 0 <= board.controls[place].pic < fabric.FORMAT or _is_paired_pointer(board, tile, event)


@native
def _is_paired_pointer(board: _Board, tile: _Tile, event: int) -> bool:
    index = tile.last_delivery
    while board.deliveries[index].select + board.deliveries[index].latency > event:
        index = board.deliveries[index].previous
    return board.deliveries[index].format != 0


@native
def _book(board: _Board, index: int) -> None:
    send = board.sends[index]
    sender = board.tiles[send.tile]
    board.previous_send[index] = sender.last_send
    sender.last_send = index
    sender.bus_free = send.start + send.items
    sender.blocks_sent |= send.blocks
    entry_at(board.controls, sender.starts, send.start)
    if send.partner != NONE:
        board.tiles[send.partner].bus_free = sender.bus_free
    for index in range(send.first_delivery, send.end_delivery):
        delivery = board.deliveries[index]
        tile = board.tiles[delivery.tile]
        add_controls(board.controls, tile.controls, board.deliveries, delivery, False)
        tile.last_delivery = index
        tile.receiver_free = delivery.select + delivery.items
        tile.work_left -= delivery.items
        tile.blocks_received |= _blocks(delivery)
        board.horizon = max(board.horizon, tile.receiver_free + delivery.latency)
