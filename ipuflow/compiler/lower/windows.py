"""The rule for pooling and depthwise convolution: a generated kernel that reads each window where it lies.

Its quick version watches the floating-point flags. The careful one then does the work again in float32, to keep NaNs
and infinities, and to raise an error for a sum that is too large.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from ipuflow.compiler.decide.windows import WindowReduction
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.checked import NARROWED
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, WORDS_BYTES, KernelWriter, Level, vector_type
from ipuflow.compiler.kernelgen.padding import elements_source, last_places
from ipuflow.compiler.move.margins import fill_margins
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.ir.primitives.windows import MAX_POOL, MEAN_POOL
from ipuflow.target.dtypes import FLOATS, stored_size
from ipuflow.target.isa.registers import Condition
from ipuflow.target.layout import LINE

_LEAST_WORDS = {"float16": 0xFC00FC00, "float32": 0xFF800000, "int32": 0x80000000, "bool": 0}
_MOST_UNROLLED = 64  # taps
_TAP_CYCLES = 32  # for a line, at most

# Sums build up in the accumulators, in float32. Reading two of them out shifts zeros in.
_ACCUMULATORS = """
def next_sums():
    return asm("f32v2gina {0}, $azeros, 0", returns=f32v2)
"""

_CHECK = """
def check(total, at, last):
    is_element = i32v2(0, 1) + 2 * (at & 7) < elements_in(at >> 3, last)
    if any((abs(total) >= 65520) & (abs(total) < inf) & is_element):
        _raise_error({code})
"""


def emit_window_reduction(builder: PlanBuilder, work: WindowReduction, operands: Sequence[Sharded]) -> Sharded:
    images, *filters = operands
    is_maximum = work.op == MAX_POOL.name
    if not images.layout.same_as(work.boxes):
        (images,) = redistribute(builder, [(images, work.boxes)])
        if any(window.has_halo for window in work.windows):
            fill_margins(builder, images, _LEAST_WORDS[images.dtype] if is_maximum else 0)

    result = builder.allocate("result", work.result, images.dtype)
    writer = _WindowWriter(KernelWriter(builder, work.result), work, result, images, filters)
    if is_maximum and writer.taps == 1:
        writer.write_copy()
    elif is_maximum:
        writer.write_maximum()
    else:
        writer.write_sum()
    flops = (1 + len(filters)) * writer.taps * math.prod(work.result.shape)
    writer.kernel.call(work.op, _TAP_CYCLES * writer.taps * work.result.lines, flops)
    return result


class _WindowWriter:
    def __init__(
        self, kernel: KernelWriter, work: WindowReduction, result: Sharded, images: Sharded, filters: Sequence[Sharded]
    ) -> None:
        self.kernel = kernel
        self.work = work
        self.arrays = dict(zip(("out", "x", "w"), (result, images, *filters), strict=False))
        self.dtype = images.dtype
        self.taps = math.prod(window.taps for window in work.windows)

    def write_copy(self) -> None:
        """A window of one tap only picks pixels, as a 1 x 1 convolution with a stride needs. It suits any dtype."""
        lanes = WORDS_BYTES // stored_size(self.dtype)
        with self._results(lanes, WORDS) as at:
            self.kernel.write(f"out[{at['out']}] = {self._tap(at, ('0', '0'), lanes)[0]}")

    def write_maximum(self) -> None:
        """The chip's maximum passes over a NaN, and makes an FP16 infinity finite. Both raise a flag."""
        self._write_maximum("max", lanes=4 if self.dtype == "float16" else 2)
        if self.dtype in FLOATS:
            self.kernel.end_quick_version(Condition.OVERFLOW | Condition.INVALID)
            self.kernel.helpers.append(NARROWED)
            stored = "narrowed(total)" if self.dtype == "float16" else "total"
            self._write_maximum("maximum", lanes=2, loaded="float32({})", stored=stored)

    def _write_maximum(self, greater: str, lanes: int, loaded: str = "{}", stored: str = "total") -> None:
        # Starting from a tap that is seldom in the padding keeps two infinities from meeting.
        inside = [(window.positions >= 0) & (window.positions < window.size) for window in self.work.windows]
        first = tuple(str(flags.sum(axis=0).argmax()) for flags in inside)
        with self._results(lanes) as at:
            self.kernel.write(f"total = {loaded.format(*self._tap(at, first, lanes))}")
            for tap in self._taps():
                if tap != first:
                    self.kernel.write(f"total = {greater}(total, {loaded.format(*self._tap(at, tap, lanes))})")
            self.kernel.write(f"out[{at['out']}] = {stored}")

    def write_sum(self) -> None:
        kernel = self.kernel
        kernel.helpers.append(_ACCUMULATORS)
        is_mean = self.work.op == MEAN_POOL.name
        if self.dtype == "float16" and is_mean:
            self._write_mean_of_halves()
        else:
            self._write_sum_of_singles(is_mean, is_careful=False)
        if self.dtype == "float16" and kernel.builder.checks_overflow:
            kernel.end_quick_version(Condition.OVERFLOW)
            check = _CHECK.format(code=int(ErrorCode.FLOAT16_OVERFLOW))
            kernel.helpers += [elements_source(self.work.result), NARROWED, check]
            self._write_sum_of_singles(is_mean, is_careful=True)

    def _write_mean_of_halves(self) -> None:
        self._clear_accumulators()
        with self._results(lanes=4) as at:
            for tap in self._taps():
                self.kernel.write(f'asm("f16v4acc {{0}}", {self._tap(at, tap, 4)[0]})')
            pair = f"f16v2(next_sums() * {1 / self.taps!r})"
            self.kernel.write(f"out[{at['out']}] = f16v4({pair}, {pair})")

    def _write_sum_of_singles(self, is_mean: bool, is_careful: bool) -> None:
        kernel = self.kernel
        self._clear_accumulators()
        with self._results(lanes=2) as at:
            for tap in self._taps():
                x, *weight = self._tap(at, tap, 2)
                kernel.write(f'asm("f32v2mac {{0}}, {{1}}", f32v2({x}), f32v2({weight[0] if weight else 1}))')
            kernel.write(f"total = next_sums() * {1 / self.taps!r}" if is_mean else "total = next_sums()")
            if is_careful and kernel.builder.overflow_is_error:
                kernel.write(f"check(total, {at['out']}, {kernel.scalar(last_places(self.work.result))})")
            kernel.write(f"out[{at['out']}] = {'narrowed(total)' if is_careful else 'total'}")

    def _clear_accumulators(self) -> None:
        for _ in range(4):
            self.kernel.write("next_sums()")

    @contextmanager
    def _results(self, lanes: int, vector: str = "") -> Iterator[dict[str, str]]:
        """Loops over the vectors of a tile's results. They give the index of each array's first element for one."""
        kernel = self.kernel
        layout = self.work.result
        vectors = LINE // lanes
        for name, value in self.arrays.items():
            kernel.array(name, value, vector or vector_type(self.dtype, lanes), "Out" if name == "out" else "In")

        strides = {name: vectors * value.layout.strides for name, value in self.arrays.items()}
        start = 0  # of the first window, in the tile's box of the images
        for axis, window in enumerate(self.work.windows, 2):
            cells = layout.holders.cells[axis]
            first = layout.cuts[axis].starts[cells] * window.stride - window.before
            start += (first - self.work.boxes.cuts[axis].starts[cells]) * strides["x"][axis]
            strides["x"][axis] *= window.stride
        if "w" in strides:
            strides["w"] *= np.array([0, 1, 0, 0])

        levels = [Level(vectors, dict.fromkeys(strides, 1))]
        for axis in reversed(layout.order):
            passes = kernel.scalar(layout.cuts[axis].sizes[layout.holders.cells[axis]])
            bounds = "" if passes == str(layout.block[axis]) else passes
            levels.insert(0, Level(layout.block[axis], {name: int(own[axis]) for name, own in strides.items()}, bounds))
        with kernel.loops(levels, {"x": kernel.scalar(start)}) as at:
            yield at

    def _taps(self) -> Iterator[tuple[str, ...]]:
        """The row and the column of each tap, or once those of two loops, if they are many."""
        down, across = (window.taps for window in self.work.windows)
        if self.taps <= _MOST_UNROLLED:
            yield from ((str(row), str(column)) for row in range(down) for column in range(across))
            return
        with self.kernel.suite(f"for row in range({down})"), self.kernel.suite(f"for column in range({across})"):
            yield "row", "column"

    def _tap(self, at: Mapping[str, str], tap: Sequence[str], lanes: int) -> list[str]:
        """The loads of a vector of the images, and of its weights if it has any."""
        loads = []
        for name, value in list(self.arrays.items())[1:]:
            gaps = [window.dilation if name == "x" else 1 for window in self.work.windows]
            steps = value.layout.strides[2:] * gaps * (LINE // lanes)
            loads.append(f"{name}[{at[name]} + {tap[0]} * {steps[0]} + {tap[1]} * {steps[1]}]")
        return loads
