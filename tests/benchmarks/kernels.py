"""Simulated cycles of kernels written as plain Python loops, on one tile, and the time that compiling one takes."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ipuflow as ipu
from ipuflow.lang import In, InOut, Out, erfc, float16, float32, int32

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
sys.path.insert(0, str(Path(__file__).parents[1] / "support/cases"))
import kernel_workloads
from untuned_workloads import UNTUNED

SIDE = 56  # of a 54 x 54 block with its halo


@ipu.kernel
def add(out: Out[float16], a: In[float16], b: In[float16], n: int32):
    for i in range(n):
        out[i] = a[i] + b[i]


@ipu.kernel
def axpy(y: InOut[float32], x: In[float32], a: float32, n: int32):
    for i in range(n):
        y[i] = a * x[i] + y[i]


@ipu.kernel
def triad(a: Out[float32], b: In[float32], c: In[float32], s: float32, n: int32):
    for i in range(n):
        a[i] = b[i] + s * c[i]


@ipu.kernel
def stencil(out: Out[float32], u: In[float32], centre: float32, edge: float32):
    for row in range(1, SIDE - 1):
        for column in range(1, SIDE - 1):
            i = row * SIDE + column
            out[i] = centre * u[i] + edge * (u[i - 1] + u[i + 1] + u[i - SIDE] + u[i + SIDE])


def biased_gelu(out: Out[float16], x: In[float16], bias: In[float16]):
    for row in range(48):
        for column in range(64):
            v = x[row * 64 + column] + bias[column]
            out[row * 64 + column] = 0.5 * v * erfc(v * -0.70710678)


def measure() -> Iterator[tuple[str, str]]:
    """`run` gives each array memory elements of its own."""
    tile, rng = ipu.sim.Tile(), np.random.default_rng(0)
    out, a, b = rng.standard_normal((3, 4096)).astype(np.float16)
    cycles = add.run(tile, out, a, b, 4096)
    np.testing.assert_array_equal(out, a + b)
    yield "FP16 add of 4,096, as a Python kernel", f"{cycles:,} cycles (target 1,750)"

    y, x = rng.standard_normal((2, 4096), np.float32)
    expected, cycles = 2.5 * x + y, axpy.run(tile, y, x, 2.5, 4096)
    np.testing.assert_array_equal(y, expected)
    yield "FP32 axpy of 4,096, as a Python kernel", f"{cycles:,} cycles (target 3,100)"

    a, b, c = rng.standard_normal((3, 32768), np.float32)
    cycles = triad.run(tile, a, b, c, 2.5, len(a))
    np.testing.assert_array_equal(a, b + 2.5 * c)
    yield "FP32 triad of 32,768 on one tile", f"{3 * a.nbytes / cycles:.1f} bytes a cycle (target 16.8)"

    out, u = rng.standard_normal((2, SIDE, SIDE), np.float32)
    cycles = stencil.run(tile, out, u, 0.5, 0.125)
    around = u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1]
    np.testing.assert_array_equal(out[1:-1, 1:-1], 0.5 * u[1:-1, 1:-1] + 0.125 * around)
    yield "FP32 five-point stencil on 54 x 54", f"{cycles / (SIDE - 2) ** 2:.2f} cycles a point"

    started = time.process_time()
    _ = ipu.kernel(biased_gelu)._object
    yield "Compiling and assembling a fused GELU", f"{1000 * (time.process_time() - started):.0f} ms of CPU"

    first_release = kernel_workloads.CYCLES_AT_FIRST_RELEASE
    workloads = {name: (*workload, first_release[name]) for name, workload in kernel_workloads.WORKLOADS.items()}
    workloads |= {f"untuned {name}": workload for name, workload in UNTUNED.items()}
    for name, (text, make_arguments, cycles_at_first_release) in workloads.items():
        kernel = ipu.kernel(text)
        started = time.process_time()
        _ = kernel._object
        compiling = f"compiles in {time.process_time() - started:.2f} CPU s"
        cycles = kernel.run(tile, *make_arguments(np.random.default_rng(0)))
        share = cycles / cycles_at_first_release
        yield name, f"{cycles:,} cycles, {share:.2f} of release 0.1.0's; {compiling}"


if __name__ == "__main__":
    for what, figure in measure():
        print(f"{what}: {figure}")
