"""The rules for reads and writes at positions that are known only when the program runs."""

import math
from collections.abc import Sequence

import numpy as np

from ipuflow.compiler.decide.work import Scatter, Take
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.kernel_writer import (
    WORDS,
    WORDS_BYTES,
    KernelWriter,
    Level,
    moved_as,
    scalar_type,
    vector_type,
)
from ipuflow.compiler.plan.buffers import WORD, Sharded, element_bits
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.ir.primitive import Formula, Trait
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.primitives.indexing import DYNAMIC_UPDATE, SCATTER_ADD
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Layout

_WIDE_ENTRY = 48  # elements, which give all the workers enough of each update to do
_MANY_LINES = 12  # of a window, that make it worth asking whether it can be copied in whole lines
_MOST_PRIVATE_BYTES = 96 * 1024
_UPDATES_FOR_A_LINE = 2  # that pay for clearing the line's private sums, and for adding them up


def wrapped(size: int) -> str:
    """Position j, counted from the end if it is negative."""
    return f"where(positions[j] < 0, positions[j] + {size}, positions[j])"


def _in_window(kernel: KernelWriter, last_start: int, first: int | str, clips: bool) -> str:
    """Position `first` + j of a window. Unless it `clips`, this also writes the test of the window's start."""
    if clips:
        return f"min(max(positions[0], 0), {last_start}) + {first} + j"
    with kernel.suite(f"if uint32(positions[0]) > {last_start}"):
        kernel.write(f"_raise_error({ErrorCode.START_OUT_OF_RANGE:d}, positions[0], {last_start})")
    return f"positions[0] + {first} + j"


def check_index(kernel: KernelWriter, size: int, count: str) -> None:
    """For a tile that does not have the entry at position j. Those from `count` on are padding."""
    with kernel.suite(f"if uint32({wrapped(size)}) >= {size} and j < {count}"):
        kernel.write(f"_raise_error({ErrorCode.INDEX_OUT_OF_RANGE:d}, positions[j], {size})")


def _levels(axis: int, per_line: int, **tensors: Sharded) -> list[Level]:
    """The loops over all of one entry along an axis, of the first tensor. The others have at least as much room."""
    layout = next(iter(tensors.values())).layout
    levels = [
        Level(layout.block[other], {name: int(x.layout.strides[other]) * per_line for name, x in tensors.items()})
        for other in layout.order
        if other != axis
    ]
    if axis != layout.order[0]:
        levels.append(Level(per_line, dict.fromkeys(tensors, 1)))
    return levels


def _lanes_in_a_store(dtype: str) -> int:
    """Two, or as many as fill a word."""
    return max(2, 8 * WORD // element_bits(dtype))


def emit_take(builder: PlanBuilder, work: Take, operands: Sequence[Sharded]) -> Sharded:
    table, positions = operands
    axis = work.axis
    out = builder.allocate("result", work.result, table.dtype)
    kernel = KernelWriter(builder, table.layout)
    size = table.layout.shape[axis]
    if work.is_window:
        first_position = kernel.scalar(np.resize(work.strips.starts * LINE, len(kernel.tiles)))
        position = _in_window(kernel, size - out.layout.shape[axis], first_position, work.clips)
    elif work.clips:
        position = f"min(max({wrapped(size)}, 0), {size - 1})"
    else:
        position = wrapped(size)

    def test_index() -> None:
        if not work.is_window and not work.clips:
            counts = work.strips.in_elements(out.layout.shape[axis]).sizes
            check_index(kernel, size, kernel.scalar(np.resize(counts, len(kernel.tiles))))

    in_a_line = axis == table.layout.order[0]
    count = out.layout.block[axis]
    per_line = LINE if in_a_line else table.line_bytes // WORDS_BYTES
    dtype = moved_as(table.dtype)
    lanes = _lanes_in_a_store(dtype)
    kernel.array("out", out, vector_type(dtype, lanes) if in_a_line else WORDS, "Out")
    kernel.array("x", table, scalar_type(dtype) if in_a_line else WORDS)
    kernel.array("positions", positions, "int32")
    first, extent = map(kernel.scalar, table.layout.spans(axis))
    written = int(out.layout.strides[axis]) * per_line
    read = int(table.layout.strides[axis]) * per_line
    levels = _levels(axis, per_line, out=out, x=table)
    if in_a_line and work.is_window and out.layout.lines >= _MANY_LINES:
        kernel.write("j = 0")
        kernel.write(f"start = {position} - {first}")
        with kernel.suite("if start & 15 == 0"):
            _take_whole_lines(kernel, out, table, axis, extent)
            kernel.write("return")
    if in_a_line:
        levels = [level._replace(strides={**level.strides, "out": level.strides["out"] // lanes}) for level in levels]
        levels += [Level(count, {"out": written // lanes, "j": LINE}), Level(LINE // lanes, {"out": 1, "j": lanes})]
        with kernel.loops(levels) as at:
            for lane in range(lanes):
                kernel.write(f"j = {at['j']} + {lane}")
                kernel.write(f"at = {position} - {first}")
                with kernel.suite(f"if 0 <= at and at < {extent}"):
                    kernel.write(f"lane{lane} = x[{at['x']} + (at >> 4) * {read} + (at & 15)]")
                with kernel.suite("else"):
                    kernel.write(f"lane{lane} = {scalar_type(dtype)}(0)")
                    test_index()
            names = ", ".join(f"lane{lane}" for lane in range(lanes))
            kernel.write(f"out[{at['out']}] = {vector_type(dtype, lanes)}({names})")
    else:
        is_many = count >= chip.WORKERS
        with kernel.suite(f"for j in {'parallel' if is_many else 'range'}({count})"):
            kernel.write(f"at = {position} - {first}")
            start = {"out": f"{written} * j", "x": f"{read} * at"}
            with kernel.suite(f"if 0 <= at and at < {extent}"), kernel.loops(levels, start, shared=not is_many) as at:
                kernel.write(f"out[{at['out']}] = x[{at['x']}]")
            with kernel.suite("else"):
                test_index()
                with kernel.loops(levels, start, shared=not is_many) as at:
                    kernel.write(f"out[{at['out']}] = {WORDS}(0)")
    kernel.call("take", out.layout.lines * per_line * (16 if in_a_line else 2) + 20 * count)
    return out


def _take_whole_lines(kernel: KernelWriter, out: Sharded, table: Sharded, axis: int, extent: str) -> None:
    """A window along the lines, which begins where one does, at `start` of this tile's `extent` elements."""
    per_line = table.line_bytes // WORDS_BYTES
    written, read = (int(value.layout.strides[axis]) * per_line for value in (out, table))
    levels = [*_levels(axis, per_line, out=out, x=table), Level(per_line, {"out": 1, "x": 1})]
    with kernel.suite(f"for strip in range({out.layout.block[axis]})"):
        kernel.write("at = start + 16 * strip")
        starts = {"out": f"{written} * strip", "x": f"{read} * (at >> 4)"}
        with kernel.suite(f"if 0 <= at and at < {extent}"), kernel.loops(levels, starts) as at:
            kernel.write(f"out.view({WORDS})[{at['out']}] = x.view({WORDS})[{at['x']}]")
        with kernel.suite("else"), kernel.loops(levels, starts) as at:
            kernel.write(f"out.view({WORDS})[{at['out']}] = {WORDS}(0)")


def emit_scatter(builder: PlanBuilder, work: Scatter, operands: Sequence[Sharded]) -> list[Sharded]:
    """The workers share the other axes, so that two never write one word."""
    out, updates, positions = operands
    axis = work.axis
    primitive = PRIMITIVES[work.op]
    if primitive is SCATTER_ADD and _suits_private_sums(work, out):
        _add_in_private_sums(builder, work, operands)
        return []
    is_window = primitive is DYNAMIC_UPDATE
    combines = Trait.COPIES not in primitive.traits
    size = out.layout.shape[axis]
    kernel = KernelWriter(builder, out.layout)
    count = kernel.scalar(np.resize(work.updates.sizes, len(kernel.tiles)))
    if is_window:
        position = _in_window(kernel, size - work.total, int(work.updates.starts[0]), work.clips)
    else:
        position = wrapped(size)
    formula = (primitive.formula or Formula("b")).body(out.dtype)
    kernel.helpers.append("\n    ".join(["def combined(a, b):", *formula]))

    in_a_line = axis == out.layout.order[0]
    dtype = out.dtype if combines else moved_as(out.dtype)
    element = vector_type(dtype, 2) if in_a_line or combines else WORDS
    per_line = LINE // 2 if in_a_line or combines else out.line_bytes // WORDS_BYTES
    is_scalar = in_a_line and element_bits(dtype) == 8 * WORD  # the chip can store no less than a word
    kernel.array("out", out, scalar_type(dtype) if is_scalar else element, "InOut")
    kernel.array("x", updates, scalar_type(dtype) if in_a_line else element)
    kernel.array("positions", positions, "int32")
    first, extent = map(kernel.scalar, out.layout.spans(axis))
    written = int(out.layout.strides[axis]) * per_line
    read = int(updates.layout.strides[axis]) * per_line
    levels = _levels(axis, per_line, x=updates, out=out)
    if is_window and not in_a_line:  # the entries that a tile has are one run, so one test serves them all
        kernel.write("j = 0")
        kernel.write(f"at = {position} - {first}")
        if work.total > 1:
            bounds = f"max(0, -at), min({count}, {extent} - at)"
            levels.append(Level(work.updates.block, {"out": written, "x": read}, bounds))
        with (
            kernel.suite(f"if -{count} < at and at < {extent}"),
            kernel.loops(levels, {"out": f"at * {written}"}) as at,
        ):
            kernel.write(f"out[{at['out']}] = x[{at['x']}]")
        kernel.call("dynamic_update", updates.layout.lines * LINE * 12)
        return []
    with kernel.loops(levels) as at, kernel.suite(f"for j in range({count})"):
        kernel.write(f"at = {position} - {first}")
        with kernel.suite(f"if 0 <= at and at < {extent}"):
            if is_scalar:
                entry = f"out[2 * ({at['out']} + (at >> 4) * {written}) + (at & 15)]"
                kernel.write(f"{entry} = combined({entry}, x[2 * ({at['x']} + (j >> 4) * {read}) + (j & 15)])")
            elif in_a_line:
                kernel.write(f"word = {at['out']} + (at >> 4) * {written} + ((at & 15) >> 1)")
                update = f"x[2 * ({at['x']} + (j >> 4) * {read}) + (j & 15)]"
                kernel.write(f"out[word] = where(i32v2(0, 1) == (at & 1), combined(out[word], {update}), out[word])")
            else:
                entry = f"out[{at['out']} + at * {written}]"
                update = f"x[{at['x']} + j * {read}]"
                kernel.write(f"{entry} = combined({entry}, {update})" if combines else f"{entry} = {update}")
        if not is_window and not work.clips:
            with kernel.suite("else"):
                check_index(kernel, size, count)
    flops = math.prod(updates.layout.shape) if combines else 0
    kernel.call(work.op, updates.layout.lines * LINE * 12, flops)
    return []


def _entry_elements(layout: Layout, axis: int) -> int:
    """How many of a shard's elements have one position along an axis."""
    lines = layout.lines // layout.block[axis]
    return lines if axis == layout.order[0] else lines * min(LINE, layout.shape[layout.minor])


def _suits_private_sums(work: Scatter, out: Sharded) -> bool:
    is_narrow = _entry_elements(out.layout, work.axis) < _WIDE_ENTRY
    has_many_updates = work.updates.block >= max(LINE, _UPDATES_FOR_A_LINE * out.layout.lines)
    return is_narrow and has_many_updates and chip.WORKERS * out.shard_bytes <= _MOST_PRIVATE_BYTES


def _add_in_private_sums(builder: PlanBuilder, work: Scatter, operands: Sequence[Sharded]) -> None:
    """The workers share the updates. Each adds its own to a copy of the shard, and the copies are then added up."""
    out, updates, positions = operands
    axis = work.axis
    layout = out.layout
    size = layout.shape[axis]
    shard = layout.lines * LINE
    kernel = KernelWriter(builder, layout)
    pair = vector_type(out.dtype, 2)
    kernel.array("out", out, pair, "InOut")
    kernel.array("x", updates, out.dtype)
    kernel.array("positions", positions, "int32")
    kernel.array("sums", builder.allocate("sums of each worker", layout, out.dtype, chip.WORKERS), pair, "Out")
    count = kernel.scalar(np.resize(work.updates.sizes, len(kernel.tiles)))
    first, extent = map(kernel.scalar, layout.spans(axis))

    def place(value: Sharded, entry: str) -> str:
        stride = int(value.layout.strides[axis]) * LINE
        if axis != layout.order[0]:
            return f"{entry} * {stride}"
        return entry if stride == LINE else f"({entry} >> 4) * {stride} + ({entry} & 15)"

    levels = _levels(axis, LINE, x=updates, out=out)
    if axis != layout.order[0]:
        levels[-1] = levels[-1]._replace(passes=min(LINE, layout.shape[layout.minor]))
    with kernel.suite(f"for i in parallel({chip.WORKERS * shard // 2})"):
        kernel.write(f"sums[i] = {pair}(0)")
    kernel.write("barrier()")
    kernel.write(f"own = sums.view({out.dtype}) + worker() * {shard}")
    with kernel.suite(f"for j in range(worker(), {count}, {chip.WORKERS})"):
        kernel.write(f"at = positions[j] - {first}")
        with kernel.suite(f"if uint32(at) >= {extent}"):  # few positions are negative
            kernel.write(f"at = {wrapped(size)} - {first}")
            with kernel.suite(f"if uint32(at) >= {extent}"):
                if not work.clips:
                    check_index(kernel, size, count)
                kernel.write("continue")
        with kernel.loops(levels, {"out": place(out, "at"), "x": place(updates, "j")}, shared=False) as at:
            kernel.write(f"own[{at['out']}] += x[{at['x']}]")
    kernel.write("barrier()")
    with kernel.suite(f"for i in parallel({shard // 2})"):
        kernel.write("out[i] += " + " + ".join(f"sums[i + {worker * shard // 2}]" for worker in range(chip.WORKERS)))
    cycles = 8 * shard + work.updates.block * (16 + 4 * _entry_elements(layout, axis))
    kernel.call(work.op, cycles, math.prod(updates.layout.shape))
