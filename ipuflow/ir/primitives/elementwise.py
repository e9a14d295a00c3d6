"""Functions of one element of each operand. Those that take several steps work in FP32, and round once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.accuracy import Accuracy, approximation, coarse, gated, quotient, remainder
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Formula, NoOptions, Primitive, Trait, require
from ipuflow.ir.types import Shape, TensorType, broadcast
from ipuflow.target.dtypes import FLOATS, INTEGERS, NUMBERS

_BITS = (*INTEGERS, "bool")
_ANY = (*NUMBERS, "bool")  # FP8 is widened first
_TRAITS = Trait.ELEMENTWISE | Trait.SHAPELESS


def _common_shape(name: str, *operands: TensorType) -> Shape:
    shape = broadcast(*(operand.shape for operand in operands))
    if shape is None:
        shapes = " and ".join(str(operand.shape) for operand in operands if operand.shape)
        raise graph_error(
            f"{name} cannot broadcast shapes {shapes}; "
            "counting from the last axis, each pair of sizes must be equal or include a 1"
        )
    return shape


def elementwise_primitive(
    name: str,
    arity: int,
    reference: Callable[..., Any],
    code: str | Mapping[str, str],
    summary: str = "",
    *,
    cycles: int = 1,
    dtypes: tuple[str, ...] = FLOATS,
    gives: str | None = None,
    traits: Trait = Trait.NONE,
    accuracy: Accuracy | None = None,
    without_nan: str = "",
    options: type[Any] = NoOptions,
    gradient: str = "",
) -> Primitive:
    """Its operands have one dtype, which is also its result's unless it `gives` another.

    Unless `gradient` says otherwise, its rule is named after it, as `tanh_gradient` is.
    """

    def infer(options: object, *operands: TensorType) -> TensorType:
        dtype = operands[0].dtype
        require(len(operands) == arity, f"{name} takes {arity} operands")
        require(dtype in dtypes, f"{name} does not take {dtype}")
        require(all(operand.dtype == dtype for operand in operands), f"the operands of {name} differ in dtype")
        return TensorType(_common_shape(name, *operands), gives or dtype)

    return Primitive(
        name,
        infer,
        options,
        traits=_TRAITS | traits,
        reference=lambda options, *arrays: reference(*arrays),
        accuracy=accuracy,
        formula=Formula(code, arity, cycles, without_nan),
        dtypes=dtypes,
        summary=summary,
        gradient=gradient or f"{name}_gradient",
    )


def _comparison(name: str, reference: Callable[..., Any], code: str) -> Primitive:
    return elementwise_primitive(name, 2, reference, code, f"{code}.", dtypes=_ANY, gives="bool")


def special_function(name: str) -> Callable[[AnyArray], Any]:
    """A function of scipy.special. SciPy is slow to import, and only the check needs it."""

    def call(x: AnyArray) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return call


_expit = special_function("expit")

NEGATIVE = elementwise_primitive("negative", 1, np.negative, "-a", "-x.", dtypes=NUMBERS, traits=Trait.WRAPS)
ABS = elementwise_primitive("abs", 1, np.abs, "abs(a)", "The magnitude.", dtypes=NUMBERS, traits=Trait.WRAPS)
SQUARE = elementwise_primitive(
    "square", 1, np.square, "a * a", "x times x.", dtypes=NUMBERS, traits=Trait.WIDE_RANGE | Trait.WRAPS
)
RECIPROCAL = elementwise_primitive("reciprocal", 1, np.reciprocal, "1 / a", "1 / x.", cycles=8, traits=Trait.WIDE_RANGE)
SQRT = elementwise_primitive("sqrt", 1, np.sqrt, "sqrt(a)", "The square root.", cycles=12, traits=Trait.WIDE_RANGE)
RSQRT = elementwise_primitive(
    "rsqrt",
    1,
    lambda x: 1 / np.sqrt(x),
    "rsqrt(a)",
    "1 / sqrt(x).",
    cycles=10,
    traits=Trait.WIDE_RANGE,
    accuracy=approximation,
)
EXP = elementwise_primitive(
    "exp", 1, np.exp, "exp(a)", "e to the power x.", cycles=6, traits=Trait.WIDE_RANGE, accuracy=approximation
)
LOG = elementwise_primitive(
    "log", 1, np.log, "log(a)", "The natural logarithm.", cycles=12, traits=Trait.WIDE_RANGE, accuracy=approximation
)
TANH = elementwise_primitive(
    "tanh", 1, np.tanh, "tanh(a)", "The hyperbolic tangent.", cycles=10, traits=Trait.BOUNDED, accuracy=approximation
)
SIGMOID = elementwise_primitive(
    "sigmoid", 1, _expit, "sigmoid(a)", "1 / (1 + exp(-x)).", cycles=10, traits=Trait.BOUNDED, accuracy=approximation
)
ERF = elementwise_primitive(
    "erf",
    1,
    special_function("erf"),
    "erf(a)",
    "The error function.",
    cycles=30,
    traits=Trait.BOUNDED,
    accuracy=approximation,
)
SIN = elementwise_primitive(
    "sin",
    1,
    np.sin,
    "sin(a)",
    "The sine, of radians.",
    cycles=40,
    traits=Trait.BOUNDED | Trait.PERIODIC,
    accuracy=approximation,
)
COS = elementwise_primitive(
    "cos",
    1,
    np.cos,
    "cos(a)",
    "The cosine, of radians.",
    cycles=40,
    traits=Trait.BOUNDED | Trait.PERIODIC,
    accuracy=approximation,
)
FLOOR = elementwise_primitive(
    "floor", 1, np.floor, "floor(a)", "The nearest whole number at or below x.", cycles=4, gradient="zero_gradient"
)
CEIL = elementwise_primitive(
    "ceil", 1, np.ceil, "ceil(a)", "The nearest whole number at or above x.", cycles=4, gradient="zero_gradient"
)
TRUNC = elementwise_primitive(
    "trunc", 1, np.trunc, "trunc(a)", "x without its fraction.", cycles=4, gradient="zero_gradient"
)
RINT = elementwise_primitive(
    "rint",
    1,
    np.rint,
    "rint(a)",
    "The nearest whole number, or the even one of two.",
    cycles=4,
    gradient="zero_gradient",
)
COPYSIGN = elementwise_primitive(
    "copysign", 2, np.copysign, "copysign(a, b)", "The magnitude of a, with the sign of b.", cycles=4
)
INVERT = elementwise_primitive("invert", 1, np.invert, "~a", "~x: each bit flipped, or a bool negated.", dtypes=_BITS)

ADD = elementwise_primitive("add", 2, np.add, "a + b", "a + b.", dtypes=_ANY, traits=Trait.WRAPS)
SUBTRACT = elementwise_primitive("subtract", 2, np.subtract, "a - b", "a - b.", dtypes=NUMBERS, traits=Trait.WRAPS)
MULTIPLY = elementwise_primitive("multiply", 2, np.multiply, "a * b", "a * b.", dtypes=_ANY, traits=Trait.WRAPS)
DIVIDE = elementwise_primitive(
    "divide", 2, np.divide, "a / b", "a / b. Integers give float32.", cycles=8, traits=Trait.WIDE_RANGE
)
FLOOR_DIVIDE = elementwise_primitive(
    "floor_divide",
    2,
    np.floor_divide,
    "a // b",
    "a // b. An integer over 0 gives 0.",
    cycles=60,
    dtypes=NUMBERS,
    traits=Trait.WIDE_RANGE | Trait.WRAPS,
    accuracy=quotient,
    gradient="zero_gradient",
)
REMAINDER = elementwise_primitive(
    "remainder",
    2,
    np.remainder,
    "a % b",
    "a % b, with the sign of b.",
    cycles=60,
    dtypes=NUMBERS,
    traits=Trait.PERIODIC,
    accuracy=remainder,
)
POWER = elementwise_primitive(
    "power", 2, np.power, "pow(a, b)", cycles=60, traits=Trait.WIDE_RANGE, accuracy=approximation
)


@dataclass(frozen=True)
class Ties:
    share: float = 0.5  # of the gradient, that the first operand gets where the two are equal


MAXIMUM = elementwise_primitive(
    "maximum",
    2,
    np.maximum,
    "maximum(a, b)",
    "The greater, or NaN if either is.",
    dtypes=_ANY,
    without_nan="max(a, b)",
    options=Ties,
)
MINIMUM = elementwise_primitive(
    "minimum",
    2,
    np.minimum,
    "minimum(a, b)",
    "The lesser, or NaN if either is.",
    dtypes=_ANY,
    without_nan="min(a, b)",
    options=Ties,
)

EQUAL = _comparison("equal", np.equal, "a == b")
NOT_EQUAL = _comparison("not_equal", np.not_equal, "a != b")
LESS = _comparison("less", np.less, "a < b")
LESS_EQUAL = _comparison("less_equal", np.less_equal, "a <= b")
GREATER = _comparison("greater", np.greater, "a > b")
GREATER_EQUAL = _comparison("greater_equal", np.greater_equal, "a >= b")
COMPARISONS = (EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL)

BITWISE_AND = elementwise_primitive("bitwise_and", 2, np.bitwise_and, "a & b", "a & b.", dtypes=_BITS)
BITWISE_OR = elementwise_primitive("bitwise_or", 2, np.bitwise_or, "a | b", "a | b.", dtypes=_BITS)
BITWISE_XOR = elementwise_primitive("bitwise_xor", 2, np.bitwise_xor, "a ^ b", "a ^ b.", dtypes=_BITS)
LEFT_SHIFT = elementwise_primitive(
    "left_shift", 2, np.left_shift, "a << b", "a << b.", cycles=8, dtypes=INTEGERS, traits=Trait.WRAPS
)
RIGHT_SHIFT = elementwise_primitive(
    "right_shift", 2, np.right_shift, "a >> b", "a >> b, which keeps the sign.", cycles=8, dtypes=INTEGERS
)

INTEGER_POWER = elementwise_primitive(
    "integer_power",
    2,
    lambda a, b: np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.abs(b)),
    """
    a, b, result = i32v2(a), i32v2(b), i32v2(where((b < 0) & (abs(a) != 1), 0, 1))
    for bit in range(31):
        result, a, b = where((b & 1) != 0, result * a, result), a * a, b >> 1
    result
    """,
    cycles=400,
    dtypes=INTEGERS,
    traits=Trait.WRAPS,
)


def _gated(gate: str) -> dict[str, str]:
    """The code of x * sigmoid(gate). The chip's own sigmoid is quicker, and is exact enough for halves."""
    lanes = ", ".join(f'asm("f32sigm {{0}}, {{1}}", gate[{lane}], returns=float32)' for lane in range(2))
    start = f"x = f32v2(a)\ngate = {gate}\n"
    return {"float16": f"{start}x * f32v2({lanes})", "float32": f"{start}x * sigmoid(gate)"}


# max(x, 0) - |x| P(N(0, 1) > |x|), which keeps small negative results accurate where 1 + erf would cancel.
# x/2 + |x/2| is max(x, 0), and passes a NaN on. Each limit is where the probability has underflowed.
_SINGLE_GELU = """
    half, size = a * 0.5, min(abs(a), 14.0)
    half + abs(half) - size * 0.5 * erfc(size * 0.70710678119)
"""
# The polynomial is a minimax fit of the probability's log2, to a sixth of a unit in the result's last place.
_HALF_GELU = """
    half, size = float32(a) * 0.5, min(abs(float32(a)), 6.0)
    power = size * -0.00033330708 + 0.0059514614
    for coefficient in (-0.048653513, -0.46356043, -1.1494349, -1.0001018):
        power = power * size + coefficient
    half + abs(half) - size * exp2(power)
"""

SILU = elementwise_primitive(
    "silu", 1, lambda x: x * _expit(x), _gated("x"), "x * sigmoid(x).", cycles=12, accuracy=gated
)
GELU = elementwise_primitive(
    "gelu",
    1,
    lambda x: x * special_function("ndtr")(x),
    {"float16": _HALF_GELU, "float32": _SINGLE_GELU},
    cycles=24,
    accuracy=gated,
)
GELU_TANH = elementwise_primitive(
    "gelu_tanh",
    1,
    lambda x: x * _expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x * x * x)),
    _gated("x * (x * x * 0.07135481627 + 1.5957691216)"),
    cycles=16,
    accuracy=gated,
)


def _coarse(exact: Primitive, coefficients: tuple[float, ...]) -> Primitive:
    """x/2 (1 + tanh(p(x/2))) in FP16 throughout. For GELU, p is a minimax fit of odd powers, up to where tanh is 1."""
    code = f"""
        half = a * 0.5
        square = min(half * half, 6.0)
        slope = {coefficients[0]}
        for coefficient in {coefficients[1:]}:
            slope = slope * square + coefficient
        half + half * tanh(half * slope)
    """
    formula = Formula(code, cycles=len(coefficients) + 3)
    return replace(
        exact,
        name=f"coarse_{exact.name}",
        traits=exact.traits | Trait.NARROW,
        accuracy=coarse,
        formula=formula,
        summary="",
    )


COARSE_GELU = _coarse(GELU, (-0.01012420654296875, 0.2939453125, 1.595703125))
COARSE_GELU_TANH = _coarse(GELU_TANH, (0.284912109375, 1.595703125))
COARSE_SILU = _coarse(SILU, (1.0,))


@dataclass(frozen=True)
class Cast:
    dtype: str


# Every formula's result is converted to its node's dtype, and every reference's too, so these have nothing to do.
CAST = Primitive(
    "cast",
    lambda options, x: TensorType(x.shape, options.dtype),
    Cast,
    _TRAITS | Trait.WRAPS,
    reference=lambda options, x: x,
    formula=Formula("a"),
    gradient="identity_gradient",
)


@dataclass(frozen=True)
class BroadcastTo:
    shape: Shape


def _infer_broadcast_to(options: BroadcastTo, x: TensorType) -> TensorType:
    require(
        broadcast(x.shape, options.shape) == options.shape,
        f"broadcast_to cannot make {options.shape} from {x.shape}; only axes of size 1 can be repeated",
    )
    return TensorType(options.shape, x.dtype)


BROADCAST_TO = Primitive(
    "broadcast_to",
    _infer_broadcast_to,
    BroadcastTo,
    _TRAITS | Trait.COPIES,
    reference=lambda options, x: np.broadcast_to(x, options.shape),
    formula=Formula("a"),
    gradient="identity_gradient",
)


def _infer_where(options: NoOptions, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    require(condition.dtype == "bool" and x.dtype == y.dtype, "where needs a bool, and two operands of one dtype")
    return TensorType(_common_shape("where", condition, x, y), x.dtype)


WHERE = Primitive(
    "where",
    _infer_where,
    traits=_TRAITS | Trait.COPIES,
    reference=lambda options, condition, x, y: np.where(condition, x, y),
    formula=Formula("where(a, b, c)", arity=3),
    gradient="where_gradient",
)
