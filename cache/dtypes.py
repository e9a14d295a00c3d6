"""NumPy's dtypes as JSON, and which of them can be stored."""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

_ZARR_TYPES = "?bhilqBHILQefdFD"
_NUMPYS_OWN = 1  # the `isbuiltin` of a dtype that NumPy defines
_USER_DEFINED = 2  # the `isbuiltin` of a dtype that a library adds to NumPy


def is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.isbuiltin == _NUMPYS_OWN


def suits_zarr(dtype: np.dtype[Any]) -> bool:
    return dtype.char in _ZARR_TYPES and dtype.isnative and dtype.isbuiltin != _USER_DEFINED


def describe_dtype(dtype: np.dtype[Any]) -> Any:
    """None if it cannot be stored. NumPy's own description would turn ml_dtypes' types into raw bytes."""
    if is_plain(dtype):
        return _plain_description(dtype)
    if dtype.hasobject or dtype.metadata:
        return None
    if dtype.isbuiltin == _USER_DEFINED:
        return {"ml_dtypes": dtype.name} if dtype.type.__module__ == "ml_dtypes" else None
    if dtype.subdtype:
        return describe_dtype(dtype.subdtype[0])
    fields = [describe_dtype(dtype[name]) for name in dtype.names or ()]
    return dtype_to_descr(dtype) if all(isinstance(field, str | list) for field in fields) else None


@cache
def _plain_description(dtype: np.dtype[Any]) -> str:
    return dtype.str


def dtype_from(description: Any) -> np.dtype[Any]:
    if isinstance(description, str):
        return np.dtype(description)
    if isinstance(description, dict):
        import ml_dtypes

        scalar_type: type[np.generic] = vars(ml_dtypes)[description["ml_dtypes"]]
        return np.dtype(scalar_type)
    return descr_to_dtype(_with_tuples(description))


def _with_tuples(description: Any) -> Any:
    """JSON has turned the tuples of a structured dtype's description into lists."""
    if isinstance(description, str):
        return description
    return [
        (name if isinstance(name, str) else tuple(name), _with_tuples(kind), *map(tuple, shape))
        for name, kind, *shape in description
    ]
