"""The accuracy of single functions, over their whole range."""

import numpy as np
import pytest
from helpers import run_on_chip
from numpy.testing import assert_allclose

from ipuflow import ops


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("function", "reference"), [(ops.tan, np.tan), (ops.atan, np.arctan)])
def test_within_a_few_units_in_the_last_place(function, reference, dtype):
    sizes = np.geomspace(1e-4, 6e4, 500)
    x = np.concatenate([sizes, -sizes, [0, 1, np.pi / 2, np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(invalid="ignore"):
        expected = reference(x.astype(np.float64))
    result = run_on_chip(function, {"x": x}, tiles=2).outputs["result"]
    assert_allclose(result, expected, rtol=4 * np.finfo(dtype).eps)
