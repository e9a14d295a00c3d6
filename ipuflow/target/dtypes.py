"""The element types of tensors, and the check of an array against what was declared."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    def bytes_for(self, count: int) -> int:
        return ceil_div(count * self.bits, 8)


class Float8Format(NamedTuple):
    """Neither format has an infinity or a negative zero, and 0x80 is the only NaN."""

    fraction_bits: int
    smallest_normal: float
    largest: float
    selector: int  # its bit in $FP_NFMT


FLOAT8_FORMATS = {
    "float8_e4m3fnuz": Float8Format(3, 2.0**-7, 240.0, 1),  # the chip's F143
    "float8_e5m2fnuz": Float8Format(2, 2.0**-15, 57344.0, 0),  # the chip's F152
}


def _by_name(*dtypes: DType) -> dict[str, DType]:
    return {dtype.name: dtype for dtype in dtypes}


# Those of tensors.
DTYPES = _by_name(
    DType("float16", "f16", 16, "float16"),
    DType("float32", "f32", 32, "float32"),
    DType("int32", "i32", 32, "int32"),
    DType("bool", "b32", 32, "int32"),  # a whole word, 0 or 1
    DType("int8", "i8", 8, "int8"),
    DType("uint8", "u8", 8, "uint8"),
    DType("int16", "i16", 16, "int16"),
    DType("uint16", "u16", 16, "uint16"),
    DType("float8_e4m3fnuz", "f143", 8, "float8_e4m3fnuz"),
    DType("float8_e5m2fnuz", "f152", 8, "float8_e5m2fnuz"),
)
# A tile program's bindings may also have this.
BINDING_DTYPES = DTYPES | _by_name(DType("uint32", "u32", 32, "uint32"))

FLOATS = ("float16", "float32")
FLOAT8S = tuple(FLOAT8_FORMATS)  # which are stored and multiplied, and widened for any other arithmetic
NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")
INTEGERS = ("int32", *NARROW_INTEGERS)
NUMBERS = (*FLOATS, *INTEGERS)
WIDE_NUMBERS = (*FLOATS, "int32")
SHORT_NAMES = {name: dtype.short_name for name, dtype in BINDING_DTYPES.items()}
LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


class DataError(Error):
    """An array is missing, or is not what was declared."""


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """`np.dtype`, which knows the names of FP8 only once ml_dtypes has been imported. That is slow, and so waits."""
    if isinstance(dtype, str) and dtype.startswith("float8"):
        import ml_dtypes  # noqa: F401
    found: np.dtype[Any] = np.dtype(dtype)
    return found


def widened_dtype(dtype: str) -> str:
    """The dtype in which registers hold an element."""
    if dtype in FLOAT8S:
        return "float16"
    return "int32" if dtype in NARROW_INTEGERS else dtype


def stored(dtype: str) -> np.dtype[Any]:
    """How elements lie on the chip."""
    return numpy_dtype(BINDING_DTYPES[dtype].stored_as)


def stored_size(dtype: str) -> int:
    return BINDING_DTYPES[dtype].bytes_for(1)


def cast_array(values: AnyArray, dtype: str) -> AnyArray:
    """`astype` as the chip's casts define it: FP8 saturates, and so do floats that become integers."""
    if values.dtype.name in FLOAT8S:
        values = values.astype(np.float32)
    if dtype in FLOAT8S:
        largest = FLOAT8_FORMATS[dtype].largest
        values = np.clip(values.astype(np.float32), -largest, largest)
    elif dtype in INTEGERS and values.dtype.kind == "f":
        limits = np.iinfo(dtype)
        values = np.clip(np.nan_to_num(values.astype(np.float64)), limits.min, limits.max)
    return np.asarray(values).astype(numpy_dtype(dtype))


def spelled(dtype: str) -> str:
    """As a user's program names it."""
    return f"ml_dtypes.{dtype}" if dtype in FLOAT8S else f"np.{dtype}"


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


def from_file(array: AnyArray, dtype: str) -> AnyArray:
    """A .npy file keeps only the bytes of FP8, so those are taken as the `dtype` that was declared."""
    return array.view(numpy_dtype(dtype)) if dtype in FLOAT8S and array.dtype == np.dtype("V1") else array


def checked_array(what: str, array: object, shape: tuple[int, ...], dtype: str) -> AnyArray:
    refuse_mask(what, array)
    if not isinstance(array, np.ndarray | np.generic):
        fix = f"use np.asarray(..., {spelled(dtype)})"
        raise DataError(f"{what} must be a NumPy array, not a {type(array).__name__}; {fix}")
    array = from_file(np.asarray(array), dtype)
    if array.dtype.name != dtype:
        fix = f"use .astype({spelled(dtype)})"
        raise DataError(f"{what} is declared {dtype}, but its array is {array.dtype.name}; {fix}")
    if array.shape != shape:
        raise DataError(
            f"{what} is declared with shape {shape}, but its array has shape {array.shape}; make them agree"
        )
    return np.asarray(array, dtype=dtype)


def _listing(names: Collection[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"
