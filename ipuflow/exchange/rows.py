"""From transfers and their start times to each tile's row."""

from dataclasses import dataclass

import numpy as np

from ipuflow.arrays import AnyArray, Ints, Words, bounds, ints
from ipuflow.exchange import words
from ipuflow.exchange.transfers import ExchangeError, Transfers
from ipuflow.target import fabric
from ipuflow.trace import I64, U32, Array, Record, compiled, native, pointer_to, record
from ipuflow.trace.records import table

_NONE = -1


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

    def __repr__(self) -> str:
        sizes = np.diff(self.edges)
        return f"<rows of {np.count_nonzero(sizes)} tiles: up to {sizes.max()} words and {self.horizon:,} events>"


@record
class _Message(Record):
    tile: I64
    start: I64
    words: I64
    address: I64
    directions: I64


@record
class _Control(Record):
    """What a tile writes at one event: its mux, its pointer, or both."""

    tile: I64
    event: I64
    source: I64
    address: I64


@record
class _Writer(Record):
    messages: Array[_Message]  # both lists are sorted by tile and time, and end with a row of no tile
    controls: Array[_Control]
    words: Array[U32]
    tile: I64
    control: I64  # the next one
    row_start: I64
    length: I64
    elapsed: I64
    misaligned: I64


def encode_rows(transfers: Transfers, starts: Ints, physical: Ints) -> Rows:
    """`starts` are the events that pass before each transfer's first word leaves."""
    owner, source, receiver = transfers.owner, physical[transfers.source], physical[transfers.receiver]
    first = bounds(transfers.fanout)[:-1]
    route = fabric.send_to_select(source[owner], receiver)
    select = starts[owner] + 1 + route
    store = select + fabric.select_to_store(receiver)

    events = np.zeros(len(physical), dtype=np.int64)
    offsets = starts - np.maximum(0, -np.minimum.reduceat(route, first))
    np.maximum.at(events, transfers.source, np.maximum(starts + transfers.words, offsets + 6))
    np.maximum.at(events, transfers.receiver, store + transfers.words[owner] + 5)

    directions = np.where(transfers.fanout > 1, fabric.EAST | fabric.WEST, fabric.direction(source, receiver[first]))
    messages = table(
        _Message,
        tile=transfers.source,
        start=starts,
        words=transfers.words,
        address=transfers.address,
        directions=directions,
    )[np.lexsort((starts, transfers.source))]
    controls = _controls(transfers, source[owner], select, store)

    room = 5 * (len(messages) + len(controls) + len(physical)) + int(events.sum()) // words.MAX_DELAY
    encoded, edges = np.empty(room, dtype=np.uint32), np.zeros(len(physical) + 1, dtype=np.int64)
    writer = _Writer(_closed(messages, _Message), _closed(controls, _Control), pointer_to(encoded))
    failed = compiled(_write_rows)(writer, pointer_to(events), pointer_to(edges), len(physical))
    if failed != _NONE:
        raise ExchangeError(f"tile {failed} has two controls in one event where no sendpicp can be aligned")
    return Rows(encoded[: edges[-1]].copy(), edges, events)


def _closed(rows: AnyArray, cls: type[Record]) -> object:
    return pointer_to(np.concatenate([rows, table(cls, tile=ints([_NONE]))]), cls)


def _controls(transfers: Transfers, source: Ints, select: Ints, store: Ints) -> AnyArray:
    order = np.lexsort((select, transfers.receiver))
    tile, address, count = (
        transfers.receiver[order],
        transfers.destination[order],
        transfers.words[transfers.owner][order],
    )
    source, select, store = source[order], select[order], store[order]
    same_tile = tile[1:] == tile[:-1]
    closes = np.append(~(same_tile & (select[1:] == (select + count)[:-1])), True)
    points = np.append(True, ~(same_tile & (address[1:] == (address + 4 * count)[:-1])))

    span = int((store + count).max()) + 1
    keys = [tile * span + select, (tile * span + select + count)[closes], (tile * span + store)[points]]
    moments, place = np.unique(np.concatenate(keys), return_inverse=True)
    opening, closing, pointing = np.split(place, np.cumsum([len(keys[0]), len(keys[1])]))
    controls = table(_Control, tile=moments // span, event=moments % span)
    controls["source"] = controls["address"] = _NONE
    controls["source"][opening], controls["source"][closing] = source, fabric.NEUTRAL
    controls["address"][pointing] = address[points]
    return controls


@native
def _write_rows(writer: _Writer, events: Array[I64], edges: Array[I64], tiles: int) -> int:
    """Returns the first tile whose row cannot be written, if there is one."""
    index = 0
    for tile in range(tiles):
        writer.tile, writer.row_start, writer.elapsed = tile, writer.length, 0
        while writer.messages[index].tile == tile:
            _wait(writer, writer.messages[index].start)
            _send(writer, writer.messages[index])
            index += 1
        if events[tile]:
            _wait(writer, events[tile])
            _put(writer, words.RETURN, 0)
        if writer.misaligned:
            return tile
        edges[tile + 1] = writer.length
    return _NONE


def _put(writer: _Writer, word: int, events: int) -> None:
    writer.words[writer.length] = word
    writer.length += 1
    writer.elapsed += events


def _is_odd(writer: _Writer) -> int:
    return (writer.length - writer.row_start) & 1


def _is_double(control: _Control) -> bool:
    return (control.source != _NONE) & (control.address != _NONE)


def _is_due(writer: _Writer, limit: int) -> bool:
    """Whether the tile's next control falls on or before event `limit`."""
    control = writer.controls[writer.control]
    return (control.tile == writer.tile) & (control.event <= limit)


@native
def _free_events(writer: _Writer, limit: int) -> int:
    """The events before the next control, or up to `limit`."""
    return (writer.controls[writer.control].event - 1 if _is_due(writer, limit) else limit) - writer.elapsed


@native
def _delay(writer: _Writer, events: int, then_even: bool) -> None:
    pieces = -(-events // words.MAX_DELAY)
    if then_even and _is_odd(writer) != pieces & 1:
        pieces += 1
        writer.misaligned |= pieces > events
    for following in range(pieces - 1, -1, -1):
        piece = min(words.MAX_DELAY, events - following)
        _put(writer, words.delay(piece), piece)
        events -= piece


@native
def _wait(writer: _Writer, limit: int) -> None:
    """Pass the time up to event `limit`, making the controls that fall in it."""
    while _is_due(writer, limit):
        control = writer.controls[writer.control]
        writer.control += 1
        gap = control.event - writer.elapsed
        if _is_double(control):
            _delay(writer, gap - 1, True)
            lasts = min(words.MAX_SEND, _free_events(writer, limit))
            _put(writer, words.both_then_send(lasts, 0, 0), lasts)
            _put(writer, words.both_payload(control.source, control.address), 0)
        elif control.source != _NONE:
            lasts = min(gap, words.MAX_SELECT_DELAY)
            _delay(writer, gap - lasts, False)
            _put(writer, words.delay_then_select(lasts, control.source), lasts)
        else:
            lasts = min(gap, words.MAX_POINTER_DELAY)
            _delay(writer, gap - lasts, False)
            _put(writer, words.delay_then_point(lasts, control.address), lasts)
    _delay(writer, limit - writer.elapsed, False)


def _cursor(writer: _Writer, message: _Message) -> int:
    return message.address + 4 * (writer.elapsed - message.start)


@native
def _send_piece(writer: _Writer, message: _Message, count: int) -> None:
    if writer.elapsed == message.start:
        _put(writer, words.send(count, message.address, message.directions), count)
    else:
        _put(writer, words.send_on(count, message.directions), count)


@native
def _send_plainly(writer: _Writer, message: _Message, count: int, then_even: bool) -> None:
    opening = min(count, words.MAX_SEND) if writer.elapsed == message.start else 0
    pieces = (opening > 0) - (opening - count) // words.MAX_SEND_ON
    must_cut = then_even and _is_odd(writer) != pieces & 1
    while count > 0:
        piece = opening or min(count, words.MAX_SEND_ON)
        opening, count = 0, count - piece
        if must_cut and piece > 1 and count <= 1:
            _send_piece(writer, message, 1)
            piece, must_cut = piece - 1, False
        _send_piece(writer, message, piece)
    writer.misaligned |= must_cut


@native
def _send(writer: _Writer, message: _Message) -> None:
    limit = message.start + message.words
    while _is_due(writer, limit):
        control = writer.controls[writer.control]
        _send_plainly(writer, message, control.event - 1 - writer.elapsed, _is_double(control))
        writer.control += 1
        count = _free_events(writer, limit)
        double_follows = _is_due(writer, limit) and _is_double(writer.controls[writer.control])
        # Leaving one word for a sendoff of its own aligns the sendpicp that follows.
        if double_follows and count > 1 and _is_odd(writer) == _is_double(control):
            count -= 1
        count = min(count, words.MAX_SEND)
        if _is_double(control):
            _put(writer, words.both_then_send(count, _cursor(writer, message), message.directions), count)
            _put(writer, words.both_payload(control.source, control.address), 0)
        elif control.source != _NONE:
            _put(writer, words.select_then_send_on(count, control.source), count)
        else:
            _put(writer, words.point_then_send_on(count, control.address), count)
    _send_plainly(writer, message, limit - writer.elapsed, False)
