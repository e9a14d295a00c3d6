"""A proof that rows deliver their transfers, from the rows' words and the fabric's timing alone.

It follows where each word came from, and needs no data. It shares no code with the scheduler or the simulator.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ipuflow.base.arguments import addresses_by_tile, by_tile
from ipuflow.exchange.timeline import Register, RowInstruction, timeline
from ipuflow.exchange.transfers import ExchangeError, Transfer, Transfers, check_tiles
from ipuflow.target import chip, fabric, memory

_AT_REST: dict[Register, int] = {"mux": fabric.NEUTRAL, "pair mux": fabric.NEUTRAL, "format": 0}


class _ItemRun(NamedTuple):
    """Items that a tile reads or stores, one at each event."""

    event: int
    items: int
    address: int
    item_bytes: int
    sctl: int = 0

    @property
    def end(self) -> int:
        return self.event + self.items

    def part(self, event: int, end: int) -> "_ItemRun":
        return _ItemRun(event, end - event, self.address + self.item_bytes * (event - self.event), *self[3:])


class _Copy(NamedTuple):
    sender: int
    sent: _ItemRun
    receiver: int
    stored: _ItemRun


class _Row:
    def __init__(self, tile: int, steps: Sequence[RowInstruction], outgoing_base: int) -> None:
        self.tile = tile
        self.events = steps[-1].first - 1
        self.sends = [
            _ItemRun(step.first, step.events, outgoing_base + step.address, step.item_bytes, step.sctl)
            for step in steps
            if step.sctl & fabric.BOTH_WAYS
        ]
        self.writes: defaultdict[Register, list[tuple[int, int]]] = defaultdict(list)
        for step in steps:
            registers = [write.register for write in step.writes]
            self.require(len(registers) < 2 or registers == ["mux", "pointer"], "joins a paired control to another")
            for write in step.writes:
                self.writes[write.register].append((write.event, write.value))
        for register, rest in _AT_REST.items():
            written = self.writes[register]
            self.require(not written or written[-1][1] == rest, f"leaves its {register} set")

    def require(self, holds: object, complaint: str) -> None:
        if not holds:
            raise ExchangeError(f"the row of tile {self.tile} {complaint}")

    def windows(self, register: Register) -> Iterator[tuple[int, int, int]]:
        """The first event, the end and the value of each time that a register is not at rest."""
        for (event, value), (end, _) in itertools.pairwise(self.writes[register]):
            if value != _AT_REST[register]:
                yield event, end, value


def _during(runs: Sequence[_ItemRun], event: int, end: int) -> Iterator[_ItemRun]:
    for index in range(bisect.bisect_right(runs, event, key=lambda run: run.end), len(runs)):
        if runs[index].event >= end:
            break
        yield runs[index].part(max(event, runs[index].event), min(end, runs[index].end))


class _Memory:
    """For each range of each tile, the place whose first contents it holds. A place is a tile and an address."""

    def __init__(self) -> None:
        self.ranges: defaultdict[int, list[tuple[int, int]]] = defaultdict(lambda: [(0, 0)])  # start, origin - place

    def read(self, tile: int, address: int, size: int) -> list[tuple[int, int]]:
        """Offsets, and the origins of the bytes from each."""
        ranges = self.ranges[tile]
        first, end = (bisect.bisect_left(ranges, (edge,)) for edge in (address + 1, address + size))
        starts = [(max(start, address), shift) for start, shift in ranges[first - 1 : end]]
        return [(start - address, tile * memory.END + start + shift) for start, shift in starts]

    def write(self, tile: int, address: int, size: int, pieces: list[tuple[int, int]]) -> None:
        ranges = self.ranges[tile]
        first, end = (bisect.bisect_left(ranges, (edge,)) for edge in (address, address + size + 1))
        written = [(address + offset, origin - tile * memory.END - address - offset) for offset, origin in pieces]
        ranges[first:end] = [*written, (address + size, ranges[end - 1][1])]

    def changes(self, tile: int) -> list[tuple[int, int]]:
        return [next(run) for _, run in itertools.groupby(self.ranges[tile], key=lambda entry: entry[1])]


def verify(
    rows: Mapping[int, Sequence[int]],
    transfers: Iterable[Transfer],
    incoming_base: Mapping[int, int] | None = None,
    outgoing_base: Mapping[int, int] | None = None,
) -> None:
    """Raise an `ExchangeError` unless the rows, by logical tile, do just what the transfers would do in order."""
    listed = list(transfers)
    Transfers.of(listed)
    rows = by_tile("rows, such as a phase's .rows,", rows, "words")
    incoming = addresses_by_tile("incoming_base", incoming_base or {})
    outgoing = addresses_by_tile("outgoing_base", outgoing_base or {})
    decoded = {tile: _decode(tile, row, outgoing.get(tile, 0)) for tile, row in rows.items()}
    copies: list[_Copy] = []
    for tile, row in decoded.items():
        _check_buses(row, decoded.get(tile ^ 1))
        arrivals = sorted(_arrivals(decoded, tile), key=lambda copy: copy.stored.event)
        stored = list(_stores(row, arrivals, incoming.get(tile, 0)))
        _check_memory(row, [copy.stored for copy in stored])
        copies += stored
    actual = _perform(copies)
    expected = _Memory()
    for source, address, destinations, words in listed:
        pieces = expected.read(source, address, 4 * words)
        for tile, destination in destinations.items():
            expected.write(tile, destination, 4 * words, pieces)
    for tile in sorted({*actual.ranges, *expected.ranges}):
        for address, _ in sorted({*actual.changes(tile)} ^ {*expected.changes(tile)})[:1]:
            got, wanted = (divmod(side.read(tile, address, 4)[0][1], memory.END) for side in (actual, expected))
            raise ExchangeError(
                f"tile {tile} ends up with the word from {got[1]:#x} of tile {got[0]} at {address:#x}, "
                f"instead of the one from {wanted[1]:#x} of tile {wanted[0]}"
            )


def _decode(tile: int, row: Sequence[int], outgoing_base: int) -> _Row:
    check_tiles(tile, [(tile + 1) % chip.TILES])
    try:
        steps = list(timeline([int(word) for word in row]))
    except ExchangeError as error:
        raise ExchangeError(f"tile {tile}: {error}") from None
    return _Row(tile, steps, outgoing_base)


def _check_buses(row: _Row, partner: _Row | None) -> None:
    for send in row.sends:
        if send.item_bytes == 8:
            is_free = (
                partner and partner.events >= send.end - 1 and not any(_during(partner.sends, send.event, send.end))
            )
            row.require(
                is_free, f"sends 64-bit items at event {send.event}, when its partner is not waiting in silence"
            )


def _arrivals(rows: Mapping[int, _Row], tile: int) -> Iterator[_Copy]:
    """What reaches a tile, and when. Where it is stored is not known yet."""
    physical = chip.physical_tiles()
    logical = chip.logical_tiles()
    row = rows[tile]
    latency = fabric.select_to_store(int(physical[tile]))
    muxes: list[tuple[int, Register]] = [(tile, "mux"), (tile, "pair mux"), (tile ^ 1, "pair mux")]
    for selecting, register in muxes:
        tap = int(physical[selecting])
        wide = register == "pair mux"
        for event, end, value in rows[selecting].windows(register) if selecting in rows else ():
            source = value ^ (tap & fabric.PAIR_BIT) * wide
            row.require(source < chip.TILES and logical[source] in rows, f"selects {value:#x}, which has no row")
            route = fabric.send_to_select(source, tap)
            way = fabric.direction(source, tap)
            if wide:
                row.require(tile ^ 1 in rows, "takes 64-bit items without its partner")
                is_early = route < fabric.send_to_select(source, tap ^ fabric.PAIR_BIT)
                rows[selecting].require(is_early, "selects for its pair, which the other tile should do")
            for sent in _during(rows[int(logical[source])].sends, event - route, end - route):
                row.require(sent.sctl & way and sent.item_bytes == 4 << wide, "selects items that cannot reach it")
                stored = _ItemRun(sent.event + route + latency + wide, sent.items, 0, sent.item_bytes, way * wide)
                yield _Copy(int(logical[source]), sent, tile, stored)


def _stores(row: _Row, arrivals: Sequence[_Copy], base: int) -> Iterator[_Copy]:
    """Give the arrivals their addresses. A stored run's `sctl` is the format that it needs."""
    formats = [_ItemRun(event, end - event, 0, 0, value) for event, end, value in row.windows("format")]
    pointers = row.writes["pointer"][::-1]
    pointer = None
    free = 0
    for sender, sent, tile, stored in arrivals:
        row.require(stored.event >= free, f"takes two items for event {stored.event}")
        row.require(stored.end + 5 <= row.events, "ends before its last item is safely stored")
        free = stored.end
        lead = fabric.FORMAT_LEAD
        if stored.sctl:
            covered = sum(
                run.items for run in _during(formats, stored.event - lead, free - lead) if run.sctl == stored.sctl
            )
            row.require(covered == stored.items, f"lacks the 64-bit format for the items from event {stored.event}")
        else:
            row.require(not any(_during(formats, stored.event - lead, free)), "has the 64-bit format on for words")
        event = stored.event
        while event < free:
            while pointers and pointers[-1][0] <= event:
                pointer = base + pointers.pop()[1]
            row.require(pointer is not None, "stores before it has set its pointer")
            assert pointer is not None
            end = min(free, pointers[-1][0] if pointers else free)
            delay = stored.event - sent.event
            yield _Copy(
                sender,
                sent.part(event - delay, end - delay),
                tile,
                _ItemRun(event, end - event, pointer, stored.item_bytes),
            )
            pointer = pointer + stored.item_bytes * (end - event)
            event = end


def _by_element(row: _Row, runs: Iterable[_ItemRun]) -> dict[int, list[_ItemRun]]:
    elements = defaultdict(list)
    for run in runs:
        inside = memory.BASE <= run.address <= memory.END - run.items * run.item_bytes
        row.require(inside and run.address % run.item_bytes == 0, f"uses {run.address:#x}, which is no valid address")
        while run.items:
            end = min(run.end, run.event + (memory.block_end(run.address) - run.address) // run.item_bytes)
            elements[memory.block_start(run.address)].append(run.part(run.event, end))
            run = run.part(end, run.end)
    return elements


def _check_memory(row: _Row, stores: Sequence[_ItemRun]) -> None:
    stored = _by_element(row, stores)
    for element, sends in _by_element(row, row.sends).items():
        for send in sends if element in stored else ():
            clashes = any(_during(stored[element], send.event - fabric.STORE_SHADOW, send.end - 1))
            row.require(
                not clashes, f"sends from {send.address:#x} at event {send.event}, while that element is stored in"
            )


def _perform(copies: Sequence[_Copy]) -> _Memory:
    """Since no tile stores in an element while it sends from it, each run can be moved as a whole."""
    result = _Memory()
    on_bus: dict[int, list[tuple[int, int]]] = {}
    moments = [(copy.sent.event, False, index) for index, copy in enumerate(copies)]
    moments += [(copy.stored.event, True, index) for index, copy in enumerate(copies)]
    for _, is_store, index in sorted(moments):
        sender, sent, receiver, stored = copies[index]
        if is_store:
            result.write(receiver, stored.address, stored.items * stored.item_bytes, on_bus.pop(index))
        else:
            on_bus[index] = result.read(sender, sent.address, sent.items * sent.item_bytes)
    return result
