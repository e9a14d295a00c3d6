"""Floating-point arithmetic, comparisons and conversions."""

from collections.abc import Callable
from functools import partial

from ipuflow.sim.causes import Cause
from ipuflow.sim.cpu import MEANINGS, Cpu, means
from ipuflow.sim.numbers import from_halves, from_singles, to_halves, to_singles
from ipuflow.trace.vectors import DOUBLE, FLOAT, HALFWORD, MASK, WORD, Vector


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


def _lanewise(function: Callable[..., Vector], is_half: bool, cpu: Cpu, a: Vector, b: Vector | None = None) -> Vector:
    widen = from_halves if is_half else from_singles
    result = function(*(widen(source) for source in (a, b) if source is not None))
    if result.element == MASK:
        return result.convert("sext", HALFWORD if is_half else WORD)
    return to_halves(cpu, result) if is_half else to_singles(result)


# Not every name that this makes is an instruction: the table of forms decides that.
MEANINGS |= {
    prefix + name: partial(_lanewise, function, prefix.startswith("f16"))
    for prefix in ("f32", "f32v2", "f16v2", "f16v4")
    for name, function in _LANEWISE.items()
}


@means("f16v2sum", "f16v4sum")
def _sum_pairs(a: Vector) -> Vector:
    return to_singles(from_halves(a)[0::2] + from_halves(a)[1::2])


@means("f16v2maxc", "f16v4maxc")
def _maximum_of_pairs(cpu: Cpu, a: Vector) -> Vector:
    largest = _maximum(from_halves(a)[0::2], from_halves(a)[1::2])
    return to_halves(cpu, largest.take([0, largest.lanes - 1]))


def _to_integer(instruction: str, lowest: int, a: Vector) -> Vector:
    value = from_singles(a).convert("fpext", DOUBLE).intrinsic("roundeven")
    value = value.equals(value).where(value, value.like(0))
    clamped = value.intrinsic("maxnum", value.like(lowest)).intrinsic("minnum", value.like(lowest + 2**32 - 1))
    return clamped.convert(instruction, WORD)


MEANINGS |= {
    "f16tof32": lambda a: to_singles(from_halves(a)[0]),
    "f16v2tof32": lambda a: to_singles(from_halves(a)),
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
    return to_singles(result)
