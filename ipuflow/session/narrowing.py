"""Inputs that are given in a wider dtype than the chip holds them in, such as an imported model's own."""

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.target.dtypes import DataError


def narrowed(what: str, array: object, accepted: str | None, dtype: str) -> object:
    """Convert an array of the `accepted` dtype to `dtype`, or refuse it if that would change its meaning.

    Anything else is returned as it is.
    """
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.name != accepted or accepted == dtype:
        return array
    wide = np.asarray(array)
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
    if narrow.dtype.kind == "f":
        _require_close(what, wide, narrow)
    elif not np.array_equal(wide, narrow):
        raise DataError(
            f"{what} runs from {wide.min()} to {wide.max()}, and the chip's integers have 32 bits; use smaller values"
        )
    return narrow


def _require_close(what: str, wide: AnyArray, narrow: AnyArray) -> None:
    """Rounding may cost the narrow type's precision, measured against the largest finite element, and no more."""
    is_finite = np.isfinite(wide)
    largest = np.abs(wide[is_finite]).max(initial=0)
    error = np.abs(wide[is_finite] - narrow[is_finite]).max(initial=0)
    if float(error) > float(largest) * float(np.finfo(narrow.dtype).eps):
        size = "large" if np.isinf(error) else "small"
        raise DataError(
            f"{what} has magnitudes of up to {largest:g}, which is too {size} for the {narrow.dtype} that the chip "
            "holds it in; scale it, or compute the model in a wider dtype"
        )
