"""Causal attention in bands of queries. Each band is a product of its own, on only the keys that it can see.

One grid for all the queries would save nothing, since the tile with the last of them sets the pace. With n bands, one
after another on the whole chip, (n + 1) / 2n of the work is left.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.decide.work import Gather
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.plan.buffers import WORD, line_bytes
from ipuflow.compiler.plan.spread import spread
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.attention import AttentionProblem, schedule_attention
from ipuflow.compiler.products.planner.operands import Placed, ProductOperand
from ipuflow.compiler.products.planner.schedule import Schedule, minor_last
from ipuflow.compiler.products.planner.tiling import on_tiles_from
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.views import CONCATENATE, Concatenate
from ipuflow.ir.types import TensorType, resized
from ipuflow.target.layout import LINE, Cuts, Layout

_BAND_COUNTS = (2, 4, 8)
_LEAST_CYCLES = 30_000  # of attention in one piece. Below this, each band's phases would cost more than it saves
_BAND_PRICE = 0.012  # of those cycles, for the code and the building time of one more band
_JOINING_CYCLES = 2  # for each word of the result on a tile: it is moved, and much of it is copied


class Band(NamedTuple):
    queries: range
    keys: range
    schedule: Schedule


class Bands(NamedTuple):
    bands: list[Band]
    layouts: list[Layout]  # where the whole operands are to lie
    cycles: int


def best_bands(decider: Decider, index: int, whole: AttentionProblem, cycles: int, budget: int) -> Bands | None:
    """None if it is quickest in one piece, which takes `cycles`."""
    if not whole.softmax.is_causal or cycles < _LEAST_CYCLES or not decider.strategy.is_roomy:
        return None
    layouts = list(_operand_layouts(decider, index, whole))
    result_words = decider.nodes[index].nbytes / WORD / decider.tiles
    moving = 2 * costs.EMPTY_PHASE + _JOINING_CYCLES * result_words
    for operand, source, layout in zip(_operands(whole), decider.nodes[index].inputs, layouts, strict=True):
        if isinstance(operand.place, Placed) and not decider.found(source):
            moving += layout.lines * line_bytes(operand.dtype) / WORD
        if isinstance(operand.place, Placed) and operand.place.is_transposed:
            size = math.prod(operand.shape) * line_bytes(operand.dtype) / LINE
            moving += costs.transposing_cycles(size, decider.tiles)

    best = None
    best_score = float(cycles)
    for count in _BAND_COUNTS:
        edges = np.unique(Cuts.whole(ceil_div(whole.q.outer, LINE)).split(count).in_elements(whole.q.outer).stops)
        bands = []
        total = moving
        for first, stop in pairwise([0, *edges.tolist()]):
            queries, keys = range(first, stop), range(min(stop, whole.k.outer))
            problem = _band_problem(whole, layouts, queries, keys)
            schedule, _, band_cycles = schedule_attention(problem, decider.tiles, budget - int(2 * WORD * result_words))
            bands.append(Band(queries, keys, schedule))
            total += band_cycles
        score = total + _BAND_PRICE * cycles * len(bands)
        if score >= best_score:
            break
        best = Bands(bands, layouts, int(total))
        best_score = score
    return best


def _operands(problem: AttentionProblem) -> list[ProductOperand]:
    return [operand for operand in (problem.q, problem.k, problem.v, problem.mask) if operand]


def _operand_layouts(decider: Decider, index: int, whole: AttentionProblem) -> Iterator[Layout]:
    """Each is turned only once, and not for each band."""
    for operand, source in zip(_operands(whole), decider.nodes[index].inputs, strict=True):
        present = decider.layout_of(source)
        if present and present.minor == operand.minor:
            yield present.with_rank(len(operand.shape))
        else:
            yield spread(operand.shape, decider.tiles, minor=operand.minor)


def _band_layouts(layouts: Sequence[Layout], queries: range, keys: range) -> list[Layout]:
    q, k, v, *masks = layouts
    parts = [_part(q, -2, queries), _part(k, -2, keys), _part(v, -2, keys)]
    for mask in masks:
        parts.append(_part(_part(mask, -2, queries) if mask.shape[-2] > 1 else mask, -1, keys))
    return parts


def _part(layout: Layout, axis: int, kept: range) -> Layout:
    """The same memory, as the source of a copy of an interval of one axis, which starts at a multiple of 16.

    A box that begins before the interval has a negative start.
    """
    unit = LINE if axis == layout.minor else 1
    first, stop = kept.start // unit, ceil_div(kept.stop, unit)
    cuts = list(layout.cuts)
    along = cuts[axis]
    boxes = np.flatnonzero((along.starts < stop) & (along.stops > first) & (along.sizes > 0))
    cuts[axis] = Cuts(along.starts[boxes] - first, np.minimum(along.stops[boxes], stop) - first, along.block)
    shape = resized(layout.shape, len(layout.shape) + axis, len(kept))
    return Layout(shape, layout.minor, tuple(cuts), layout.tiles.take(boxes, axis - 1))


def _band_problem(whole: AttentionProblem, layouts: Sequence[Layout], queries: range, keys: range) -> AttentionProblem:
    def described(operand: ProductOperand, layout: Layout) -> ProductOperand:
        parts = minor_last(layout.tiles.shape[:-1], operand.minor)
        place = Placed(parts, layout.copies, layout.lines, is_transposed=False, is_temporary=False)
        return ProductOperand(layout.shape, operand.minor, operand.dtype, place)

    q, k, v, *mask = map(described, _operands(whole), _band_layouts(layouts, queries, keys))
    softmax = whole.softmax._replace(first_query=queries.start)
    return AttentionProblem(q, k, v, mask[0] if mask else None, whole.partials, softmax)


def decide_bands(decider: Decider, index: int, chosen: Bands) -> PlacedTensor:
    node = decider.nodes[index]
    operands = decider.fetch(index, list(zip(node.inputs, chosen.layouts, strict=True)))
    results = []
    for band in chosen.bands:
        tiling = on_tiles_from(band.schedule, 0, range(decider.tiles))
        layouts = _band_layouts(chosen.layouts, band.queries, band.keys)
        wanted = [
            (replace(operand, layout=layout), tiling.operand_layout(number, layout))
            for number, (operand, layout) in enumerate(zip(operands, layouts, strict=True))
        ]
        parts = decider.rearrange(index, wanted, "bring a band's queries and keys")
        results.append(decider.compute(index, tiling, parts, tiling.result))

    types = tuple(TensorType(result.layout.shape, node.dtype) for result in results)
    joined = Node(CONCATENATE.name, tuple(range(len(types))), node.type, Concatenate(len(node.shape) - 2))
    layout = spread(node.shape, decider.tiles, minor=-1)
    note = f"estimated {chosen.cycles:,} cycles, in {len(results)} bands of queries that skip the keys after them"
    work = Gather(Fragment(types, (joined,)), layout)
    return decider.compute(index, work, results, layout, cause="join the bands", note=note)
