"""From a placed plan's exchanges to their rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.base.items import cached_items
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.compiler.plan.steps import ExchangeStep
from ipuflow.exchange.phase import OutgoingBases, schedule_rows
from ipuflow.exchange.rows import Rows
from ipuflow.exchange.transfers import Transfers, blocks_of
from ipuflow.target.chip import physical_tiles


class PlacedMove(NamedTuple):
    """A move, with addresses in place of the numbers of its buffers, which any edit would change."""

    packed: PackedTransfers
    source: int
    target: int
    advances_within: int  # the size of its source, if it sends from another part of that in each pass; or else 0

    def transfers(self) -> Transfers:
        """With the addresses that they have in the first pass of every loop."""
        offsets = self.packed.unpacked()
        return replace(offsets, address=offsets.address + self.source, destination=offsets.destination + self.target)


def route(plan: Plan, placement: Placement) -> dict[int, Rows]:
    """By step number. Exchanges that are alike to the last address are scheduled once."""
    steps = {number: step for number, step in enumerate(flat_steps(plan)) if isinstance(step, ExchangeStep)}
    rows = schedule_phase.map((placed_moves(step, placement), plan.tiles) for step in steps.values())
    return dict(zip(steps, rows, strict=True))


def placed_moves(step: ExchangeStep, placement: Placement) -> tuple[PlacedMove, ...]:
    return tuple(
        PlacedMove(
            move.packed,
            int(placement.addresses[move.source]),
            int(placement.addresses[move.target]),
            int(placement.sizes[move.source]) if move.advance else 0,
        )
        for move in step.moves
    )


@cached_items("exchange phases")
def schedule_phase(moves: tuple[PlacedMove, ...], tiles: int) -> Rows:
    transfers = Transfers.concatenate([move.transfers() for move in moves] or [Transfers.of([])])
    return schedule_rows(transfers, physical_tiles(tiles), bases=outgoing_bases(moves, tiles))


def outgoing_bases(moves: Sequence[PlacedMove], tiles: int) -> OutgoingBases:
    """A tile whose source advances takes the lowest address that it sends from as its base.

    The base is then an address in memory in every pass, and the row holds only offsets, as was proven on a card.
    """
    unset = np.iinfo(np.int64).max
    lowest: Ints = np.full(tiles, unset)
    blocks = np.zeros(tiles, np.int64)
    for move in moves:
        if move.advances_within:
            transfers = move.transfers()
            np.minimum.at(lowest, transfers.source, transfers.address)
            blocks[transfers.source] |= blocks_of(move.source, move.advances_within)
    aligned = lowest - lowest % 8  # so that 64-bit items have aligned offsets
    return OutgoingBases(np.where(lowest == unset, 0, aligned), blocks)
