"""A number that float16 cannot hold is refused, a result that it cannot hold is an error, and an infinity stays one."""

import numpy as np
import pytest

import ipuflow as ipu

COPY = "def k(y: Out[float16], value: float16):\n    y[0] = value"


def stored_by(text, *arguments):
    y = np.zeros(2, np.float16)
    ipu.kernel(text).run(ipu.sim.Tile(), y, *arguments)
    return y[0]


@pytest.mark.parametrize("expression", ["x / 100000", "x * -65520.0", "float16(1e6)", "min(x, 1e9)"])
def test_a_constant_beyond_float16_is_refused(expression):
    with pytest.raises(ipu.Error, match=r"(?s)<k>:2.*is beyond float16"):
        stored_by(f"def k(y: Out[float16], x: float16):\n    y[0] = {expression}", 1.0)


@pytest.mark.parametrize("value", [65520, -1e30, 10**400])
def test_an_argument_beyond_float16_is_refused(value):
    with pytest.raises(ipu.Error, match='"value" as float16, which cannot hold'):
        stored_by(COPY, value)


@pytest.mark.parametrize("value", [65519.0, -np.inf])
def test_an_argument_within_float16_arrives_as_numpy_rounds_it(value):
    assert stored_by(COPY, value) == np.float16(value)


def mapped(body):
    return ipu.kernel(f"def k(y: Out[float16], x: In[float16]):\n for i in parallel(9):\n  {body}")


X = np.float16([0, 1, 2, 3, 4, 5, 6, 300, 8])


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i] * x[i]",
        "y[i] = exp(x[i])",
        "y[i] = float32(x[i]) * 1000",
        "y[i] = x[i] * x[i] * 0.001",
        "y[i] = log(x[i])",
    ],
)
def test_an_overflow_is_an_error(body):
    with pytest.raises(ipu.Error, match=r"test_float16_range.py:\d+: k has overflowed: float16"):
        mapped(body).run(ipu.sim.Tile(), np.zeros_like(X), X)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = x[i] * x[i] if x[i] < 100 else x[i]", np.where(X < 100, X.astype(float) ** 2, X)),
        ("v = x[i]\n  if v < 100: v *= v\n  y[i] = v", np.where(X < 100, X.astype(float) ** 2, X)),
        ("y[i] = 1 / (1 + exp(float32(x[i]) * 200))", [0.5, *[0] * 8]),
    ],
)
def test_a_branch_not_taken_and_a_float32_overflow_are_no_error(body, expected):
    y = np.zeros_like(X)
    mapped(body).run(ipu.sim.Tile(), y, X)
    assert list(y) == list(expected)


@pytest.mark.parametrize(
    "arm",
    ["x[i] * a", "a + x[i] * 4", "exp(x[i])", "x[i] ** 2", "a / x[i]", "float16(float32(x[i]) * 1000)", "log(x[i])"],
)
def test_an_arm_that_could_overflow_is_widened_and_overflows_only_where_it_is_taken(arm):
    header = "def k(y: Out[float16], x: In[float16], a: float16, top: float16):\n for i in parallel(600):\n  y[i] = "
    kernel = ipu.kernel(f"{header}{arm} if 0 < x[i] < top else x[i]")
    x = np.resize(np.float16([1, 2, 30000, 0, 3]), 600)
    is_taken = (x > 0) & (x < 10)
    y, expected = np.zeros_like(x), np.zeros_like(x)
    tile = ipu.sim.Tile()
    cycles = kernel.run(tile, y, x, 300, 10)
    plain_cycles = ipu.kernel(header + arm).run(tile, expected, np.where(is_taken, x, np.float16(1)), 300, 10)
    assert np.array_equal(y, np.where(is_taken, expected, x))
    assert cycles < plain_cycles + 4 * len(x)
    if arm not in ("a / x[i]", "log(x[i])"):
        with pytest.raises(ipu.Error, match="has overflowed"):
            kernel.run(tile, y, x, 300, 60000)


def test_an_overflow_before_a_barrier_in_a_graph_and_the_way_to_allow_it():
    kernel = ipu.kernel(
        """def square(y: Out[float16], x: In[float16]):
        for i in parallel(9): y[i] = x[i] * x[i]
        barrier()"""
    )
    g = ipu.Graph()
    g.output("y", ipu.tiles.map(kernel, (1, 9), g.input("x", (1, 9), "float16")))
    with pytest.raises(ipu.Error, match=r"test_float16_range.py:\d+: square_0: float16 arithmetic in the kernel"):
        ipu.Pipeline(g, {"x": X[None]}, tiles=1).run(check=False)
    assert ipu.Pipeline(g, {"x": X[None]}, tiles=1, overflow="saturate").run(check=False).outputs["y"][0, 7] == 65504
