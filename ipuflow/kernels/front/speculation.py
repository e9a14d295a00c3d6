"""Computing both arms of a test, without a float16 overflow in the lanes that do not take an arm.

An operation that could overflow is given harmless operands in those lanes.
"""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from ipuflow.kernels.front import arithmetic, operators
from ipuflow.kernels.front.context import TraceContext, known
from ipuflow.kernels.front.values import LaneValue
from ipuflow.kernels.types import TRUTHS


def arm(c: TraceContext, test: LaneValue, holds: bool, run: Callable[[], object]) -> object:
    """Trace an arm whose results count only in the lanes where the test is `holds`."""
    # The lanes of the user's own vectors may be mixed, as by a sum. Those of a widened loop are separate passes.
    if not c.choices.checks_overflow or c.in_library or test.type.lanes not in (1, c.lanes):
        return run()
    outer = c.needed
    needed = arithmetic.truth(c.b, test)
    needed = needed if holds else arithmetic.invert(c.b, needed)
    c.needed = needed if outer is None else arithmetic.binary(c.b, "and", outer, needed)
    try:
        return run()
    finally:
        c.needed = outer


def binary(c: TraceContext, op: ast.operator, left: object, right: object) -> object:
    if c.needed is None:
        return operators.binary(c, op, left, right)
    stand_ins: tuple[int | None, int | None]
    if isinstance(op, ast.Add | ast.Sub | ast.Mult):
        stand_ins = (None, 0) if _varies(right) else (0, None)
    else:
        stand_ins = (1, 1) if isinstance(op, ast.Pow) else (0, 1)
    return _where_needed(c, partial(operators.binary, c, op), (left, right), stand_ins)


def call(c: TraceContext, function: Callable[..., object], operands: Sequence[object], is_conversion: bool) -> object:
    """0 is the cheaper stand-in, but a function such as log overflows on it."""
    return _where_needed(c, function, operands, [0 if is_conversion else 1] * len(operands))


def _varies(operand: object) -> bool:
    return isinstance(operand, LaneValue) and operand.type.kind not in TRUTHS and known(operand) is None


def _where_needed(
    c: TraceContext, function: Callable[..., object], operands: Sequence[object], stand_ins: Sequence[int | None]
) -> object:
    nodes_made = c.b.nodes_made
    result = function(*operands)
    if c.needed is None or c.in_library or not any(map(_varies, operands)) or c.is_harmless_since(nodes_made):
        return result
    masked = [
        arithmetic.where(c.b, c.needed, operand, stand_in)
        if stand_in is not None and isinstance(operand, LaneValue) and _varies(operand)
        else operand
        for operand, stand_in in zip(operands, stand_ins, strict=True)
    ]
    result = function(*masked)
    c.is_harmless_since(nodes_made)  # forgets these operations, so that they do not count against the arm
    return result
