"""Elementwise nodes. Each is a formula in the kernel language, so that any chain of them can be one kernel."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ipuflow.graph.mistakes import mistake
from ipuflow.graph.tensor import Operand, Tensor
from ipuflow.ops.definition import REFERENCES, Trial, broadcast, converted, node, operands, operator, shuffled
from ipuflow.target.dtypes import DTYPES, FLOATS


@dataclass(frozen=True)
class Formula:
    """`code` is the body of a function of a, b and c, or one for each dtype. Its last line is the result."""

    code: str | Mapping[str, str]
    cycles: int = 1  # for two elements. Those that take one cycle also work on four halves at once

    def body(self, dtype: str) -> list[str]:
        *lines, last = inspect.cleandoc(self.code if isinstance(self.code, str) else self.code[dtype]).splitlines()
        return [*lines, f"return {last}"]


FORMULAS: dict[str, Formula] = {}


def formula(name: str, reference: Callable[..., Any], code: str | Mapping[str, str], cycles: int = 1) -> None:
    FORMULAS[name], REFERENCES[name] = Formula(code, cycles), reference


def apply(name: str, inputs: Sequence[Tensor], dtype: str | None = None) -> Tensor:
    shape = broadcast(*(each.shape for each in inputs))
    if shape is None:
        raise mistake(
            f"{name} cannot broadcast shapes {' and '.join(str(each.shape) for each in inputs if each.shape)}; "
            "counting from the last axis, each pair of sizes must be equal or include a 1"
        )
    return node(name, inputs, shape, dtype)


def unary(
    name: str,
    reference: Callable[..., Any],
    code: str | Mapping[str, str],
    summary: str,
    cycles: int = 1,
    dtypes: tuple[str, ...] = FLOATS,
    trial: Trial = lambda x: (x,),
) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        return apply(name, operands(name, x, dtypes=dtypes))

    formula(name, reference, code, cycles)
    function.__name__, function.__doc__ = name, summary
    return operator(reference, dtypes, trial)(function)


def binary(
    name: str,
    reference: Callable[..., Any],
    code: str,
    summary: str,
    cycles: int = 1,
    dtypes: tuple[str, ...] = DTYPES,
    gives: str | None = None,
) -> Callable[[Operand, Operand], Tensor]:
    def function(a: Operand, b: Operand) -> Tensor:
        inputs = operands(name, a, b, scalars=True, dtypes=dtypes)
        if inputs[0].dtype == bool and "float32" in dtypes:  # arithmetic is done on 0 and 1
            return converted(apply(name, [converted(each, "int32") for each in inputs], gives), "bool")
        return apply(name, inputs, gives)

    formula(name, reference, code, cycles)
    function.__name__, function.__doc__ = name, summary
    return operator(reference, dtypes, lambda x: (x, shuffled(x)))(function)
