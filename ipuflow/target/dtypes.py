"""The element types of tensors, and the check of an array against what was declared."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error

FLOATS = ("float16", "float32")
NUMBERS = (*FLOATS, "int32")
DTYPES = (*NUMBERS, "bool")

# As kernels and packages spell them.
SHORT_NAMES = {"float16": "f16", "float32": "f32", "int32": "i32", "bool": "b32", "uint32": "u32", "uint8": "u8"}
LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


class DataError(Error):
    """An array is missing, or is not what was declared."""


def stored(dtype: str) -> np.dtype[Any]:
    """How elements lie on the chip. A bool is a whole word, 0 or 1."""
    return np.dtype("int32" if dtype == "bool" else dtype)


def stored_size(dtype: str) -> int:
    return stored(dtype).itemsize


def saturate(values: AnyArray, dtype: str) -> AnyArray:
    """Round as the chip does. FP16 overflow gives the largest value, FP32 overflow infinity, and integers wrap."""
    values = np.asarray(values)
    if dtype == "float16":
        values = np.clip(values, -65504, 65504) if values.dtype != bool else values
    elif dtype == "int32" and values.dtype.kind == "f":
        values = np.clip(np.nan_to_num(values.astype(np.float64)), -(2**31), 2**31 - 1)
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype)


def check_names(kind: str, given: Collection[str], declared: Collection[str]) -> None:
    for name in declared:
        if name not in given:
            raise DataError(f'no value is given for {kind} "{name}"; the {kind}s are {_listing(declared)}')
    for name in given:
        if name not in declared:
            raise DataError(f'there is no {kind} "{name}"; the {kind}s are {_listing(declared)}')


def checked_arrays(
    kind: str, given: Mapping[str, object], declared: Mapping[str, tuple[tuple[int, ...], str]]
) -> dict[str, AnyArray]:
    """The arrays for exactly the declared names, each with its declared shape and dtype."""
    check_names(kind, given, declared)
    return {name: checked_array(f'{kind} "{name}"', given[name], *declared[name]) for name in declared}


def checked_array(what: str, array: object, shape: tuple[int, ...], dtype: str) -> AnyArray:
    if not isinstance(array, np.ndarray | np.generic):
        raise DataError(f"{what} must be a NumPy array, not a {type(array).__name__}; use np.asarray(..., np.{dtype})")
    if array.dtype.name != dtype:
        raise DataError(f"{what} is declared {dtype}, but its array is {array.dtype.name}; use .astype(np.{dtype})")
    if array.shape != shape:
        raise DataError(
            f"{what} is declared with shape {shape}, but its array has shape {array.shape}; make them agree"
        )
    return np.asarray(array, dtype=dtype)


def _listing(names: Collection[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"
