"""The five kernels of BabelStream, with each one's bandwidth as a share of a tile's limit.

ipuflow run pipelines/stream.py
ipuflow run pipelines/stream.py --set tiles=4
"""

import numpy as np

import ipuflow as ipu
from ipuflow.lang import In, Out, all_sum, f32v2, float32, parallel, worker

tiles, n = ipu.option("tiles", 1472), 2 * ipu.option("pairs", 16384)
SCALE = 0.5
LIMIT = 24  # bytes a cycle: one instruction can make two loads and a store, of 8 bytes each


@ipu.kernel
def copy(c: Out[float32], a: In[float32]):
    for i in parallel(n):
        c[i] = a[i]


@ipu.kernel
def mul(b: Out[float32], c: In[float32]):
    for i in parallel(n):
        b[i] = SCALE * c[i]


@ipu.kernel
def add(c: Out[float32], a: In[float32], b: In[float32]):
    for i in parallel(n):
        c[i] = a[i] + b[i]


@ipu.kernel
def triad(a: Out[float32], b: In[float32], c: In[float32]):
    for i in parallel(n):
        a[i] = b[i] + SCALE * c[i]


@ipu.kernel
def dot(result: Out[float32], a: In[f32v2], b: In[f32v2]):
    total = f32v2(0)
    for i in parallel(n // 2):
        total += a[i] * b[i]
    total = all_sum(total)
    if worker() == 0:
        result[0] = total[0] + total[1]


g, arrays_moved = ipu.Graph(), {}


def timed(kernel, shape, *operands):
    result, cycles = g.timed(ipu.tiles.map, kernel, shape, *operands)
    g.output(kernel.name, cycles)
    arrays_moved[kernel.name] = len(operands) + 1 if shape == (tiles, n) else len(operands)
    return result


# Small whole numbers, made on the chip, keep every sum exact. The dot product depends on all five kernels.
a = ipu.ops.arange(g, n) % 5 + g.input("offsets", (tiles, 1), "int32")
a = ipu.tiles.place(a.astype("float32"), range(tiles))
c = timed(copy, a.shape, a)
b = timed(mul, a.shape, c)
c = timed(add, a.shape, a, b)
a = timed(triad, a.shape, b, c)
g.output("products", timed(dot, (tiles,), a, b))
offsets = np.arange(tiles, dtype=np.int32)[:, None] % 7


def drive(session):
    outputs = session.run({"offsets": offsets})
    for name, arrays in arrays_moved.items():
        rate = 4 * n * arrays / outputs[name]
        print(
            f"{name:<6}{outputs[name]:>7,} {'simulated ' * session.simulated}cycles: {rate:4.1f} bytes a cycle a tile, "
            f"{rate / LIMIT:.0%} of the limit; {rate * tiles * 1.5e-3:.3g} TB/s at 1.5 GHz"
        )
    return outputs


def check(outputs):
    a = np.arange(n) % 5 + np.arange(7)[:, None]
    b = SCALE * a
    np.testing.assert_allclose(outputs["products"], ((b + SCALE * (a + b)) * b).sum(1)[offsets[:, 0]], rtol=1e-6)


pipeline = ipu.Pipeline(g, tiles=tiles, drive=drive, check=check)
