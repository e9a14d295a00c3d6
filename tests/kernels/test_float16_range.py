"""A number that float16 cannot hold is refused, and an infinity stays one."""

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
