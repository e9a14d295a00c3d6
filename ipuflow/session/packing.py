"""Arrays to the bytes of a package's bindings, and back. This only permutes and pads."""

from collections.abc import Iterable, Mapping

import numpy as np

from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.formats.package import BindingLayout, StoredBinding, extent
from ipuflow.target.dtypes import LONG_NAMES, numpy_dtype, stored


class Packer:
    def __init__(self, binding: StoredBinding, layout: BindingLayout) -> None:
        self.shape = layout.views[0].shape if layout.views else binding.shape  # as the user has it
        self.dtype = LONG_NAMES[binding.dtype]
        self.size = extent(binding.slices)
        self._layout = layout.as_layout() if layout.axes else None
        self._views = layout.views

    def pack(self, array: AnyArray) -> Bytes:
        elements = array.astype(stored(self.dtype), copy=False)
        for view in self._views:
            elements = view.applied_to(elements)
        return np.ravel(self._layout.pack(elements) if self._layout else elements).view(np.uint8)

    def unpack(self, data: Bytes) -> AnyArray:
        elements = data.view(stored(self.dtype))
        array = self._layout.unpack(elements) if self._layout else elements.copy()
        return array.reshape(self.shape).astype(numpy_dtype(self.dtype), copy=False)


def pack_all(packers: Mapping[str, Packer], arrays: Iterable[AnyArray]) -> Bytes:
    """Lay the bytes of one array for each packer end to end."""
    data = np.empty(sum(packer.size for packer in packers.values()), np.uint8)
    start = 0
    for packer, array in zip(packers.values(), arrays, strict=True):
        data[start : start + packer.size] = packer.pack(array)
        start += packer.size
    return data


def unpack_all(packers: Mapping[str, Packer], data: Bytes) -> dict[str, AnyArray]:
    arrays = {}
    for name, packer in packers.items():
        arrays[name] = packer.unpack(data[: packer.size])
        data = data[packer.size :]
    return arrays
