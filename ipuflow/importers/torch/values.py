"""What stands for each value of an exported program while its graph is built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.constants import SHARED_ABOVE, Names, constant_tensor, narrowed
from ipuflow.importers.common.dtypes import chip_dtype
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.arrays import array_of, numpy_dtype, without_repeats
from ipuflow.ir.types import Shape

DEPENDS_ON_DATA = "the shape of its result depends on the data; keep the shape, and mask with torch.where"
_NUMBER_DTYPES: dict[Any, torch.dtype] = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}


@dataclass(eq=False)
class KnownTensor:
    """A tensor that is known on import. It enters the graph only if something that is not known reads it."""

    name: str
    value: torch.Tensor
    is_weight: bool = False  # a buffer of the module, which keeps its name and its shape
    parameter: Tensor | None = None


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


class Unknown:
    """The result of a node that was refused, if not even its type can stand in for it."""


class Values:
    """Makes the tensors of a graph from PyTorch's."""

    def __init__(self, graph: Graph, names: Names, widen_float16: bool) -> None:
        self.graph = graph
        self.names = names
        self._widen_float16 = widen_float16
        self._large_constants: dict[tuple[Shape, str, bytes], Tensor] = {}
        # Export has a symbol for the size of x[mask]. If the mask is a constant, the size is found on import.
        self._sizes: dict[Any, int] = {}

    def chip_dtype(self, dtype: torch.dtype) -> str:
        return chip_dtype(numpy_dtype(dtype), self._widen_float16)

    def weight_array(self, name: str, weight: torch.Tensor) -> AnyArray:
        return narrowed(name, array_of(weight), self.chip_dtype(weight.dtype))

    def tensor(self, constant: KnownTensor) -> Tensor:
        require(constant.value.numel(), "an empty operand is not supported")
        if not constant.is_weight:
            return self.computed(constant.name, array_of(constant.value), self.chip_dtype(constant.value.dtype))
        if constant.parameter is None:
            array = self.weight_array(constant.name, constant.value)
            constant.parameter = self.graph.parameter(self.names.claim(constant.name), array)
        return constant.parameter

    def pair(self, constant: KnownTensor) -> Complex:
        value = constant.value.resolve_conj()
        parts = {"real": value.real, "imag": value.imag}
        return Complex(*(self.tensor(KnownTensor(f"{constant.name}.{name}", part)) for name, part in parts.items()))

    def computed(self, name: str, array: AnyArray, dtype: str) -> Tensor:
        """A constant that was computed on import. Layers that compute the same large one, such as a mask, share it."""
        compact = without_repeats(array)
        if compact.size <= SHARED_ABOVE:
            return ops.broadcast_to(constant_tensor(self.graph, self.names, name, compact, dtype), array.shape)
        key = compact.shape, dtype, compact.astype(np.result_type(compact, dtype)).tobytes()
        if key not in self._large_constants:
            self._large_constants[key] = constant_tensor(self.graph, self.names, name, compact, dtype)
        return ops.broadcast_to(self._large_constants[key], array.shape)

    def shape_of(self, example: object) -> Shape | None:
        """Of a value as export describes it. None if it depends on the data."""
        if not isinstance(example, torch.Tensor):
            return ()
        sizes = [size.node.expr.subs(self._sizes) if isinstance(size, torch.SymInt) else size for size in example.shape]
        return None if any(getattr(size, "free_symbols", ()) for size in sizes) else tuple(map(int, sizes))

    def learn_sizes(self, example: object, value: object) -> None:
        """From a value that has been found, the sizes that export could not tell."""
        if isinstance(example, torch.SymInt) and isinstance(value, int) and example.node.expr.is_Symbol:
            self._sizes[example.node.expr] = value
        elif isinstance(example, torch.Tensor) and isinstance(value, Tensor | KnownTensor):
            shape = value.shape if isinstance(value, Tensor) else value.value.shape
            for symbol, size in zip(example.shape, shape, strict=True):
                self.learn_sizes(symbol, size)


def dtype_of(example: object) -> torch.dtype:
    """Of a tensor or a number, as export describes it. Of a complex tensor, that of its parts."""
    if isinstance(example, torch.Tensor):
        return example.dtype.to_real()
    return next(dtype for kinds, dtype in _NUMBER_DTYPES.items() if isinstance(example, kinds))


def is_complex(example: object) -> bool:
    return isinstance(example, torch.Tensor) and example.is_complex()
