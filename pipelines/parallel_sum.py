"""The sum of a vector from each of 1,472 tiles, in 11 rounds. In each, half of those left send to the others.

ipuflow run pipelines/parallel_sum.py
ipuflow run pipelines/parallel_sum.py --set tiles=100 --set words=1000
"""

import numpy as np

import ipuflow as ipu
from ipuflow.program import Binding, Compute, Exchange, TileProgram

tiles = ipu.option("tiles", 1472)
words = ipu.option("words", 8)
TOTAL = 0x60000
RECEIVED = 0x90000

# accumulate(total, received, words - 1)
KERNEL = """
    .supervisor
    .globl accumulate
    .type accumulate, @function
accumulate:
    ld32 $m0, $m2, 0
    ld32step $m1, $mzero, $m3+=, 1
    add $m0, $m0, $m1
    st32step $m0, $mzero, $m2+=, 1
    brnzdec $m4, accumulate
    br $lr
    .size accumulate, . - accumulate
"""

steps = {tile: [] for tile in range(tiles)}
for distance in (2**number for number in range((tiles - 1).bit_length())):
    receivers = range(0, tiles - distance, 2 * distance)
    phase = ipu.exchange.schedule((tile + distance, TOTAL, {tile: RECEIVED}, words) for tile in receivers)
    for tile in steps:
        steps[tile].append(Exchange(phase.rows.get(tile, ())))
    for tile in receivers:
        steps[tile].append(Compute("accumulate", TOTAL, RECEIVED, words - 1))

values = np.random.default_rng(ipu.option("seed", 0)).integers(2**20, size=(tiles, words), dtype=np.uint32)
size = values[0].nbytes
program = TileProgram(
    steps,
    assembly=KERNEL,
    inputs=[Binding("values", "uint32", values.shape, [(tile, TOTAL, tile * size, size) for tile in range(tiles)])],
    outputs=[Binding("sum", "uint32", (words,), [(0, TOTAL, 0, size)])],
)


def check(outputs):
    np.testing.assert_array_equal(outputs["sum"], values.sum(axis=0))


pipeline = ipu.Pipeline(program, {"values": values}, check=check)
