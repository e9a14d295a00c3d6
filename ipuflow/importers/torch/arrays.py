"""Between PyTorch's tensors and types, and NumPy's."""

from typing import Any

import numpy as np
import torch

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.refusals import require
from ipuflow.target import dtypes

COMPLEX_AT_EDGE = "an input, a parameter or an output cannot be complex; use torch.view_as_real and view_as_complex"
_SHARED_WITH_NUMPY = (
    *(torch.bool, torch.float16, torch.float32, torch.float64),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16),
    *(torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
)


def short_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """NumPy has no bfloat16, and float32 holds all its values."""
    if dtype == torch.bfloat16:
        return np.dtype(np.float32)
    require(not dtype.is_complex, COMPLEX_AT_EDGE)
    require(dtype in _SHARED_WITH_NUMPY, f"{short_name(dtype)} values are not supported")
    return dtypes.numpy_dtype(short_name(dtype))


def array_of(tensor: torch.Tensor) -> AnyArray:
    """It may share the tensor's memory."""
    require(tensor.layout == torch.strided, "sparse tensors are not supported; use .to_dense()")
    require(not tensor.is_meta, "a tensor on the meta device has no values; load the weights first")
    dtype = numpy_dtype(tensor.dtype)
    if dtype.name in dtypes.FLOAT8S:  # PyTorch does not know that NumPy has them
        return np.asarray(tensor.detach().view(torch.uint8).numpy(force=True)).view(dtype)
    return np.asarray(tensor.to(getattr(torch, dtype.name)).numpy(force=True))


def tensor_of(array: AnyArray | np.generic) -> torch.Tensor:
    """A copy."""
    copy = np.array(array, order="C")
    if copy.dtype.name in dtypes.FLOAT8S:
        return torch.from_numpy(copy.view(np.uint8)).view(getattr(torch, copy.dtype.name))
    return torch.from_numpy(copy)


def without_repeats(array: AnyArray) -> AnyArray:
    """With one entry along each axis on which the array does not vary. It broadcasts back to the array."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if np.all((array == first) & (np.signbit(array) == np.signbit(first))):
            array = first
    return array
