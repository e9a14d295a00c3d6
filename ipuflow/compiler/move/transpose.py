"""The kernel that turns a shard's lines to run along another axis."""

from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS_BYTES, KernelWriter, Level, vector_type
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.target.layout import LINE


def transpose_squares(builder: Builder, target: Sharded, source: Sharded) -> None:
    """A shard is made of squares of 16 lines. The workers share the blocks of a square, which span two lines each."""
    old, new = source.layout.minor, target.layout.minor
    loads_in_line = source.line_bytes // WORDS_BYTES
    lanes = LINE // loads_in_line
    pairs_in_line = LINE // 2
    # In loads and in pairs: from line to line within a square, and from square to square.
    read = source.layout.strides * loads_in_line
    written = target.layout.strides * pairs_in_line
    next_read = int(read[new])
    next_written = int(written[old])
    read[new] *= LINE
    written[old] *= LINE
    squares = list(source.layout.block)
    squares[new] = target.layout.block[new]

    kernel = KernelWriter(builder, target.layout)
    pair = vector_type(target.dtype, 2)
    kernel.array("out", target, pair, "Out")
    kernel.array("x", source, vector_type(source.dtype, lanes))
    levels = [Level(count, {"out": written[axis], "x": read[axis]}) for axis, count in enumerate(squares)]
    down = Level(pairs_in_line, {"out": 1, "x": 2 * next_read})
    across = Level(loads_in_line, {"out": lanes * next_written, "x": 1})
    with kernel.shared_pair(down, across) as block, kernel.loops(levels, block, shared=False) as at:
        kernel.write(f"a, b = x[{at['x']}], x[{at['x']} + {next_read}]")
        for lane in range(lanes):
            kernel.write(f"out[{at['out']} + {lane * next_written}] = {pair}(a[{lane}], b[{lane}])")
    kernel.call("transpose", cycles=target.layout.lines * LINE * 2)
