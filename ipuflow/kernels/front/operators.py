"""Python's operators, on constants, typed values and arrays."""

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import arithmetic
from ipuflow.kernels.front.context import Division, TraceContext, known, number
from ipuflow.kernels.front.memory import ArrayValue
from ipuflow.kernels.front.values import LaneValue, Number, cast, common_type, type_of, typed
from ipuflow.kernels.front.variables import describe
from ipuflow.kernels.ir import SsaNode
from ipuflow.kernels.types import F32, FLOATS, I32, INTEGERS, U32, Type

_BINARY: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("quotient", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
    ast.LShift: ("shl", operator.lshift),
    ast.RShift: ("shr", operator.rshift),
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_WIDEST_CONSTANT = 512  # bits


def integer(c: TraceContext, thing: object, what: str) -> LaneValue:
    if not isinstance(thing, LaneValue | int) or type_of(thing).kind in FLOATS:
        fix = "; use int(...), or // in place of /" if isinstance(thing, LaneValue | float) else ""
        raise MistakeError(f"{what} must be an integer, not {describe(thing)}{fix}")
    return typed(c.b, thing) if type_of(thing).kind in INTEGERS else cast(c.b, thing, Type(I32, type_of(thing).lanes))


def word(c: TraceContext, thing: object, what: str) -> SsaNode:
    if (value := integer(c, thing, what)).type.lanes > 1:
        raise MistakeError(f"{what} must be one integer, not {describe(thing)}")
    return value.parts[0]


def binary(c: TraceContext, op: ast.operator, left: object, right: object) -> object:
    if type(op) not in _BINARY:
        raise MistakeError("kernels have no @ operator; write the loops out")
    name, fold = _BINARY[type(op)]
    if name == "add" and isinstance(right, ArrayValue):
        left, right = right, left
    if isinstance(left, ArrayValue) and name in ("add", "sub"):
        distance = word(c, right, "an array's offset")
        moved = c.memory.offset(left, distance if name == "add" else integers.scale(c.b, distance, -1))
        return replace(moved, is_offset=True)
    if isinstance(left, tuple) and isinstance(right, tuple) and name == "add":
        if len(left) + len(right) > 1 << 16:
            raise MistakeError("a tuple holds at most 65,536 items")
        return left + right
    x, y = number(left), number(right)
    if not isinstance(x, LaneValue) and not isinstance(y, LaneValue):
        return _fold(name, fold, x, y)
    if name == "divide":
        return arithmetic.divide(c.b, x, y)
    if name in ("quotient", "remainder"):
        return divide_whole(c, x, y, name == "remainder")
    if name in ("shl", "shr") and not c.in_library:
        return _shift(c, name, x, y)
    return power(c, x, y) if name == "power" else arithmetic.binary(c.b, name, x, y)


def _shift(c: TraceContext, name: str, x: Number, count: Number) -> LaneValue:
    """The chip uses only the low 5 bits of a count. In NumPy, any count outside 0..31 shifts all the bits out."""
    shifted = arithmetic.binary(c.b, name, x, count)
    unsigned = cast(c.b, count, Type(U32, type_of(count).lanes))
    if all(part.low >= 0 and part.high < 32 for part in unsigned.parts):
        return shifted
    keeps_sign = name == "shr" and shifted.type.kind == I32
    emptied = arithmetic.binary(c.b, "shr", cast(c.b, x, shifted.type), 31) if keeps_sign else 0
    return arithmetic.where(c.b, arithmetic.compare(c.b, "lt", unsigned, 32), shifted, emptied)


def _fold(name: str, function: Callable[[Any, Any], Any], x: float, y: float) -> object:
    try:
        if name in ("power", "shl") and isinstance(x, int) and isinstance(y, int) and y > _WIDEST_CONSTANT:
            raise OverflowError("it is too large")
        result = function(x, y)
        if isinstance(result, complex) or (isinstance(result, int) and result.bit_length() > _WIDEST_CONSTANT):
            raise OverflowError("it is too large, or not real")
    except (ArithmeticError, TypeError, ValueError) as error:
        raise MistakeError(f"this constant has no value: {error}") from None
    return result


def divide_whole(c: TraceContext, left: Number, right: Number, wants_remainder: bool) -> object:
    b = c.b
    x, y = arithmetic.unify_exactly(b, left, right)
    kind = x.type.kind
    divisor = y.parts[0]
    if kind in INTEGERS and divisor.op == "constant" and divisor.low > 0 and len(set(y.parts)) == 1:
        if wants_remainder and divisor.low.bit_count() == 1:
            return arithmetic.binary(b, "and", x, divisor.low - 1)
        quotients = [found for part in x.parts if (found := integers.divide(b, part, divisor.low, kind == I32))]
        if len(quotients) == len(x.parts):
            if quotients[0].op == "shr" and x.parts[0].low >= 0:
                c.divisions.setdefault(quotients[0], Division(x.parts[0], divisor, is_remainder=False))
            if not wants_remainder:
                return LaneValue(x.type, tuple(quotients))
            rests = arithmetic.binary(b, "sub", x, arithmetic.binary(b, "mul", LaneValue(x.type, tuple(quotients)), y))
            return LaneValue(x.type, tuple(integers.bounded(part, 0, divisor.low - 1) for part in rests.parts))
    is_natural = kind != I32 or all(part.low >= 0 for part in (*x.parts, *y.parts))
    name = "_divide_floats" if kind in FLOATS else "_divide_naturals" if is_natural else "_divide_integers"
    results = c.library(name, x, y)
    assert isinstance(results, tuple)
    quotient, remainder = results
    result = cast(b, remainder if wants_remainder else quotient, x.type)
    if kind in INTEGERS and all(part.low > 0 for part in y.parts):
        for part, top, bottom in zip(result.parts, x.parts, y.parts, strict=True):
            if wants_remainder or top.low >= 0:
                integers.bounded(part, 0, bottom.high - 1 if wants_remainder else top.high)
    if c.choices.is_users and x.type == Type(I32) and result.parts[0].op != "constant":
        # The result gets a node of its own, which no sum looks into.
        (part,) = result.parts
        division = Division(x.parts[0], divisor, wants_remainder)
        whole = integers.bounded(b.pure("copy", (part,), "m", data=division), part.low, part.high)
        c.divisions[whole] = division
        return LaneValue(x.type, (whole,))
    return result


def power(c: TraceContext, left: Number, right: Number) -> object:
    x, y = arithmetic.unify(c.b, left, right)
    exponent = known(right)
    is_float = x.type.kind in FLOATS
    if is_float and exponent in (0.5, -1):
        return c.library("sqrt", x) if exponent == 0.5 else arithmetic.divide(c.b, 1, x)
    # Each product of floats rounds, so only a few are allowed. Halves have bits to spare as singles.
    if exponent is not None and 0 <= exponent <= (4 if is_float else 1 << 31) and exponent == int(exponent):
        base = cast(c.b, x, Type(F32, x.type.lanes)) if is_float and exponent > 2 else x
        result = cast(c.b, 1, base.type) if exponent == 0 else base
        for bit in f"{int(exponent):b}"[1:]:
            result = arithmetic.binary(c.b, "mul", result, result)
            result = arithmetic.binary(c.b, "mul", result, base) if bit == "1" else result
        return cast(c.b, result, x.type)
    return c.library("_power_of_floats" if is_float else "_power_of_integers", x, y)


def compare(c: TraceContext, op: ast.cmpop, left: object, right: object) -> object:
    are_names = None in (left, right) or all(isinstance(operand, Type | str) for operand in (left, right))
    if are_names and isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
        return (left == right) == isinstance(op, ast.Is | ast.Eq)
    if type(op) not in _COMPARISONS:
        raise MistakeError("kernels compare with < <= == != >= and >, and have no `in` or `is`")
    x = number(left)
    y = number(right)
    name = _COMPARISONS[type(op)]
    if isinstance(x, LaneValue) or isinstance(y, LaneValue):
        return arithmetic.compare(c.b, name, x, y)
    return getattr(operator, name)(x, y)


def unary(c: TraceContext, op: ast.unaryop, operand: object) -> object:
    x = number(operand)
    if isinstance(op, ast.UAdd):
        return x
    if isinstance(op, ast.USub):
        return arithmetic.negative(c.b, x) if isinstance(x, LaneValue) else -x
    if isinstance(op, ast.Not):
        return arithmetic.invert(c.b, arithmetic.truth(c.b, x)) if isinstance(x, LaneValue) else not x
    if isinstance(x, int):
        return not x if isinstance(x, bool) else ~x
    return arithmetic.invert(c.b, typed(c.b, x))


def can_blend(*things: object) -> bool:
    numbers = [thing for thing in things if isinstance(thing, LaneValue | int | float)]
    try:
        return len(numbers) == len(things) and bool(common_type(*numbers))
    except MistakeError:
        return False
