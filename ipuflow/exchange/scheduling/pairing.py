"""Which transfers go as 64-bit items. Those reach both tiles of a pair at twice the rate, over both of the sender's
pair's buses, so they pay where tiles wait for multicasts that their partners need too.
"""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.exchange.messages import NONE, partners
from ipuflow.exchange.transfers import Flags, Transfers

SHORTEST_PAIRED = 32  # words. Below this the longer rows cost more than the time is worth
_LEAST_GAIN = 0.95


class Pairing(NamedTuple):
    parent: Ints  # the transfer that each came from
    transfers: Transfers
    paired: Flags


def unpaired(transfers: Transfers) -> Pairing:
    return Pairing(np.arange(len(transfers)), transfers, np.zeros(len(transfers), dtype=bool))


def busiest(pairing: Pairing, physical: Ints) -> int:
    """The most events for which any tile's bus, or its receiving side, is in use."""
    _, transfers, paired = pairing
    tiles = len(physical)
    items = np.where(paired, transfers.words // 2, transfers.words)
    buses = np.bincount(transfers.source, items, tiles)
    buses += np.bincount(partners(physical)[transfers.source[paired]], items[paired], tiles)
    return int(max(buses.max(), np.bincount(transfers.receiver, np.repeat(items, transfers.fanout)).max()))


def choose_pairing(transfers: Transfers, physical: Ints) -> Pairing | None:
    """The way that loads the busiest tile least, or None if pairs do not help. Receivers must be in order.

    The receivers that are not in whole pairs get the same data in a 32-bit transfer of their own.
    """
    partner = partners(physical)
    is_long = (transfers.words >= SHORTEST_PAIRED) & (transfers.words % 2 == 0) & (transfers.fanout > 1)
    allowed = is_long & (transfers.address % 8 == 0) & (partner[transfers.source] != NONE)
    if not allowed.any():
        return None
    owner = transfers.owner
    receiver = transfers.receiver
    willing = allowed[owner] & (transfers.destination % 8 == 0)
    # The two tiles of a pair have consecutive numbers.
    leads = willing[:-1] & willing[1:] & (owner[:-1] == owner[1:]) & (partner[receiver[:-1]] == receiver[1:])
    in_pair = np.append(leads, False) | np.append(False, leads)
    others = np.add.reduceat(~in_pair, transfers.firsts, dtype=np.int64)
    strands_sender = owner[~in_pair & (receiver == transfers.source[owner]) & (others[owner] == 1)]
    in_pair &= ~np.isin(owner, strands_sender)

    best = None
    least = _LEAST_GAIN * busiest(unpaired(transfers), physical)
    without_others = in_pair & (others[owner] == 0)
    for wide in (without_others, in_pair) if (without_others != in_pair).any() else (in_pair,):
        if wide.any():
            (wide_rows, wide_part) = transfers.only(wide)
            (rows, narrow_part) = transfers.only(~wide)
            paired = np.repeat([True, False], [len(wide_rows), len(rows)])
            pairing = Pairing(np.append(wide_rows, rows), Transfers.concatenate([wide_part, narrow_part]), paired)
            if (load := busiest(pairing, physical)) < least:
                best = pairing
                least = _LEAST_GAIN * load
    return best
