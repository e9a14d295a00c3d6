"""The rows for a phase of one transfer, exactly as they were proven on hardware. Never chain them."""

from collections.abc import Mapping

import numpy as np

from ipuflow.base.arguments import addresses_by_tile, whole_number
from ipuflow.base.arrays import ints
from ipuflow.exchange import words
from ipuflow.exchange.messages import messages_of
from ipuflow.exchange.rows import encode_rows
from ipuflow.exchange.scheduling.cutting import has_awkward_length
from ipuflow.exchange.transfers import ExchangeError, Transfers, check_tiles
from ipuflow.target import fabric
from ipuflow.target.chip import physical_tiles
from ipuflow.target.isa.registers import Zone

_SLOWEST_ROUTE = 112
_ADDRESS_LIMIT = 1 << 20


def point_to_point(sender: int, receiver: int, count: int) -> dict[int, list[int]]:
    """Rows, by logical tile, that move `count` words from the sender's outgoing base to the receiver's incoming one."""
    sender, _, destinations, count, _ = _checked(sender, 0, {whole_number("the receiver", receiver): 0}, count)
    lead = _SLOWEST_ROUTE - _route(sender, receiver)
    return _rows(sender, 0, destinations, count, lead)


def multicast(
    sender: int, source_address: int, destinations: Mapping[int, int], count: int, offset: int = 0
) -> dict[int, list[int]]:
    """Rows, by logical tile, that send `count` words once, `offset` events late, to an address on each receiver."""
    sender, address, destinations, count, offset = _checked(sender, source_address, destinations, count, offset)
    if sender in destinations:
        raise ExchangeError(f"tile {sender} cannot both send and receive in canonical rows; use schedule()")
    lead = max(0, -min(_route(sender, receiver) for receiver in destinations))
    return _rows(sender, address, destinations, count, lead + offset)


def paired_multicast(
    sender: int, source_address: int, destinations: Mapping[int, int], count: int, offset: int = 0
) -> dict[int, list[int]]:
    """Like `multicast`, for `count` 64-bit items. The receivers are whole pairs, of logical tiles 2k and 2k + 1.

    The sender borrows the bus of the other tile of its own pair, which therefore gets a row too.
    """
    sender, address, destinations, count, offset = _checked(sender, source_address, destinations, count, offset, unit=8)
    for receiver in destinations:
        if receiver ^ 1 not in destinations:
            raise ExchangeError(f"64-bit items reach both tiles of a pair; give tile {receiver ^ 1} an address too")
    columns = [sender], [address], [2 * count], [len(destinations)], [*destinations], [*destinations.values()]
    transfers = Transfers(*map(ints, columns))
    paired = np.ones(1, bool)
    if sender in destinations:
        transfers.check_loopbacks()
    if has_awkward_length(transfers, paired, physical_tiles(), doubles=True)[0]:
        raise ExchangeError(f"{count} items would put two controls in one event; use schedule(), which splits them")
    messages = messages_of(transfers, paired, physical_tiles())
    messages.sends["start"] = messages.sends["lead"] + offset
    return {tile: [words.sync(Zone.CHIP), *row] for tile, row in encode_rows(messages).by_tile().items()}


def _checked(
    sender: int, address: int, destinations: Mapping[int, int], count: int, offset: int = 0, unit: int = 4
) -> tuple[int, int, dict[int, int], int, int]:
    """The same, in Python's ints."""
    sender = whole_number("the sender", sender)
    address = whole_number("the source address", address)
    count = whole_number("the count", count)
    offset = whole_number("the offset", offset)
    destinations = addresses_by_tile("destinations", destinations)
    check_tiles(sender, destinations)
    if offset < 0:
        raise ExchangeError(f"an offset cannot be negative, as {offset} is")
    if not 1 <= count <= fabric.MAX_ITEMS:
        raise ExchangeError(
            f"one transfer has 1 to {fabric.MAX_ITEMS} {'words' if unit == 4 else 'items'}, not {count}; "
            "schedule() splits longer ones"
        )
    for base in (address, *destinations.values()):
        if base % unit or not 0 <= base < _ADDRESS_LIMIT:
            raise ExchangeError(f"{base:#x} is not a multiple of {unit} below {_ADDRESS_LIMIT:#x}")
    return sender, address, destinations, count, offset


def _route(sender: int, receiver: int) -> int:
    return int(fabric.send_to_select(*physical_tiles()[[sender, receiver]]))


def _rows(sender: int, address: int, destinations: Mapping[int, int], count: int, wait: int) -> dict[int, list[int]]:
    selects = {receiver: wait + 1 + _route(sender, receiver) for receiver in destinations}
    if max(wait + 1, *selects.values()) > words.MAX_SELECT_DELAY:
        raise ExchangeError(f"the transfer must start within {words.MAX_SELECT_DELAY} events; use a smaller offset")

    source, *receivers = physical_tiles()[[sender, *destinations]].tolist()
    directions = fabric.direction(source, receivers[0]) if len(receivers) == 1 else fabric.BOTH_WAYS
    rows = {sender: _sending(wait, count, address, directions)}
    for physical, (receiver, destination) in zip(receivers, destinations.items(), strict=True):
        rest = _receiving(count, destination, fabric.select_to_store(physical))
        rows[receiver] = [words.delay_then_xpic(selects[receiver], source), *rest]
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
        close = words.delay_then_xpic(count, fabric.NEUTRAL)
        return [close, words.delay_then_pic(latency - count, destination >> 2), words.delay(count + 5)]
    point = words.delay_then_pic(latency - 1 if count == 52 else latency, destination >> 2)
    return [point, words.delay_then_xpic(max(1, count - 52), fabric.NEUTRAL), words.delay(57)]
