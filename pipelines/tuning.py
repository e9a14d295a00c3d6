"""One kernel in five ways, to show what workers, vectors, alignment and inline assembly each buy.

Each finds the largest magnitude among some halves. Given a `parallel` loop, the compiler would share it out and widen
it by itself. These use `range`, so that each change can be seen alone.

ipuflow run pipelines/tuning.py
"""

import numpy as np

import ipuflow as ipu
from ipuflow.lang import In, Out, all_max, asm, f16v2, f16v4, float16, float32, worker

n = 4 * ipu.option("vectors", 6000)


def report(out, largest):
    overall = all_max(float32(largest))
    if worker() == 0:
        out[0] = overall


@ipu.kernel
def one_worker(out: Out[float32], x: In[float16, 2]):
    largest = float16(0)
    for i in range(n):
        largest = max(largest, abs(x[i]))
    out[0] = largest


@ipu.kernel
def six_workers(out: Out[float32], x: In[float16, 2]):
    largest = float16(0)
    for i in range(worker(), n, 6):
        largest = max(largest, abs(x[i]))
    report(out, largest)


@ipu.kernel
def vectors(out: Out[float32], x: In[f16v2, 4]):
    largest = f16v2(0)
    for i in range(worker(), n // 2, 6):
        largest = max(largest, abs(x[i]))
    report(out, max(largest))


@ipu.kernel
def aligned(out: Out[float32], x: In[f16v4, 8]):
    largest = f16v4(0)
    for i in range(worker(), n // 4, 6):
        largest = max(largest, abs(x[i]))
    report(out, max(largest))


@ipu.kernel
def assembly(out: Out[float32], x: In[f16v4, 8]):
    largest = f16v4(0)
    for i in range(worker(), n // 4, 6):
        largest = asm("f16v4absmax {0}, {1}, {2}", largest, x[i], returns=f16v4)
    report(out, max(largest))


KERNELS = one_worker, six_workers, vectors, aligned, assembly

g = ipu.Graph()
x = g.input("x", (1, n), "float16")
for kernel in KERNELS:
    largest, cycles = g.timed(ipu.tiles.map, kernel, (1,), x)
    g.output(kernel.name, largest)
    g.output(f"{kernel.name} cycles", cycles)

values = np.random.default_rng(0).standard_normal((1, n)).astype(np.float16)
values[0, n // 3] = -9


def drive(session):
    outputs = session.run({"x": values})
    for kernel in KERNELS:
        cycles = outputs[f"{kernel.name} cycles"]
        print(f"{kernel.name:<12}{cycles:>10,} {'simulated ' * session.simulated}cycles{cycles / n:>8.2f} an element")
    return outputs


def check(outputs):
    return all(outputs[kernel.name] == np.abs(values).max() for kernel in KERNELS)


pipeline = ipu.Pipeline(g, tiles=1, drive=drive, check=check)
