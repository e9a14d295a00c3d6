"""The rule for reading rows of packed weights."""

from collections.abc import Sequence

import numpy as np

from ipuflow.compiler.decide.packed_rows import PackedRows
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter
from ipuflow.compiler.lower.indexed import check_index, wrapped
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.target import chip
from ipuflow.target.layout import LINE
from ipuflow.target.packing import LINES_FOR_A_WORD, Packing, place_of_code

_CYCLES_FOR_A_LINE = 200


def emit_packed_rows(builder: PlanBuilder, work: PackedRows, operands: Sequence[Sharded]) -> Sharded:
    table, positions = operands
    packing = work.packing
    out = builder.allocate("result", work.result, "float16")
    kernel = KernelWriter(builder, table.layout)
    kernel.array("out", out, "f16v2", "Out")
    kernel.array("x", table, "uint8")
    kernel.array("positions", positions, "int32")

    strips, _ = table.layout.cuts
    down, across = (np.repeat(cells, table.layout.copies) for cells in table.layout.holders.cells)
    first = kernel.scalar(LINE * strips.starts[down])
    extent = kernel.scalar(strips.in_elements(packing.columns).sizes[down])
    count = kernel.scalar(np.resize(work.result.cuts[0].sizes, len(kernel.tiles)))
    width = kernel.scalar(work.result.cuts[1].sizes[across])
    position = wrapped(packing.columns)
    if work.clips:
        position = f"min(max({position}, 0), {packing.columns - 1})"

    rows, most_lines = work.result.block
    is_many = rows >= chip.WORKERS
    over_lines = f"for line in {'range' if is_many else 'parallel'}(min({width}, {most_lines}))"
    start = f"{LINE // 2} * (j + {rows} * line)"
    with kernel.suite(f"for j in {'parallel' if is_many else 'range'}(min({count}, {rows}))"):
        kernel.write(f"at = {position} - {first}")
        with kernel.suite(f"if 0 <= at and at < {extent}"), kernel.suite(over_lines):
            _widen_line(kernel, packing, strips.block * table.line_bytes, start)
        with kernel.suite("else"):
            if not work.clips:
                check_index(kernel, packing.columns, count)
            with kernel.suite(over_lines), kernel.suite(f"for pair in unrolled({LINE // 2})"):
                kernel.write(f"out[{start} + pair] = f16v2(0)")
    kernel.call("take", out.layout.lines * _CYCLES_FOR_A_LINE)
    return out


def _widen_line(kernel: KernelWriter, packing: Packing, pitch: int, start: str) -> None:
    """Line `line` of the shard's column `at`. `pitch` is in bytes."""
    lines_in_a_group = packing.group // LINE
    word_pitch = LINES_FOR_A_WORD * pitch
    line_pitch = word_pitch * packing.words // lines_in_a_group
    kernel.write(f"group = line // {lines_in_a_group} * {packing.group_lines * pitch}")
    kernel.write("scale = float32(x.view(float16)[group // 2 + at])")
    if packing.has_zero_points:
        kernel.write(f"zero = float32(x.view(float16)[group // 2 + {pitch // 2} + at])")
    else:
        kernel.write(f"zero = float32({packing.middle_code})")
    kernel.write(f"column = ({packing.header_lines} + (at & 3)) * {pitch} + (at >> 2) * 8")
    kernel.write(f"codes = x + (group + column + line % {lines_in_a_group} * {line_pitch})")

    def weight(element: int) -> str:
        word, byte, shift = place_of_code(packing, element)
        if packing.format == "float8":
            return f"float32(codes.view(float8_e4m3fnuz)[{word * word_pitch + byte}]) * scale"
        return f"(float32(codes[{word * word_pitch + byte}] >> {shift} & {(1 << packing.bits) - 1}) - zero) * scale"

    for pair in range(LINE // 2):
        kernel.write(f"out[{start} + {pair}] = f16v2({weight(2 * pair)}, {weight(2 * pair + 1)})")
