"""Matrix products."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.graph.graph import checked_dtype
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Shape
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.definition import broadcast, check_choice, node, operands, operator, shuffled, whole
from ipuflow.target import chip
from ipuflow.target.layout import LINE

MAX_STAGES = 64
_PLAN_KEYS = ("rows", "columns", "inner", "stages", "swapped")


def _matmul(a: AnyArray, b: AnyArray, transpose_a: bool = False, transpose_b: bool = False, **how: Any) -> AnyArray:
    return np.asarray((a.mT if transpose_a else a) @ (b.mT if transpose_b else b))


def _transposed(shape: Shape, transpose: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


def check_partials(op: str, partials: str, operand: Tensor) -> None:
    check_choice(op, "partials", partials, "float32", "float16")
    if partials == "float16" and operand.dtype != np.float16:
        raise mistake(f'{op} has partials="float16" only for float16 operands; leave partials out')


@operator(_matmul, trial=lambda x: (np.atleast_2d(x), shuffled(np.atleast_2d(x)), False, True))
def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    partials: str = "float32",
    *,
    dtype: DTypeLike | None = None,
    plan: Mapping[str, int] | None = None,
    tiles: range | None = None,
) -> Tensor:
    """a @ b, as in NumPy, after swapping the last two axes of either.

    Sums are kept in `partials`. "float16" is twice as fast and less exact, and needs float16 operands. The result has
    the operands' dtype, unless `dtype` is "float32". `plan` and `tiles` overrule the planner.
    """
    a, b = operands("matmul", a, b)
    check_partials("matmul", partials, a)
    result = a.dtype.name if dtype is None else checked_dtype("the result of matmul", dtype)
    if result not in (a.dtype.name, partials):
        raise mistake(f"matmul of {a.dtype} with {partials} partials cannot give {result}; convert it with .astype")
    if not a.shape or not b.shape:
        raise mistake(f"matmul cannot multiply shapes {a.shape} and {b.shape}; each needs at least one axis")
    transpose_a, transpose_b = bool(transpose_a) and len(a.shape) > 1, bool(transpose_b) and len(b.shape) > 1
    left, right = _transposed(a.shape, transpose_a), _transposed(b.shape, transpose_b)

    problem = f"matmul cannot multiply shapes {a.shape}{'.T' * transpose_a} and {b.shape}{'.T' * transpose_b}"
    if left[-1] != right[-2:][0]:
        raise mistake(
            f"{problem}: the first has {left[-1]} columns and the second has {right[-2:][0]} rows; "
            "make them equal, or pass transpose_a or transpose_b"
        )
    batch = broadcast(left[:-2], right[:-2])
    if batch is None:
        raise mistake(f"{problem}: their leading axes do not broadcast; each pair must be equal or include a 1")
    shape = (*batch, *left[-2:-1], *right[1:][-1:])
    pins = _pins({} if plan is None else _checked_plan(plan, batch, left, right), tiles)
    return node(
        "matmul", [a, b], shape, result, transpose_a=transpose_a, transpose_b=transpose_b, partials=partials, **pins
    )


def _checked_plan(plan: Mapping[str, int], batch: Shape, left: Shape, right: Shape) -> dict[str, int]:
    if not isinstance(plan, Mapping) or not set(plan) <= set(_PLAN_KEYS):
        raise mistake(f"matmul's plan is a dict with some of the keys {', '.join(_PLAN_KEYS)}, not {plan!r:.80}")
    swapped = bool(plan.get("swapped", len(right) == 1))
    if 1 in (len(left), len(right)) and swapped != (len(right) == 1):
        raise mistake('a vector always gives a product its rows; leave "swapped" out of the plan')
    outer = (math.prod(left[-2:-1]), math.prod(right[1:][-1:]))
    depth = ceil_div(left[-1], LINE)
    limits = {
        "rows": math.prod(batch) * outer[swapped],
        "columns": ceil_div(outer[not swapped], LINE),
        "inner": depth,
    }
    checked = {key: whole("matmul", f'"{key}" in its plan', plan[key], 1) for key in _PLAN_KEYS[:4] if key in plan}
    limits["stages"] = min(MAX_STAGES, ceil_div(depth, checked.get("inner", 1)))
    for key, count in checked.items():
        if count > limits[key]:
            raise mistake(f'matmul cannot have "{key}": {count} in its plan for these shapes; use 1 to {limits[key]}')
    return checked | {"swapped": swapped} if {"rows", "columns", "swapped"} & set(plan) else checked


def _pins(plan: dict[str, int], tiles: range | None) -> dict[str, Any]:
    """Options for the node. `least_tiles` is how many a build must have."""
    if tiles is not None and not (
        isinstance(tiles, range) and tiles.step == 1 and 0 <= tiles.start < tiles.stop <= chip.TILES
    ):
        raise mistake(f"matmul's tiles must be a range(first, stop) within range({chip.TILES}), not {tiles!r:.40}")
    used, offered = math.prod(plan.get(key, 1) for key in _PLAN_KEYS[:3]), len(tiles or range(chip.TILES))
    if used > offered:
        raise mistake(
            f"matmul's plan needs {used:,} tiles, and has {offered:,}; use fewer rows, columns or inner parts"
        )
    if not plan and not tiles:
        return {}
    return {"plan": tuple(plan.items()), "tiles": tiles, "least_tiles": tiles.stop if tiles else used}
