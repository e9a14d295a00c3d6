"""The element types of tensors, and the check of an array against what was declared."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.base.errors import Error


@dataclass(frozen=True)
class DType:
    """An element type. Nodes, plans and packages refer to it by its name, which is also NumPy's."""

    name: str
    short_name: str  # as kernels and packages spell it
    bits: int  # on the tiles
    stored_as: str  # the type of those bits, for NumPy and the kernel language

    @property
    def is_float(self) -> bool:
        return np.dtype(self.name).kind == "f"

    def bytes_for(self, count: int) -> int:
        return ceil_div(count * self.bits, 8)


def _by_name(*dtypes: DType) -> dict[str, DType]:
    return {dtype.name: dtype for dtype in dtypes}


# Those of tensors.
DTYPES = _by_name(
    DType("float16", "f16", 16, "float16"),
    DType("float32", "f32", 32, "float32"),
    DType("int32", "i32", 32, "int32"),
    DType("bool", "b32", 32, "int32"),  # a whole word, 0 or 1
)
# A tile program's bindings may also have these.
BINDING_DTYPES = DTYPES | _by_name(DType("uint32", "u32", 32, "uint32"), DType("uint8", "u8", 8, "uint8"))

FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)
NUMBERS = tuple(name for name in DTYPES if name != "bool")
SHORT_NAMES = {name: dtype.short_name for name, dtype in BINDING_DTYPES.items()}
LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


class DataError(Error):
    """An array is missing, or is not what was declared."""


def stored(dtype: str) -> np.dtype[Any]:
    """How elements lie on the chip."""
    return np.dtype(BINDING_DTYPES[dtype].stored_as)


def stored_size(dtype: str) -> int:
    return BINDING_DTYPES[dtype].bytes_for(1)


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


def refuse_mask(what: str, array: object) -> None:
    if isinstance(array, np.ndarray) and hasattr(array, "mask") and np.ma.is_masked(array):
        raise DataError(f"{what} is a masked array, and a tensor has no mask; use .filled(value)")


def checked_array(what: str, array: object, shape: tuple[int, ...], dtype: str) -> AnyArray:
    refuse_mask(what, array)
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
