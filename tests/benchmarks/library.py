"""The numerical library on 1,472 tiles, each routine beside its limit. It asserts nothing.

Name some cases to run only those: python tests/benchmarks/library.py fft sort code
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

import ipuflow as ipu
from ipuflow import ops
from ipuflow.target.chip import TILES

# What one tile can do in a cycle.
MATRIX_FLOP = 32  # in FP32, on the matrix unit
VECTOR_FLOP = 2  # of additions or multiplications that are not paired
LOADED_WORDS = 2
RECEIVED_WORDS = 1

rng = np.random.default_rng(0)


class Case(NamedTuple):
    title: str
    routine: Callable
    arrays: list[np.ndarray]
    bound: str  # what limits it
    limit: float  # in cycles, if one tile were to do everything
    target: int | None = None


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def definite(size):
    a = normal(size, size) / math.sqrt(8 * size)
    return a + a.T + 2 * np.eye(size, dtype=np.float32)


def dense(title, routine, arrays, flop, target=None):
    return Case(title, routine, arrays, "arithmetic", flop / MATRIX_FLOP, target)


def cholesky(n=4096):
    flop = n**3 / 3
    return dense(f"cholesky, {n:,}", ops.linalg.cholesky, [definite(n)], flop, round(10 * flop / MATRIX_FLOP / TILES))


def solve_triangular(n=1024):
    return dense(f"solve_triangular, {n:,} x {n:,}", ops.linalg.solve_triangular, [definite(n), normal(n, n)], n**3)


def solve(n=1024):
    pivoting = rng.permutation(definite(n))
    return dense(f"solve, {n:,}, one vector", ops.linalg.solve, [pivoting, normal(n)], 2 * n**3 / 3)


def qr(m=1024, n=512):
    return dense(f"qr, {m:,} x {n:,}", ops.linalg.qr, [normal(m, n)], 4 * m * n**2 - 4 * n**3 / 3)


def eigh(n=256):
    """The count is the usual one for the QR algorithm. Jacobi's method does several times as much."""
    return dense(f"eigh, {n:,}", ops.linalg.eigh, [definite(n)], 9 * n**3)


def fft(count=TILES, n=4096, target=400_000):
    flop = 5 * count * n * math.log2(n)
    return Case(
        f"fft, {count:,} of {n:,}", ops.fft.fft, [normal(count, n, 2)], "arithmetic", flop / VECTOR_FLOP, target
    )


def long_fft():
    return fft(1, 2**18, None)


def sort(n=4_000_000):
    """A comparison sort loads each value log2(n) times, and an integer load is of one word."""
    return Case(f"sort, {n:,}", ops.sort, [normal(n)], "memory", n * math.log2(n), 3_000_000)


def argsort(n=1_000_000):
    return Case(f"argsort, {n:,}", ops.argsort, [normal(n)], "memory", n * math.log2(n))


def topk(n=1_000_000, k=50):
    return Case(f"topk, {k} of {n:,}", lambda x: ops.topk(x, k), [normal(n)], "memory", n / LOADED_WORDS)


def sparse_matmul(side=1024):
    """Each entry needs its value, its column and an element of x."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    a = scipy.sparse.kronsum(line, line)
    title = f"sparse_matmul, five-point grid of {side:,} x {side:,}"
    return Case(title, lambda x: ops.sparse_matmul(a, x), [normal(side**2)], "memory", 3 * a.nnz / LOADED_WORDS)


def random_sparse_matmul(n=100_000, per_row=8):
    """Almost every entry needs an element of x from another tile."""
    a = scipy.sparse.coo_array((normal(n * per_row), rng.integers(0, n, (2, n * per_row))), (n, n))
    title = f"sparse_matmul, {n:,} rows of {per_row} random entries"
    return Case(title, lambda x: ops.sparse_matmul(a, x), [normal(n)], "exchange", a.nnz / RECEIVED_WORDS)


CASES = [cholesky, solve_triangular, solve, qr, eigh, fft, long_fft, sort, argsort, topk]
CASES += [sparse_matmul, random_sparse_matmul]


def pipeline_of(routine, arrays, tiles=TILES):
    g = ipu.Graph()
    inputs = {f"x{number}": array for number, array in enumerate(arrays)}
    results = routine(*(g.input(name, array.shape, array.dtype) for name, array in inputs.items()))
    for number, result in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(f"y{number}", result)
    return ipu.Pipeline(g, inputs, tiles=tiles)


def run(case):
    with tempfile.TemporaryDirectory() as folder:
        return pipeline_of(case.routine, case.arrays).run(folder, scheduler="sync")


def code_sizes(tiles=32, orders=(64, 700)):
    """The fullest tile's image: its code, its rows for the exchange and its tables."""
    for make in (cholesky, solve_triangular, solve, lambda n: qr(n, n), eigh):
        for case in map(make, orders):
            images = pipeline_of(case.routine, case.arrays, tiles).images.compute(scheduler="sync")
            size = max(sum(len(segment.data) for segment in image.segments) for image in images)
            yield case.title, f"{size:,} bytes of code, on {tiles} tiles"


def measure(names=()) -> Iterator[tuple[str, str]]:
    for make in CASES:
        if names and make.__name__ not in names:
            continue
        case = make()
        start = time.process_time()
        result = run(case)
        limit = case.limit / TILES
        target = f" (target: {case.target:,})" if case.target else ""
        yield (
            case.title,
            f"{result.cycles:,} simulated cycles{target}; "
            f"{case.bound} limit {limit:,.0f}, or {limit / result.cycles:.1%}; "
            f"error {result.check.max_error:.1g}, check passed: {result.check.passed}; "
            f"{time.process_time() - start:.0f} CPU s",
        )
    if not names or "code" in names:
        yield from code_sizes()


if __name__ == "__main__":
    for what, figure in measure(sys.argv[1:]):
        print(f"{what:<52}{figure}", flush=True)
