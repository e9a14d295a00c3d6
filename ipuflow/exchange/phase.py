"""From any set of transfers to the rows of one phase."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ipuflow.arrays import Ints, bounds, ceil_div, expand
from ipuflow.exchange.rows import Rows, encode_rows
from ipuflow.exchange.scheduler import choose_starts
from ipuflow.exchange.transfers import Transfer, Transfers
from ipuflow.target import chip, fabric, memory


@dataclass(frozen=True)
class Phase:
    """What each logical tile that takes part runs after `sync 3`, and how many events the longest row lasts."""

    rows: dict[int, list[int]]
    incoming_base: dict[int, int]
    horizon: int


def schedule(transfers: Iterable[Transfer]) -> Phase:
    """Schedule `(source, address, {receiver: address}, words)` transfers, to act as if done in order."""
    table = Transfers.of(transfers)
    if not len(table):
        return Phase({}, {}, 0)
    waves = np.arange(len(table)) if _order_matters(table) else np.zeros_like(table.source)
    rows = schedule_waves(table, waves, chip.physical_tiles())
    active = np.flatnonzero(rows.events).tolist()
    return Phase({tile: rows[tile].tolist() for tile in active}, dict.fromkeys(active, 0), rows.horizon)


def schedule_waves(transfers: Transfers, waves: Ints, physical: Ints) -> Rows:
    """Schedule numbered waves of transfers, one after another. Those of one wave must be independent.

    Tile t is physical tile `physical[t]`.
    """
    parent, messages = _split(transfers, physical)
    waves = waves[parent]
    # Each sender starts with its next neighbour, so that they do not all queue for one receiver.
    turn = (messages.receiver[bounds(messages.fanout)[:-1]] - messages.source) % len(physical)
    order = np.lexsort((turn, messages.source, waves))
    messages = messages.take(order)
    return encode_rows(messages, choose_starts(messages, waves[order], physical), physical)


def _split(transfers: Transfers, physical: Ints) -> tuple[Ints, Transfers]:
    """Cut transfers into messages that are short enough. Returns the transfer that each came from, too."""
    pieces = ceil_div(transfers.words, fabric.MAX_WORDS)
    # A message as long as its receiver's latency would close the mux in the event that sets the pointer.
    owner = transfers.owner
    pieces[owner[transfers.words[owner] == fabric.select_to_store(physical[transfers.receiver])]] = 2
    parent, number = expand(pieces)
    first, last = (transfers.words[parent] * edge // pieces[parent] for edge in (number, number + 1))
    return parent, transfers.take(parent, first, last - first)


def _order_matters(transfers: Transfers) -> bool:
    """Whether any bytes that one transfer writes are also read or written by another."""
    written = transfers.receiver * memory.END + transfers.destination
    order = np.argsort(written)
    starts, ends = written[order], (written + 4 * transfers.words[transfers.owner])[order]
    if (starts[1:] < ends[:-1]).any():
        return True
    read = transfers.source * memory.END + transfers.address
    return bool((np.searchsorted(starts, read + 4 * transfers.words) > np.searchsorted(ends, read, "right")).any())
