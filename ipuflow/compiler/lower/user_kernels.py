"""The rule for `map`. Each call of a user's kernel sees its row of each array as one unbroken run of memory."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, expand, ints
from ipuflow.compiler.decide.work import KernelCalls
from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.emit.nests import Loop
from ipuflow.compiler.plan.buffers import Sharded, element_bits
from ipuflow.compiler.products.emit.multiply import GEMM_LINES_READ_PAST
from ipuflow.formats.watch_tables import NO_EXTENT
from ipuflow.ir.primitives.library import TABLE, LibraryMap
from ipuflow.ir.primitives.tiles import KernelArgument
from ipuflow.target.dtypes import FLOATS
from ipuflow.target.layout import LINE

_CYCLES_AN_ELEMENT = 100  # a guess that only decides how long the host waits
_SMALLEST_APART = 2048  # bytes. A kernel cannot gain from separate memory elements with less
_BITS_A_CYCLE = 128  # without the matrix unit, a tile can multiply and add a pair of registers in each cycle


def emit_kernel_calls(builder: PlanBuilder, work: KernelCalls, operands: Sequence[Sharded]) -> list[Sharded]:
    """The kernel is given blocks, which have the size of shards, but in which whole rows come one after another."""
    arrays = [argument for argument in work.kernel.arguments if argument.access]
    given = iter(operands)
    blocks = []
    for array, layout in zip(arrays, work.layouts, strict=True):
        if array.is_read:
            blocks.append(_block(builder, array, next(given)))
        elif array.access == TABLE:
            assert array.values is not None
            blocks.append(builder.table(work.tiles, array.values))
        else:
            blocks.append(builder.allocate("result", layout, array.dtype))
    if isinstance(work.kernel, LibraryMap):
        work = replace(work, kernel=_prepared(builder, work.kernel, blocks))
    else:
        _keep_apart(builder, blocks, work.kernel.apart)
    for symbol in work.kernel.kernels:
        builder.writes[symbol] = [array.is_written for array in arrays]
    _call(builder, work, blocks)
    written = [block for block, array in zip(blocks, arrays, strict=True) if array.is_written]
    return [_transposed_lines(builder, block, *block.layout.block) for block in written]


def _prepared(builder: PlanBuilder, kernel: LibraryMap, blocks: list[Sharded]) -> LibraryMap:
    """One of the library's own kernels, under the symbol by which it is linked."""
    if kernel.multiplies:
        c, a, b, *_ = blocks
        builder.constrain(c, GEMM_LINES_READ_PAST, must_interleave=True)
        builder.constrain(a, GEMM_LINES_READ_PAST)
        builder.constrain(b, is_weights=True)
        builder.apart.append((a.buffer, c.buffer))
    if not kernel.text:
        return kernel
    (name,) = kernel.kernels
    return replace(kernel, kernels=(builder.generated(name, kernel.text),))


def _block(builder: PlanBuilder, array: KernelArgument, shard: Sharded) -> Sharded:
    rows, strips = shard.layout.block
    block = _transposed_lines(builder, shard, strips, rows)
    if array.is_written and block is shard:
        with builder.because("keep the old value of what a kernel changes"):
            return replace(builder.copied("result", shard), zero_padded=False)
    return block


def _transposed_lines(builder: PlanBuilder, source: Sharded, outer: int, inner: int) -> Sharded:
    """From `outer` x `inner` lines on each tile to `inner` x `outer`. A shard is strips x rows; a block is not."""
    if 1 in (outer, inner):
        return source
    target = builder.allocate("rows", source.layout, source.dtype)
    with builder.because("rearrange the rows that share a tile"):
        loops = [Loop(outer, 1, inner), Loop(inner, outer, 1)]
        builder.copy_lines(source.layout.holders.tiles.ravel(), (target, 0), (source, 0), loops)
    return target


def _keep_apart(builder: PlanBuilder, blocks: list[Sharded], is_required: bool) -> None:
    """One instruction can reach several arrays only if they are in different memory elements."""
    if not is_required:
        blocks = [block for block in blocks if builder.is_roomy and block.shard_bytes >= _SMALLEST_APART]
    builder.apart += itertools.combinations(sorted({block.buffer for block in blocks}), 2)


def _call(builder: PlanBuilder, work: KernelCalls, blocks: list[Sharded]) -> None:
    """One step for each kernel. Nothing makes tiles wait between such steps, so they all run at once."""
    kernel = work.kernel
    arguments = kernel.arguments
    owner, row = expand(work.rows.sizes)
    offsets = [row * _row_pitch(block) for block in blocks]
    scalars = [np.broadcast_to(_as_words(argument), len(owner)) for argument in arguments if not argument.access]
    arrays_first = tuple(sorted(range(len(arguments)), key=lambda position: not arguments[position].access))
    cycles = kernel.cycles or _CYCLES_AN_ELEMENT * LINE * max(block.layout.block[1] for block in blocks)
    peak = max((_BITS_A_CYCLE // element_bits(block.dtype) for block in blocks if block.dtype in FLOATS), default=0)

    for number, symbol in enumerate(kernel.kernels):
        calls = np.flatnonzero(kernel.choice == number)
        builder.call(
            symbol,
            work.tiles[owner[calls]],
            [(block, offset[calls]) for block, offset in zip(blocks, offsets, strict=True)],
            *(scalar[calls] for scalar in scalars),
            cycles=(CALL_CYCLES + cycles) * work.rows.block,
            flops=ceil_div(kernel.flops * len(calls), len(owner)),
            peak=peak,
            positions=arrays_first,
            extents=() if isinstance(kernel, LibraryMap) else tuple(map(_extent, arguments)),
        )


def _extent(argument: KernelArgument) -> int:
    """The bytes of one row, without its padding."""
    return argument.matrix[1] * element_bits(argument.dtype) // 8 if argument.access else NO_EXTENT


def _row_pitch(block: Sharded) -> int:
    """In bytes. A block of one row serves every call on its tile."""
    rows, strips = block.layout.block
    return strips * block.line_bytes if rows > 1 else 0


def _as_words(scalar: KernelArgument) -> Ints:
    assert scalar.values is not None
    return ints(scalar.values.view(f"u{scalar.values.itemsize}"))
