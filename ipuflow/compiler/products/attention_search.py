"""Choosing how attention is shared among tiles: by batch axes and queries, and by keys."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.compiler.plan.plan import line_bytes
from ipuflow.compiler.products import costs
from ipuflow.compiler.products.costs import Kernel
from ipuflow.compiler.products.search import (
    FEW_STAGES,
    RANKED,
    fewest_stages,
    looped_axes,
    overrun_of,
    part_counts,
    ranked,
    row_counts,
)
from ipuflow.compiler.products.slices import slicing
from ipuflow.compiler.products.supply import Operand, Source, Supply, copying_choices, demand, pick, supply
from ipuflow.target import chip, memory
from ipuflow.target.layout import LINE

_MAX_STAGES = 256
_PASSES = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Attention:
    operands: tuple[Operand, ...]  # Q, which has all the batch axes; K; V; and the mask, if there is one
    dtype: str
    scoring: Kernel  # of Q K
    mixing: Kernel  # of the weights and V

    @property
    def rows(self) -> tuple[int, ...]:
        return self.operands[0].sizes[:-1]

    @property
    def key_strips(self) -> int:
        return self.operands[2].sizes[-1]

    @property
    def value_strips(self) -> int:
        return ceil_div(self.operands[2].sizes[-2], LINE)


class AttentionGrid(NamedTuple):
    rows: tuple[int, ...]  # the parts of each axis of `Attention.rows`
    keys: int
    stages: int  # each tile takes its keys in this many turns
    passes: int  # and its queries in a loop of this many
    pairs_share_keys: bool  # or else queries
    sources: tuple[Source, ...]
    slices: int  # of the rows of each box, for merging the parts of its keys
    cycles: tuple[int, int, int, int]  # to gather, to multiply, for the softmax and to merge
    size: int
    overrun: int
    score: int

    @property
    def tiles(self) -> int:
        return math.prod(self.rows) * self.keys


@lru_cache(maxsize=256)
def rank_attention_grids(attention: Attention, pool: int, budget: int) -> tuple[AttentionGrid, ...]:
    rows, keys = row_counts(attention.rows, pool), part_counts(attention.key_strips, pool)
    choice, key_choice = np.nonzero(rows.prod(axis=0)[:, None] * keys <= pool)
    rows, keys, found = rows[:, choice], keys[key_choice], []
    for passes in _PASSES:
        chosen = ((keys == 1) & (ceil_div(attention.rows[-1], rows[-1]) >= passes)) | (passes == 1)
        for copying in copying_choices(attention.operands) if chosen.any() else ():
            found += _score(attention, rows[:, chosen], keys[chosen], passes, pool, budget, copying)
        best = ranked(found, lambda grid: (grid.rows, grid.keys, grid.passes))
        if not best[0].overrun and best[0].stages <= FEW_STAGES:
            break
    return best


def _supplies(attention: Attention, rows: Ints, keys: Ints, pool: int, copying: bool) -> list[Supply]:
    block, strips = ceil_div(ints(attention.rows)[:, None], rows), ceil_div(attention.key_strips, keys)
    q, _, _, *mask = attention.operands
    queries, width, whole = (rows[-1], block[-1]), (1, q.sizes[-1]), (1, 1)
    axes = [(queries, width), ((keys, LINE * strips), width), ((1, LINE * attention.value_strips), (keys, strips))]
    axes += [(queries if each.sizes[-2] > 1 else whole, (keys, strips)) for each in mask]
    return [
        supply(operand, demand(operand, rows, block, outer, inner, rows.prod(axis=0) * keys), pool, copying)
        for operand, (outer, inner) in zip(attention.operands, axes, strict=True)
    ]


def _score(
    attention: Attention, rows: Ints, keys: Ints, passes: int, pool: int, budget: int, copying: bool
) -> list[AttentionGrid]:
    """The best few of some grids. Cycles and bytes are the busiest tile's."""
    block, strips = ceil_div(ints(attention.rows)[:, None], rows), ceil_div(attention.key_strips, keys)
    block[-1] = ceil_div(block[-1], passes)
    supplies = q, k, v, *mask = _supplies(attention, rows, keys, pool, copying)
    once, staged = ([q, *mask], [k, v]) if passes > 1 else ([q], [k, v, *mask])

    count, line = block.prod(axis=0), line_bytes(attention.dtype)
    score_line, sum_line = (line_bytes(each.sums) for each in (attention.scoring, attention.mixing))
    way, sums_size = slicing(1, list(block), 1, keys), count * (attention.value_strips + 1) * sum_line
    result_size = way.lines * attention.value_strips * line
    held = sum(each.stored for each in supplies) + sums_size + (passes > 1) * passes * result_size
    # Each product's sums share no pair of elements with its A.
    working = held + sum(each.gathered for each in once) + memory.PAIR
    strip_size = sum(each.gathered for each in staged) / strips + count * (score_line + line * (score_line != line))
    stages = np.maximum(
        fewest_stages(strips, strip_size, budget - working),
        fewest_stages(strips, count * score_line, costs.INTERLEAVED_ROOM - sums_size),
    )
    stages = np.minimum(stages, _MAX_STAGES)
    merge_size = (keys > 1) * keys * way.lines * sums_size / count + result_size
    size = np.maximum(working + strip_size * ceil_div(strips, stages), held + merge_size)
    overrun = overrun_of(size - budget, sums_size + count * score_line * ceil_div(strips, stages), supplies)

    fetches = np.where(stages > 1, passes, 1)
    savings = q.saving * (keys % 2 == 0), fetches * (k.saving + v.saving) * (rows[-1] % 2 == 0)
    phases = np.maximum(q.is_moved * 1, np.maximum(k.is_moved, v.is_moved) * stages * fetches)
    gathering = phases * costs.EMPTY_PHASE - np.maximum(*savings)
    gathering = gathering + sum(each.cycles for each in once) + fetches * sum(each.cycles for each in staged)
    multiplying = 0
    for operand, kernel, depth, columns in (
        (attention.operands[1], attention.scoring, attention.operands[0].sizes[-1], strips / stages),
        (attention.operands[2], attention.mixing, strips / stages, attention.value_strips),
    ):
        looped = looped_axes(operand.sizes[:-2])
        call = kernel.cycles(block[looped:].prod(axis=0), depth, columns)
        multiplying += passes * stages * (costs.STEP + block[:looped].prod(axis=0) * call)
    weighing = passes * stages * weighing_cycles(attention, count, strips / stages, stages > 1)
    runs = (keys > 1) * keys * (attention.value_strips + 1)
    exchange = costs.EMPTY_PHASE + costs.exchange_cycles(sums_size / 4, keys * way.lines * sums_size / count / 4, runs)
    merging = (keys > 1) * exchange + passes * (
        merging_cycles(attention, way.lines, keys) + (passes > 1) * result_size / 3
    )

    cycles = (gathering, multiplying, weighing, merging)
    score = sum(cycles) + sum(each.price for each in supplies) + costs.TILE_PRICE * rows.prod(axis=0) * keys
    score = score + costs.RESULT_PRICE * passes * way.lines * attention.value_strips + costs.UNICAST_PRICE * runs
    return [
        AttentionGrid(
            tuple(map(at, rows)),
            at(keys),
            at(stages),
            passes,
            bool(at(savings[1] > savings[0])),
            tuple(each.source_of(best) for each in supplies),
            at(way.down),
            (at(gathering), at(multiplying), at(weighing), at(merging)),
            at(size),
            at(overrun),
            at(score),
        )
        for best in np.lexsort((score, overrun))[:RANKED]
        for at in [partial(pick, grid=best)]
    ]


def weighing_cycles(attention: Attention, rows: Any, strips: Any, rescaling: Any) -> Any:
    """Of the kernel that turns scores into weights."""
    per_strip = (34 if attention.scoring.sums == "float16" else 100) + 30 * (len(attention.operands) > 3)
    per_row = 48 + strips * per_strip + rescaling * attention.value_strips * 20
    return costs.STEP + 300 + round_up(rows, chip.WORKERS) * per_row


def merging_cycles(attention: Attention, rows: Any, parts: Any) -> Any:
    words = attention.value_strips * line_bytes(attention.mixing.sums) // 8
    return costs.STEP + 450 + round_up(rows, chip.WORKERS) * (25 + 15 * parts) + rows * words * (4 + 2 * parts)
