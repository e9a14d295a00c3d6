"""Choosing how a matrix product is shared among tiles. All grids are scored at once, as one array expression."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.compiler.plan.plan import line_bytes
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, share_out
from ipuflow.compiler.products import costs
from ipuflow.compiler.products.costs import Kernel
from ipuflow.compiler.products.slices import Slicing, best_slicing
from ipuflow.compiler.products.supply import Lying, Operand, Source, Supply, copying_choices, demand, pick, supply
from ipuflow.ir.primitives.products import MAX_STAGES
from ipuflow.target import chip, memory
from ipuflow.target.layout import LINE

_MEMORY_GRAIN = 4096  # bytes. Plans that overrun their budget by about as much are ranked by their speed
_PASSES = (1, 2, 4, 8, 16)
_MAX_TURNS = 128  # stages times passes. Each has code of its own
FEW_STAGES = 8  # with more, passes may be the quicker way to save memory
_LEAST_STAGE = 8192  # bytes. The code for more stages would take what they saved
RANKED = 5

_Scored = TypeVar("_Scored")


class Pins(NamedTuple):
    """What the user has fixed. 0 leaves a number to the search."""

    rows: int = 0
    columns: int = 0
    inner: int = 0
    stages: int = 0


@dataclass(frozen=True)
class Product:
    """One orientation: the rows of A stream past B, and the result's lines run along B's outer axis."""

    a: Operand
    b: Operand
    dtype: str  # of the operands
    partials: str
    result: str
    swapped: bool
    adoptable: tuple[Lying | None, Lying | None]  # a layout of each operand of which a grid can be made
    suits_reader: bool  # whether the next operator can take the result's lines as they run

    @property
    def rows(self) -> tuple[int, ...]:
        """The batch axes of the result, and then its rows."""
        return (*map(max, self.a.sizes[:-2], self.b.sizes[:-2]), self.a.sizes[-2])

    @property
    def column_strips(self) -> int:
        return ceil_div(self.b.sizes[-2], LINE)

    @property
    def inner_strips(self) -> int:
        return self.a.sizes[-1]


def looped_axes(b_batch: tuple[int, ...]) -> int:
    """The leading batch axes that need a call for each index. Along the rest B is the same, so they add rows."""
    return max((axis + 1 for axis, size in enumerate(b_batch) if size > 1), default=0)


class Grid(NamedTuple):
    product: Product
    kernel: Kernel
    adopted: int | None  # the operand whose layout it takes
    rows: tuple[int, ...]  # the parts of each axis of `Product.rows`
    columns: int
    inner: int
    stages: int  # each tile takes its part of the inner axis in this many turns, to save memory
    passes: int  # and its columns in this many
    pairs_share_b: bool  # or else A
    sources: tuple[Source, ...]
    sum_slices: tuple[int, int]
    cycles: tuple[int, int, int]  # to gather, to multiply and to sum
    size: int  # bytes on a tile
    overrun: int  # in units of _MEMORY_GRAIN
    score: int

    @property
    def tiles(self) -> int:
        return math.prod(self.rows) * self.columns * self.inner


class _Grids(NamedTuple):
    rows: Ints  # by axis and grid
    columns: Ints
    inner: Ints
    adopted: int | None = None

    def where(self, chosen: Any) -> "_Grids":
        return _Grids(self.rows[:, chosen], self.columns[chosen], self.inner[chosen], self.adopted)


@lru_cache(maxsize=1024)
def rank_grids(products: tuple[Product, ...], pool: int, budget: int, pins: Pins) -> tuple[Grid, ...]:
    """The best grids on `pool` tiles: first those that keep within `budget` bytes a tile, and else the leanest."""
    found: list[Grid] = []
    for passes in (each for each in _PASSES if each * pins.stages <= _MAX_TURNS):
        for product in products:
            found += _leaders(product, pool, budget, pins, passes)
        best = ranked(found, lambda grid: (grid.product.swapped, grid.adopted, grid.rows, grid.columns, grid.inner))
        if not best[0].overrun and best[0].stages <= FEW_STAGES:
            break
    return best


def ranked(grids: Sequence[_Scored], kind: Callable[[_Scored], object]) -> tuple[_Scored, ...]:
    """The best few, each of another kind."""
    distinct: dict[object, _Scored] = {}
    for grid in sorted(grids, key=attrgetter("overrun", "score")):
        distinct.setdefault(kind(grid), grid)
    return tuple(distinct.values())[:RANKED]


def _leaders(product: Product, pool: int, budget: int, pins: Pins, passes: int) -> Iterator[Grid]:
    for grids in (_fresh_grids(product, pool, pins), *_adopted_grids(product, pins)):
        for kernel in costs.MATRIX_KERNELS[product.dtype, product.partials], costs.VECTOR_KERNELS[product.dtype]:
            chosen = grids.where(ceil_div(product.inner_strips, grids.inner) >= pins.stages)
            if kernel.is_vector:
                has_few_rows = ceil_div(product.rows[-1], chosen.rows[-1]) < chip.WORKERS
                chosen = chosen.where(has_few_rows & (pins.stages <= 1))
            if passes > 1:
                strips = ceil_div(product.column_strips, chosen.columns)
                chosen = chosen.where((chosen.inner == 1) & (strips >= passes) & (kernel.sums != product.result))
            if len(chosen.inner):
                for copying in copying_choices((product.a, product.b)):
                    yield from _score(product, chosen, kernel, pool, budget, pins, passes, copying)


def overrun_of(excess: Any, interleaved: Any, supplies: Sequence[Supply]) -> Any:
    """The budget is only a guide, but the matrix unit's sums cannot lie outside interleaved memory at all."""
    too_wide = np.maximum(0, interleaved - costs.INTERLEAVED_ROOM)
    return np.ceil((np.maximum(0, excess) + 8 * too_wide + sum(each.shortage for each in supplies)) / _MEMORY_GRAIN)


def fewest_stages(strips: Ints, strip_size: Any, room: Any) -> Ints:
    at_once = np.where(strip_size > 0, np.maximum(room, _LEAST_STAGE) // np.maximum(1, strip_size), strips)
    return ints(ceil_div(strips, ints(np.clip(at_once, 1, strips))))


def part_counts(size: int, pool: int) -> Ints:
    """The fewest parts that give each size of block, and also even counts, which let pairs of tiles share data."""
    fewest = np.unique(share_out([size], np.arange(1, min(size, pool) + 1)))
    return ints(np.unique(np.append(fewest, np.minimum(round_up(fewest, 2), size))))


def row_counts(sizes: tuple[int, ...], pool: int) -> Ints:
    """The same for several axes, by axis and option."""
    fewest = ints(share_out(sizes, np.arange(1, min(math.prod(sizes), pool) + 1)))
    even = np.vstack([fewest[:-1], np.minimum(round_up(fewest[-1], 2), sizes[-1])])
    return ints(np.unique(np.hstack([fewest, even]), axis=1))


def _fresh_grids(product: Product, pool: int, pins: Pins) -> _Grids:
    rows = row_counts(product.rows, pool)
    if pins.rows:
        batch = share_out(product.rows[:-1], pins.rows)
        rows = ints([*batch, min(product.rows[-1], pins.rows // math.prod(batch))])[:, None]
    columns, inner = (
        ints([min(pinned, size)]) if pinned else part_counts(size, pool)
        for pinned, size in ((pins.columns, product.column_strips), (pins.inner, product.inner_strips))
    )
    choice, column, part = np.nonzero(rows.prod(axis=0)[:, None, None] * columns[:, None] * inner <= pool)
    return _Grids(rows[:, choice], columns[column], inner[part])


def _adopted_grids(product: Product, pins: Pins) -> Iterator[_Grids]:
    """Grids that multiply an operand where it lies. Its copies can share out the other operand's outer axis."""
    for side, lying in enumerate(product.adoptable):
        if lying:
            *batch, outer, inner = lying.parts
            others = part_counts(product.rows[-1] if side else product.column_strips, lying.copies)
            others = others[others <= lying.copies]
            counts = ints(np.broadcast_arrays(*batch, *((others, outer) if side else (outer, others)), inner))
            grids = _Grids(counts[:-2], counts[-2], counts[-1], side)
            allowed = np.ones(len(others), dtype=bool)
            for pinned, parts in zip(pins, (grids.rows.prod(axis=0), grids.columns, grids.inner), strict=False):
                allowed &= (parts == pinned) | (not pinned)
            yield grids.where(allowed)


def _score(
    product: Product, grids: _Grids, kernel: Kernel, pool: int, budget: int, pins: Pins, passes: int, copying: bool
) -> Iterator[Grid]:
    """The best few of some grids. Cycles and bytes are the busiest tile's."""
    rows, columns, inner, adopted = grids
    block = ceil_div(ints(product.rows)[:, None], rows)
    strips, depth = ceil_div(product.column_strips, columns), ceil_div(product.inner_strips, inner)
    tiles = rows.prod(axis=0) * columns * inner

    kept = [lying if side == adopted else None for side, lying in enumerate(product.adoptable)]
    a, b = (
        supply(operand, demand(operand, rows, block, outer, (inner, depth), tiles), pool, copying, kept[side])
        for side, operand, outer in ((0, product.a, (rows[-1], block[-1])), (1, product.b, (columns, LINE * strips)))
    )
    # Neighbouring tiles receive twice as fast what both need. That goes to the operand that gains more by it.
    savings = [each.saving * (copies % 2 == 0) * (adopted is None) for each, copies in ((a, columns), (b, rows[-1]))]

    lines, sum_line = block.prod(axis=0) * ceil_div(strips, passes), line_bytes(kernel.sums)
    way, summing, summing_size = _summing(product, kernel, block, strips, inner, passes)
    # The matrix unit's sums share no pair of elements with A, which wastes half a pair or so.
    held = a.stored + b.stored + lines * sum_line + (not kernel.is_vector) * memory.ELEMENT
    held = held + (passes > 1) * summing_size
    strip_size = (a.gathered + b.gathered / passes) / depth
    stages = pins.stages or fewest_stages(depth, strip_size, budget - held - _MEMORY_GRAIN)
    stages = np.minimum(stages, 1 if kernel.is_vector else min(MAX_STAGES, _MAX_TURNS // passes))
    size = held + np.maximum(strip_size * ceil_div(depth, stages), (passes == 1) * summing_size)
    turns = stages * passes
    result_size = math.prod(product.rows) * product.column_strips * line_bytes(product.result)
    if not product.suits_reader:  # transposing takes two more copies
        size = np.maximum(size, a.stored + b.stored + 3 * result_size / pool)
    size = size + (turns - 1) * costs.TURN_CODE
    overrun = overrun_of(size - budget, (not kernel.is_vector) * lines * sum_line, (a, b))

    looped = looped_axes(product.b.sizes[:-2])
    phases = np.maximum(a.is_moved * np.where(stages > 1, turns, 1), b.is_moved * turns)
    gathering = phases * costs.EMPTY_PHASE + a.cycles * np.where(stages > 1, passes, 1) + b.cycles
    gathering = gathering - np.maximum(*savings)
    call = kernel.cycles(block[looped:].prod(axis=0), depth / stages, strips / passes)
    multiplying = turns * (costs.STEP + block[:looped].prod(axis=0) * call)

    score = gathering + multiplying + summing + a.price + b.price + costs.TILE_PRICE * tiles
    score = score + costs.RESULT_PRICE * way.lines + costs.UNICAST_PRICE * (inner > 1) * inner * way.runs
    if not product.suits_reader:
        score = score + costs.transposing_cycles(result_size, pool)

    for best in np.lexsort((score, overrun))[:RANKED]:
        at = partial(pick, grid=best)
        yield Grid(
            product,
            kernel,
            adopted,
            tuple(map(at, rows)),
            at(columns),
            at(inner),
            at(stages),
            passes,
            bool(at(savings[1] > savings[0])),
            (a.source_of(best), b.source_of(best)),
            (at(way.across), at(way.down)),
            (at(gathering), at(multiplying), at(summing)),
            at(size),
            at(overrun),
            at(score),
        )


def _summing(
    product: Product, kernel: Kernel, block: Ints, strips: Ints, inner: Ints, passes: int
) -> tuple[Slicing, Any, Any]:
    """How each box's sum is sliced among tiles, the cycles that adding it up takes, and the bytes."""
    lines, line = block.prod(axis=0) * strips, line_bytes(kernel.sums)

    def cycles(way: Slicing) -> Any:
        messages = np.maximum(inner, way.across * way.down) * way.runs
        exchange = costs.exchange_cycles(lines * line / 4, inner * way.lines * line / 4, messages)
        return costs.EMPTY_PHASE + exchange + costs.sum_cycles(way.lines, inner, kernel.sums)

    def price(way: Slicing) -> Any:
        return cycles(way) + costs.RESULT_PRICE * way.lines + costs.UNICAST_PRICE * inner * way.runs

    most = np.minimum(inner, ceil_div(lines * inner, 4 * SMALLEST_SHARD))
    way = best_slicing(strips, list(block), most, price)
    result_size, is_rounded = way.lines * line_bytes(product.result), kernel.sums != product.result
    return (
        way,
        np.where(inner > 1, cycles(way), is_rounded * passes * costs.rounding_cycles(lines / passes)),
        np.where(inner > 1, inner * way.lines * line + result_size, is_rounded * result_size),
    )
