"""What kernels can say, written as a user would."""

import math
import re

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import lang
from ipuflow.kernels.front.expressions import LANGUAGE
from ipuflow.kernels.types import Intrinsic, Type
from ipuflow.lang import In, InOut, Out, f16v4, f32v2, float16, float32, int32

tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())
WEIGHTS = [0.5, -2.0, 0.25]
SETTINGS = {"shift": 3}


def horner(x, coefficients=tuple(WEIGHTS), *, scale=1):
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total * scale, x


@ipu.kernel
def uses_its_surroundings(out: Out[np.float32], x: In[float], n: int):
    """Python's and NumPy's names stand for the language's."""
    for i in range(n):
        value, same = horner(x[i], scale=2)
        out[i] = value + math.sqrt(abs(same)) * math.pi + np.exp(x[i]) + defined_later(SETTINGS["shift"])


def defined_later(k):
    return (-2) ** k


def test_helpers_constants_and_other_modules(tile, rng):
    x, out = rng.standard_normal(37).astype(np.float32), np.zeros(37, np.float32)
    uses_its_surroundings.run(tile, out, x, 37)
    assert_allclose(out, 2 * np.polyval(WEIGHTS, x) + np.sqrt(abs(x)) * np.pi + np.exp(x) - 8, atol=1e-5)


def test_closures_are_captured_by_value(tile):
    kernels = []
    for amount in (1, 2):

        @ipu.kernel
        def bump(x: InOut[int32]):
            x[0] += amount  # noqa: B023

        kernels.append(bump)
    x = np.zeros(1, np.int32)
    for each in kernels:
        each.run(tile, x)
    assert x == 3


def test_the_assembly_can_be_printed_and_run_again(tile):
    @ipu.kernel
    def double(x: InOut[float16], n: int32):
        for i in range(n):
            x[i] *= 2

    assert all(word in double.assembly for word in ("rpt", "f16v4mul", "runall"))
    tile.write(0x90000, np.float16([1, 2, 3, 4, 5, 6]))
    tile.call(double.assembly, "double", 0x90000, 5)
    assert list(np.frombuffer(tile.read(0x90000, 12), np.float16)) == [2, 4, 6, 8, 10, 6]


def test_a_plain_kernel_runs_once_even_if_its_passes_depend_on_each_other(tile, rng):
    @ipu.kernel
    def running_sum(x: InOut[float32], n: int32):
        for i in range(1, n):
            x[i] += x[i - 1]

    x = rng.standard_normal(100).astype(np.float32)
    expected = np.cumsum(x)
    running_sum.run(tile, x, 100)
    assert_array_equal(x, expected)


def test_variables_outlive_a_loop_that_could_have_been_widened(tile):
    @ipu.kernel
    def last(out: Out[float32], x: In[float32]):
        for i in range(11):
            value = x[i] + 1
            out[i] = value
        out[11] = value * i

    out = np.zeros(12, np.float32)
    last.run(tile, out, np.arange(11, dtype=np.float32))
    assert list(out) == [*range(1, 12), 110]


def test_sorting_with_while_break_and_swapped_arrays(tile, rng):
    @ipu.kernel
    def merge_sort(a: InOut[int32], b: InOut[int32], n: int32):
        source, target, width = a, b, 1
        while True:
            if width >= n:
                break
            start = 0
            while start < n:
                i, middle, end = start, min(start + width, n), min(start + 2 * width, n)
                j = middle
                for k in range(start, end):
                    if j >= end or (i < middle and source[i] <= source[j]):
                        target[k] = source[i]
                        i += 1
                    else:
                        target[k] = source[j]
                        j += 1
                start = end
            source, target, width = target, source, 2 * width
        for k in range(n):
            a[k] = source[k]

    for n in (1, 23, 50):
        a = rng.integers(-99, 99, n, np.int32)
        expected = np.sort(a)
        merge_sort.run(tile, a, np.zeros_like(a), n)
        assert_array_equal(a, expected)


@pytest.mark.parametrize("count", [0, 1, 65535, 65536, 200_001])
def test_loops_longer_than_one_rpt(count, tile):
    @ipu.kernel
    def total(out: Out[int32], n: int32):
        alone, shared = 0, 0
        for i in range(n):
            alone += i
        for i in lang.parallel(n):
            shared += i
        out[0], out[1] = alone, lang.all_sum(shared)

    out = np.zeros(2, np.int32)
    total.run(tile, out, count)
    assert list(out) == [np.arange(count).sum().astype(np.int32)] * 2


@pytest.mark.parametrize("count", [30, 100])
def test_more_values_than_registers_or_scratch_memory(count, tile, rng):
    names = [f"v{n}" for n in range(count)]
    differences = [f"{a} - {b}" for a, b in zip(names, names[1:] + names[:1], strict=True)]
    text = "\n    ".join(
        [
            "def k(out: Out[float32], x: In[float32], n: int):",
            *(f"{name} = x[{n}] + worker()" for n, name in enumerate(names)),
            f"for _ in range(n): {', '.join(names)} = {', '.join(differences)}",
            *(f"out[worker() * {count} + {n}] = {name} + worker()" for n, name in enumerate(names)),
        ]
    )
    x, out = rng.integers(0, 9, count).astype(np.float32), np.zeros((6, count), np.float32)
    ipu.kernel(text).run(tile, out, x, 3)
    for _ in range(3):
        x = x - np.roll(x, -1)
    assert_array_equal(out, x + np.arange(6)[:, None])


def test_views_slices_bit_casts_lanes_and_local_arrays(tile):
    @ipu.kernel
    def k(out: Out[float32], x: In[float16]):
        v = x[4:].view(f16v4)[0]
        squares = lang.local(float32, 4)
        for i in range(4):
            squares[i] = float32(x[i]) ** 2
        a, b = f32v2(v[2:])
        out.view(f32v2)[0] = f32v2(sum(v), max(v))
        out[2], out[3] = a - b, squares[int(x[1])]
        (out + 4)[0] = lang.bitcast(lang.bitcast(a, int32) + (1 << 23), float32)
        out[5] = any(v > 7) + 2 * all(v > 7) + lang.bitcast(x[0], int32)

    out = np.zeros(6, np.float32)
    k.run(tile, out, np.arange(1, 9, dtype=np.float16))
    assert list(out) == [26, 8, -1, 9, 14, 1 + 0x3C00]


@pytest.mark.parametrize("offset", [0, 4])
def test_declared_alignment(offset, tile):
    @ipu.kernel
    def k(out: Out[float32, 4], x: In[float32, 4], n: int32):
        for i in range(n):
            out[i] = x[i] * 2 + 1

    tile.write(0x90000 + offset, np.arange(9, dtype=np.float32))
    k.run(tile, 0x98004, 0x90000 + offset, 9)
    assert_array_equal(np.frombuffer(tile.read(0x98004, 36), np.float32), np.arange(9) * 2 + 1)


def test_a_promise_about_a_row_makes_it_faster(tile, rng):
    text = """def k(out: Out[float16], x: In[float16], bias: In[float16], rows: int, width: int):
        for r in parallel(rows):
            for c in range(width):
                out[r * {0} + c] = x[r * {0} + c] + bias[c]"""
    x, bias, cycles = rng.standard_normal((12, 64)).astype(np.float16), np.arange(64, dtype=np.float16), []
    for width in ("width", "multiple_of(width, 4)"):
        out = np.zeros_like(x)
        cycles.append(ipu.kernel(text.format(width)).run(tile, out, x, bias, 12, 64))
        assert_array_equal(out, x + bias)
    assert cycles[1] * 4 < cycles[0]


def test_inline_assembly(tile, rng):
    @ipu.kernel
    def k(out: Out[float32], x: In[f16v4], n: int32):
        lang.asm("uput $FP_CLR, {0}", lang.bitcast(8, float32))
        for i in range(n):
            lang.asm("f16v8sqacc {0}", lang.f32v4(lang.bitcast(x[2 * i], f32v2), lang.bitcast(x[2 * i + 1], f32v2)))
        total = f32v2(0)
        for _ in range(4):
            total += lang.asm("f32v2gina {0}, $azeros, 0", returns=f32v2)
        out[0] = sum(total)
        ones, zeros = lang.asm("popc {0}, {2}; clz {1}, {2}  // of n", n, returns=(int32, int32))
        lang.asm("st32step {0}, $mzero, {1}+=, 1\nst32 {2}, {1}, 0", float(ones), out + 1, float(zeros))
        out[3] = out[1] + out[2]

    x, out = rng.integers(-4, 5, 56).astype(np.float16), np.zeros(4, np.float32)
    k.run(tile, out, x, 7)
    assert list(out) == [(x.astype(int) ** 2).sum(), 3, 29, 32]


def test_a_routine_in_assembly(tile, tmp_path):
    (tmp_path / "amount.h").write_text("#define AMOUNT(...) (__VA_ARGS__)\n")
    (tmp_path / "mine.S").write_bytes(
        b'\xef\xbb\xbf#include "kernel.inc"\r\n#include "amount.h"\r\nWORKER_KERNEL fill, 2\r\n'
        b"\tWORKER_NUMBER $m0\r\n\tadd $m3, $m3, AMOUNT(1 + 2)\r\n\tstm32 $m3, $m2, $m0\r\n"
        b"\texitz $mzero\r\nEND fill\r\n"
    )
    out = np.zeros(6, np.int32)
    ipu.kernel.from_assembly(tmp_path / "mine.S", "fill", out=Out[int32], value=int).run(tile, out, 4)
    assert list(out) == [7] * 6


def test_every_name_of_the_language_is_compiled_and_documented():
    manual = set(re.findall(r"\w+", (ROOT / "docs/reference/kernels.md").read_text()))
    intrinsics = {name for name, each in vars(lang).items() if isinstance(each, Intrinsic | Type)}
    assert intrinsics <= LANGUAGE.keys() <= manual | {"bool", "len", "_math_pow", "_raise_error"}


def test_spellings_that_people_bring_from_python(tile):
    @ipu.kernel
    def spellings(out: Out[float], x: In[float], n: int):
        out[0], out[1] = math.pow(2, -n), math.pow(n, 30)
        out[2] = lang.max(np.fabs(x[0]), float("-inf"))
        out += 3
        out[0] = (x + n)[-1]

    out = np.zeros(4, np.float32)
    spellings.run(tile, out, np.float32([-5, 6, 7]), 3)
    assert_allclose(out, [2**-3, 3**30, 5, 7], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_shift_by_any_count_is_numpys(tile, dtype):
    kernel = ipu.kernel(
        f"def shifts(out: Out[{dtype}], x: In[{dtype}], counts: In[{dtype}], n: int32):\n"
        "    for i in range(n):\n"
        "        row = out + 4 * i + 4\n"
        "        row[-4], row[-3], row[-2], row[-1] = x[i] << counts[i], x[i] >> counts[i], x[i] << 32, x[i] >> 40\n"
    )
    x, counts = (axis.ravel().astype(dtype) for axis in np.meshgrid([5, -5, -(2**31)], [0, 1, 31, 32, 33, 64, -1]))
    out = np.zeros((len(x), 4), dtype)
    kernel.run(tile, out, x, counts, len(x))
    assert_array_equal(out.T, [x << counts, x >> counts, x << 32, x >> 40])
