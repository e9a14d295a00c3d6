"""The operators that are just one elementwise primitive. Each whose record has a summary is one, under its name."""

from collections.abc import Callable
from typing import Any, Protocol

from ipuflow.ir.builder import V
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.primitives.elementwise import COMPARISONS
from ipuflow.ops.operands import common_dtype, converted, emit, operands, widening_for_numbers
from ipuflow.ops.operator import operator
from ipuflow.target.dtypes import NARROW_INTEGERS


class Ufunc(Protocol):
    def __call__(self, *operands: V | float) -> V: ...


def _ufunc(primitive: Primitive) -> Ufunc:
    is_comparison = primitive in COMPARISONS

    def unary(x: V) -> V:
        return emit(primitive, operands(primitive.name, x, dtypes=primitive.dtypes))

    def binary(a: V | float, b: V | float) -> V:
        return widening_for_numbers(in_common_dtype, a, b)

    def in_common_dtype(a: V | float, b: V | float) -> V:
        dtypes = primitive.dtypes
        if is_comparison and common_dtype(a, b) in NARROW_INTEGERS:  # a number need not be in the narrow range
            dtypes = ("int32",)
        inputs = operands(primitive.name, a, b, scalars=True, dtypes=dtypes)
        if inputs[0].dtype == bool and "float32" in primitive.dtypes:  # arithmetic is done on 0 and 1
            return converted(emit(primitive, [converted(x, "int32") for x in inputs]), "bool")
        return emit(primitive, inputs)

    assert primitive.formula is not None
    function: Callable[..., Any] = unary if primitive.formula.arity == 1 else binary
    function.__name__ = primitive.name
    function.__doc__ = primitive.summary
    return operator(primitive.dtypes)(function)


UFUNCS = {name: _ufunc(primitive) for name, primitive in PRIMITIVES.items() if primitive.summary}


def __getattr__(name: str) -> Ufunc:
    if name not in UFUNCS:
        raise AttributeError(f"ipu.ops has no {name}; docs/reference/operators.md lists the operators")
    return UFUNCS[name]
