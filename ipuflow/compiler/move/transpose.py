"""The kernel that turns a shard's lines to run along another axis."""

from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS_BYTES, KernelWriter, Level, moved_as, vector_type
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.target.layout import LINE

# From four words of bytes to two vectors, whose lane n holds byte n of the first two words and of the last two.
_INTERLEAVED = """
def shuffled(a, b):
    low = asm("shuf8x8lo {0}, {1}, {2}", a, b, returns=f16v2)
    return f16v4(low, asm("shuf8x8hi {0}, {1}, {2}", a, b, returns=f16v2))


def interleaved(a, b, c, d):
    return shuffled(a, b), shuffled(c, d)
"""


def transpose_squares(builder: PlanBuilder, target: Sharded, source: Sharded) -> None:
    """A shard is made of squares of 16 lines. The workers share the blocks of a square, which span two lines each.

    A block of one-byte elements spans four, to fill a word.
    """
    dtype = moved_as(source.dtype)
    old, new = source.layout.minor, target.layout.minor
    of_bytes = dtype == "uint8"
    loads_in_line = source.line_bytes // (WORD if of_bytes else WORDS_BYTES)
    lanes = LINE // loads_in_line
    height = 4 if of_bytes else 2  # of a block
    stores_in_line = LINE // height
    # In loads and in stores: from line to line within a square, and from square to square.
    read = source.layout.strides * loads_in_line
    written = target.layout.strides * stores_in_line
    next_read = int(read[new])
    next_written = int(written[old])
    read[new] *= LINE
    written[old] *= LINE
    squares = list(source.layout.block)
    squares[new] = target.layout.block[new]

    kernel = KernelWriter(builder, target.layout)
    pair = vector_type("float16" if of_bytes else dtype, 2)
    kernel.array("out", target, pair, "Out")
    kernel.array("x", source, pair if of_bytes else vector_type(dtype, lanes))
    levels = [Level(count, {"out": written[axis], "x": read[axis]}) for axis, count in enumerate(squares)]
    down = Level(stores_in_line, {"out": 1, "x": height * next_read})
    across = Level(loads_in_line, {"out": lanes * next_written, "x": 1})
    with kernel.shared_pair(down, across) as block, kernel.loops(levels, block, shared=False) as at:
        rows = ", ".join(f"x[{at['x']} + {row * next_read}]" for row in range(height))
        kernel.write(f"a, b = interleaved({rows})" if of_bytes else f"a, b = {rows}")
        for lane in range(lanes):
            kernel.write(f"out[{at['out']} + {lane * next_written}] = {pair}(a[{lane}], b[{lane}])")
    if of_bytes:
        kernel.helpers.append(_INTERLEAVED)
    kernel.call("transpose", cycles=target.layout.lines * LINE * 2)
