"""Public operators that are one elementwise primitive each."""

from typing import Protocol

from ipuflow.ir.builder import V
from ipuflow.ir.primitive import Primitive
from ipuflow.ops.operands import converted, emit, operands, widening_for_numbers
from ipuflow.ops.operator import operator


class Unary(Protocol):
    def __call__(self, x: V) -> V: ...


class Binary(Protocol):
    def __call__(self, a: V | float, b: V | float) -> V: ...


def unary(primitive: Primitive) -> Unary:
    def function(x: V) -> V:
        return emit(primitive, operands(primitive.name, x, dtypes=primitive.dtypes))

    function.__name__ = primitive.name
    function.__doc__ = primitive.summary
    return operator(primitive.dtypes)(function)


def binary(primitive: Primitive) -> Binary:
    def function(a: V | float, b: V | float) -> V:
        return widening_for_numbers(apply, a, b)

    def apply(a: V | float, b: V | float) -> V:
        inputs = operands(primitive.name, a, b, scalars=True, dtypes=primitive.dtypes)
        if inputs[0].dtype == bool and "float32" in primitive.dtypes:  # arithmetic is done on 0 and 1
            return converted(emit(primitive, [converted(x, "int32") for x in inputs]), "bool")
        return emit(primitive, inputs)

    function.__name__ = primitive.name
    function.__doc__ = primitive.summary
    return operator(primitive.dtypes)(function)
