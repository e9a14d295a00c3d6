"""From a placed plan's exchanges to their rows."""

from dataclasses import replace

from ipuflow.compiler.place import Placement
from ipuflow.compiler.plan import Exchange
from ipuflow.compiler.straight import Straight
from ipuflow.exchange.phase import schedule_rows
from ipuflow.exchange.rows import Rows
from ipuflow.exchange.transfers import Transfers
from ipuflow.target.chip import physical_tiles


def route(plan: Straight, placement: Placement) -> dict[int, Rows]:
    """By step number."""
    return {
        index: _rows(step, placement, plan.tiles) for index, step in enumerate(plan.steps) if isinstance(step, Exchange)
    }


def _rows(step: Exchange, placement: Placement, tiles: int) -> Rows:
    parts = [
        replace(
            move.transfers,
            address=move.transfers.address + placement.addresses[move.source],
            destination=move.transfers.destination + placement.addresses[move.target],
        )
        for move in step.moves
    ]
    return schedule_rows(Transfers.concatenate(parts), physical_tiles(tiles))
