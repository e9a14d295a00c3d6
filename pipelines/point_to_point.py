"""1,024 words from tile 512 to tile 1286, several times, from shifted source offsets.

ipuflow run pipelines/point_to_point.py
ipuflow run pipelines/point_to_point.py --set sender=0 --set receiver=1 --set words=4148

Every exchange runs the same two rows; only the base registers differ. Guard words around each copy, and the source
itself, must come back as they were.
"""

import numpy as np

import ipuflow as ipu
from ipuflow.program import Binding, Exchange, TileProgram

sender = ipu.option("sender", 512)
receiver = ipu.option("receiver", 1286)
words = ipu.option("words", 1024)
SHIFTS = (0, 1, 2, 7, 16)
GUARD = 16
SOURCE = 0x60000
TARGET = 0x90000

rng = np.random.default_rng(ipu.option("seed", 0))
source = rng.integers(2**32, size=words + max(SHIFTS), dtype=np.uint32)
target = rng.integers(2**32, size=(len(SHIFTS), GUARD + words + GUARD), dtype=np.uint32)

rows = ipu.exchange.point_to_point(sender, receiver, words)
steps = {
    sender: [Exchange(rows[sender], outgoing_base=SOURCE + 4 * shift) for shift in SHIFTS],
    receiver: [
        Exchange(rows[receiver], incoming_base=TARGET + number * target[0].nbytes + 4 * GUARD)
        for number in range(len(SHIFTS))
    ],
}


def bindings(suffix):
    return [
        Binding(name + suffix, "uint32", array.shape, [(tile, address, 0, array.nbytes)])
        for name, array, tile, address in (("source", source, sender, SOURCE), ("target", target, receiver, TARGET))
    ]


def check(outputs):
    expected = target.copy()
    expected[:, GUARD:-GUARD] = [source[shift : shift + words] for shift in SHIFTS]
    np.testing.assert_array_equal(outputs["target_after"], expected)
    np.testing.assert_array_equal(outputs["source_after"], source)


program = TileProgram(steps, inputs=bindings(""), outputs=bindings("_after"))
pipeline = ipu.Pipeline(program, {"source": source, "target": target}, check=check)
