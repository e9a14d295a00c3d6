"""A plan, its addresses and its rows to the programs of a batch of tiles."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler import resolve as resolving
from ipuflow.compiler.place import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.program import TileProgram
from ipuflow.compiler.straight import straight
from ipuflow.exchange.rows import Rows


@stage
def resolve(plan: Plan, placement: Placement, rows: dict[int, Rows], tiles: range) -> list[TileProgram]:
    return resolving.resolve(straight(plan), placement, rows, tiles)
