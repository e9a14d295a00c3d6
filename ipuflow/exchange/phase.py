"""From any set of transfers to the rows of one phase."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.exchange.messages import messages_of
from ipuflow.exchange.rows import AlignmentError, Rows, encode_rows
from ipuflow.exchange.scheduling.cutting import cut
from ipuflow.exchange.scheduling.pairing import Pairing, busiest, choose_pairing, unpaired
from ipuflow.exchange.scheduling.scheduler import choose_starts
from ipuflow.exchange.scheduling.waves import levels_of, order_of, with_receivers_in_order
from ipuflow.exchange.transfers import Transfer, Transfers
from ipuflow.target import chip

_LEAST_OVERHEAD = 60  # events that any phase lasts beyond its busiest tile's items


@dataclass(frozen=True)
class Phase:
    """What each logical tile that takes part runs after `sync 3`, and how many events the longest row lasts."""

    rows: dict[int, list[int]]
    incoming_base: dict[int, int]
    horizon: int


def schedule(transfers: Iterable[Transfer], paired: bool = False) -> Phase:
    """Schedule `(source, address, {receiver: address}, words)` transfers, to act as if done in order.

    With `paired`, multicasts to whole pairs of tiles go as 64-bit items where that shortens the phase.
    """
    rows = schedule_rows(Transfers.of(transfers), chip.physical_tiles(), paired)
    listed = rows.by_tile()
    return Phase(listed, dict.fromkeys(listed, 0), rows.horizon)


def schedule_rows(transfers: Transfers, physical: Ints, paired: bool = True, other_blocks: Ints | None = None) -> Rows:
    """The same for transfers in columns, whose tile t is physical tile `physical[t]`.

    A row may be run with other outgoing bases. `other_blocks` has the memory elements that each tile then sends from,
    as `blocks_of` gives them.
    """
    if not len(transfers):
        return Rows(np.zeros(0, np.uint32), np.zeros(len(physical) + 1, np.int64), np.zeros_like(physical))
    transfers.check_loopbacks()
    transfers = with_receivers_in_order(transfers)
    levels = levels_of(transfers)
    plain = unpaired(transfers)
    pairing = choose_pairing(transfers, physical) if paired else None
    if pairing is None:
        return _rows(plain, levels, physical, other_blocks)
    rows = _rows(pairing, levels, physical, other_blocks)
    if rows.horizon < busiest(plain, physical) + _LEAST_OVERHEAD:
        return rows
    return min(_rows(plain, levels, physical, other_blocks), rows, key=lambda attempt: attempt.horizon)


def _rows(pairing: Pairing, levels: Ints, physical: Ints, other_blocks: Ints | None, doubles: bool = True) -> Rows:
    parent, pieces = cut(pairing.transfers, pairing.paired, physical, doubles)
    order = order_of(pieces, pairing.paired[parent], levels[pairing.parent[parent]], physical)
    messages = messages_of(pieces.take(order.transfers), pairing.paired[parent[order.transfers]], physical)
    sends = messages.sends
    if other_blocks is not None:
        sends["blocks"] |= other_blocks[sends["tile"]]
    choose_starts(messages, order, doubles)
    try:
        return encode_rows(messages, reselect=False)
    except AlignmentError:  # it takes a stream of one-word messages
        return _rows(pairing, levels, physical, other_blocks, doubles=False)
