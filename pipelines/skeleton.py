"""The smallest tile-level program, to start your own from: place some data, map a kernel, and use an operator.

ipuflow run pipelines/skeleton.py
ipuflow run pipelines/skeleton.py --set tiles=4
"""

import numpy as np

import ipuflow as ipu
from ipuflow import lang

tiles = ipu.option("tiles", 1472)
n = ipu.option("n", 1000)


@ipu.kernel
def axpy(y: lang.InOut[lang.float32], x: lang.In[lang.float32], a: lang.float32, n: lang.int32):
    for i in lang.parallel(n):
        y[i] += a * x[i]


def axpy_in_numpy(y, x, a, n):
    return y + a[:, None] * x


g = ipu.Graph()
x = ipu.tiles.place(g.input("x", (tiles, n), "float32"), range(tiles))  # row t lies on tile t
scales = np.linspace(1, 2, tiles)  # one for each tile
y = ipu.tiles.map(axpy, ipu.ops.square(x), x, scales, n, reference=axpy_in_numpy)
g.output("y", y)
g.output("largest", ipu.ops.max(y))

inputs = {"x": np.random.default_rng(0).standard_normal((tiles, n), dtype=np.float32)}
pipeline = ipu.Pipeline(g, inputs, tiles=tiles)
