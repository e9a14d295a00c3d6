"""Cutting transfers into messages whose lengths the fabric allows."""

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, expand
from ipuflow.exchange.transfers import Flags, Transfers
from ipuflow.target import fabric

# No length from 3 items to this one is awkward for any tile.
_ALWAYS_SAFE = 23
_LONGEST_AWKWARD = 97


def cut(transfers: Transfers, paired: Flags, physical: Ints, doubles: bool) -> tuple[Ints, Transfers]:
    """The transfer that each message came from, and the messages."""
    unit = np.where(paired, 2, 1)  # words in an item
    items = transfers.words // unit
    awkward = has_awkward_length(transfers, paired, physical, doubles)
    pieces = ceil_div(items, np.where(awkward, _ALWAYS_SAFE, fabric.MAX_ITEMS))
    if pieces.max() == 1:
        return np.arange(len(transfers)), transfers
    parent, number = expand(pieces)
    first, last = (items[parent] * edge // pieces[parent] * unit[parent] for edge in (number, number + 1))
    return parent, transfers.take(parent, first, last - first)


def has_awkward_length(transfers: Transfers, paired: Flags, physical: Ints, doubles: bool) -> Flags:
    """Whether a transfer would need two things in one event that cannot share it, whenever it started."""
    awkward = np.zeros(len(transfers), dtype=bool)
    rows = np.flatnonzero(transfers.words <= _LONGEST_AWKWARD * np.where(paired, 2, 1))
    short = transfers.take(rows)
    owner = rows[short.owner]
    wide = paired[owner]
    source = physical[transfers.source[owner]]
    receiver = physical[short.receiver]
    items = transfers.words[owner] >> wide
    latency = fabric.select_to_store(receiver)
    # The mux closes as the pointer is set or the format goes on, or the format goes off as the pointer is set.
    clashes = np.where(wide, (abs(items - latency) == 1) | (items == 2), (items == latency) & (not doubles))
    # A sender that is a receiver too closes its mux as it starts to send.
    own = np.flatnonzero(source == receiver)
    selecting = np.where(wide[own], fabric.early_member(source[own], source[own]), source[own])
    clashes[own] |= (items[own] + fabric.send_to_select(source[own], selecting) + 1) >> 1 == 0
    awkward[owner[clashes]] = True
    return awkward
