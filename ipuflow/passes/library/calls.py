"""Calling the library's kernels, once for each row of some tensors, as `ipu.tiles.map` calls a user's."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.builder import Builder
from ipuflow.ir.primitives.control import RESULT, ResultOf
from ipuflow.ir.primitives.library import LIBRARY_MAP, TABLE, LibraryMap
from ipuflow.ir.primitives.tiles import KernelArgument
from ipuflow.kernels.source import KernelParameter, python_source
from ipuflow.ops.movement import reshaped
from ipuflow.ops.operands import constant
from ipuflow.target.chip import WORKERS
from ipuflow.target.layout import LINE

PHASE_CYCLES = 500  # roughly, for an exchange, besides its words
_PRODUCT_CYCLES = 700  # for a product in a list, besides its rows


class LibraryKernel(NamedTuple):
    """Text in the kernel language, whose function `kernel` is called. Names in capitals are its constants."""

    name: str
    text: str

    def given(self, **constants: float | tuple[int, ...]) -> "LibraryKernel":
        return self._replace(text=_definitions(constants) + self.text)

    def __call__(self, tiles: int | Ints, *arguments: Any, cycles: float, flops: int = 0) -> list[Tensor]:
        """What it writes. The rows are shared out over `tiles`, or over so many of the first tiles.

        Give a tensor for an `In` or an `InOut`, a shape for an `Out`, and a number or one for each row for a scalar.
        An `In` may also be a constant array, with a row for each tile. `cycles` is roughly what one call takes.
        """
        text = _definitions({"WORKERS": WORKERS}) + self.text
        described = tuple(map(_described, python_source(text, "kernel").parameters, arguments))
        return _call(self.name, tiles, described, arguments, text=text, cycles=math.ceil(cycles), flops=flops)


def kernel(name: str, *pieces: str) -> LibraryKernel:
    """From pieces of indented text: any helpers that it shares with others, and then its own."""
    return LibraryKernel(name, "".join(inspect.cleandoc(piece) + "\n" for piece in pieces))


def _definitions(constants: Mapping[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in constants.items())


def _described(parameter: KernelParameter, value: Any) -> KernelArgument:
    if parameter.access is None:
        return KernelArgument("", parameter.dtype, np.shape(value), np.asarray(value, parameter.dtype))
    if isinstance(value, Tensor):
        return KernelArgument(parameter.access, value.dtype.name, value.shape)
    if isinstance(value, np.ndarray):
        return KernelArgument(TABLE, "int32", value.shape, value.astype(parameter.dtype).view(np.uint32))
    return KernelArgument("Out", parameter.dtype, tuple(map(int, value)))


def add_products(tiles: int, c: Tensor, a: Tensor, b: Tensor, products: Tensor, *, cycles: float, flops: int) -> Tensor:
    """`c`, after each tile has added its list of products to it on the matrix unit. See device/gemm_list.S."""
    operands = (c, a, b, products)
    described = tuple(KernelArgument("InOut" if x is c else "In", x.dtype.name, x.shape) for x in operands)
    (c,) = _call("gemm_f32_list", tiles, described, operands, multiplies=True, cycles=math.ceil(cycles), flops=flops)
    return c


def product_cycles(rows: float) -> float:
    """Roughly, for one product in such a list."""
    return _PRODUCT_CYCLES + LINE * rows


def counter(builder: Builder[Tensor], start: int = 0) -> Tensor:
    """The first value of a loop's counter, in the shape of an argument that all the calls of a kernel share."""
    return constant(builder, start, "int32", (1, 1))


def _call(
    name: str, tiles: int | Ints, described: tuple[KernelArgument, ...], arguments: tuple[Any, ...], **options: Any
) -> list[Tensor]:
    """`options` are further fields of `LibraryMap`."""
    written = [argument for argument in described if argument.is_written]
    rows = written[0].shape[0]
    grid = ints(np.arange(tiles) if isinstance(tiles, int) else tiles)[:rows]
    read = [(argument, value) for argument, value in zip(described, arguments, strict=True) if argument.is_read]
    matrices = [_in_shape(value, argument.matrix) for argument, value in read]
    builder = matrices[0].builder
    node = builder.emit(
        LIBRARY_MAP, matrices, LibraryMap(0, (name,), np.zeros(rows, np.int64), described, grid, **options)
    )
    return [
        reshaped(builder.emit(RESULT, [node], ResultOf(position)), argument.shape)
        for position, argument in enumerate(written)
    ]


def _in_shape(x: Tensor, shape: tuple[int, int]) -> Tensor:
    """The same node if it has that shape, so that kernels which read one view share its exchange."""
    return x if x.shape == shape else reshaped(x, shape)
