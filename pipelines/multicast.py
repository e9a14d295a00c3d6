"""1,024 words from tile 736 to eight others: sent once, then sent to each in turn, then relayed through a tree.

ipuflow run pipelines/multicast.py
ipuflow run pipelines/multicast.py --set receivers=all

Guard words around each copy, and the source itself, must come back as they were.
"""

import numpy as np

import ipuflow as ipu
from ipuflow.program import Binding, Exchange, TileProgram

sender = ipu.option("sender", 736)
words = ipu.option("words", 1024)
listed = ipu.option("receivers", "0,2,100,274,700,900,1000,1286")
receivers = [tile for tile in range(1472) if tile != sender] if listed == "all" else list(map(int, listed.split(",")))
METHODS = ("multicast", "serialized", "tree")
GUARD = 16
SOURCE = 0x60000
TARGET = 0x90000

rng = np.random.default_rng(ipu.option("seed", 0))
source = rng.integers(2**32, size=words, dtype=np.uint32)
targets = rng.integers(2**32, size=(len(receivers), len(METHODS), GUARD + words + GUARD), dtype=np.uint32)

steps = {tile: [] for tile in (sender, *receivers)}
for number, method in enumerate(METHODS):
    destinations = dict.fromkeys(receivers, TARGET + number * targets[0, 0].nbytes + 4 * GUARD)
    if method == "multicast":
        rows = ipu.exchange.multicast(sender, SOURCE, destinations, words)
    else:
        rows = ipu.exchange.schedule(ipu.exchange.fan_out(sender, SOURCE, destinations, words, method)).rows
    for tile in steps:
        steps[tile].append(Exchange(rows[tile]))


def bindings(suffix):
    size = targets[0].nbytes
    shares = [(tile, TARGET, number * size, size) for number, tile in enumerate(receivers)]
    return [
        Binding("source" + suffix, "uint32", source.shape, [(sender, SOURCE, 0, source.nbytes)]),
        Binding("targets" + suffix, "uint32", targets.shape, shares),
    ]


def check(outputs):
    expected = targets.copy()
    expected[..., GUARD:-GUARD] = source
    np.testing.assert_array_equal(outputs["targets_after"], expected)
    np.testing.assert_array_equal(outputs["source_after"], source)


program = TileProgram(steps, inputs=bindings(""), outputs=bindings("_after"))
pipeline = ipu.Pipeline(program, {"source": source, "targets": targets}, check=check)
