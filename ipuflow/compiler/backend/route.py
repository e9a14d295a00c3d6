"""From a placed plan's exchanges to their rows."""

import hashlib
from dataclasses import fields, replace

from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan.plan import Exchange, Plan, flat_steps
from ipuflow.exchange.phase import schedule_rows
from ipuflow.exchange.rows import Rows
from ipuflow.exchange.transfers import Transfers
from ipuflow.target.chip import physical_tiles


def route(plan: Plan, placement: Placement) -> dict[int, Rows]:
    """By step number. Exchanges that are alike to the last address are scheduled once."""
    rows, known = {}, dict[bytes, Rows]()
    for index, step in enumerate(flat_steps(plan)):
        if isinstance(step, Exchange):
            transfers = placed_transfers(step, placement)
            if (key := _digest(transfers)) not in known:
                known[key] = schedule_rows(transfers, physical_tiles(plan.tiles))
            rows[index] = known[key]
    return rows


def placed_transfers(step: Exchange, placement: Placement) -> Transfers:
    parts = [
        replace(
            move.transfers,
            address=move.transfers.address + placement.addresses[move.source],
            destination=move.transfers.destination + placement.addresses[move.target],
        )
        for move in step.moves
    ]
    return Transfers.concatenate(parts or [Transfers.of([])])


def _digest(transfers: Transfers) -> bytes:
    digest = hashlib.sha256(str(len(transfers)).encode())
    for column in fields(transfers):
        digest.update(getattr(transfers, column.name))
    return digest.digest()
