"""Inputs of an imported model, given in the dtype that the model declares."""

import numpy as np

from ipuflow.target.dtypes import DataError, saturate

_INT32 = np.iinfo(np.int32)


def narrowed(what: str, array: object, own: str | None, dtype: str) -> object:
    """An array of the model's `own` dtype, in the graph's. Anything else is left as it is."""
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.name != own or own == dtype:
        return array
    if dtype == "int32" and array.size and (int(array.min()) < _INT32.min or int(array.max()) > _INT32.max):
        raise DataError(
            f"{what} runs from {array.min()} to {array.max()}, and the chip's integers have 32 bits; use smaller values"
        )
    return saturate(np.asarray(array), dtype)
