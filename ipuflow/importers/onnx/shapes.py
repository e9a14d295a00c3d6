"""The types of a model's inputs, from what it declares and the shapes that the user gives."""

import operator
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ipuflow.importers.onnx.model import ModelError, Type, is_numeric
from ipuflow.importers.onnx.reading import ModelFile, dtype_of
from ipuflow.ir.types import Shape

_Declared = list[int | str]  # a size, or the name of a dynamic axis, or "?"


def input_types(file: ModelFile, shapes: Mapping[str, Sequence[int]]) -> dict[str, Type]:
    """A dynamic axis with a name, once it is fixed for one input, is fixed for the others."""
    dtypes = {name: _dtype(file, name) for name in file.inputs}
    declared = {name: _declared(each.tensor_type) for name, each in file.inputs.items()}
    if not isinstance(shapes, Mapping):
        raise ModelError(f'{file.path}: shapes must be a dict, such as {{"{next(iter(declared), "x")}": (1, 128)}}')
    given = {name: _checked(file, name, shape, declared) for name, shape in shapes.items()}
    named = {
        axis: size
        for name, shape in given.items()
        for axis, size in zip(declared[name] or [], shape, strict=False)
        if isinstance(axis, str) and axis != "?"
    }
    sizes: dict[str, Sequence[int | str]] = {
        name: ["..."] if axes is None else [named.get(str(axis), axis) for axis in axes]
        for name, axes in declared.items()
    }
    sizes |= given
    if loose := {name: axes for name, axes in sizes.items() if any(isinstance(axis, str) for axis in axes)}:
        name, axes = next(iter(loose.items()))
        example = tuple(1 if isinstance(axis, str) else axis for axis in axes)
        raise ModelError(
            f"{file.path} has dynamic axes in "
            + ", ".join(f'"{name}" {_text(axes)}' for name, axes in loose.items())
            + f'; fix them, as in shapes={{"{name}": {example}}} or --shape {name}={",".join(map(str, example))}'
        )
    return {name: Type(tuple(map(int, axes)), dtypes[name]) for name, axes in sizes.items()}


def _declared(tensor: onnx.TypeProto.Tensor) -> _Declared | None:
    axes: _Declared = [axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in tensor.shape.dim]
    return axes if tensor.HasField("shape") else None


def _text(axes: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, axes))})"


def _checked(file: ModelFile, name: str, shape: Sequence[int], declared: Mapping[str, _Declared | None]) -> Shape:
    if name not in declared:
        known = ", ".join(f'"{each}"' for each in declared)
        raise ModelError(f'{file.path} has no input "{name}" to give a shape to; its inputs are {known}')
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (-1,)
    if not all(0 <= size < 2**31 for size in sizes):
        raise ModelError(f'{file.path}: the shape of "{name}" must be a tuple of sizes, not {shape!r}')
    axes = declared[name]
    if axes is not None and (
        len(axes) != len(sizes) or any(isinstance(a, int) and a != b for a, b in zip(axes, sizes, strict=True))
    ):
        raise ModelError(
            f'{file.path}: input "{name}" is declared as {_text(axes)}, so it cannot have shape {sizes}; '
            "only its dynamic axes can be chosen"
        )
    return sizes


def _dtype(file: ModelFile, name: str) -> np.dtype[np.generic]:
    element = file.inputs[name].tensor_type.elem_type
    if element not in onnx.helper.get_all_tensor_dtypes() or not is_numeric(dtype_of(element)):
        raise ModelError(
            f'{file.path}: input "{name}" is not a tensor of floats, integers or bools; export a model that takes those'
        )
    return dtype_of(element)
