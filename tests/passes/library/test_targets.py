"""The library's targets on the whole chip."""

import numpy as np
import pytest
from library_runs import pipeline_of

from ipuflow import ops

pytestmark = pytest.mark.slow
PEAK_FLOP = 1472 * 32  # in a cycle, in FP32


def cycles_of(routine, x):
    result = pipeline_of(routine, x, tiles=1472).run()
    assert result.check.passed, result.check.reason
    return result.cycles


def test_cholesky_of_4096_reaches_a_tenth_of_the_peak(rng):
    a = rng.standard_normal((4096, 4096), np.float32) / 200
    assert cycles_of(ops.linalg.cholesky, a + a.T + 2 * np.eye(4096, dtype=np.float32)) <= 10 * 4096**3 / 3 / PEAK_FLOP


def test_four_million_values_are_sorted_in_three_million_cycles(rng):
    assert cycles_of(ops.sort, rng.standard_normal(4_000_000, np.float32)) <= 3_000_000
