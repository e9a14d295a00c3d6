"""The narrow types, which only arrays hold. A load widens an element to int32 or float16, and a store narrows it."""

import numpy as np

from ipuflow.kernels import integers
from ipuflow.kernels.front import arithmetic
from ipuflow.kernels.front.values import (
    LaneValue,
    Number,
    cast,
    from_words,
    join_halves,
    logic,
    pair_of,
    type_of,
    word_of,
    words_of,
)
from ipuflow.kernels.ir import SsaBuilder, SsaNode
from ipuflow.kernels.types import F16, F32, FLOATS, I32, Type
from ipuflow.target.dtypes import FLOAT8_FORMATS

_FLOAT32_FRACTION_BITS = 23
_FLOAT32_EXPONENT_MASK = 0x7F800000


def converted(b: SsaBuilder, number: Number, kind: str) -> LaneValue:
    """What storing a number as `kind` and loading it again would give."""
    if kind not in FLOAT8_FORMATS:
        return _as_integers(b, number, kind)
    halves = _as_halves(b, number, kind)
    words = [b.pure("f8v2tof16", (_two_bytes(b, word, kind),), "a", 1, kind) for word in words_of(b, halves)]
    return from_words(b, halves.type, words)


def from_bits(b: SsaBuilder, bits: SsaNode, type: Type) -> LaneValue:
    """The FP8 elements in the low bytes of a word or a pair. A lone one must be in both of the two lowest."""
    if type.lanes <= 2:
        return LaneValue(type.widened, (b.pure("f8v2tof16", (bits,), "a", 1, type.kind),))
    words = [bits] if bits.width == 1 else [word_of(b, bits, 0), word_of(b, bits, 1)]
    return LaneValue(type.widened, tuple(b.pure("f8v4tof16", (word,), "a", 2, type.kind) for word in words))


def to_bits(b: SsaBuilder, number: Number, type: Type) -> list[SsaNode]:
    """The words or the pair that hold a number as `type`. Less than a word lies in the low bytes of one."""
    if type.kind in FLOAT8_FORMATS:
        return [_float8_bits(b, cast(b, _as_halves(b, number, type.kind), type.widened), type.kind)]
    value = cast(b, _as_integers(b, number, type.kind), type.widened)
    words = [_unwrapped(part, 8 * type.lane_size) for part in value.parts]
    for mnemonic in ("shuf8x8lo", "sort4x16lo")[type.lane_size - 1 :]:
        if len(words) > 1:
            words = [b.pure(mnemonic, pair, "m") for pair in zip(words[::2], words[1::2], strict=True)]
    return words


def _as_integers(b: SsaBuilder, number: Number, kind: str) -> LaneValue:
    """Floats saturate, and integers wrap."""
    limits = np.iinfo(kind)
    source = type_of(number)
    value = cast(b, number, Type(I32, source.lanes))
    if source.kind in FLOATS:
        value = arithmetic.binary(b, "min", arithmetic.binary(b, "max", value, limits.min), limits.max)

    def wrapped(part: SsaNode) -> SsaNode:
        if limits.min <= part.low and part.high <= limits.max:
            return part
        if limits.min == 0:
            return integers.bit_and(b, part, b.constant(limits.max))
        unused = b.constant(32 - limits.bits)
        return integers.shift_right(b, integers.shift_left(b, part, unused), unused, is_signed=True)

    return LaneValue(value.type, tuple(map(wrapped, value.parts)))


def _unwrapped(part: SsaNode, bits: int) -> SsaNode:
    """A store keeps only the low bits, so it needs no wrapping before it."""

    def is_with(node: SsaNode, op: str, constant: int) -> bool:
        return node.op == op and integers.constant_of(node.args[1]) == constant

    if is_with(part, "and", (1 << bits) - 1):
        return part.args[0]
    if is_with(part, "shrs", 32 - bits) and is_with(part.args[0], "shl", 32 - bits):
        return part.args[0].args[0]
    return part


def _as_halves(b: SsaBuilder, number: Number, kind: str) -> LaneValue:
    """The chip narrows only halves. Anything else is first rounded to FP8's precision, so that it is rounded once."""
    source = type_of(number)
    if isinstance(number, LaneValue) and source.kind == F16:
        return number
    form = FLOAT8_FORMATS[kind]
    x = cast(b, number, Type(F32, source.lanes))
    masks = (b.constant(_FLOAT32_EXPONENT_MASK * (1 << 32 | 1), "a", part.width) for part in x.parts)
    power = LaneValue(x.type, tuple(logic(b, "and", part, mask) for part, mask in zip(x.parts, masks, strict=True)))
    power = arithmetic.binary(b, "min", arithmetic.binary(b, "max", power, form.smallest_normal), form.largest)
    # The last place of this number is that of the result, so adding it rounds there.
    shifter = arithmetic.binary(b, "mul", power, 1.5 * 2.0 ** (_FLOAT32_FRACTION_BITS - form.fraction_bits))
    rounded = arithmetic.binary(b, "sub", arithmetic.binary(b, "add", x, shifter), shifter)
    return cast(b, rounded, Type(F16, source.lanes))


def _float8_bits(b: SsaBuilder, halves: LaneValue, kind: str) -> SsaNode:
    if all(part.op == "f8v4tof16" and part.data == kind for part in halves.parts):  # they are only being copied
        words = [part.args[0] for part in halves.parts]
        return words[0] if len(words) == 1 else pair_of(b, *words)  # type: ignore[arg-type]
    if halves.type.lanes == 8:
        unrounded = from_words(b, halves.type, [_unrounded(word, kind) for word in words_of(b, halves)])
        return b.pure("f16v8tof8", unrounded.parts, "a", 2, kind)
    low, *high = (_two_bytes(b, word, kind) for word in words_of(b, halves))
    return join_halves(b, low, high[0]) if high else low


def _two_bytes(b: SsaBuilder, word: SsaNode, kind: str) -> SsaNode:
    if word.op == "f8v2tof16" and word.data == kind:
        return word.args[0]
    return b.pure("f16v2tof8", (word,), "a", 1, kind)


def _unrounded(word: SsaNode, kind: str) -> SsaNode:
    """Two halves that are about to be narrowed need not have been rounded first."""
    is_rounded = word.op == "f8v2tof16" and word.args[0].op == "f16v2tof8" and word.data == word.args[0].data == kind
    return word.args[0].args[0] if is_rounded else word
