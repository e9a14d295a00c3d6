"""Typed values, how their lanes lie in registers, and conversions between them."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.ir import HIGHEST, LOWEST, WORD, SsaBuilder, SsaNode
from ipuflow.kernels.types import F16, F32, FLAG, FLOATS, I32, INTEGERS, MASK16, MASK32, NARROW, TRUTHS, U32, Type

HALVES = (F16, MASK16)
IN_M = (I32, U32, FLAG)
ROUND_TO_ZERO = 3
_HALF_OVERFLOW = 65520.0  # the least magnitude that rounds above the largest half


@dataclass(frozen=True, slots=True)
class LaneValue:
    """Integers have a part for each lane. Floats fill pairs, and a lone half is in both halves of its register."""

    type: Type
    parts: tuple[SsaNode, ...]


Number: TypeAlias = LaneValue | int | float


def scalar(node: SsaNode, kind: str = I32) -> LaneValue:
    return LaneValue(Type(kind), (node,))


def type_of(number: Number) -> Type:
    if isinstance(number, LaneValue):
        return number.type
    if isinstance(number, float):
        return Type(F32)
    return Type(FLAG if isinstance(number, bool) else U32 if number > HIGHEST else I32)


def common_type(*numbers: Number) -> Type:
    """Python's numbers give way to typed values, as far as they can."""
    typed = [number.type for number in numbers if isinstance(number, LaneValue)]
    if not any(type.kind in FLOATS for type in typed):
        has_integer = any(type.kind in INTEGERS for type in typed)
        plain = (
            number
            for number in numbers
            if isinstance(number, float) or not (isinstance(number, LaneValue) or has_integer)
        )
        typed += map(type_of, plain)
    return promoted(typed)


def promoted(types: Sequence[Type]) -> Type:
    if all(type is types[0] for type in types):
        return types[0]
    lanes = max(type.lanes for type in types)
    if any(type.lanes not in (1, lanes) for type in types):
        raise MistakeError(f"{' and '.join(map(repr, dict.fromkeys(types)))} have different numbers of lanes")
    kinds = {type.kind for type in types}
    if numeric := kinds.difference(TRUTHS):
        return Type(numeric.pop() if len(numeric) == 1 else U32 if numeric <= {I32, U32} else F32, lanes)
    widest = {type.kind for type in types if type.lanes == lanes and type.kind != FLAG}
    return Type(min(widest, default=FLAG), lanes)


def _overflows_half(number: float) -> bool:
    return _HALF_OVERFLOW <= abs(number) < math.inf


def float_bits(number: float, kind: str) -> int:
    """As a register holds it."""
    if kind == F16:
        if _overflows_half(number):
            raise MistakeError(f"{number:g} is beyond float16, whose largest value is 65,504; compute in float32")
        return int.from_bytes(struct.pack("<ee", number, number), "little")
    try:
        return int.from_bytes(struct.pack("<f", number), "little")
    except OverflowError:
        return float_bits(math.copysign(math.inf, number), kind)


def constant_value(value: LaneValue) -> int | float | None:
    """The number in a scalar, if it is known."""
    node = value.parts[0]
    kind = value.type.kind
    if value.type.lanes > 1 or node.op != "constant":
        return None
    if kind in FLOATS:
        return float(struct.unpack_from("<f" if kind == F32 else "<e", node.data.to_bytes(4, "little"))[0])
    return bool(node.data) if kind in TRUTHS else int(node.data) if kind == U32 else node.low


def _constant(b: SsaBuilder, number: float, kind: str) -> SsaNode:
    if kind in FLOATS:
        return b.constant(float_bits(float(number), kind), "a")
    if kind in TRUTHS:
        return b.constant(bool(number)) if kind == FLAG else b.constant(-bool(number), "a")
    if isinstance(number, float):
        low, high = (LOWEST, HIGHEST) if kind == I32 else (0, WORD)
        return b.constant(0 if math.isnan(number) else int(min(max(number, low), high)))
    if not LOWEST <= number <= WORD:
        raise MistakeError(f"{number} does not fit in 32 bits")
    return b.constant(int(number))


def word_of(b: SsaBuilder, pair: SsaNode, which: int) -> SsaNode:
    if pair.op == "constant":
        return b.constant(pair.data >> 32 * which, "a")
    return pair.args[which] if pair.op == "pack" else b.pure("lane", (pair,), "a", 1, which)


def pair_of(b: SsaBuilder, low: SsaNode, high: SsaNode, is_one_half: bool = False) -> SsaNode:
    if low.op == high.op == "constant":
        return b.constant(low.data | high.data << 32, "a", 2)
    if low.op == high.op == "lane" and low.args == high.args and (low.data, high.data) == (0, 1):
        return low.args[0]
    return b.pure("pack", (low, high), "a", 2, is_one_half)


def words_of(b: SsaBuilder, value: LaneValue) -> list[SsaNode]:
    return [word for part in value.parts for word in ([part] if part.width == 1 else _split(b, part))]


def _split(b: SsaBuilder, pair: SsaNode) -> list[SsaNode]:
    return [word_of(b, pair, 0), word_of(b, pair, 1)]


def from_words(b: SsaBuilder, type: Type, words: Sequence[SsaNode]) -> LaneValue:
    if type.kind in IN_M or len(words) == 1:
        return LaneValue(type, tuple(words))
    return LaneValue(type, tuple(pair_of(b, words[at], words[at + 1]) for at in range(0, len(words), 2)))


def half_of(b: SsaBuilder, word: SsaNode, which: int) -> SsaNode:
    if word.op == "constant":
        return b.constant((word.data >> 16 * which & 0xFFFF) * 0x10001, "a")
    return b.pure("sort4x16hi" if which else "sort4x16lo", (word, word), "a")


def join_halves(b: SsaBuilder, low: SsaNode, high: SsaNode) -> SsaNode:
    """The low halves of two words."""
    if low.op == high.op == "constant":
        return b.constant(low.data & 0xFFFF | high.data << 16, "a")
    if low.op == high.op and low.op in ("sort4x16lo", "sort4x16hi"):  # one instruction picks both from their sources
        return b.pure(low.op, (low.args[0], high.args[0]), "a")
    return b.pure("sort4x16lo", (low, high), "a")


def lanes_of(b: SsaBuilder, value: LaneValue) -> list[LaneValue]:
    words = words_of(b, value)
    if value.type.kind in HALVES and value.type.lanes > 1:
        words = [half_of(b, word, which) for word in words for which in (0, 1)]
    return [scalar(word, value.type.kind) for word in words]


def some_lanes(b: SsaBuilder, value: LaneValue, first: int, count: int) -> LaneValue:
    kind = value.type.kind
    if kind not in HALVES:
        return from_words(b, Type(kind, count), words_of(b, value)[first : first + count])
    if first % 2 == count % 2 == 0:
        return from_words(b, Type(kind, count), words_of(b, value)[first // 2 : (first + count) // 2])
    return joined(b, lanes_of(b, value)[first : first + count])


def joined(b: SsaBuilder, pieces: Sequence[LaneValue]) -> LaneValue:
    """The vector of all the lanes of some values of one kind."""
    type = Type(pieces[0].type.kind, sum(piece.type.lanes for piece in pieces))
    if len(pieces) == 1:
        return pieces[0]
    if type.kind in HALVES and any(piece.type.lanes == 1 for piece in pieces):
        halves = [lane.parts[0] for piece in pieces for lane in lanes_of(b, piece)]
        return from_words(b, type, [join_halves(b, *halves[at : at + 2]) for at in range(0, len(halves), 2)])
    return from_words(b, type, [word for piece in pieces for word in words_of(b, piece)])


def to_m(b: SsaBuilder, word: SsaNode) -> SsaNode:
    if word.file == "m":
        return word
    if word.op == "constant":
        return b.constant(word.data)
    return word.args[0] if word.op == "to_a" else b.pure("atom", (word,), "m")


def to_a(b: SsaBuilder, word: SsaNode) -> SsaNode:
    if word.file == "a":
        return word
    if word.op == "constant":
        return b.constant(word.data, "a")
    if word.op == "atom":
        return word.args[0]
    if word.block and (word.op == "argument" or (word.op == "load" and word.data.size == 4)):
        # Load it again, straight into the other file, and at the same moment.
        twin = b.make(word.op, word.args, "a", 1, word.data)
        twin.block = word.block
        twin.varies = word.varies
        twin.line = word.line
        word.block.nodes.insert(word.block.nodes.index(word), twin)
        return twin
    return b.pure("to_a", (word,), "a")


def cast(b: SsaBuilder, number: Number, type: Type) -> LaneValue:
    """Convert, and repeat a scalar over the lanes."""
    if not isinstance(number, LaneValue):
        value = scalar(_constant(b, number, type.kind), type.kind)
    elif number.type == type:
        return number
    else:
        value = convert(b, number, type.kind)
    if value.type.lanes == type.lanes:
        return value
    if value.type.lanes > 1:
        raise MistakeError(f"a {type_of(number)} does not convert to a {type}, which has another number of lanes")
    node = value.parts[0]
    if type.kind in IN_M:
        return LaneValue(type, (node,) * type.lanes)
    if type.kind in HALVES and type.lanes == 2:
        return LaneValue(type, (node,))
    if type.kind in HALVES:
        return LaneValue(type, (pair_of(b, node, node, is_one_half=True),) * (type.lanes // 4))
    return LaneValue(type, (pair_of(b, node, node),) * (type.lanes // 2))


def typed(b: SsaBuilder, number: Number) -> LaneValue:
    return cast(b, number, type_of(number))


def convert(b: SsaBuilder, value: LaneValue, kind: str) -> LaneValue:
    source = value.type.kind
    lanes = value.type.lanes
    type = Type(kind, lanes)
    if source == kind or (source in IN_M and kind in INTEGERS):
        return LaneValue(type, value.parts)
    known = constant_value(value)
    if known is not None and not (kind == F16 and _overflows_half(known)):  # the instruction raises the flag for that
        return cast(b, known, type)
    if kind in TRUTHS:
        return _convert_truth(b, value, type)
    if source in TRUTHS:
        if kind in INTEGERS:
            return LaneValue(type, _convert_truth(b, value, Type(FLAG, lanes)).parts)
        mask = convert(b, value, MASK16 if kind == F16 else MASK32)
        return LaneValue(type, tuple(map(lambda *both: logic(b, "and", *both), mask.parts, cast(b, 1.0, type).parts)))
    if source == F16:
        op, width = ("f16tof32", 1) if lanes == 1 else ("f16v2tof32", 2)
        wide = tuple(b.pure(op, (word,), "a", width) for word in words_of(b, value))
        return convert(b, LaneValue(Type(F32, lanes), wide), kind)
    if kind == F16:
        op = "f32tof16" if lanes == 1 else "f32v2tof16"
        return from_words(b, type, [b.pure(op, (part,), "a") for part in convert(b, value, F32).parts])
    if kind == F32:
        op = "f32fromi32" if source == I32 else "f32fromui32"
        return from_words(b, type, [b.pure(op, (to_a(b, part),), "a") for part in value.parts])
    # The instruction rounds to nearest.
    whole = (w if w.op == "f32int" else b.pure("f32int", (w,), "a", 1, ROUND_TO_ZERO) for w in words_of(b, value))
    return LaneValue(type, tuple(to_m(b, b.pure("f32toi32" if kind == I32 else "f32toui32", (w,), "a")) for w in whole))


def _convert_truth(b: SsaBuilder, value: LaneValue, type: Type) -> LaneValue:
    source = value.type.kind
    if source in INTEGERS:
        flags = (p if p.low >= 0 and p.high <= 1 else integers.is_zero(b, integers.is_zero(b, p)) for p in value.parts)
        return convert(b, LaneValue(Type(FLAG, type.lanes), tuple(flags)), type.kind)
    if source in FLOATS:
        masks = (
            b.pure(f"{prefix(source, p)}cmpne", (p, b.constant(0, "a", p.width)), "a", p.width) for p in value.parts
        )
        return convert(b, LaneValue(Type(mask_kind(source), type.lanes), tuple(masks)), type.kind)
    # Whatever its kind, the mask of one lane fills a word.
    words = [lane.parts[0] for lane in lanes_of(b, value)]
    if source == FLAG:
        words = [to_a(b, integers.scale(b, word, -1)) for word in words]
    if type.kind == FLAG:
        return LaneValue(type, tuple(integers.bit_and(b, to_m(b, word), b.constant(1)) for word in words))
    return joined(b, [scalar(word, type.kind) for word in words])


def mask_kind(kind: str) -> str:
    return MASK16 if kind in HALVES else MASK32


def prefix(kind: str, part: SsaNode) -> str:
    """How the mnemonics start that work on one part of a float."""
    return ("f16v2", "f16v4")[part.width - 1] if kind == F16 else ("f32", "f32v2")[part.width - 1]


def logic(b: SsaBuilder, op: str, x: SsaNode, y: SsaNode) -> SsaNode:
    """`and`, `andc` or `or`, on words or pairs of the $a file."""
    if x.op == "constant" and op != "andc":
        x, y = y, x
    if x.op == "constant" and (y.op == "constant" or x.data == 0):
        other = y.data if y.op == "constant" else 0
        return b.constant({"and": x.data & other, "andc": x.data & ~other, "or": x.data | other}[op], "a", x.width)
    if y.op == "constant" and y.data == 0:
        return y if op == "and" else x
    return b.pure(f"{op}64" if x.width == 2 else op, (x, y), "a", x.width)


def bitcast(b: SsaBuilder, value: LaneValue, type: Type) -> LaneValue:
    source = value.type
    if source.kind in TRUTHS:
        raise MistakeError("a truth value has no bits to cast; convert it, as in int32(a < b)")
    if type.kind in NARROW:
        raise MistakeError(f"only an array holds the bits of a {type}; store the value, and load it through a view")
    if type.lanes == 1 and source.lanes > 1 and source.lane_size == type.lane_size:
        type = Type(type.kind, source.lanes)
    if source == Type(F16) and type.kind in INTEGERS and type.lanes == 1:
        return LaneValue(type, (integers.shift_right(b, to_m(b, value.parts[0]), b.constant(16), False),))
    if type == Type(F16) and source.kind in INTEGERS and source.lanes == 1:
        return LaneValue(type, (half_of(b, to_a(b, value.parts[0]), 0),))
    if source.size != type.size:
        raise MistakeError(f"a {source} has {source.size} bytes and a {type} has {type.size}, so bitcast cannot do it")
    return from_words(b, type, [(to_m if type.kind in IN_M else to_a)(b, word) for word in words_of(b, value)])
