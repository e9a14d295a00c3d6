"""Kernels on arrays of 8 and 16 bits, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu


@pytest.mark.parametrize("loop", ["range", "parallel"])
@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_workers_lose_no_part_of_a_word(rng, dtype, loop):
    places = ["i", "i + 1", "i + 3", "2 * i + 1", "3 * i", "130 - i", "i + first"]
    tile = ipu.sim.Tile()
    for place in places:
        kernel = ipu.kernel(
            f"def scale(out: InOut[{dtype}], x: In[{dtype}], factor: {dtype}, n: int32, first: int32):\n"
            f"    for i in {loop}(n):\n"
            f"        out[{place}] = x[i + 1] * factor + 1\n"
        )
        for count in (1, 6, 43):
            limits = np.iinfo(dtype)
            out, x = rng.integers(limits.min, limits.max, (2, 132), dtype)
            expected = out.copy()
            expected[eval(place, {"i": np.arange(count), "first": 5})] = x[1 : count + 1] * x[0] + 1
            kernel.run(tile, out, x, x[0], count, 5)
            assert_array_equal(out, expected, f"{place}, for {count}")


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_every_float8_value_is_read_and_written(name):
    dtype = getattr(ml_dtypes, name)
    kernel = ipu.kernel(
        f"def scale(wide: Out[float32], out: InOut[{name}], x: In[{name}], factor: {name}):\n"
        f"    for i in parallel(255):\n"
        f"        wide[i] = x[i + 1]\n"
        f"    for i in parallel(255):\n"
        f"        out[i + 1] = x[i] * factor\n"
    )
    x = np.arange(256, dtype=np.uint8).view(dtype)
    wide = np.zeros(255, np.float32)
    out = np.ones(256, dtype)
    kernel.run(ipu.sim.Tile(), wide, out, x, dtype(-0.75))
    assert_array_equal(wide, x[1:].astype(np.float32))
    assert out.tobytes() == np.append(1, x[:-1].astype(np.float32) * -0.75).astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float8_e5m2fnuz"])
def test_a_map_takes_narrow_tensors(rng, dtype):
    kernel = ipu.kernel(
        f"def reverse(out: Out[{dtype}], x: In[{dtype}], step: {dtype}):\n"
        f"    for i in parallel(21):\n"
        f"        out[i] = x[20 - i] + step\n"
    )
    g = ipu.Graph()
    x = g.input("x", (7, 21), dtype)
    g.output("y", ipu.tiles.map(kernel, x.shape, x, 2))
    values = rng.integers(0, 6, x.shape)
    outputs = ipu.Pipeline(g, {"x": values.astype(dtype)}, tiles=2).run(check=False).outputs
    assert outputs["y"].tobytes() == (values[:, ::-1] + 2).astype(dtype).tobytes()
