"""The candidate schedules of attention. A tile has some queries and some keys, and mixes the values by their scores.

Scores exist for all of a tile's keys at once if they fit. Otherwise the keys come in stages, and the softmax is online.
Tiles that share queries then merge their sums, by the statistics that each kept. If even the sums do not fit, a tile
takes its queries in passes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, round_up
from ipuflow.base.items import cached_items
from ipuflow.compiler.products.planner.costs import MATRIX_KERNELS
from ipuflow.compiler.products.planner.operands import ProductOperand
from ipuflow.compiler.products.planner.schedule import (
    GridAxis,
    Matrix,
    Merge,
    Multiply,
    Narrow,
    OnlineSoftmax,
    ProductInput,
    Schedule,
    SoftmaxOptions,
)
from ipuflow.compiler.products.planner.search import (
    Choice,
    Family,
    Limits,
    Rated,
    choice,
    part_counts,
    row_counts,
    search,
)
from ipuflow.compiler.products.planner.slices import slicing
from ipuflow.target.dtypes import FLOAT8S, widened_dtype
from ipuflow.target.layout import LINE
from ipuflow.target.scores import suits_half_scores

# The axes of its schedules, after the batch axes. The sums have one strip more than the values, for their statistics.
QUERIES, KEYS, WIDTH, VALUE_WIDTH, SUM_WIDTH = range(-5, 0)
_PASS_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_TERMS = {"gather": "gather", "multiply": "multiply", "softmax": "softmax", "finish": "merge"}
_FLOAT8_WEIGHTS = "float8_e4m3fnuz"
_WEIGHTS_EXPONENT = 7  # takes a weight of 1 to that format's greatest power of two, which leaves most room below it
_KEYS_THAT_FIT = 256  # FP16 holds the sum of so many of that format's greatest values


@dataclass(frozen=True)
class AttentionProblem:
    q: ProductOperand  # which has all the batch axes
    k: ProductOperand
    v: ProductOperand
    mask: ProductOperand | None
    partials: str
    softmax: SoftmaxOptions

    @property
    def operands(self) -> list[ProductOperand]:
        return [operand for operand in (self.q, self.k, self.v, self.mask) if operand]


@cached_items("products")
def schedule_attention(attention: AttentionProblem, pool: int, budget: int) -> Choice:
    """The best schedule on `pool` tiles, with `budget` bytes on each."""
    ranked = search(partial(_families, attention, pool), _PASS_COUNTS, Limits(pool, budget))
    return choice(ranked, budget, _TERMS, _describe)


def _families(attention: AttentionProblem, pool: int, passes: int) -> Iterator[Family]:
    rows = row_counts(attention.q.shape[:-1], pool)
    keys = part_counts(ceil_div(attention.k.outer, LINE), pool)
    is_possible = rows.prod(axis=0)[:, None] * keys <= pool
    if passes > 1:
        is_possible &= (keys == 1) & (ceil_div(attention.q.outer, rows[-1]) >= passes)[:, None]
    row, key = np.nonzero(is_possible)
    if len(row):
        places = tuple(operand.place for operand in attention.operands)
        yield Family(_schedule(attention, rows[:, row], keys[key], passes), places)


def _schedule(attention: AttentionProblem, row_parts: Ints, key_parts: Ints, passes: int) -> Schedule:
    rows = attention.q.shape[:-1]
    dtype = widened_dtype(attention.q.dtype)
    keys = attention.k.outer
    value_width = attention.v.outer
    sum_width = round_up(value_width, LINE) + LINE
    *batch, queries = [GridAxis.of(size, 1, parts) for size, parts in zip(rows, row_parts, strict=True)]
    widths = [GridAxis.of(size, LINE) for size in (attention.q.inner, value_width, sum_width)]

    mask_dtype = attention.mask.dtype if attention.mask else None
    may_be_half = suits_half_scores(attention.softmax.scale, attention.softmax.fill, mask_dtype)
    scoring = MATRIX_KERNELS[attention.q.dtype, attention.partials if may_be_half else "float32"]
    mixing = MATRIX_KERNELS[attention.v.dtype, attention.partials]

    def by_query(role: str, width: int, dtype: str, axis: int) -> Matrix:
        return Matrix(role, (*rows, width), -1, dtype, (*range(len(batch)), QUERIES, axis))

    q = attention.q.as_matrix("q", QUERIES, WIDTH)
    k = attention.k.as_matrix("k", KEYS, WIDTH)
    v = attention.v.as_matrix("v", VALUE_WIDTH, KEYS)
    inputs = [ProductInput(q, is_staged=False), ProductInput(k, is_staged=True), ProductInput(v, is_staged=True)]
    mask = None
    if attention.mask:
        mask = attention.mask.as_matrix("mask", QUERIES if attention.mask.outer > 1 else None, KEYS)
        inputs.append(ProductInput(mask, is_staged=passes == 1, is_multiplied=False))
    scores = by_query("scores", keys, scoring.sums, KEYS)
    keeps_scores = mask is not None and scores.dtype == "float16"  # a row may have to be masked again, in FP32
    weights = scores if scores.dtype == dtype and not keeps_scores else by_query("weights", keys, dtype, KEYS)
    sums = by_query("partial sums", sum_width, mixing.sums, SUM_WIDTH)
    softmax = OnlineSoftmax(weights, scores, mask, attention.softmax)
    mix: tuple[Narrow | Multiply, ...] = (Multiply(mixing, sums, weights, v),)
    if v.dtype in FLOAT8S:
        softmax = softmax._replace(sums_exponent=-max(0, math.ceil(math.log2(keys / _KEYS_THAT_FIT))))
        narrow = by_query("weights in FP8", keys, _FLOAT8_WEIGHTS, KEYS)
        exponent = softmax.sums_exponent - _WEIGHTS_EXPONENT
        mix = Narrow(narrow, weights, _WEIGHTS_EXPONENT), Multiply(mixing, sums, narrow, v, exponent)
    return Schedule(
        axes=(*batch, queries.in_turns(passes), GridAxis.of(keys, LINE, key_parts), *widths),
        pass_axis=QUERIES,
        stage_axis=KEYS,
        inputs=tuple(inputs),
        sums=sums,
        result=by_query("result", value_width, dtype, VALUE_WIDTH),
        stage=(Multiply(scoring, scores, q, k), softmax, *mix),
        finish=Merge(softmax),
        # A slice has whole rows, since each needs its statistics.
        slices=slicing(sum_width // LINE, [axis.block for axis in (*batch, queries)], 1, key_parts),
        pair_axes=(KEYS, QUERIES),
    )


def _describe(rated: Rated) -> str:
    schedule = rated.schedule
    remarks = [f"queries in {schedule.row_parts} parts", f"keys in {schedule.sum_parts}"]
    if schedule.stages == 1:
        remarks.append("all scores at once")
    else:
        remarks.append(f"online softmax in {'a loop of ' if schedule.stages_loop else ''}{schedule.stages} stages")
    if schedule.passes > 1:
        remarks.append(f"queries in {schedule.passes} passes")
    return ", ".join(remarks)
