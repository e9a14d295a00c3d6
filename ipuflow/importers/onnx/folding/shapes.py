"""The types of a model's inputs, from what it declares and the shapes that the user gives."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir

from ipuflow.importers.common.dtypes import is_numeric
from ipuflow.importers.common.refusals import ModelError
from ipuflow.importers.onnx.model import Model, ValueType

_Axes = Sequence[int | str]  # a size, or the name of a dynamic axis, or "?"


def input_types(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, ValueType]:
    """A dynamic axis with a name, once it is fixed for one input, is fixed for the others.

    An input that is no tensor of numbers is left out.
    """
    dtypes = {name: dtype for name, value in model.inputs.items() if (dtype := _dtype(value)) is not None}
    declared = {name: _declared_axes(value) for name, value in model.inputs.items()}
    if not isinstance(shapes, Mapping):
        raise ModelError(f'{model.path}: shapes must be a dict, such as {{"{next(iter(declared), "x")}": (1, 128)}}')
    given = {name: _checked(model, name, shape, declared) for name, shape in shapes.items()}
    named = {
        axis: size
        for name, shape in given.items()
        for axis, size in zip(declared[name] or [], shape, strict=False)
        if isinstance(axis, str) and axis != "?"
    }
    sizes: dict[str, _Axes] = {
        name: ["..."] if axes is None else [named.get(str(axis), axis) for axis in axes]
        for name, axes in declared.items()
    }
    sizes = {name: given.get(name, sizes[name]) for name in dtypes}
    if dynamic := {name: axes for name, axes in sizes.items() if any(isinstance(axis, str) for axis in axes)}:
        name, axes = next(iter(dynamic.items()))
        example = tuple(1 if isinstance(axis, str) else axis for axis in axes)
        raise ModelError(
            f"{model.path} has dynamic axes in "
            + ", ".join(f'"{name}" {_text(axes)}' for name, axes in dynamic.items())
            + f'; fix them, as in shapes={{"{name}": {example}}} or --shape {name}={",".join(map(str, example))}'
        )
    return {name: ValueType(tuple(map(int, axes)), dtypes[name]) for name, axes in sizes.items()}


def _declared_axes(value: onnx_ir.Value) -> _Axes | None:
    def declared(axis: int | onnx_ir.SymbolicDim) -> int | str:
        if isinstance(axis, int):
            return axis if axis > 0 else "?"
        return str(axis.value or "?")

    return None if value.shape is None else [declared(axis) for axis in value.shape]


def _text(axes: _Axes) -> str:
    return f"({', '.join(map(str, axes))})"


def _checked(model: Model, name: str, shape: Sequence[int], declared: Mapping[str, _Axes | None]) -> tuple[int, ...]:
    if name not in declared:
        known = ", ".join(f'"{other}"' for other in declared)
        raise ModelError(f'{model.path} has no input "{name}" to give a shape to; its inputs are {known}')
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (-1,)
    if not all(0 <= size < 2**31 for size in sizes):
        raise ModelError(f'{model.path}: the shape of "{name}" must be a tuple of sizes, not {shape!r}')
    axes = declared[name]
    if axes is not None and (
        len(axes) != len(sizes) or any(isinstance(a, int) and a != b for a, b in zip(axes, sizes, strict=True))
    ):
        raise ModelError(
            f'{model.path}: input "{name}" is declared as {_text(axes)}, so it cannot have shape {sizes}; '
            "only its dynamic axes can be chosen"
        )
    return sizes


def _dtype(value: onnx_ir.Value) -> np.dtype[Any] | None:
    if isinstance(value.type, onnx_ir.TensorType) and value.type.dtype and is_numeric(value.type.dtype.numpy()):
        return value.type.dtype.numpy()
    return None
