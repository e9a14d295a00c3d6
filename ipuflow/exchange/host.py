"""Rows that move data between tiles and the host. A host phase is two barriers, with the data between them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from ipuflow.exchange import words
from ipuflow.exchange.transfers import ExchangeError
from ipuflow.target import fabric, memory, packets
from ipuflow.target.isa.registers import SupervisorCsr, Zone

# The layout that is proven on hardware.
TABLE = memory.HOST_WINDOW.start  # a request, and then the target's headers
CLOSE = TABLE + 0x160
LANDING = TABLE + 0x180
LANDING_SIZE = 4096

IDLE_ROW = (words.excuse(2), words.sync(Zone.CREDIT), words.RETURN)

_LARGEST_PACKET = {"read": 1024, "write": 256}


class HostShare(NamedTuple):
    """One tile's share of a host phase. A read brings data from the host."""

    direction: Literal["read", "write"]
    address: int
    host_offset: int
    size: int


class HostRow(NamedTuple):
    words: tuple[int, ...]
    table: tuple[int, ...]  # must be at TABLE when the row runs


class _Header(NamedTuple):
    """The arguments of `packets.header` but for the tile. The offset counts from the share's first page."""

    kind: int
    offset: int | None  # None if it moves no data
    size: int
    address: int = memory.BASE
    last: bool = False


def host_row(tile: int, copy: HostShare | None, request: int) -> HostRow:
    """The row of a physical tile. `request` is 0 unless the tile owns a port that is in use."""
    if copy is None and not request:
        return HostRow(IDLE_ROW, ())
    page = copy.host_offset - copy.host_offset % packets.PAGE if copy else 0
    in_page = copy._replace(host_offset=copy.host_offset - page) if copy else None
    row, headers = _shared_part(in_page, fabric.port_owner(tile), request != 0)
    table = [request & 0xFFFFFFFF, request >> 32]
    for kind, offset, size, address, last in headers:
        table += packets.header(kind, tile, 0 if offset is None else page + offset, size, address, last)
    return HostRow(row, tuple(table))


@lru_cache(maxsize=4096)
def _shared_part(copy: HostShare | None, port: int, owns_port: bool) -> tuple[tuple[int, ...], list[_Header]]:
    """A row's words and its packets, which are the same for most tiles of a port."""
    row = words.set_csr(SupervisorCsr.INCOMING_MUX, fabric.HOST_PORT + port)
    row.append(words.sync(Zone.HOST_OWNER if owns_port else Zone.HOST))
    headers: list[_Header] = []
    if copy:
        row += words.set_csr(SupervisorCsr.INCOMING_DCOUNT, copy.size // 4 if copy.direction == "read" else 1)
    if owns_port:
        row.append(words.send(2, TABLE, fabric.BOTH_WAYS))
    if copy:
        (_read if copy.direction == "read" else _write)(copy, row, headers)
        row.append(words.sync(Zone.RECEIVE))
    row += [words.sync(Zone.HOST), *words.set_csr(SupervisorCsr.INCOMING_MUX, fabric.NEUTRAL), words.RETURN]
    return tuple(row), headers


def _packets(copy: HostShare) -> Iterator[HostShare]:
    if copy.size <= 0 or (copy.size | copy.host_offset | copy.address) % 4:
        raise ExchangeError(f"a host transfer moves one or more whole words, unlike {copy}")
    done = 0
    while done < copy.size:
        offset = copy.host_offset + done
        room = min(copy.size - done, packets.PAGE - offset % packets.PAGE)
        if offset % packets.LONG_UNIT == 0 and room >= packets.LONG_UNIT:
            size = min(room, _LARGEST_PACKET[copy.direction]) & -packets.LONG_UNIT
        else:
            size = room if room < packets.LONG_UNIT else packets.LANDING_UNIT
        yield HostShare(copy.direction, copy.address + done, offset, size)
        done += size


def _read(copy: HostShare, row: list[int], headers: list[_Header]) -> None:
    for packet in _packets(copy):
        if packet.address % packets.LANDING_UNIT or packet.address not in memory.HOST_WINDOW:
            raise ExchangeError(
                f"data from the host must land 32-byte aligned in the window, not at {packet.address:#x}"
            )
        kind = packets.LONG_READ if packet.size >= packets.LONG_UNIT else packets.SHORT_READ
        is_first = packet.address == copy.address
        is_last = packet.address + packet.size == copy.address + copy.size
        row.append(words.send(2, TABLE + 8, fabric.BOTH_WAYS) if is_first else words.send_on(2, fabric.BOTH_WAYS))
        headers.append(_Header(kind, packet.host_offset, packet.size, packet.address, is_last))


def _write(copy: HostShare, row: list[int], headers: list[_Header]) -> None:
    for packet in _packets(copy):
        kind = packets.LONG_WRITE if packet.size >= packets.LONG_UNIT else packets.SHORT_WRITE
        count = packet.size // 4
        row += [
            words.send(2, TABLE + 8 * (1 + len(headers)), fabric.BOTH_WAYS),
            words.send(count, packet.address, fabric.BOTH_WAYS),
        ]
        if count < packets.WRITE_SPACING:
            row.append(words.delay(packets.WRITE_SPACING - count))
        headers.append(_Header(kind, packet.host_offset, packet.size))
    row.append(words.send(2, TABLE + 8 * (1 + len(headers)), fabric.BOTH_WAYS))
    headers.append(_Header(packets.SHORT_READ, None, 0, CLOSE, last=True))
