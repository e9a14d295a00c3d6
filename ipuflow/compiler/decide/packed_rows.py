"""Layouts for reading rows of packed weights, as an embedding does. It is `take`, with the table cut between groups."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.decide.indexed import LEVEL_COST, WIDTH_PART_COST, positions_layout, sum_of_copies
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.target.layout import LINE, Cuts, Layout
from ipuflow.target.packing import Packing

_RESULT_COST = 3  # of each line of the result, which is written, sent and summed
_MOVING_COST = 2  # of each line of a table that must be moved first


@dataclass(frozen=True)
class PackedRows:
    """Each tile widens the rows that it has, at the positions in the second operand, and gives zeros for the others."""

    packing: Packing
    clips: bool  # whether a position may be out of range
    positions: Cuts  # in strips, by copy of the table
    result: Layout  # with a copy for each part of the table's rows. Their sum is the value

    def __str__(self) -> str:
        return f"take rows of {self.packing.format} weights"


def decide_packed_take(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    packing = node.options.packing
    table, indices = node.inputs
    count, width = node.shape
    layout = _table_layout(packing, count, decider.tiles, decider.layout_of(table))
    strips = Cuts.whole(ceil_div(count, LINE)).split(layout.copies)
    rows = strips.in_elements(count)
    lines = layout.cuts[1].in_units(packing.group_lines).times(packing.group // LINE)
    unpadded = Cuts.of(lines.starts, np.minimum(lines.stops, ceil_div(width, LINE)))
    result = Layout.over(layout.tiles, node.shape, -1, [(2, Cuts.of(rows.starts, rows.stops)), (1, unpadded)])
    wanted = [(table, layout), (indices, positions_layout(decider.nodes[indices], layout.tiles, strips))]
    work = PackedRows(packing, node.options.clips, strips, result)
    return sum_of_copies(decider, index, decider.compute(index, work, decider.fetch(index, wanted), result))


def _table_layout(packing: Packing, count: int, tiles: int, present: Layout | None) -> Layout:
    """For a few positions, the table is spread as a product would want it. For many, its copies share them out.

    Positions are counted in sixteens, so that a table which is first read for one token also suits a block of them.
    """
    strips, _ = packing.shape

    def cost(down: ArrayLike, across: ArrayLike, copies: ArrayLike, table_cost: float) -> np.ndarray:
        groups = ceil_div(packing.groups, np.asarray(across))
        table = ceil_div(strips, np.asarray(down)) * groups * packing.group_lines
        rows = LINE * ceil_div(ceil_div(count, LINE), np.asarray(copies))
        result = _RESULT_COST * rows * groups * packing.group // LINE + np.where(np.greater(down, 1), LEVEL_COST, 0)
        return np.asarray(table * table_cost * (1 + WIDTH_PART_COST * np.asarray(across)) + result)

    down, across = (np.indices((min(strips, tiles), min(packing.groups, tiles))).reshape(2, -1)) + 1
    fits = down * across <= tiles
    down = down[fits]
    across = across[fits]
    copies = np.minimum(tiles // (down * across), ceil_div(count, LINE))
    best = int(np.argmin(cost(down, across, copies, 1)))
    if present and present.minor == -1 and present.cuts[1].are_whole(packing.group_lines):
        single = replace(present, tiles=present.tiles[..., :1]).without_empty_boxes()
        row_parts, width_parts, _ = single.tiles.shape
        if cost(row_parts, width_parts, 1, 0) <= cost(down[best], across[best], copies[best], _MOVING_COST):
            return single
    grid = (int(down[best]), int(across[best]), int(copies[best]))
    cuts = (Cuts.whole(strips).split(grid[0]), Cuts.whole(packing.groups).split(grid[1]).times(packing.group_lines))
    return Layout(packing.shape, -1, cuts, np.arange(np.prod(grid)).reshape(grid))
