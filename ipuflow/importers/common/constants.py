"""A model's weights and constants, as tensors of a graph."""

import itertools
from collections.abc import Iterable

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import UnsupportedError

MAX_CONSTANT_BYTES = 4 << 30  # several times what the chip holds
# Each use of a constant this small gets its own parameter, so that layers stay alike and can become a loop.
SHARED_ABOVE = 4096
_INT32 = np.iinfo(np.int32)


class Names:
    """Gives out printable names that nothing else in a graph has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def claim(self, name: str) -> str:
        name = "".join(character if character.isprintable() else "_" for character in name)
        numbered = (f"{name}#{number}" for number in itertools.count(2))
        name = next(candidate for candidate in itertools.chain([name], numbered) if candidate not in self._taken)
        self._taken.add(name)
        return name


def narrowed(name: str, array: AnyArray, dtype: str) -> AnyArray:
    """The array in the chip's `dtype`. It is refused if that would change its meaning."""
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype, order="C", copy=False)
    if dtype == "int32" and array.dtype.kind in "iu":
        least, most = int(array.min()), int(array.max())
        if least < _INT32.min or most > _INT32.max:
            raise UnsupportedError(f'its constant "{name}" runs from {least} to {most}, which is beyond int32')
    elif array.dtype == np.float64:
        overflows = np.isinf(narrow) & np.isfinite(array)
        if overflows.any() or (array.any() and not narrow.any()):
            raise UnsupportedError(f'its constant "{name}" is too large or too small for {dtype}')
    return narrow


def constant_tensor(
    graph: Graph, names: Names, name: str, array: AnyArray, dtype: str, is_data: bool = False
) -> Tensor:
    """A single number becomes part of the code, unless it `is_data`, and anything larger a parameter."""
    narrow = narrowed(name, array, dtype)
    if narrow.size == 1 and not is_data:
        return ops.full(graph, narrow.shape, narrow.item(), dtype)
    return graph.parameter(names.claim(name), narrow)
