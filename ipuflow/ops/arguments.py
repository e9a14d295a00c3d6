"""Checks of the arguments of operators that are not tensors: shapes, dtypes, axes and choices."""

import numbers
import operator
from typing import Any

import numpy as np

from ipuflow.base.arguments import whole_number
from ipuflow.ir.errors import graph_error
from ipuflow.ir.types import Shape
from ipuflow.target.dtypes import DTYPES, numpy_dtype

MAX_AXES = 8


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def are_several(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def whole(op: str, name: str, value: Any, least: int | None = None) -> int:
    return whole_number(f"{op}: {name}", value, least=least, error=graph_error)


def check_choice(op: str, name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise graph_error(f"{op} takes {name}={' or '.join(map(repr, choices))}, not {value!r}")


def flag(name: str, value: object) -> bool:
    """NumPy has a dtype or a kind of sort where we have a flag, and either would count as true."""
    if not isinstance(value, int | np.integer | np.bool_ | None):
        raise graph_error(f"{name} must be True or False, not {value!r:.40}; give the later arguments as keywords")
    return bool(value)


def checked_shape(what: str, shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, [shape] if isinstance(shape, int | np.integer) else shape))
    except TypeError:
        raise graph_error(f"the shape of {what} must be a tuple of integers, not {shape!r}") from None
    if len(sizes) > MAX_AXES or min(sizes, default=1) < 1:
        raise graph_error(f"{what} has shape {sizes}; a shape has up to {MAX_AXES} sizes, each at least 1")
    return sizes


def checked_dtype(what: str, dtype: Any) -> str:
    try:
        name: str = numpy_dtype(dtype).name
    except (TypeError, ValueError):
        name = repr(dtype)
    if name not in DTYPES:
        *others, last = DTYPES
        raise graph_error(f"{what} is {name}, but a tensor is {', '.join(others)} or {last}; {_other_dtype(name)}")
    return name


def _other_dtype(name: str) -> str:
    """Advice that loses no part of the values without saying so."""
    if "complex" in name:
        return "keep the real and imaginary parts apart, as in np.stack([z.real, z.imag], -1)"
    if "int" in name:
        return "use np.int32, as in .astype(np.int32), if the values fit in it"
    if "float8" in name:
        return "convert it to ml_dtypes.float8_e4m3fnuz, which reaches 240, or to np.float16, which holds every value"
    if "float" in name:
        return "use np.float32, as in .astype(np.float32), if its 7 digits are enough"
    return "name one of those"


def axis_of(op: str, shape: Shape, axis: Any) -> int:
    """An axis as the user gives it, counted from the start."""
    number = whole(op, "axis", axis)
    if not -len(shape) <= number < len(shape):
        choices = f"use {-len(shape)} to {len(shape) - 1}" if shape else "it has none"
        raise graph_error(f"{op}: a tensor of shape {shape} has no axis {number}; {choices}")
    return number % len(shape)


def axes_of(op: str, shape: Shape, axes: Any) -> tuple[int, ...]:
    """From None, which is all of them, or one, or several."""
    if axes is None:
        return tuple(range(len(shape)))
    found = tuple(axis_of(op, shape, axis) for axis in (axes if are_several(axes) else [axes]))
    if len(set(found)) < len(found):
        raise graph_error(f"{op} is given an axis twice in {axes}; name each once")
    return found
