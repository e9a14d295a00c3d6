"""Calling the library's kernels, once for each row of some tensors, as `ipu.tiles.map` calls a user's."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, ceil_div, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import RESULT, Result
from ipuflow.ir.primitives.library import LIBRARY_MAP, LINES_ALONG, TABLE, LibraryMap, LinesAlong
from ipuflow.ir.primitives.tiles import KernelArgument
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.kernels.source import KernelParameter, python_source
from ipuflow.ops.movement import pad_axis, reshaped, select
from ipuflow.target.chip import WORKERS
from ipuflow.target.layout import LINE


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
        return call(self.name, tiles, described, arguments, text=text, cycles=math.ceil(cycles), flops=flops)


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


def call(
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
        reshaped(builder.emit(RESULT, [node], Result(position)), argument.shape)
        for position, argument in enumerate(written)
    ]


def _in_shape(x: Tensor, shape: tuple[int, int]) -> Tensor:
    """The same node if it has that shape, so that kernels which read one view share its exchange."""
    return x if x.shape == shape else reshaped(x, shape)


def padded(x: Tensor, axis: int, size: int) -> Tensor:
    """With zeros at the end of an axis, up to that size."""
    return x if x.shape[axis] == size else pad_axis(x, axis, 0, size - x.shape[axis])


def with_lines_along(x: Tensor, minor: int) -> Tensor:
    """Ready to be gathered along that axis. The host lays a tensor out so for its first reader anyway."""
    builder = x.builder
    source = x.node.inputs[0] if x.node.primitive is RESHAPE else x.index
    is_first_reader = all(node.operation == builder.operation for node in builder.nodes if source in node.inputs)
    if (is_first_reader and builder.nodes[source].has(Trait.FROM_HOST)) or x.shape[minor] < LINE:
        return x
    return builder.emit(LINES_ALONG, [x], LinesAlong(minor))


def repeated(x: Tensor, times: int) -> Tensor:
    """Each entry of the first axis `times` in a row. As a kernel's operand, that is a multicast."""
    return x if times == 1 else select(x, 0, ints(np.arange(len(x) * times) // times))


def rows_to_tiles(x: Tensor, tiles: int) -> Tensor:
    """A matrix as (blocks, rows, columns), with at most one block for each tile. Rows of zeros fill the last."""
    rows, columns = x.shape
    per_tile = ceil_div(rows, tiles)
    blocks = ceil_div(rows, per_tile)
    return reshaped(padded(x, 0, blocks * per_tile), (blocks, per_tile, columns))


def as_table(owners: Ints, entries: AnyArray, count: int, fill: int = 0) -> AnyArray:
    """A row for each of `count` owners, with its entries and then `fill`. The owners are in ascending order."""
    sizes = np.bincount(owners, minlength=count)
    table = np.full((count, max(1, sizes.max())), fill, entries.dtype)
    table[np.arange(table.shape[1]) < sizes[:, None]] = entries
    return table
