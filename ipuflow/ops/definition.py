"""What the definitions of operators share."""

import functools
import inspect
import math
import numbers
import operator as builtin
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph, checked_tensor, operation
from ipuflow.graph.mistakes import described, mistake
from ipuflow.graph.nodes import Node, Shape
from ipuflow.graph.tensor import Tensor
from ipuflow.target.dtypes import FLOATS, saturate

_Parameters = ParamSpec("_Parameters")

Trial = Callable[[AnyArray], Sequence[Any]]


@dataclass(frozen=True)
class Operator:
    """A public operator. The tests try each one, and the manual lists each one."""

    function: Callable[..., Tensor]
    reference: Callable[..., Any] | None  # takes the same arguments, with arrays for tensors
    dtypes: tuple[str, ...]
    trial: Trial  # from a random array to the arguments of a test. Arrays among them become tensors


OPERATORS: dict[str, Operator] = {}

# What each kind of node means, given its inputs in float64, int64 or bool, and its options. An operator that is made
# of others is checked as those. No reference shares code with a kernel.
REFERENCES: dict[str, Callable[..., Any]] = {"constant": lambda value: value}


def operator(
    reference: Callable[..., Any] | None, dtypes: tuple[str, ...] = FLOATS, trial: Trial = lambda x: (x,)
) -> Callable[[Callable[_Parameters, Tensor]], Callable[_Parameters, Tensor]]:
    def define(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
        @functools.wraps(function)
        def named(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> Tensor:
            try:
                with operation(function.__name__):
                    return function(*arguments, **keywords)
            except TypeError:
                _check_call(function, arguments, keywords)
                raise

        OPERATORS[function.__name__] = Operator(named, reference, dtypes, trial)
        if reference:
            REFERENCES.setdefault(function.__name__, reference)
        return named

    return define


def _check_call(function: Callable[..., Tensor], arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        parameters = ", ".join(str(each.replace(annotation=each.empty)) for each in signature.parameters.values())
        raise mistake(f"{function.__name__}: {error}; call it as {function.__name__}({parameters})") from None


def shuffled(x: AnyArray) -> AnyArray:
    """For a trial that needs a second operand."""
    return np.roll(x, 1)


def node(op: str, inputs: Sequence[Tensor], shape: Shape, dtype: str | None = None, **options: Any) -> Tensor:
    graph = inputs[0]._graph
    return graph._add(Node(op, graph._indices(op, *inputs), shape, dtype or inputs[0].dtype.name, options))


def constant(graph: Graph, value: Any, dtype: str, shape: Shape = ()) -> Tensor:
    if not is_number(value):
        raise mistake(f"a number is needed here, not {described(value)}")
    if dtype == "int32" and not -(2**31) <= value < 2**31:
        raise mistake(f"{value} is beyond int32; convert the tensor first, with .astype(np.float32)")
    if isinstance(value, int) and value.bit_length() > 128:
        value = math.inf if value > 0 else -math.inf
    rounded = saturate(np.asarray(value, dtype=np.float64), dtype).item()
    return graph._add(Node("constant", (), shape, dtype, {"value": rounded}))


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def converted(tensor: Tensor, dtype: str) -> Tensor:
    return tensor if tensor.dtype == dtype else node("cast", [tensor], tensor.shape, dtype)


def common_dtype(*values: object) -> str:
    """Mixed kinds give float32, but for bool, which gives way. A number keeps the tensors' dtype if that holds it."""
    dtypes = {value.dtype.name for value in values if isinstance(value, Tensor)} - {"bool"}
    numbers_ = [value for value in values if not isinstance(value, Tensor | bool | np.bool_)]
    if numbers_ and not dtypes & set(FLOATS):
        dtypes.add("int32" if all(isinstance(each, numbers.Integral) for each in numbers_) else "float32")
    return "float32" if len(dtypes) > 1 else next(iter(dtypes), "bool")


def operands(op: str, *values: object, scalars: bool = False, dtypes: Sequence[str] = FLOATS) -> list[Tensor]:
    """Tensors of one dtype. If that would not be among `dtypes`, it is widened to one that is."""
    graph = next((value._graph for value in values if isinstance(value, Tensor)), None)
    graph = graph or checked_tensor(op, values[0])._graph
    graph._indices(op, *(value for value in values if not (scalars and is_number(value))))
    found = common_dtype(*values)
    wider = [found, *["int32"] * (found == "bool"), "float32"]
    dtype = next((each for each in wider if each in dtypes), None)
    if dtype is None:
        raise mistake(f"{op} takes {' or '.join(dtypes)}, not {found}; convert it with .astype")
    return [converted(value, dtype) if isinstance(value, Tensor) else constant(graph, value, dtype) for value in values]


def broadcast(*shapes: Shape) -> Shape | None:
    rank = max(map(len, shapes))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    return tuple(map(max, axes)) if all(len({1, *sizes}) <= 2 for sizes in axes) else None


def whole(op: str, name: str, value: Any, least: int | None = None) -> int:
    try:
        number: int = builtin.index(value)
    except TypeError:
        raise mistake(f"{op} needs a whole number as {name}, not {value!r:.40}") from None
    if least is not None and number < least:
        raise mistake(f"{op} needs {name} to be at least {least}, not {number}")
    return number


def are_several(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def axis_of(op: str, shape: Shape, axis: Any) -> int:
    if not -len(shape) <= (number := whole(op, "axis", axis)) < len(shape):
        choices = f"use {-len(shape)} to {len(shape) - 1}" if shape else "it has none"
        raise mistake(f"{op}: a tensor of shape {shape} has no axis {number}; {choices}")
    return number % len(shape)


def axes_of(op: str, shape: Shape, axes: Any) -> tuple[int, ...]:
    """From None, which is all of them, or one, or several."""
    given = range(len(shape)) if axes is None else axes if are_several(axes) else [axes]
    found = tuple(axis_of(op, shape, axis) for axis in given)
    if len(set(found)) < len(found):
        raise mistake(f"{op} is given an axis twice in {axes}; name each once")
    return found


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """With other axes in place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def check_choice(op: str, name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise mistake(f"{op} takes {name}={' or '.join(map(repr, choices))}, not {value!r}")
