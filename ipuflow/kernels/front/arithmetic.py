"""Lane-wise operations that take an instruction or two."""

import math
from collections.abc import Callable
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.values import (
    IN_M,
    LaneValue,
    Number,
    cast,
    common_type,
    constant_value,
    convert,
    float_bits,
    from_words,
    logic,
    mask_kind,
    pair_of,
    prefix,
    promoted,
    to_a,
    to_m,
    type_of,
    typed,
    words_of,
)
from ipuflow.kernels.ir import SsaBuilder, SsaNode
from ipuflow.kernels.types import F16, F32, FLAG, FLOATS, I32, INTEGERS, TRUTHS, Type

_MIRRORED = {"add": "add", "mul": "mul", "cmpeq": "cmpeq", "cmpne": "cmpne"}
_MIRRORED |= {"cmplt": "cmpgt", "cmpgt": "cmplt", "cmple": "cmpge", "cmpge": "cmple"}
_ON_INTEGERS: dict[str, Callable[[SsaBuilder, SsaNode, SsaNode], SsaNode]] = {
    "add": integers.add,
    "sub": integers.subtract,
    "mul": integers.multiply,
    "and": integers.bit_and,
    "or": integers.bit_or,
    "xor": integers.bit_xor,
    "shl": integers.shift_left,
}


def unify(b: SsaBuilder, x: Number, y: Number) -> tuple[LaneValue, LaneValue]:
    """Both as numbers of one type."""
    type = common_type(x, y)
    if type.kind in TRUTHS:
        type = Type(I32, type.lanes)
    return cast(b, x, type), cast(b, y, type)


def unify_exactly(b: SsaBuilder, x: Number, y: Number) -> tuple[LaneValue, LaneValue]:
    """For operations on which a constant that wrapped would have another effect."""
    pair = unify(b, x, y)
    for number, value in zip((x, y), pair, strict=True):
        kind = value.type.kind
        if isinstance(number, int) and kind in INTEGERS and number != constant_value(cast(b, number, Type(kind))):
            raise MistakeError(f"{number} is outside the range of {kind}; convert the other operand")
    return pair


def as_float(b: SsaBuilder, x: Number) -> LaneValue:
    return x if isinstance(x, LaneValue) and x.type.kind in FLOATS else cast(b, x, Type(F32, type_of(x).lanes))


def binary(b: SsaBuilder, op: str, left: Number, right: Number) -> LaneValue:
    """`op` is add, sub, mul, min, max, and, or, xor, shl or shr."""
    if op in ("and", "or", "xor") and (type := common_type(left, right)).kind in TRUTHS:
        return _combine_truths(b, op, cast(b, left, type), cast(b, right, type))
    if op in ("shl", "shr") and isinstance(left, LaneValue) and type_of(right).kind in INTEGERS:
        right = cast(b, right, Type(left.type.kind, type_of(right).lanes)) if left.type.kind in INTEGERS else right
    x, y = (unify_exactly if op in ("min", "max") else unify)(b, left, right)
    kind = x.type.kind
    if kind in FLOATS:
        if op not in ("add", "sub", "mul", "min", "max"):
            raise MistakeError(f"bit operations need integers, not a {x.type}; use bitcast")
        return LaneValue(x.type, tuple(map(partial(_on_floats, b, op, kind), x.parts, y.parts)))
    if op == "shr":
        return LaneValue(x.type, tuple(map(partial(integers.shift_right, b, is_signed=kind == I32), x.parts, y.parts)))
    if op in ("min", "max"):
        return LaneValue(x.type, tuple(map(partial(integers.extreme, b, op, is_signed=kind == I32), x.parts, y.parts)))
    return LaneValue(x.type, tuple(map(partial(_ON_INTEGERS[op], b), x.parts, y.parts)))


def _repeated(b: SsaBuilder, kind: str, pair: SsaNode) -> SsaNode | None:
    """The scalar that fills all the lanes of a pair, if one does."""
    if pair.op == "pack" and pair.args[0] is pair.args[1] and (kind == F32 or pair.data):
        return pair.args[0]
    if pair.op == "constant" and pair.width == 2 and pair.data:
        lane, ones = (pair.data & 0xFFFFFFFF, 1 << 32 | 1) if kind == F32 else (pair.data & 0xFFFF, 0x1000100010001)
        return b.constant(pair.data, "a") if pair.data == lane * ones else None
    return None


def _on_floats(b: SsaBuilder, op: str, kind: str, x: SsaNode, y: SsaNode) -> SsaNode:
    if op in ("add", "sub") and (negated := _negated(kind, y)):
        op = "sub" if op == "add" else "add"
        y = negated
    elif op == "add" and (negated := _negated(kind, x)):
        op = "sub"
        x = y
        y = negated
    first, second = _repeated(b, kind, x), _repeated(b, kind, y)
    if first and second:
        result = _on_floats(b, op, kind, first, second)
        return pair_of(b, result, result, is_one_half=kind == F16)
    if op == "cmpne" and x is y and x.op == "constant" and not _may_be_nan(kind, x):
        return b.constant(0, "a", x.width)
    if op == "mul":
        for one, other in ((first or x, y), (second or y, x)):
            if one.op == "constant" and one.data == float_bits(1.0, kind) and one.width == 1:
                return other
    if second and op == "sub" and not _is_loaded_in_each_pass(b, second):
        op = "add"
        first = _negate(b, kind, second)
        y = x
    elif second and op in _MIRRORED:
        op = _MIRRORED[op]
        first = second
        y = x
    if first and op not in ("min", "max"):
        return b.pure(prefix(kind, y) + op, (first, y), "a", 2, ":BL" if kind == F16 else ":B")
    if op in _MIRRORED and y.op == "constant":
        op = _MIRRORED[op]
        x, y = y, x
    return b.pure(prefix(kind, x) + op, (x, y), "a", x.width)


def _is_loaded_in_each_pass(b: SsaBuilder, scalar: SsaNode) -> bool:
    """Then a second copy of it, which a load can make, costs no more than its negative."""
    is_single = scalar.op == "load" and scalar.data.size == 4
    return is_single and bool(b.block.loops) and bool(scalar.varies & b.block.loops[-1].bit)


def _may_be_nan(kind: str, constant: SsaNode) -> bool:
    bits, infinity = (32, 0x7F800000) if kind == F32 else (16, 0x7C00)
    return any(constant.data >> at & (1 << bits - 1) - 1 > infinity for at in range(0, 64, bits))


def _negate(b: SsaBuilder, kind: str, x: SsaNode) -> SsaNode:
    if x.op == "constant":
        return b.constant(x.data ^ (0x8000000080000000 if kind == F32 else 0x8000800080008000), "a", x.width)
    minus_one = b.constant(float_bits(-1.0, kind) * (1 << 32 | 1), "a", x.width)
    return _negated(kind, x) or _on_floats(b, "mul", kind, minus_one, x)


def _negated(kind: str, x: SsaNode) -> SsaNode | None:
    """What `x` is the negative of."""
    if x.op == prefix(kind, x) + "mul" and x.args[0].op == "constant" and x.args[0].width == 1:
        return x.args[1] if x.args[0].data == float_bits(-1.0, kind) else None
    return None


def negative(b: SsaBuilder, x: LaneValue) -> LaneValue:
    if x.type.kind in FLOATS:
        return LaneValue(x.type, tuple(_negate(b, x.type.kind, part) for part in x.parts))
    return binary(b, "sub", 0, x)


def invert(b: SsaBuilder, x: LaneValue) -> LaneValue:
    if x.type.kind == FLAG:
        return LaneValue(x.type, tuple(integers.is_zero(b, part) for part in x.parts))
    if x.type.kind in TRUTHS:
        return LaneValue(x.type, tuple(b.pure("not64" if p.width == 2 else "not", (p,), "a", p.width) for p in x.parts))
    if x.type.kind in FLOATS:
        raise MistakeError(f"~ needs an integer or a truth value, not a {x.type}")
    return binary(b, "sub", -1, x)


def absolute(b: SsaBuilder, x: LaneValue) -> LaneValue:
    kind = x.type.kind
    if kind in FLOATS:
        return LaneValue(x.type, tuple(b.pure(prefix(kind, p) + "absmax", (p, p), "a", p.width) for p in x.parts))
    return LaneValue(x.type, tuple(integers.absolute(b, part) for part in x.parts)) if kind == I32 else x


def _combine_truths(b: SsaBuilder, op: str, x: LaneValue, y: LaneValue) -> LaneValue:
    if x.type.kind == FLAG:
        return LaneValue(x.type, tuple(map(partial(_ON_INTEGERS[op], b), x.parts, y.parts)))
    pairs = zip(x.parts, y.parts, strict=True)
    if op == "xor":
        return LaneValue(x.type, tuple(logic(b, "andc", logic(b, "or", p, q), logic(b, "and", p, q)) for p, q in pairs))
    return LaneValue(x.type, tuple(logic(b, op, p, q) for p, q in pairs))


def divide(b: SsaBuilder, left: Number, right: Number) -> LaneValue:
    type = common_type(left, right)
    type = type if type.kind in FLOATS else Type(F32, type.lanes)
    # Halves are divided as singles, which round to the same result.
    x, y = (convert(b, cast(b, operand, Type(type.kind, type_of(operand).lanes)), F32) for operand in (left, right))
    numerator = constant_value(x)
    divisor = constant_value(y)
    if divisor and numerator is not None:
        return cast(b, numerator / divisor, type)
    if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-126 <= abs(divisor) <= 2.0**126:
        if 2.0**-14 <= abs(divisor) <= 2.0**14:
            x = cast(b, left, type)
        return cast(b, binary(b, "mul", x, 1 / divisor), type)
    wide = Type(F32, type.lanes)
    pairs = zip(words_of(b, cast(b, x, wide)), words_of(b, cast(b, y, wide)), strict=True)
    words = [b.pure("f32oox", (q,), "a") if numerator == 1 else b.pure("f32div", (p, q), "a") for p, q in pairs]
    return cast(b, from_words(b, wide, words), type)


def compare(b: SsaBuilder, op: str, left: Number, right: Number) -> LaneValue:
    """`op` is eq, ne, lt, le, gt or ge."""
    x, y = (unify if op in ("eq", "ne") else unify_exactly)(b, left, right)
    kind = x.type.kind
    lanes = x.type.lanes
    if kind in FLOATS:
        return LaneValue(
            Type(mask_kind(kind), lanes), tuple(map(partial(_on_floats, b, "cmp" + op, kind), x.parts, y.parts))
        )
    return LaneValue(Type(FLAG, lanes), tuple(map(partial(_compare_integers, b, op, kind == I32), x.parts, y.parts)))


def _compare_integers(b: SsaBuilder, op: str, is_signed: bool, x: SsaNode, y: SsaNode) -> SsaNode:
    if op in ("eq", "ne"):
        flag = integers.equal(b, x, y)
    elif op in ("gt", "le") and y.op == "constant" and -1 < y.low < 0x7FFF:
        op = {"gt": "ge", "le": "lt"}[op]
        flag = integers.less(b, x, b.constant(y.low + 1), is_signed)
    else:
        flag = integers.less(b, *((x, y) if op in ("lt", "ge") else (y, x)), is_signed)
    return integers.is_zero(b, flag) if op in ("ne", "le", "ge") else flag


def truth(b: SsaBuilder, x: LaneValue) -> LaneValue:
    kind = x.type.kind
    return x if kind in TRUTHS else convert(b, x, mask_kind(kind) if kind in FLOATS else FLAG)


def test_word(b: SsaBuilder, x: LaneValue) -> SsaNode:
    """A word that is 0 if a scalar is false."""
    return x.parts[0] if x.type.kind in IN_M else to_m(b, truth(b, x).parts[0])


def where(b: SsaBuilder, condition: LaneValue, left: Number, right: Number) -> LaneValue:
    type = common_type(left, right)
    type = Type(type.kind, promoted([type, condition.type]).lanes)
    x = cast(b, left, type)
    y = cast(b, right, type)
    test = truth(b, condition)
    b.selections[condition.parts[0]] += 1
    if type.kind not in IN_M:
        masks = cast(b, test, Type(mask_kind(type.kind), type.lanes)).parts
        return LaneValue(type, tuple(map(partial(_blend, b), masks, x.parts, y.parts)))
    if test.type.kind == FLAG:
        tests = cast(b, test, Type(FLAG, type.lanes)).parts
        return LaneValue(type, tuple(map(partial(integers.select, b), tests, x.parts, y.parts)))
    results = []
    for mask, p, q in zip(words_of(b, cast(b, test, Type(mask_kind(F32), type.lanes))), x.parts, y.parts, strict=True):
        if p.op == q.op == "constant":
            blended = to_m(b, _blend(b, mask, to_a(b, p), to_a(b, q)))
            results.append(integers.bounded(blended, min(p.low, q.low), max(p.low, q.low)))
        else:
            results.append(integers.select(b, to_m(b, mask), p, q))
    return LaneValue(type, tuple(results))


def _blend(b: SsaBuilder, mask: SsaNode, x: SsaNode, y: SsaNode) -> SsaNode:
    if mask.op in ("not", "not64"):
        return _blend(b, mask.args[0], y, x)
    return x if x is y else logic(b, "or", logic(b, "and", x, mask), logic(b, "andc", y, mask))


def nan_where(b: SsaBuilder, mask: LaneValue, x: LaneValue) -> LaneValue:
    """A float with all its bits set is a NaN."""
    return LaneValue(x.type, tuple(map(partial(logic, b, "or"), x.parts, mask.parts)))


def each_word(b: SsaBuilder, mnemonic: str, x: Number, mode: int | None = None) -> LaneValue:
    """Apply an instruction that has no form for pairs."""
    value = typed(b, x)
    return from_words(b, value.type, [b.pure(mnemonic, (word,), "a", 1, mode) for word in words_of(b, value)])
