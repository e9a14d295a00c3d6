"""From the tensors and numbers that an operator is given to operands of one dtype."""

import numbers
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ipuflow.ir.builder import Builder, V, Value
from ipuflow.ir.errors import GraphError, described, graph_error
from ipuflow.ir.primitive import NoOptions, Primitive
from ipuflow.ir.primitives.creation import CONSTANT, Constant
from ipuflow.ir.primitives.elementwise import CAST, Cast
from ipuflow.ir.types import Shape, promoted
from ipuflow.ops.arguments import is_number
from ipuflow.target.dtypes import FLOATS, saturate


def emit(primitive: Primitive, inputs: Sequence[V], options: Any = None) -> V:
    """Add a node to the graph of its inputs."""
    return inputs[0].builder.emit(primitive, inputs, options or NoOptions())


def checked_tensor(what: str, value: V) -> V:
    """An operand of any dtype, as it is."""
    if not isinstance(value, Value):
        raise not_a_tensor(what, value)
    value.builder.require_readable(what, value)
    return value


def not_a_tensor(what: str, value: object) -> GraphError:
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
    rounded = saturate(np.asarray(value, dtype=np.float64), dtype).item()
    return builder.emit(CONSTANT, (), Constant(rounded, shape, dtype))


def converted(x: V, dtype: str) -> V:
    return x if x.dtype == dtype else emit(CAST, [x], Cast(dtype))


def common_dtype(*values: object) -> str:
    """That of tensors and numbers together. A number takes the tensors' dtype, unless only it is a float."""
    dtypes = [value.dtype.name for value in values if isinstance(value, Value)]
    scalars = [value for value in values if not isinstance(value, Value | bool | np.bool_)]
    if scalars and not set(dtypes) & set(FLOATS):
        dtypes.append("int32" if all(isinstance(scalar, numbers.Integral) for scalar in scalars) else "float32")
    return promoted(*dtypes)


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
    candidates = [found, "int32", "float32"] if found == "bool" else [found, "float32"]
    dtype = next((candidate for candidate in candidates if candidate in dtypes), None)
    if dtype is None:
        raise graph_error(f"{op} takes {' or '.join(dtypes)}, not {found}; convert it with .astype")
    return [converted(x, dtype) if isinstance(x, Value) else constant(builder, x, dtype) for x in values]
