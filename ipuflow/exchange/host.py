"""Rows that move data between tiles and the host. A host phase is two barriers, with the data between them."""

from collections.abc import Iterator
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


def host_row(tile: int, copy: HostShare | None, request: int) -> HostRow:
    """The row of a physical tile. `request` is 0 unless the tile owns a port that is in use."""
    if copy is None and not request:
        return HostRow(IDLE_ROW, ())
    row = words.set_csr(SupervisorCsr.INCOMING_MUX, fabric.HOST_PORT + fabric.port_owner(tile))
    row.append(words.sync(Zone.HOST_OWNER if request else Zone.HOST))
    table = [request & 0xFFFFFFFF, request >> 32]
    if copy:
        row += words.set_csr(SupervisorCsr.INCOMING_DCOUNT, copy.size // 4 if copy.direction == "read" else 1)
    if request:
        row.append(words.send(2, TABLE, fabric.BOTH_WAYS))
    if copy:
        (_read if copy.direction == "read" else _write)(tile, copy, row, table)
        row.append(words.sync(Zone.RECEIVE))
    row += [words.sync(Zone.HOST), *words.set_csr(SupervisorCsr.INCOMING_MUX, fabric.NEUTRAL), words.RETURN]
    return HostRow(tuple(row), tuple(table))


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


def _read(tile: int, copy: HostShare, row: list[int], table: list[int]) -> None:
    for packet in _packets(copy):
        if packet.address % packets.LANDING_UNIT or packet.address not in memory.HOST_WINDOW:
            raise ExchangeError(
                f"data from the host must land 32-byte aligned in the window, not at {packet.address:#x}"
            )
        kind = packets.LONG_READ if packet.size >= packets.LONG_UNIT else packets.SHORT_READ
        is_first = packet.address == copy.address
        is_last = packet.address + packet.size == copy.address + copy.size
        row.append(words.send(2, TABLE + 8, fabric.BOTH_WAYS) if is_first else words.send_on(2, fabric.BOTH_WAYS))
        table += packets.header(kind, tile, packet.host_offset, packet.size, packet.address, is_last)


def _write(tile: int, copy: HostShare, row: list[int], table: list[int]) -> None:
    for packet in _packets(copy):
        kind = packets.LONG_WRITE if packet.size >= packets.LONG_UNIT else packets.SHORT_WRITE
        count = packet.size // 4
        row += [
            words.send(2, TABLE + 4 * len(table), fabric.BOTH_WAYS),
            words.send(count, packet.address, fabric.BOTH_WAYS),
        ]
        if count < packets.WRITE_SPACING:
            row.append(words.delay(packets.WRITE_SPACING - count))
        table += packets.header(kind, tile, packet.host_offset, packet.size)
    row.append(words.send(2, TABLE + 4 * len(table), fabric.BOTH_WAYS))
    table += packets.header(packets.SHORT_READ, tile, 0, 0, CLOSE, last=True)
