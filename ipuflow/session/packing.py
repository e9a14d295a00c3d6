"""Arrays to the bytes of a package's bindings, and back. This only permutes and pads."""

from collections.abc import Mapping

import numpy as np

from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.formats.package import Binding, BindingLayout, extent
from ipuflow.target.dtypes import LONG_NAMES, checked_arrays, stored


class Packer:
    def __init__(self, binding: Binding, layout: BindingLayout) -> None:
        self.shape, self.dtype, self.size = binding.shape, LONG_NAMES[binding.dtype], extent(binding.slices)
        self._layout = layout.as_layout() if layout.axes else None

    def pack(self, array: AnyArray) -> Bytes:
        elements = array.astype(stored(self.dtype), copy=False)
        return np.ravel(self._layout.pack(elements) if self._layout else elements).view(np.uint8)

    def unpack(self, data: Bytes) -> AnyArray:
        elements = data.view(stored(self.dtype))
        return (self._layout.unpack(elements) if self._layout else elements).reshape(self.shape).astype(self.dtype)


def pack_all(kind: str, packers: Mapping[str, Packer], given: Mapping[str, AnyArray]) -> Bytes:
    """Check the arrays against what was declared, and lay their bytes end to end."""
    arrays = checked_arrays(kind, given, {name: (each.shape, each.dtype) for name, each in packers.items()})
    data, start = np.empty(sum(each.size for each in packers.values()), np.uint8), 0
    for name, packer in packers.items():
        data[start : start + packer.size] = packer.pack(arrays[name])
        start += packer.size
    return data


def unpack_all(packers: Mapping[str, Packer], data: Bytes) -> dict[str, AnyArray]:
    arrays = {}
    for name, packer in packers.items():
        arrays[name], data = packer.unpack(data[: packer.size]), data[packer.size :]
    return arrays
