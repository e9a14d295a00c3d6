"""From messages that have their start times to each tile's row."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, Words, bounds, ints
from ipuflow.exchange import words
from ipuflow.exchange.controls import MOST_CONTROLS, Control, ControlRange, add_controls
from ipuflow.exchange.messages import NONE, DeliveryRecord, Messages, Send
from ipuflow.exchange.transfers import ExchangeError
from ipuflow.jit import I64, U32, Array, Record, compiled, native, pointer_to, record
from ipuflow.jit.records import blank

_SHORTEST_SENDER = 6  # events that a sender's row lasts at least
_AFTER_LAST_STORE = 5


class AlignmentError(ExchangeError):
    """A double cannot be put on an 8-byte boundary, since every instruction before it lasts one event."""


@dataclass(frozen=True)
class Rows:
    """The rows of all tiles, end to end, with no `sync`. A tile that takes no part has an empty one."""

    words: Words
    edges: Ints
    events: Ints  # how long each row lasts

    @property
    def horizon(self) -> int:
        return int(self.events.max())

    def __getitem__(self, tile: int) -> Words:
        return self.words[self.edges[tile] : self.edges[tile + 1]]

    def by_tile(self) -> dict[int, list[int]]:
        return {tile: self[tile].tolist() for tile in np.flatnonzero(self.events).tolist()}

    def __repr__(self) -> str:
        sizes = np.diff(self.edges)
        return f"<rows of {np.count_nonzero(sizes)} tiles: up to {sizes.max()} words and {self.horizon:,} events>"


@record
class _Sorted(Record):
    """Sends or deliveries, by tile and then by time."""

    order: Array[I64]
    edges: Array[I64]


@record
class _Writer(Record):
    sends: Array[Send]
    deliveries: Array[DeliveryRecord]
    outgoing: _Sorted
    incoming: _Sorted
    controls: Array[Control]  # of the present tile
    words: Array[U32]
    reselect: I64
    line: ControlRange  # the controls that are still to be written
    row_start: I64
    length: I64
    elapsed: I64
    # The latest way to make the row one word longer: a word to replace, its replacement, and a word to insert.
    spare_place: I64
    spare_word: I64
    filler_place: I64
    filler: I64
    misaligned: I64


def encode_rows(messages: Messages, reselect: bool = True) -> Rows:
    """Unless `reselect`, a sender stays selected from one message to the next that touches it."""
    sends, deliveries, tiles = messages
    starts = sends["start"]
    fanout = sends["end_delivery"] - sends["first_delivery"]
    deliveries["select"] = np.repeat(starts + 1, fanout) + deliveries["route"]

    events = np.zeros(tiles + 1, dtype=np.int64)  # the last is for the partner NONE
    sent = starts + np.maximum(sends["items"], _SHORTEST_SENDER - sends["lead"])
    stored = deliveries["select"] + deliveries["latency"] + deliveries["items"] + _AFTER_LAST_STORE
    for tile, ends in ((sends["tile"], sent), (sends["partner"], sent), (deliveries["tile"], stored)):
        np.maximum.at(events, ints(tile), ends)
    events = events[:tiles]

    room = 5 * (len(sends) + MOST_CONTROLS * len(deliveries) + tiles) + int(events.sum()) // words.MAX_DELAY
    encoded = np.empty(room, dtype=np.uint32)
    edges = np.zeros(tiles + 1, dtype=np.int64)
    writer = _Writer(
        pointer_to(sends, Send),
        pointer_to(deliveries, DeliveryRecord),
        _by_tile_and_time(ints(sends["tile"]), starts, tiles),
        _by_tile_and_time(ints(deliveries["tile"]), deliveries["select"], tiles),
        pointer_to(blank(Control, MOST_CONTROLS * len(deliveries)), Control),
        pointer_to(encoded),
        reselect,
    )
    failed = compiled(_write_rows)(writer, pointer_to(events), pointer_to(edges), tiles)
    if failed != NONE:
        raise AlignmentError(f"tile {failed} has two controls in one event where no sendpicp can be aligned")
    return Rows(encoded[: edges[-1]].copy(), edges, events)


def _by_tile_and_time(tile: Ints, time: Ints, tiles: int) -> _Sorted:
    return _Sorted(pointer_to(np.argsort(tile << 48 | time)), pointer_to(bounds(np.bincount(tile, minlength=tiles))))


@native
def _write_rows(writer: _Writer, events: Array[I64], edges: Array[I64], tiles: int) -> int:
    """Returns the first tile whose row cannot be written, if there is one."""
    for tile in range(tiles):
        writer.row_start = writer.length
        writer.elapsed = 0
        writer.spare_place = NONE
        _gather_controls(writer, tile)
        for place in range(writer.outgoing.edges[tile], writer.outgoing.edges[tile + 1]):
            send = writer.sends[writer.outgoing.order[place]]
            _wait(writer, send.start)
            _send(writer, send)
        if events[tile]:
            _wait(writer, events[tile])
            _put(writer, words.RETURN, 0)
        if writer.misaligned:
            return tile
        edges[tile + 1] = writer.length
    return NONE


@native
def _gather_controls(writer: _Writer, tile: int) -> None:
    writer.line.first = writer.line.end = 0
    previous = NONE
    for place in range(writer.incoming.edges[tile], writer.incoming.edges[tile + 1]):
        delivery = writer.deliveries[writer.incoming.order[place]]
        delivery.previous = previous
        previous = writer.incoming.order[place]
        add_controls(writer.controls, writer.line, writer.deliveries, delivery, writer.reselect != 0)


def _put(writer: _Writer, word: int, events: int) -> None:
    writer.words[writer.length] = word
    writer.length += 1
    writer.elapsed += events


@native
def _put_divisible(writer: _Writer, word: int, events: int, first: int, second: int) -> None:
    """Write an instruction that the words `first` and `second` could stand for, if it lasts two events or more."""
    if events > 1:
        writer.spare_place = writer.length
        writer.spare_word = first
        writer.filler_place = writer.length + 1
        writer.filler = second
    _put(writer, word, events)


@native
def _put_double(writer: _Writer, control: Control, events: int, address: int, sctl: int) -> None:
    if _is_odd(writer) and writer.spare_place == NONE:
        writer.misaligned = True
    elif _is_odd(writer):
        for place in range(writer.length, writer.filler_place, -1):
            writer.words[place] = writer.words[place - 1]
        writer.words[writer.spare_place] = writer.spare_word
        writer.words[writer.filler_place] = writer.filler
        writer.length += 1
    writer.spare_place = NONE
    word = words.both_then_send(events, address, sctl)
    shorter = words.both_then_send(events - 1, address, sctl)
    _put_divisible(writer, word, events, shorter, words.send_on(1, sctl) if sctl else words.delay(1))
    _put(writer, words.both_payload(control.xpic, control.pic), 0)
    writer.filler_place = writer.length


def _is_odd(writer: _Writer) -> int:
    return (writer.length - writer.row_start) & 1


def _is_double(control: Control) -> bool:
    return (control.xpic != NONE) & (control.pic != NONE)


@native
def _is_due(writer: _Writer, limit: int) -> bool:
    """Whether the tile's next control falls on or before event `limit`."""
    return writer.line.first < writer.line.end and writer.controls[writer.line.first].event <= limit


@native
def _free_events(writer: _Writer, limit: int) -> int:
    """The events before the next control, or up to `limit`."""
    return (writer.controls[writer.line.first].event - 1 if _is_due(writer, limit) else limit) - writer.elapsed


@native
def _delay(writer: _Writer, events: int, then_even: bool) -> None:
    pieces = -(-events // words.MAX_DELAY)
    if then_even and _is_odd(writer) != pieces & 1 and pieces < events:
        pieces += 1
    for following in range(pieces - 1, -1, -1):
        piece = min(words.MAX_DELAY, events - following)
        _put_divisible(writer, words.delay(piece), piece, words.delay(piece - 1), words.delay(1))
        events -= piece


@native
def _wait(writer: _Writer, limit: int) -> None:
    """Pass the time up to event `limit`, making the controls that fall in it."""
    while _is_due(writer, limit):
        control = writer.controls[writer.line.first]
        writer.line.first += 1
        gap = control.event - writer.elapsed
        if _is_double(control):
            _delay(writer, gap - 1, True)
            _put_double(writer, control, min(words.MAX_SEND, _free_events(writer, limit)), 0, 0)
        else:
            lasts = min(gap, words.MAX_POINTER_DELAY if control.xpic == NONE else words.MAX_SELECT_DELAY)
            _delay(writer, gap - lasts, False)
            _put_divisible(writer, _delay_then(control, lasts), lasts, words.delay(1), _delay_then(control, lasts - 1))
    _delay(writer, limit - writer.elapsed, False)


@native
def _delay_then(control: Control, events: int) -> int:
    if control.xpic == NONE:
        return words.delay_then_pic(events, control.pic)
    return words.delay_then_xpic(events, control.xpic)


@native
def _then_send_on(control: Control, count: int) -> int:
    if control.xpic == NONE:
        return words.pic_then_send_on(count, control.pic)
    return words.xpic_then_send_on(count, control.xpic)


@native
def _piece(writer: _Writer, send: Send, count: int) -> int:
    return (
        words.send(count, send.address, send.sctl) if writer.elapsed == send.start else words.send_on(count, send.sctl)
    )


@native
def _send_piece(writer: _Writer, send: Send, count: int) -> None:
    shorter = _piece(writer, send, count - 1)
    _put_divisible(writer, _piece(writer, send, count), count, shorter, words.send_on(1, send.sctl))


@native
def _send_plainly(writer: _Writer, send: Send, count: int, then_even: bool) -> None:
    opening = min(count, words.MAX_SEND) if writer.elapsed == send.start else 0
    continuations = (count - opening + words.MAX_SEND_ON - 1) // words.MAX_SEND_ON
    pieces = continuations + 1 if opening > 0 else continuations
    must_cut = then_even and _is_odd(writer) != pieces & 1
    while count > 0:
        piece = opening or min(count, words.MAX_SEND_ON)
        opening = 0
        count = count - piece
        if must_cut and piece > 1 and count <= 1:
            _send_piece(writer, send, 1)
            piece = piece - 1
            must_cut = False
        _send_piece(writer, send, piece)


@native
def _send(writer: _Writer, send: Send) -> None:
    limit = send.start + send.items
    while _is_due(writer, limit):
        control = writer.controls[writer.line.first]
        _send_plainly(writer, send, control.event - 1 - writer.elapsed, _is_double(control))
        writer.line.first += 1
        count = _free_events(writer, limit)
        double_follows = _is_due(writer, limit) and _is_double(writer.controls[writer.line.first])
        # Leaving one item for a sendoff of its own aligns the sendpicp that follows.
        if double_follows and count > 1 and not _is_double(control) and not _is_odd(writer):
            count -= 1
        count = min(count, words.MAX_SEND)
        if _is_double(control):
            cursor = send.address + send.size // send.items * (writer.elapsed - send.start)
            _put_double(writer, control, count, cursor, send.sctl)
        else:
            shorter = _then_send_on(control, count - 1)
            _put_divisible(writer, _then_send_on(control, count), count, shorter, words.send_on(1, send.sctl))
    _send_plainly(writer, send, limit - writer.elapsed, False)
