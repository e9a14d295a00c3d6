"""Calling the kernels that read packed weights, on every tile of a grid."""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit.turns import Turn
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.packed import GROUPS_AHEAD, dot_cycles, widening_cycles
from ipuflow.compiler.products.planner.schedule import Matrix, MultiplyPacked, Widen
from ipuflow.target.layout import LINE, Layout


class _Shares(NamedTuple):
    """What each tile that has any has of the weights, in one turn."""

    tiles: Ints
    groups: Ints
    strips: Ints


def _shares(turn: Turn, weights: Matrix) -> _Shares:
    places = np.indices(turn.tiling.tiles.shape).reshape(turn.tiling.tiles.ndim, -1)
    sizes = [cuts.sizes[place] for cuts, place in zip(turn.cuts, places, strict=True)]
    has_work = np.all(sizes, axis=0)
    return _Shares(
        turn.tiling.tiles.ravel()[has_work], sizes[weights.minor_axis][has_work], sizes[weights.outer_axis][has_work]
    )


def _pitch(value: Sharded) -> int:
    """In bytes."""
    return int(value.layout.strides[-1]) * value.line_bytes


def multiply_packed(builder: PlanBuilder, step: MultiplyPacked, turn: Turn, c: Sharded, a: Sharded, b: Sharded) -> None:
    packing = step.b.packing
    assert packing
    tiles, groups, strips = _shares(turn, step.b)
    pairs = Layout.over(tiles, (1, LINE * ceil_div(2 * (int(groups.max()) + GROUPS_AHEAD), LINE)), -1, [None, None])
    group_sums = builder.allocate("sums of each group", pairs, "float32")
    builder.writes[step.kernel.symbol] = (True, False, False, True)
    builder.call(
        step.kernel.symbol,
        tiles,
        [(c, 0), (b, 0), (a, 0), (group_sums, 0)],
        groups,
        LINE * strips,
        packing.words,
        _pitch(b),
        cycles=int(dot_cycles(packing, groups, strips).max()),
        flops=2 * LINE * packing.group * int(groups @ strips),
        peak=costs.VECTOR_KERNELS["float16"].peak,
    )


def widen(builder: PlanBuilder, step: Widen, turn: Turn, target: Sharded, source: Sharded) -> None:
    packing = step.source.packing
    assert packing
    tiles, groups, strips = _shares(turn, step.source)
    symbol = f"widen_{packing.kernel_suffix}"
    builder.writes[symbol] = (True, False)
    with builder.because("widen the packed weights"):
        builder.call(
            symbol,
            tiles,
            [(target, 0), (source, 0)],
            groups,
            LINE * strips,
            packing.group // LINE,
            _pitch(source),
            _pitch(target),
            cycles=int(widening_cycles(packing, groups, strips).max()),
        )
