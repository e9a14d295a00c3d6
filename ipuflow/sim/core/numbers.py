"""How the chip reads and rounds floating-point values. All arithmetic in between is done in FP32."""

from ipuflow.jit import native
from ipuflow.jit.integers import choose
from ipuflow.jit.vectors import BYTE, FLOAT, HALFWORD, WORD, Vector
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import Cpu
from ipuflow.sim.core.generator import draw
from ipuflow.sim.core.state import Context
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, STOCHASTIC, Condition, UpperCsr

INFINITY = float("inf")
_HALF_OVERFLOW = 65520.0  # the least magnitude that rounds above the largest half
_F152, _F143, _HALF = range(3)  # formats, the first two as FP_NFMT numbers them


def signal_where(cpu: Cpu, mask: Vector, condition: Condition) -> None:
    for _ in cpu.unusually(mask):
        signal(cpu, condition)


def signal(cpu: Cpu, conditions: int) -> None:
    upper = cpu.context.upper
    for _ in cpu.unusually(conditions):
        upper[UpperCsr.FP_STS] |= conditions
        cpu.require(conditions & upper[UpperCsr.FP_CTL] == 0, Cause.FLOATING_POINT, conditions)


class _Flushed(Vector):
    """Words that hold no subnormal. Translated code passes them on as they are, from a result to an operand."""


def from_singles(words: Vector) -> Vector:
    """Subnormals count as zero, and keep their sign."""
    if isinstance(words, _Flushed):
        return words.view(FLOAT)
    return (words & 0x7F800000).equals(0).where(words & 0x80000000, words).view(FLOAT)


def may_overflow(values: Vector, is_half: bool) -> Vector:
    """A mask of those that are NaN, or too large to be rounded to a finite half or single."""
    return ~(abs(values) < (_HALF_OVERFLOW if is_half else INFINITY))


def is_stochastic(cpu: Cpu) -> int:
    return cpu.context.upper[UpperCsr.FP_CTL] & STOCHASTIC


def to_singles(cpu: Cpu, values: Vector, expected_infinite: Vector | None = None) -> Vector:
    """An infinity is an overflow, except in the lanes where one is expected."""

    def unusual_bits() -> int:
        is_nan = values.differs(values)
        overflowed = abs(values).equals(INFINITY)
        if expected_infinite is not None:
            overflowed &= ~expected_infinite
        signal(cpu, is_nan.any() * Condition.INVALID | overflowed.any() * Condition.OVERFLOW)
        bits: int = is_nan.where(0x7FC00000, flushed).as_integer()
        return bits

    flushed = from_singles(values.view(WORD)).view(WORD)
    return _Flushed(cpu.unless(may_overflow(values, is_half=False), flushed, unusual_bits).name, WORD, values.lanes)


def from_halves(words: Vector) -> Vector:
    return words.view(HALFWORD).half_to_float()


def to_halves(cpu: Cpu, values: Vector, may_be_stochastic: bool = True) -> Vector:
    """The host rounds what is ordinary, and all else goes lane by lane."""
    rounded = values.float_to_half()
    stochastic = is_stochastic(cpu) if may_be_stochastic else 0
    limit = Vector.of_truth(stochastic, 1).where(0, Vector.constant(FLOAT, [_HALF_OVERFLOW]))
    return cpu.unless(~(abs(values) < limit), rounded, lambda: _narrow_lanes(cpu, values, _HALF, stochastic))


def _quarter_format(is_f143: int) -> tuple[Vector, Vector]:
    """How many more bits of fraction FP32 has, and the FP32 bits of the smallest normal number."""
    return Vector.of_bits(choose(is_f143, 20, 21)), Vector.of_bits(choose(is_f143, 127 - 7, 127 - 15) << 23)


def from_quarters(data: Vector, is_f143: int) -> Vector:
    """Widen FP8 bytes, without their scale. No FP32 subnormal is made, since some hosts are slow with those."""
    extra_bits, least_normal = _quarter_format(is_f143)
    bits = data.view(BYTE).convert("zext", WORD)
    shifted = (bits & 0x7F) << extra_bits
    subnormal = (shifted + least_normal).view(FLOAT) - least_normal.view(FLOAT)
    magnitude = (shifted < 1 << 23).where(subnormal.view(WORD), shifted + (least_normal - (1 << 23)))
    return bits.equals(0x80).where(0x7FC00000, magnitude | (bits & 0x80) << 24).view(FLOAT)


def to_quarters(cpu: Cpu, values: Vector, is_f143: int) -> Vector:
    """The host rounds what is ordinary, by adding a number whose last bit is worth one step of the result."""
    extra_bits, least_normal = _quarter_format(is_f143)
    exponent = values.view(WORD) & 0x7F800000
    exponent = (exponent < least_normal).where(least_normal, exponent)
    addend = exponent + (extra_bits << 23)
    steps = (abs(values) + addend.view(FLOAT)).view(WORD) - addend
    codes = steps + (exponent - least_normal >> extra_bits)
    signed = codes.equals(0).where(0, codes | values.view(WORD) >> 24 & 0x80)  # there is no negative zero

    stochastic = is_stochastic(cpu)
    is_unusual = (codes > 0x7F) | exponent.equals(0x7F800000) | Vector.of_truth(stochastic, values.lanes)
    kind = choose(is_f143, _F143, _F152)
    return cpu.unless(is_unusual, signed.convert("trunc", BYTE), lambda: _narrow_lanes(cpu, values, kind, stochastic))


def quarter_scale(cpu: Cpu) -> Vector:
    """Two to the power of FP_SCL, a signed 6-bit number."""
    exponent = (cpu.context.upper[UpperCsr.FP_SCL] & 63 ^ 32) - 32
    return Vector.of_bits(exponent + 127 << 23).view(FLOAT)


def _narrow_lanes(cpu: Cpu, values: Vector, kind: int, stochastic: int) -> int:
    context = cpu.context
    values.store(context.lanes, 0)
    packed = _narrow(context, values.lanes, kind, stochastic)
    signal(cpu, context.conditions)
    return packed


@native
def _narrow(context: Context, count: int, kind: int, stochastic: int) -> int:
    """Round and pack `context.lanes`. Overflow never gives infinity: it saturates, or gives NaN if FP_CTL says so."""
    width = 16
    fraction = 10
    bias = 15
    largest = 0x7BFF
    nan = 0x7E00
    if kind != _HALF:
        width = 8
        fraction = 2 + kind
        bias = 16 - 8 * kind
        largest = 0x7F
        nan = 0x80
    packed = context.conditions = 0
    for lane in range(count):
        magnitude = context.lanes[lane] & 0x7FFFFFFF
        sign = context.lanes[lane] >> 31 << width - 1
        rounded = _round(magnitude, fraction, bias, draw(context) >> 1 & (1 << 62) - 1 if stochastic else -1)
        overflows = rounded > largest and magnitude <= 0x7F800000
        context.conditions |= overflows * Condition.OVERFLOW
        if magnitude > 0x7F800000 or (overflows and context.upper[UpperCsr.FP_CTL] & NAN_ON_OVERFLOW):
            context.conditions |= Condition.INVALID
            rounded = nan
        elif rounded or kind == _HALF:  # FP8 has no negative zero
            rounded = min(rounded, largest) | sign
        packed |= rounded << width * lane
    return packed


@native
def _round(magnitude: int, fraction: int, bias: int, random: int) -> int:
    """From the bits of an FP32 magnitude to those of a narrower one. With a negative `random`, to nearest even."""
    excess = (magnitude >> 23) - (128 - bias)  # of the exponent over that of the smallest normal number
    dropped = 23 - fraction + max(0, -excess)
    if dropped > 60:
        return 0
    significand = magnitude & 0x7FFFFF | 1 << 23
    mask = (1 << dropped) - 1
    kept = significand >> dropped
    rest = significand & mask
    goes_up = rest + (kept & 1) > 1 << dropped - 1 if random < 0 else random & mask < rest
    return (max(0, excess) << fraction) + kept + goes_up
