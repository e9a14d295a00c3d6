"""The functions that the compiler provides itself. The rest of the language is in library.txt."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from ipuflow.base.text import counted
from ipuflow.formats.watch_tables import local_subject
from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import arithmetic, narrow, operators, values
from ipuflow.kernels.front.context import Combination, TraceContext, known, number, whole_constant
from ipuflow.kernels.front.inline import assemble_inline
from ipuflow.kernels.front.memory import ArrayValue
from ipuflow.kernels.front.printing import trace_print
from ipuflow.kernels.front.values import LaneValue, Number, cast, scalar, type_of, typed
from ipuflow.kernels.front.variables import describe
from ipuflow.kernels.ir import SsaNode, trailing_zeros
from ipuflow.kernels.types import F16, F32, FLOATS, I32, NARROW, TRUTHS, TYPES, U32, Type
from ipuflow.target.isa.registers import VERTEX_BASE, WORKER_BASE

MOST_LOCAL_BYTES = 256
MOST_UNROLLED = 1024


@dataclass(frozen=True)
class Builtin:
    name: str
    function: Callable[..., object]


@dataclass(frozen=True)
class Range:
    start: SsaNode
    stop: SsaNode
    step: int
    is_parallel: bool = False
    is_promised: bool = False  # that its passes are independent


def construct(c: TraceContext, type: Type, *arguments: object) -> LaneValue:
    """A type that is called."""
    if type.widened.kind in FLOATS and len(arguments) == 1 and arguments[0] in ("inf", "+inf", "-inf", "nan"):
        arguments = (float(str(arguments[0])),)
    numbers = [number(argument) for argument in arguments]
    if type.lanes > 1:
        c.note_obstacle()
    name = repr(type)
    if type.kind in NARROW:
        numbers = [narrow.converted(c.b, number, type.kind) for number in numbers]
        type = type.widened
    if len(numbers) == 1:
        return cast(c.b, numbers[0], type if type.lanes > 1 else Type(type.kind, type_of(numbers[0]).lanes))
    if (lanes := sum(type_of(number).lanes for number in numbers)) != type.lanes:
        raise MistakeError(f"{name} has {counted(type.lanes, 'lane')}, and was given {lanes}")
    # Lanes are narrowed more cheaply once they are together.
    kind = F32 if all(isinstance(number, LaneValue) and number.type.kind == F32 for number in numbers) else type.kind
    return cast(
        c.b, values.joined(c.b, [cast(c.b, number, Type(kind, type_of(number).lanes)) for number in numbers]), type
    )


def _type(thing: object, what: str) -> Type:
    if not isinstance(thing, Type):
        raise MistakeError(f"{what} takes a type, such as lang.float32, not {describe(thing)}")
    return thing


def view(array: ArrayValue, c: TraceContext, type: object) -> ArrayValue:
    return replace(array, element=_type(type, "view"))


def _range(c: TraceContext, first: object, stop: object = None, step: object = 1) -> Range:
    bounds = (0, first) if stop is None else (first, stop)
    if not 0 < abs(stride := whole_constant(step, "the step of a loop")) < 1 << 31:
        raise MistakeError(f"the step of a loop cannot be {stride}")
    start, end = (operators.word(c, bound, "the bound of a loop") for bound in bounds)
    return Range(start, end, stride)


def _parallel(
    c: TraceContext, first: object, stop: object = None, step: object = 1, *, independent: object = False
) -> Range:
    if not isinstance(independent, bool):
        raise MistakeError("`independent` must be True or False")
    return replace(_range(c, first, stop, step), is_parallel=True, is_promised=independent)


def _unrolled(c: TraceContext, first: object, stop: object = None, step: object = 1) -> tuple[int, ...]:
    span = _range(c, first, stop, step)
    start, end = (whole_constant(scalar(bound), "the bound of an unrolled loop") for bound in (span.start, span.stop))
    if len(passes := range(start, end, span.step)) > MOST_UNROLLED:
        raise MistakeError(f"at most {MOST_UNROLLED:,} passes can be unrolled, not {len(passes):,}")
    return tuple(passes)


def across_lanes(c: TraceContext, op: str, vector: LaneValue) -> LaneValue:
    """Combine the halves of a vector until one lane is left."""
    while (lanes := vector.type.lanes) > 1:
        if vector.type.kind == F16 and op == "add":
            name = values.prefix(F16, vector.parts[0]) + "sum"
            part = vector.parts[0]
            vector = LaneValue(Type(F32, lanes // 2), (c.b.pure(name, (part,), "a", part.width),))
        else:
            low, high = (values.some_lanes(c.b, vector, first, lanes // 2) for first in (0, lanes // 2))
            vector = arithmetic.binary(c.b, op, low, high)
    return vector


def _fold_lanes(op: str, c: TraceContext, thing: object) -> Number:
    if isinstance(thing, tuple) and thing and op in ("add", "min", "max"):
        return reduce(partial(_pair, c, op), map(number, thing))
    c.note_obstacle()
    vector = typed(c.b, number(thing))
    if op in ("and", "or"):
        return across_lanes(c, op, arithmetic.truth(c.b, vector))
    if op == "add" and vector.type.kind in (F16, *TRUTHS) and (vector.type.lanes == 1 or vector.type.kind != F16):
        vector = values.convert(c.b, vector, F32 if vector.type.kind == F16 else I32)
    return across_lanes(c, op, vector)


def _pair(c: TraceContext, op: str, x: Number, y: Number) -> Number:
    if isinstance(x, LaneValue) or isinstance(y, LaneValue):
        return arithmetic.binary(c.b, op, x, y)
    return x + y if op == "add" else min(x, y) if op == "min" else max(x, y)


def _extreme(op: str, c: TraceContext, first: object, *rest: object) -> Number:
    return _fold_lanes(op, c, (first, *rest) if rest else first)


def _absolute(c: TraceContext, x: object) -> Number:
    return arithmetic.absolute(c.b, value) if isinstance(value := number(x), LaneValue) else abs(value)


def _truth(c: TraceContext, x: object) -> Number:
    return arithmetic.truth(c.b, value) if isinstance(value := number(x), LaneValue) else bool(value)


def _where(c: TraceContext, test: object, x: object, y: object) -> Number:
    if isinstance(condition := number(test), LaneValue) and known(condition) is None:
        return arithmetic.where(c.b, condition, number(x), number(y))
    return cast(c.b, number(x if known(condition) else y), values.common_type(number(x), number(y)))


def _bitcast(c: TraceContext, x: object, type: object) -> LaneValue:
    value = typed(c.b, number(x))
    wanted = _type(type, "bitcast")
    if wanted.lanes > 1 or wanted.lane_size != value.type.lane_size:
        c.note_obstacle()
    return values.bitcast(c.b, value, wanted)


def _length(c: TraceContext, thing: object) -> int:
    if isinstance(thing, LaneValue) and thing.type.lanes > 1:
        return thing.type.lanes
    if not isinstance(thing, tuple):
        raise MistakeError(f"{describe(thing)} has no length in a kernel; pass the length as an int32")
    return len(thing)


def _multiple_of(c: TraceContext, x: object, factor: object) -> object:
    if (size := whole_constant(factor, "the factor")) < 1:
        raise MistakeError("the factor must be positive")
    node = operators.word(c, x, "the first argument of multiple_of")
    if node.op == "constant" and node.low % size:
        raise MistakeError(f"{node.low} is not a multiple of {size}")
    return scalar(
        integers.assume(c.b, node, zeros=trailing_zeros(size)), U32 if type_of(number(x)).kind == U32 else I32
    )


def _worker(c: TraceContext) -> LaneValue:
    c.need_workers()
    c.names_workers |= not c.in_library
    return scalar(c.worker)


def _barrier(c: TraceContext) -> None:
    c.need_workers()
    if c.is_sharing:
        raise MistakeError("the workers cannot wait for each other inside a parallel loop; do this after the loop")
    c.obstacles += 1
    c.barrier(is_needed=True)
    c.note_fence(is_barrier=True)


def _raise_error(c: TraceContext, code: object, value: object = 0, limit: object = 0) -> None:
    """For generated kernels. It ends the call; ipuflow/formats/error_codes.py says what the words mean."""
    c.obstacles += 1
    words = [operators.word(c, argument, "an argument of _raise_error") for argument in (code, value, limit)]
    c.b.effect("raise", words, data=c.b.reserve_caller())


def _private_array(c: TraceContext, name: str, type: Type, register: int, offset: int) -> ArrayValue:
    array = c.memory.new_array(name, type, integers.add_constant(c.b, c.b.fixed(register), offset))
    c.memory.private |= array.arrays
    return array


def _local(c: TraceContext, type: object, length: object) -> ArrayValue:
    element = _type(type, "local")
    count = whole_constant(length, "the length of a local array")
    offset = c.b.local_size
    c.b.local_size += -(-element.size * count // 8) * 8
    if count < 1 or c.b.local_size > MOST_LOCAL_BYTES:
        raise MistakeError(
            f"local arrays hold from 1 to {MOST_LOCAL_BYTES} bytes in all; pass a larger one as an argument"
        )
    c.obstacles += 1
    c.varying.add(c.b.fixed(WORKER_BASE))
    array = _private_array(c, "a local array", element, WORKER_BASE, offset)
    c.memory.locals |= array.arrays
    c.b.local_arrays[array.arrays] = local_subject(offset, element.size * count, element.size)
    return array


def _common(c: TraceContext, like: LaneValue, length: int) -> ArrayValue:
    """An array that all the workers see, of whole words."""
    element = Type(F32) if like.type == Type(F16) else like.type
    return _private_array(c, "the workers' values", element, VERTEX_BASE, c.b.reserve(element.size * length))


def _table(c: TraceContext, words: tuple[int | None, ...]) -> ArrayValue:
    """Words that the supervisor puts in the frame. None stands for the number of the physical tile."""
    array = _private_array(c, "a table", TYPES[U32], VERTEX_BASE, c.b.table(words))
    c.memory.read_only |= array.arrays
    return array


def _random(c: TraceContext, name: str, type: object = TYPES[F32]) -> object:
    if (wanted := _type(type, name)).kind not in FLOATS:
        raise MistakeError(f"{name} gives floats, not {wanted}; random_bits gives an integer")
    return c.library("_" + name, wanted)


def _on_floats(name: str, c: TraceContext, x: object) -> object:
    if not isinstance(value := number(x), LaneValue) and hasattr(math, name):
        try:
            return (bool if name == "isnan" else float)(getattr(math, name)(value))
        except (ValueError, OverflowError):
            pass
    if name in ("floor", "ceil", "trunc", "rint") and type_of(value).kind not in FLOATS:
        return value
    return c.library(name, arithmetic.as_float(c.b, value))


def _on_two(name: str, c: TraceContext, x: object, y: object) -> object:
    pair = arithmetic.unify_exactly(c.b, number(x), number(y))
    return c.library(name, *(arithmetic.as_float(c.b, operand) if name == "copysign" else operand for operand in pair))


def _power_as_floats(c: TraceContext, x: object, y: object) -> object:
    base = number(x)
    exponent = number(y)
    is_float = any(type_of(operand).kind in FLOATS for operand in (base, exponent))
    return operators.power(c, base if is_float else arithmetic.as_float(c.b, base), exponent)


def _over_workers(op: str, c: TraceContext, x: object) -> object:
    value = typed(c.b, number(x))
    value = values.convert(c.b, value, I32) if value.type.kind in TRUTHS else value
    c.combinations.append(Combination(op, value, c.memory.line))
    combined = c.library("_over_workers", value, Builtin(op, lambda c, x, y: arithmetic.binary(c.b, op, x, y)))
    c.combined.update(typed(c.b, number(combined)).parts)
    return combined


_FLOAT_FUNCTIONS = (
    *("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh", "sigmoid", "erf", "erfc", "sin", "cos"),
    *("floor", "ceil", "trunc", "rint", "isnan"),
)

# These have no effect and cannot fault, so they may be computed on a path that would not have reached them.
_HARMLESS: dict[str, Callable[..., object]] = {
    "abs": _absolute,
    "bitcast": _bitcast,
    "bool": _truth,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "where": _where,
    **{name: partial(_on_floats, name) for name in _FLOAT_FUNCTIONS},
    **{name: partial(_on_two, name) for name in ("copysign", "maximum", "minimum")},
}
_OTHERS: dict[str, Callable[..., object]] = {
    "_math_pow": _power_as_floats,
    "_raise_error": _raise_error,
    "all": partial(_fold_lanes, "and"),
    "all_max": partial(_over_workers, "max"),
    "all_min": partial(_over_workers, "min"),
    "all_sum": partial(_over_workers, "add"),
    "any": partial(_fold_lanes, "or"),
    "asm": assemble_inline,
    "barrier": _barrier,
    "breakpoint": lambda c: None,  # it stops only a kernel that runs as Python
    "divmod": lambda c, x, y: tuple(operators.divide_whole(c, number(x), number(y), bool(n)) for n in range(2)),
    "len": _length,
    "local": _local,
    "multiple_of": _multiple_of,
    "normal": lambda c, type=TYPES[F32]: _random(c, "normal", type),
    "parallel": _parallel,
    "pow": lambda c, x, y: operators.power(c, number(x), number(y)),
    "print": trace_print,
    "random_bits": lambda c: c.library("_random_bits"),
    "range": _range,
    "seed": lambda c, value, stream=None: c.library("_seed", value, stream),
    "sum": partial(_fold_lanes, "add"),
    "uniform": lambda c, type=TYPES[F32]: _random(c, "uniform", type),
    "unrolled": _unrolled,
    "worker": _worker,
}
_FOR_THE_LIBRARY: dict[str, Callable[..., object]] = {
    "_checks_overflow": lambda c: c.choices.checks_overflow,
    "_common": _common,
    "_each": lambda c, mnemonic, x, mode=None: arithmetic.each_word(c.b, mnemonic, x, mode),
    "_is_float": lambda c, x: type_of(x).kind in FLOATS,
    "_is_half": lambda c, x: type_of(x).kind == F16,
    "_is_in_loop": lambda c: bool(c.b.block.loops),
    "_nan_where": lambda c, mask, x: arithmetic.nan_where(c.b, mask, x),
    "_table": _table,
    "_type": lambda c, x: type_of(x),
    "_worker": lambda c: scalar(c.worker),
}

HARMLESS = frozenset(_HARMLESS)
BUILTINS = {name: Builtin(name, function) for name, function in (_HARMLESS | _OTHERS).items()}
PRIMITIVES = {name: Builtin(name, function) for name, function in _FOR_THE_LIBRARY.items()}
