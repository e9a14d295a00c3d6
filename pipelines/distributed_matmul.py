"""A matrix product on a grid of 4 x 4 tiles, with one small kernel and no use of the matrix unit.

ipuflow run pipelines/distributed_matmul.py --out out
ipuflow run pipelines/distributed_matmul.py --set block=1       # 4 x 4 matrices, with an element on each tile

Tile (i, j) holds block (i, j) of each matrix. In round k, column k of the grid multicasts its blocks of A along the
rows, and row k its blocks of B down the columns. Each tile then adds their product to its block of C.
"""

import numpy as np

import ipuflow as ipu
from ipuflow.program import Binding, Compute, Exchange, TileProgram

GRID = 4
block = ipu.option("block", 8)
TILES = np.arange(GRID * GRID).reshape(GRID, GRID) * 97  # spread over the chip
A, B, C, A_RECEIVED, B_RECEIVED = range(0x60000, 0x74000, 0x4000)
if not 1 <= block <= 64:
    raise ValueError("block must be 1 to 64, so that a block fits one memory element")

# multiply(c, a, b, accumulates): worker w takes rows w, w + 6, and so on.
KERNEL = f"""
#define N {block}
    .supervisor
    .globl multiply
    .type multiply, @function
multiply:
    add $sp, $sp, -16
    st32 $m2, $sp, 0
    st32 $m3, $sp, 1
    st32 $m4, $sp, 2
    st32 $m5, $sp, 3
    setzi $m0, 1f
    runall $m0, $sp, 0
    sync 2
    add $sp, $sp, 16
    br $lr

    .worker
1:  ld32 $m2, $mvertex_base, 0
    ld32 $m3, $mvertex_base, 1
    ld32 $m4, $mvertex_base, 2
    ld32 $m5, $mvertex_base, 3
    get $m0, $WSR
    and $m0, $m0, 7
    mul $m0, $m0, 4 * N                 // the offset of the row
.Lrow:
    cmpult $m1, $m0, 4 * N * N
    brz $m1, .Ldone
    setzi $m6, N - 1                    // the column
.Lcolumn:
    zero $a0
    brz $m5, 2f
    ld32 $a0, $m2, $m0, $m6
2:  setzi $m7, N - 1
3:  ld32 $a1, $m3, $m0, $m7
    mul $m1, $m7, 4 * N
    ld32 $a2, $m4, $m1, $m6
    f32mul $a1, $a1, $a2
    f32add $a0, $a0, $a1
    brnzdec $m7, 3b
    st32 $a0, $m2, $m0, $m6
    brnzdec $m6, .Lcolumn
    add $m0, $m0, 6 * 4 * N
    bri .Lrow
.Ldone:
    exitz $mzero
    .size multiply, . - multiply
"""

steps = {int(tile): [] for tile in TILES.flat}
for k in range(GRID):
    transfers = [
        (int(line[k]), source, {int(tile): destination for tile in line if tile != line[k]}, block * block)
        for lines, source, destination in ((TILES, A, A_RECEIVED), (TILES.T, B, B_RECEIVED))
        for line in lines
    ]
    rows = ipu.exchange.schedule(transfers).rows
    for (i, j), tile in np.ndenumerate(TILES):
        product = Compute("multiply", C, A if j == k else A_RECEIVED, B if i == k else B_RECEIVED, k)
        steps[tile] += [Exchange(rows[tile]), product]


def binding(name, address):
    """Each row of each block is a slice of the whole matrix."""
    slices = [
        (int(tile), address + 4 * block * row, 4 * block * ((i * block + row) * GRID + j), 4 * block)
        for (i, j), tile in np.ndenumerate(TILES)
        for row in range(block)
    ]
    return Binding(name, "float32", (GRID * block, GRID * block), slices)


# Small whole numbers, so that no sum is rounded and the result must be exact.
a, b = (
    np.random.default_rng(ipu.option("seed", 0)).integers(-99, 100, (2, GRID * block, GRID * block)).astype("float32")
)


def check(outputs):
    np.testing.assert_array_equal(outputs["c"], a @ b)


program = TileProgram(steps, assembly=KERNEL, inputs=[binding("a", A), binding("b", B)], outputs=[binding("c", C)])
pipeline = ipu.Pipeline(program, {"a": a, "b": b}, check=check)
