"""Matrix products."""

import math
from collections.abc import Mapping
from dataclasses import replace

from numpy.typing import DTypeLike

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import ceil_div
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.products import EXPONENTS, FACTORS, MATMUL, Matmul
from ipuflow.ir.types import Shape, broadcast
from ipuflow.ops.arguments import check_choice, checked_dtype, whole
from ipuflow.ops.operands import checked_tensor, converted, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.target import chip
from ipuflow.target.dtypes import FLOAT8S, FLOATS, widened_dtype
from ipuflow.target.layout import LINE

_GRID_KEYS = ("rows", "columns", "inner")
_PLAN_KEYS = (*_GRID_KEYS, "stages", "swapped")


def check_partials(op: str, partials: str) -> None:
    check_choice(op, "partials", partials, *reversed(FLOATS))


def factors(op: str, partials: str | None, *values: V) -> tuple[list[V], str]:
    """A product's operands in dtypes that the matrix unit multiplies, and the dtype of its partial sums.

    The unit has only FP16 partials for FP8. So FP8 is widened beside any other dtype, or if FP32 is asked for.
    """
    if partials is not None:
        check_partials(op, partials)
    tensors = [checked_tensor(op, value) for value in values]
    if all(map(is_float8, tensors)) and partials != "float32":
        for tensor in tensors:
            tensors[0].builder.require_readable(op, tensor)
        return tensors, "float16"
    return operands(op, *map(without_float8, tensors)), partials or "float32"


def is_float8(x: V) -> bool:
    return x.node.dtype in FLOAT8S


def without_float8(x: V) -> V:
    return converted(x, "float16") if is_float8(x) else x


def checked_exponent(op: str, exponent: int) -> int:
    return whole_number(f"{op}: exponent", exponent, EXPONENTS, error=graph_error)


@operator(FACTORS)
def matmul(
    a: V,
    b: V,
    transpose_a: bool = False,
    transpose_b: bool = False,
    partials: str | None = None,
    *,
    exponent: int = 0,
    dtype: DTypeLike | None = None,
    plan: Mapping[str, int] | None = None,
    tiles: range | None = None,
) -> V:
    """a @ b, as in NumPy, after swapping the last two axes of either.

    Sums are kept in `partials`, which is "float32" by default. "float16" is twice as fast and less exact, and needs
    float16 operands. Two FP8 operands are twice as fast again. They give float16, have float16 partials by default, and
    their products are multiplied by `2 ** exponent` before they are added. The result otherwise has the operands'
    dtype, unless `dtype` is "float32". `plan` and `tiles` overrule the planner.
    """
    wanted = None if dtype is None else checked_dtype("the result of matmul", dtype)
    if partials is None and wanted == "float32":
        partials = "float32"
    (a, b), partials = factors("matmul", partials, a, b)
    options = Matmul(
        dtype=wanted or widened_dtype(a.node.dtype),
        transpose_a=bool(transpose_a) and a.ndim > 1,
        transpose_b=bool(transpose_b) and b.ndim > 1,
        partials=partials,
        exponent=checked_exponent("matmul", exponent),
    )
    if plan is not None or tiles is not None:
        MATMUL.infer(options, a.node.type, b.node.type)  # a plan can only be judged for shapes that multiply
        fixed = {} if plan is None else _checked_plan(plan, *options.oriented(a.shape, b.shape))
        options = replace(options, plan=tuple(fixed.items()), tiles=tiles, least_tiles=_least_tiles(fixed, tiles))
    return emit(MATMUL, [a, b], options)


def _checked_plan(plan: Mapping[str, int], left: Shape, right: Shape) -> dict[str, int]:
    if not isinstance(plan, Mapping) or not set(plan) <= set(_PLAN_KEYS):
        raise graph_error(f"matmul's plan is a dict with some of the keys {', '.join(_PLAN_KEYS)}, not {plan!r:.80}")
    swapped = bool(plan.get("swapped", len(right) == 1))
    if 1 in (len(left), len(right)) and swapped != (len(right) == 1):
        raise graph_error('a vector always gives a product its rows; leave "swapped" out of the plan')
    fixed = {key: whole("matmul", f'"{key}" in its plan', plan[key], 1) for key in _PLAN_KEYS[:-1] if key in plan}

    rows = left[-2] if len(left) > 1 else 1
    columns = right[-1] if len(right) > 1 else 1
    if swapped:
        rows, columns = columns, rows
    depth = ceil_div(left[-1], LINE)
    limits = {
        "rows": math.prod(broadcast(left[:-2], right[:-2]) or ()) * rows,
        "columns": ceil_div(columns, LINE),
        "inner": depth,
        "stages": ceil_div(depth, fixed.get("inner", 1)),
    }
    for key, count in fixed.items():
        if count > limits[key]:
            raise graph_error(
                f'matmul cannot have "{key}": {count} in its plan for these shapes; use 1 to {limits[key]}'
            )
    return fixed | {"swapped": swapped} if {"rows", "columns", "swapped"} & set(plan) else fixed


def _least_tiles(plan: dict[str, int], tiles: range | None) -> int:
    """How many a build must have."""
    if tiles is not None and not (
        isinstance(tiles, range) and tiles.step == 1 and 0 <= tiles.start < tiles.stop <= chip.TILES
    ):
        raise graph_error(f"matmul's tiles must be a range(first, stop) within range({chip.TILES}), not {tiles!r:.40}")
    used = math.prod(plan.get(key, 1) for key in _GRID_KEYS)
    offered = len(tiles) if tiles else chip.TILES
    if used > offered:
        raise graph_error(
            f"matmul's plan needs {used:,} tiles, and has {offered:,}; use fewer rows, columns or inner parts"
        )
    if tiles:
        return tiles.stop
    return used if plan else 0
