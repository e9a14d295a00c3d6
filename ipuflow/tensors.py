"""The element types of tensors, and the check of an array against what was declared."""

from collections.abc import Collection, Mapping

import numpy as np

from ipuflow.arrays import AnyArray
from ipuflow.errors import Error

FLOATS = ("float16", "float32")

# As kernels and packages spell them.
SHORT_NAMES = {"float16": "f16", "float32": "f32", "uint32": "u32", "uint8": "u8"}
LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


class DataError(Error):
    """An array is missing, or is not what was declared."""


def saturate(values: AnyArray, dtype: str) -> AnyArray:
    """Round as the chip does: FP16 overflow gives the largest value, and FP32 overflow gives infinity."""
    with np.errstate(over="ignore"):
        return np.asarray(np.clip(values, -65504, 65504) if dtype == "float16" else values).astype(dtype)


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
