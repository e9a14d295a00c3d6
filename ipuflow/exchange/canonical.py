"""The rows for a phase of one transfer, exactly as they were proven on hardware. Never chain them."""

from collections.abc import Mapping

from ipuflow.exchange import words
from ipuflow.exchange.transfers import ExchangeError, check_tiles
from ipuflow.isa.registers import Zone
from ipuflow.target import fabric
from ipuflow.target.chip import physical_tiles

_SLOWEST_ROUTE = 112
_ADDRESS_LIMIT = 1 << 20


def point_to_point(sender: int, receiver: int, count: int) -> dict[int, list[int]]:
    """Rows, by logical tile, that move `count` words from the sender's outgoing base to the receiver's incoming one."""
    check_tiles(sender, [receiver])
    lead = _SLOWEST_ROUTE - _route(sender, receiver)
    return _rows(sender, 0, {receiver: 0}, count, lead)


def multicast(
    sender: int, source_address: int, destinations: Mapping[int, int], count: int, offset: int = 0
) -> dict[int, list[int]]:
    """Rows, by logical tile, that send `count` words once, `offset` events late, to an address on each receiver."""
    check_tiles(sender, destinations)
    if offset < 0:
        raise ExchangeError(f"an offset cannot be negative, as {offset} is")
    lead = max(0, -min(_route(sender, receiver) for receiver in destinations))
    return _rows(sender, source_address, destinations, count, lead + offset)


def _route(sender: int, receiver: int) -> int:
    return int(fabric.send_to_select(*physical_tiles()[[sender, receiver]]))


def _rows(sender: int, address: int, destinations: Mapping[int, int], count: int, wait: int) -> dict[int, list[int]]:
    if not 1 <= count <= fabric.MAX_WORDS:
        raise ExchangeError(
            f"one transfer has 1 to {fabric.MAX_WORDS} words, not {count}; schedule() splits longer ones"
        )
    for each in (address, *destinations.values()):
        if each % 4 or not 0 <= each < _ADDRESS_LIMIT:
            raise ExchangeError(f"{each:#x} is not a multiple of 4 below {_ADDRESS_LIMIT:#x}")
    selects = {receiver: wait + 1 + _route(sender, receiver) for receiver in destinations}
    if max(wait + 1, *selects.values()) > words.MAX_SELECT_DELAY:
        raise ExchangeError(f"the transfer must start within {words.MAX_SELECT_DELAY} events; use a smaller offset")

    source, *receivers = physical_tiles()[[sender, *destinations]].tolist()
    directions = fabric.direction(source, receivers[0]) if len(receivers) == 1 else fabric.EAST | fabric.WEST
    rows = {sender: _sending(wait, count, address, directions)}
    for physical, (receiver, destination) in zip(receivers, destinations.items(), strict=True):
        rest = _receiving(count, destination, fabric.select_to_store(physical))
        rows[receiver] = [words.delay_then_select(selects[receiver], source), *rest]
    return {tile: [words.sync(Zone.CHIP), *map(int, row), words.RETURN] for tile, row in rows.items()}


def _sending(wait: int, count: int, address: int, directions: int) -> list[int]:
    row = [words.delay(wait)] if wait else []
    row.append(words.send(min(count, words.MAX_SEND), address, directions))
    if count > words.MAX_SEND:
        row.append(words.send_on(count - words.MAX_SEND, directions))
    if wait + count < 6:
        row.append(words.delay(6 - wait - count))
    return row


def _receiving(count: int, destination: int, latency: int) -> list[int]:
    if count < 52:
        close = words.delay_then_select(count, fabric.NEUTRAL)
        return [close, words.delay_then_point(latency - count, destination), words.delay(count + 5)]
    point = words.delay_then_point(latency - (count == 52), destination)
    return [point, words.delay_then_select(max(1, count - 52), fabric.NEUTRAL), words.delay(57)]
