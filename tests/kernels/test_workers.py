"""Six workers share a kernel without losing each other's stores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import lang
from ipuflow.lang import In, InOut, Out, float16, float32, int32

traced = pytest.fixture(scope="module")(lambda: ipu.sim.Tile(trace=True))


@pytest.mark.parametrize("bounds", [(0, 0, 1), (0, 5, 1), (3, 40, 1), (40, 3, -3), (1, 44, 5)])
def test_each_pass_runs_once(bounds, traced):
    start, stop, step = bounds
    counts, owners = np.zeros(48, np.int32), np.zeros(48, np.int32)
    ipu.kernel(
        f"""def k(counts: InOut[int], owners: Out[int], start: int, stop: int):
        for i in parallel(start, stop, {step}):
            counts[i] += 1
            owners[i] = worker()"""
    ).run(traced, counts, owners, start, stop)
    assert list(np.flatnonzero(counts == 1)) == sorted(range(*bounds))
    assert counts.sum() == len(range(*bounds))
    assert np.bincount(owners[counts > 0], minlength=6).max() == -(-counts.sum() // 6)


# With whether several workers should still get a share.
HALF_STORES = {
    "for i in parallel(n): out[i] = i": True,
    "for i in parallel(1, n): out[i] = i if i % 3 else x[i // 3]": True,
    "for i in parallel(n):\n  if x[i] > 3: out[i + 1] = 1": True,
    "for i in parallel(24, -1, -1): out[i] = i": True,
    "for i in parallel(n):\n  for j in range(3): out[3 * i + j] = j": True,
    "for i in parallel(13):\n  for j in range(n): out[i * n + j] = i": True,
    "for i in range(13):\n  for j in range(n): out[i * n + j] = i": True,
    "for r in range(3):\n  for i in parallel(n): out[r * n + i] = r + 1": False,
    "for i in parallel(n): out[i * 7 % n] = i": False,
    "for i in parallel(n): out[2 * i] = 1\n for i in parallel(n): out[2 * i + 1] = 2": True,
    "for i in parallel(n): out[i] = 1\n out[n] = all_max(5)": True,
}


@pytest.mark.parametrize("body", HALF_STORES)
def test_two_workers_never_write_halves_of_one_word(body, traced):
    x, n = np.arange(40, dtype=np.float16), 25
    out, expected = np.zeros((2, 400), np.float16)
    kernel = ipu.kernel(f"def k(out: Out[float16], x: In[float16], n: int):\n {body}")
    kernel.run(traced, out, x, n)
    names = {"parallel": range, "all_max": int}
    exec(f"def k(out, x, n):\n {body}", names)
    names["k"](expected, x, n)
    assert_array_equal(out, expected)
    storers = {each.context for each in traced.trace if each.context and "st" in each.text and "$m13" not in each.text}
    assert len(storers) > 1 or not HALF_STORES[body]

    # With each worker storing its own number, a shared word would show whoever won the race, or lose a half.
    owners = np.full(400, -1, np.float16)
    marked = "\n".join(
        line.rpartition("] = ")[0] + "] = worker()" if "] = " in line else line for line in body.split("\n")
    )
    if "parallel" in body and body.count("out[") == 1 and "r * n" not in body:
        ipu.kernel(f"def k(out: Out[float16], x: In[float16], n: int):\n {marked}").run(traced, owners, x, n)
        low, high = owners.reshape(-1, 2).T
        assert ((low == high) | (low < 0) | (high < 0)).all()


def test_loops_that_share_an_array_wait_for_each_other(traced, rng):
    @ipu.kernel
    def diffuse(a: InOut[float32], b: InOut[float32], n: int32, steps: int32):
        edge = a[1]
        for _ in range(steps):
            for i in lang.parallel(1, n - 1):
                b[i] = (a[i - 1] + a[i + 1]) * 0.5 + edge
            for i in lang.parallel(1, n - 1):
                a[i] = b[n - 1 - i]

    a = rng.standard_normal(3001).astype(np.float32)
    expected = a.copy()
    for _ in range(3):
        expected[1:-1] = ((expected[:-2] + expected[2:]) * np.float32(0.5) + a[1])[::-1]
    diffuse.run(traced, a, np.zeros_like(a), len(a), 3)
    assert_array_equal(a, expected)


def test_loops_that_share_nothing_do_not_wait():
    text = """def k(out: Out[f32v2], x: In[f32v2]):
        for r in range(20):
            for i in parallel(50): out[r * 50 + i] += x[i]
        for i in parallel(50): out[1000 + i] = x[i]"""
    assert ipu.kernel(text).assembly.count("exitz") == 1


def test_values_survive_combining_over_the_workers(traced, rng):
    @ipu.kernel
    def softmax(out: Out[float16], x: In[float16], rows: int32, n: int32):
        for row in range(rows):
            line, peak, total = x + row * n, float16(-65504), 0.0
            for i in lang.parallel(n):
                peak = max(peak, line[i])
            peak = lang.all_max(peak)
            for i in lang.parallel(n):
                total += lang.exp(float32(line[i]) - peak)
            scale = 1 / lang.all_sum(total)
            for i in lang.parallel(n):
                out[row * n + i] = lang.exp(float32(line[i]) - peak) * scale

    x = (60000 + 32 * rng.integers(0, 2, (3, 45))).astype(np.float16)
    out, powers = np.zeros_like(x), np.exp(x.astype(float) - x.max())
    softmax.run(traced, out, x, *x.shape)
    assert_allclose(out, powers / powers.sum(1, keepdims=True), rtol=1e-3, atol=1e-7)


def test_an_explicit_barrier(traced):
    @ipu.kernel
    def rotate(x: InOut[int32]):
        for _ in range(3):
            mine = x[(lang.worker() + 1) % 6]
            lang.barrier()
            x[lang.worker()] = mine
            lang.barrier()

    x = np.arange(6, dtype=np.int32)
    rotate.run(traced, x)
    assert list(x) == [3, 4, 5, 0, 1, 2]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_totals_in_a_parallel_loop_are_widened(dtype, traced, rng):
    kernel = ipu.kernel(
        f"""def k(out: Out[float32], x: In[{dtype}], y: In[{dtype}], n: int):
        dot, low = 0.0, {dtype}(3)
        for i in parallel(1, n):
            dot += float32(x[i]) * y[i]
            low = min(x[i], low)
        out[0], out[1] = 0.5 + all_sum(dot), all_min(low)"""
    )
    assert "f32v2add" in kernel.assembly or "f32v2mac" in kernel.assembly
    for n in (0, 2, 5, 200, 203):
        (x, y), out = rng.integers(-n, n + 1, (2, 204)).astype(dtype), np.zeros(2, np.float32)
        kernel.run(traced, out, x, y, n)
        assert list(out) == [0.5 + x[1:n].astype(float) @ y[1:n], x[1:n].min(initial=3)]


@pytest.mark.parametrize(
    ("index", "workers"), [("x[i]", 1), ("row // 90", 1), ("int(uniform())", 1), ("worker() * 2 + x[i]", 6)]
)
def test_a_histogram_loses_no_count(index, workers):
    kernel = ipu.kernel(
        f"""def k(counts: InOut[int], owners: Out[int], x: In[int], n: int):
        for row in parallel(n // 100):
            for i in range(row * 100, row * 100 + 100):
                counts[{index}] += 1
                owners[i] = worker()"""
    )
    counts, (owners, x) = np.zeros(12, np.int32), np.zeros((2, 30_000), np.int32)
    kernel.run(ipu.sim.Tile(), counts, owners, x, len(x))
    assert (counts.sum(), len(set(owners))) == (len(x), workers)
