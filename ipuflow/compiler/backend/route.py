"""From a placed plan's exchanges to their rows."""

import hashlib
from dataclasses import fields, replace

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan.plan import Plan, flat_steps
from ipuflow.compiler.plan.steps import ExchangeStep
from ipuflow.exchange.phase import OutgoingBases, schedule_rows
from ipuflow.exchange.rows import Rows
from ipuflow.exchange.transfers import Transfers, blocks_of
from ipuflow.target.chip import physical_tiles


def route(plan: Plan, placement: Placement) -> dict[int, Rows]:
    """By step number. Exchanges that are alike to the last address are scheduled once."""
    rows: dict[int, Rows] = {}
    known: dict[bytes, Rows] = {}
    for index, step in enumerate(flat_steps(plan)):
        if isinstance(step, ExchangeStep):
            transfers = placed_transfers(step, placement)
            bases = outgoing_bases(step, placement)
            key = _digest(transfers, bases)
            if key not in known:
                known[key] = schedule_rows(transfers, physical_tiles(plan.tiles), bases=bases)
            rows[index] = known[key]
    return rows


def placed_transfers(step: ExchangeStep, placement: Placement) -> Transfers:
    """With the addresses that they have in the first pass of every loop."""
    parts = [
        replace(
            move.transfers,
            address=move.transfers.address + placement.addresses[move.source],
            destination=move.transfers.destination + placement.addresses[move.target],
        )
        for move in step.moves
    ]
    return Transfers.concatenate(parts or [Transfers.of([])])


def outgoing_bases(step: ExchangeStep, placement: Placement) -> OutgoingBases:
    """A tile whose source advances takes the lowest address that it sends from as its base.

    The base is then an address in memory in every pass, and the row holds only offsets, as was proven on a card.
    """
    tiles = placement.present.shape[1]
    unset = np.iinfo(np.int64).max
    lowest: Ints = np.full(tiles, unset)
    blocks = np.zeros(tiles, np.int64)
    for move in step.moves:
        if move.advance:
            start = int(placement.addresses[move.source])
            np.minimum.at(lowest, move.transfers.source, start + move.transfers.address)
            blocks[move.transfers.source] |= blocks_of(start, int(placement.sizes[move.source]))
    aligned = lowest - lowest % 8  # so that 64-bit items have aligned offsets
    return OutgoingBases(np.where(lowest == unset, 0, aligned), blocks)


def _digest(transfers: Transfers, bases: OutgoingBases) -> bytes:
    digest = hashlib.sha256(str(len(transfers)).encode())
    for column in fields(transfers):
        digest.update(getattr(transfers, column.name))
    for values in bases:
        digest.update(values.tobytes())
    return digest.digest()
