"""Floating-point arithmetic, comparisons and conversions."""

import operator
from collections.abc import Callable
from functools import partial, reduce

from ipuflow.jit.vectors import BYTE, DOUBLE, FLOAT, HALFWORD, MASK, WORD, Vector
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import MEANINGS, Cpu, means
from ipuflow.sim.core.half_functions import TABULATED, look_up
from ipuflow.sim.core.numbers import (
    INFINITY,
    from_halves,
    from_quarters,
    from_singles,
    quarter_scale,
    signal_where,
    to_halves,
    to_quarters,
    to_singles,
)
from ipuflow.target.isa.registers import Condition, UpperCsr


def _extreme(largest: bool, a: Vector, b: Vector) -> Vector:
    """A NaN loses to any number, and -0 counts as below +0."""
    tie = a.view(WORD) & b.view(WORD) if largest else a.view(WORD) | b.view(WORD)
    beats = (a > b if largest else a < b) | b.differs(b)
    return a.equals(b).where(tie.view(FLOAT), beats.where(a, b))


_maximum, _minimum = partial(_extreme, True), partial(_extreme, False)


def _precisely(function: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    return lambda a: function(a.convert("fpext", DOUBLE)).convert("fptrunc", FLOAT)


_LANEWISE: dict[str, Callable[..., Vector]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "absadd": lambda a, b: abs(a) + abs(b),
    "absmax": lambda a, b: _maximum(abs(a), abs(b)),
    "max": _maximum,
    "min": _minimum,
    "clamp": lambda a, b: _minimum(_maximum(a, a.like(b[0])), a.like(b[1])),
    "cmpeq": lambda a, b: a.equals(b),
    "cmpne": lambda a, b: a.differs(b),
    "cmplt": lambda a, b: a < b,
    "cmple": lambda a, b: a <= b,
    "cmpgt": lambda a, b: a > b,
    "cmpge": lambda a, b: a >= b,
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "oox": lambda a: a.like(1) / a,
    "oorx": _precisely(lambda a: a.like(1) / a.intrinsic("sqrt")),
    "exp": _precisely(lambda a: a.intrinsic("exp")),
    "exp2": _precisely(lambda a: a.intrinsic("exp2")),
    "ln": _precisely(lambda a: a.intrinsic("log")),
    "log2": _precisely(lambda a: a.intrinsic("log2")),
    "tanh": _precisely(lambda a: a.intrinsic("tanh")),
    "sigm": _precisely(lambda a: a.like(1) / ((a * -1).intrinsic("exp") + 1)),
}


def _is_zero(a: Vector) -> Vector:
    return a.equals(0)


# The results that are rounded stochastically when that is on, and the operands that make a division by zero.
_STOCHASTIC = ("add", "sub", "mul", "absadd")
_POLES: dict[str, Callable[..., Vector]] = {"div": lambda a, b: b.equals(0) & (abs(a) > 0) & (abs(a) < INFINITY)}
_POLES |= dict.fromkeys(("oox", "oorx", "ln", "log2"), _is_zero)


def _lanewise(name: str, is_half: bool, cpu: Cpu, a: Vector, b: Vector | None = None) -> Vector:
    sources = [(from_halves if is_half else from_singles)(operand) for operand in (a, b) if operand is not None]
    result = look_up(cpu.tile, name, a) if is_half and name in TABULATED else _LANEWISE[name](*sources)
    if result.element == MASK or name in ("max", "min", "absmax", "clamp"):  # which hide a NaN
        for source in sources:
            signal_where(cpu, source.differs(source), Condition.INVALID)
    if result.element == MASK:
        return result.convert("sext", HALFWORD if is_half else WORD)
    infinite = reduce(operator.or_, (abs(result.like(source)).equals(INFINITY) for source in sources))
    if name in _POLES:
        pole = _POLES[name](*sources)
        signal_where(cpu, pole, Condition.DIVIDE_BY_ZERO)
        infinite |= pole
    return to_halves(cpu, result, name in _STOCHASTIC) if is_half else to_singles(cpu, result, infinite)


# Not every name that this makes is an instruction: the table of forms decides that.
MEANINGS |= {
    prefix + name: partial(_lanewise, name, prefix.startswith("f16"))
    for prefix in ("f32", "f32v2", "f16v2", "f16v4")
    for name in _LANEWISE
}


@means("f16v2sum", "f16v4sum")
def _sum_pairs(cpu: Cpu, a: Vector) -> Vector:
    return to_singles(cpu, from_halves(a)[0::2] + from_halves(a)[1::2])


@means("f16v2maxc", "f16v4maxc")
def _maximum_of_pairs(cpu: Cpu, a: Vector) -> Vector:
    largest = _maximum(from_halves(a)[0::2], from_halves(a)[1::2])
    return to_halves(cpu, largest.take([0, largest.lanes - 1]))


def _widen(cpu: Cpu, values: Vector) -> Vector:
    """For a result that is exact, and so cannot have overflowed."""
    return to_singles(cpu, values, values.equals(values))


def _to_integer(instruction: str, lowest: int, cpu: Cpu, a: Vector) -> Vector:
    value = from_singles(a).convert("fpext", DOUBLE).intrinsic("roundeven")
    signal_where(cpu, ~((value >= lowest) & (value < lowest + 2**32)), Condition.INVALID)
    value = value.equals(value).where(value, value.like(0))
    clamped = value.intrinsic("maxnum", value.like(lowest)).intrinsic("minnum", value.like(lowest + 2**32 - 1))
    return clamped.convert(instruction, WORD)


MEANINGS |= {
    "f16tof32": lambda cpu, a: _widen(cpu, from_halves(a)[0]),
    "f16v2tof32": lambda cpu, a: _widen(cpu, from_halves(a)),
    "f32tof16": lambda cpu, a: to_halves(cpu, from_singles(a).take([0, 0])),
    "f32v2tof16": lambda cpu, a: to_halves(cpu, from_singles(a)),
    "f32v4tof16": lambda cpu, a: to_halves(cpu, from_singles(a)),
    "f32fromi32": lambda a: a.convert("sitofp", FLOAT),
    "f32fromui32": lambda a: a.convert("uitofp", FLOAT),
    "f32toi32": partial(_to_integer, "fptosi", -(2**31)),
    "f32toui32": partial(_to_integer, "fptoui", 0),
}


@means("f32int")
def _round_to_integral(cpu: Cpu, a: Vector, mode: int) -> Vector:
    cpu.require(mode <= 4, Cause.BAD_OPERAND, mode)
    result = value = from_singles(a)
    for number, rounding in enumerate(("roundeven", "ceil", "floor", "trunc", "round")):
        result = Vector.of_truth(mode == number, 1).where(value.intrinsic(rounding), result)
    return _widen(cpu, result)


def _registers_are_f143(cpu: Cpu) -> int:
    return cpu.context.upper[UpperCsr.FP_NFMT] & 2


@means("f8v2tof16", "f8v4tof16")
def _from_fp8(cpu: Cpu, a: Vector) -> Vector:
    values = from_quarters(a, _registers_are_f143(cpu)) * quarter_scale(cpu)
    return to_halves(cpu, values[:2] if cpu.form.mnemonic == "f8v2tof16" else values)


@means("f16v2tof8", "f16v8tof8")
def _to_fp8(cpu: Cpu, a: Vector) -> Vector:
    narrowed = to_quarters(cpu, from_halves(a) * quarter_scale(cpu), _registers_are_f143(cpu))
    return narrowed.join(narrowed.like(0)) if narrowed.lanes == 2 else narrowed


@means("f32class", "f32v2class", "f16v2class", "f16v4class")
def _classify(cpu: Cpu, a: Vector) -> int:
    """Only the codes of the NaNs and of negative zero are known. All other numbers are given 3."""
    is_half = cpu.form.mnemonic.startswith("f16")
    bits = a.view(HALFWORD if is_half else WORD)
    sign, infinity, quiet = (0x8000, 0x7C00, 0x7E00) if is_half else (0x80000000, 0x7F800000, 0x7FC00000)
    magnitude = bits & sign - 1
    codes = (magnitude >= quiet).where(2, (magnitude > infinity).where(1, bits.equals(sign).where(5, bits.like(3))))
    packed: int = codes.convert("trunc", BYTE).as_integer()
    return packed
