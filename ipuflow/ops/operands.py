"""From the tensors and numbers that an operator is given to operands of one dtype."""

import numbers
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ipuflow.base.arrays import overflows
from ipuflow.ir.builder import Builder, V, Value
from ipuflow.ir.errors import GraphError, described, graph_error
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives.creation import CONSTANT, Constant
from ipuflow.ir.primitives.elementwise import CAST, Cast
from ipuflow.ir.primitives.integers import EXACT
from ipuflow.ir.types import Shape, promoted
from ipuflow.ops.arguments import is_number
from ipuflow.ops.operator import UNSIZED, Unsized
from ipuflow.target.dtypes import FLOAT8_FORMATS, FLOAT8S, FLOATS, INTEGERS, NARROW_INTEGERS, numpy_dtype, widened_dtype

_INTEGERS_ARE_EXACT = ContextVar("integers are exact", default=False)


def emit(primitive: Primitive, inputs: Sequence[V], options: Any = None) -> V:
    """Add a node to the graph of its inputs."""
    result = inputs[0].builder.emit(primitive, inputs, options or primitive.options())
    return exact(result) if _INTEGERS_ARE_EXACT.get() else result


def exact(result: V) -> V:
    """The same tensor, and an error at run time if it is an int32 that has wrapped."""
    if result.node.dtype != "int32" or not result.node.has(Trait.WRAPS):
        return result
    return result.builder.emit(EXACT, [result])


@contextmanager
def exact_integers(are_exact: bool = True) -> Iterator[None]:
    """The integer arithmetic that is built in here stands for 64 bits: what does not fit in 32 is an error."""
    token = _INTEGERS_ARE_EXACT.set(are_exact)
    try:
        yield
    finally:
        _INTEGERS_ARE_EXACT.reset(token)


def checked_tensor(what: str, value: V) -> V:
    """An operand of any dtype, as it is."""
    if not isinstance(value, Value):
        raise not_a_tensor(what, value)
    value.builder.require_readable(what, value)
    return value


def not_a_tensor(what: str, value: object) -> GraphError:
    if isinstance(value, Unsized):
        return graph_error(UNSIZED)
    fix = ""
    if is_number(value):
        fix = f"; make one with ipu.ops.full(g, (), {value})"
    elif isinstance(value, list | tuple) and value and isinstance(value[0], Value):
        fix = "; give one of them, or join them with ipu.ops.stack"
    elif isinstance(value, np.ndarray | list):
        fix = "; give an array to the graph with g.parameter or g.input"
    return graph_error(f"{what} needs a tensor here, not {described(value)}{fix}")


def constant(builder: Builder[V], value: Any, dtype: str, shape: Shape = ()) -> V:
    if not is_number(value):
        raise graph_error(f"a number is needed here, not {described(value)}")
    if isinstance(value, int) and value.bit_length() > 128:
        raise graph_error(f"a number of {value.bit_length():,} bits is beyond float32; use a smaller one, or math.inf")
    if dtype == "int32" and not -(2**31) <= value < 2**31:
        raise graph_error(f"{value} is beyond int32; convert the tensor first, with .astype(np.float32)")
    if dtype in NARROW_INTEGERS and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise graph_error(f"{value} is beyond {dtype}; convert the tensor first, as with .astype(np.int32)")
    if dtype in FLOAT8S and abs(value) > FLOAT8_FORMATS[dtype].largest:
        raise graph_error(f"{value:g} is beyond {dtype}; convert the tensor first, as with .astype(np.float16)")
    if dtype == "float16" and overflows(value, dtype):  # the cast overflows at run time, but only if it is used
        return converted(constant(builder, value, "float32", shape), dtype)
    if dtype == "float32" and overflows(value, dtype):
        raise graph_error(f"{value:g} is beyond float32; use a smaller number, or math.inf")
    rounded = np.asarray(value, dtype=np.float64).astype(numpy_dtype(dtype)).item()
    return builder.emit(CONSTANT, (), Constant(rounded, shape, dtype))


def converted(x: V, dtype: str) -> V:
    return x if x.dtype == dtype else emit(CAST, [x], Cast(dtype))


def widened(op: str, x: V) -> V:
    """An operand as float32, for an operator that takes several steps and is to round only once."""
    return converted(checked_tensor(op, x), "float32")


def common_dtype(*values: object) -> str:
    """That of tensors and numbers together. A number takes the tensors' dtype, unless only it is a float."""
    dtypes = [value.dtype.name for value in values if isinstance(value, Value)]
    scalars = [value for value in values if not isinstance(value, Value | bool | np.bool_)]
    if scalars and set(dtypes).isdisjoint((*FLOATS, *FLOAT8S)):
        if not all(isinstance(scalar, numbers.Integral) for scalar in scalars):
            dtypes.append("float32")
        elif set(dtypes).isdisjoint(INTEGERS):
            dtypes.append("int32")
    return promoted(*dtypes)


def widening_for_numbers(apply: Callable[..., V], *values: V | float) -> V:
    """`apply(*values)`. If float16 would spoil a number among them, that is done in float32 and rounded once."""
    is_spoilt = any(is_number(value) and _is_spoilt_by_half(value) for value in values)
    if not is_spoilt or widened_dtype(common_dtype(*values)) != "float16":
        return apply(*values)
    result = apply(*(converted(value, "float32") if isinstance(value, Value) else value for value in values))
    return converted(result, "float16") if result.dtype == np.float32 else result


def _is_spoilt_by_half(number: Any) -> bool:
    """Whether it is too large, or so small that it would lose digits."""
    is_tiny = abs(number) < np.finfo(np.float16).smallest_normal.item()
    return np.float16(number).item() != number if is_tiny else overflows(number, "float16")


def operands(op: str, *values: V | float, scalars: bool = False, dtypes: Collection[str] = FLOATS) -> list[V]:
    """Tensors of one dtype. If that would not be among `dtypes`, it is widened to one that is.

    With `scalars`, all but one of the values may be numbers.
    """
    builder: Builder[V] | None = next((value.builder for value in values if isinstance(value, Value)), None)
    if builder is None:
        raise not_a_tensor(op, values[0])
    for value in values:
        if isinstance(value, Value):
            builder.require_readable(op, value)
        elif not (scalars and is_number(value)):
            raise not_a_tensor(op, value)

    found = common_dtype(*values)
    candidates = [found, "int32", "float32"] if found == "bool" else [found, widened_dtype(found), "float32"]
    dtype = next((candidate for candidate in candidates if candidate in dtypes), None)
    if dtype is None:
        raise graph_error(f"{op} takes {' or '.join(dtypes)}, not {found}; convert it with .astype")
    return [converted(x, dtype) if isinstance(x, Value) else constant(builder, x, dtype) for x in values]
