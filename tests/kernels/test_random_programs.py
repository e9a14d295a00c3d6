"""Random kernels give exactly what NumPy gives for the same text."""

import kernel_programs as programs
import numpy as np
import pytest
from helpers import seeds

import ipuflow as ipu
from ipuflow.target import memory

tile = pytest.fixture(scope="module")(lambda: ipu.sim.Tile())


@pytest.mark.parametrize("write", [programs.serial_program, programs.parallel_program])
@pytest.mark.parametrize("seed", seeds(10, 200))
def test_scalar_programs(seed, write, tile):
    rng = np.random.default_rng(seed)
    text = write(rng)
    kernel = ipu.kernel(text)
    assert seed % 4 or kernel.assembly == ipu.kernel(text).assembly
    for _ in range(3):
        actual = programs.arguments(rng)
        expected = [each.copy() for each in actual]
        programs.run_as_python(text, expected)
        kernel.run(tile, *actual)
        for got, wanted in zip(actual[:3], expected, strict=False):
            np.testing.assert_array_equal(got, wanted, text)


@pytest.mark.parametrize("seed", seeds(10, 200))
def test_vector_programs(seed, tile):
    rng = np.random.default_rng(seed)
    text = programs.vector_program(rng)
    actual = programs.arguments(rng)
    expected = [each.copy() for each in actual]
    programs.run_vectors_as_python(text, expected)
    ipu.kernel(text).run(tile, *actual)
    for got, wanted in zip(actual[:3], expected, strict=False):
        np.testing.assert_array_equal(got, wanted, text)


STREAMS = {
    "x[i] + y[i]": lambda x, y, s: x + y,
    "max(x[i], y[i])": lambda x, y, s: np.maximum(x, y),
    "y[i] + s * x[i]": lambda x, y, s: y + s * x,
    "x[i] - s": lambda x, y, s: x - s,
    "x[i] * x[i]": lambda x, y, s: x * x,
    "y[i]": lambda x, y, s: y,
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("formula", STREAMS)
def test_long_loops_wherever_their_arrays_lie(formula, dtype, tile, rng):
    """The fastest loop faults if two of its arrays meet in a memory element, so it must be chosen with care."""
    kernel = ipu.kernel(
        f"def k(out: Out[{dtype}], x: In[{dtype}], y: In[{dtype}], s: {dtype}, n: int):\n"
        f"    for i in range(n): out[i] = {formula}"
    )
    for _ in range(40):
        size, gaps = 2 * rng.integers(900, 9000), rng.choice([0, 0, 8, 24, 32, 4096, 14000], 3)
        size = size // 4 * 4 if rng.random() < 0.5 else rng.choice([8192, 16384, 32768]) - rng.choice([0, 8, 24])
        start = rng.choice([0x60000, 0x78000, 0x7C008, memory.INTERLEAVED, 0x91230])
        places = rng.permutation(start + np.cumsum(gaps) + (size + 15) // 8 * 8 * np.arange(3))
        places[0] = places[rng.choice([0, 0, 1, 2])]
        x, y = rng.standard_normal((2, size // np.dtype(dtype).itemsize)).astype(dtype)
        tile.write(places[0] + size, b"edge")
        tile.write(places[1], x)
        tile.write(places[2], y)
        kernel.run(tile, *places, 1.5, len(x))
        np.testing.assert_array_equal(np.frombuffer(tile.read(places[0], size), dtype), STREAMS[formula](x, y, 1.5))
        assert tile.read(places[0] + size, 4) == b"edge"
