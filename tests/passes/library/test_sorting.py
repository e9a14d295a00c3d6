"""Sorting across tiles, against NumPy's stable sort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from library_runs import on_chip, pipeline_of
from numpy.testing import assert_array_equal

from ipuflow import ops
from ipuflow.passes.library.sorting import _network_steps

SPECIAL = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 3.4e38, -3.4e38])
EXTREME = np.int32([-(2**31), 2**31 - 1, 0, -1])


def awkward(rng, shape, dtype):
    """With many ties."""
    values = np.round(rng.standard_normal(shape) * 20).astype(dtype)
    special = rng.choice(SPECIAL if dtype == "float32" else EXTREME, shape)
    return np.where(rng.random(shape) < 0.2, special, values)


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, stable=True)


def assert_same_bits(actual, expected):
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))


def check_sorting(x, descending, tiles):
    order = stable_order(x, descending)
    values = on_chip(lambda x: ops.sort(x, descending=descending), x, tiles=tiles)
    assert_same_bits(values, np.take_along_axis(x, order, -1))
    k = (x.shape[-1] + 29) // 30
    results = on_chip(
        lambda x: [ops.argsort(x, descending=descending), *ops.topk(x, k, largest=descending)], x, tiles=tiles
    )
    assert_array_equal(results[0], order)
    assert_same_bits(results[1], values[..., :k])
    assert_array_equal(results[2], order[..., :k])


@pytest.mark.parametrize(
    ("shape", "dtype", "descending", "tiles"),
    [((5003,), "float32", False, 7), ((2, 1500), "int32", True, 6), ((43, 21), "float32", True, 3)],
)
def test_sorts_are_stable_with_nan_last(shape, dtype, descending, tiles, rng):
    check_sorting(awkward(rng, shape, dtype), descending, tiles)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_any_size_on_any_number_of_tiles(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.choice([1, 1, 2, 5, 40])), int(2 ** rng.uniform(0, 10 if seed % 2 else 14)))
    x = awkward(rng, shape, rng.choice(["float32", "int32"]))
    tiles = max(int(rng.integers(1, 70)), x.size // 10_000)
    check_sorting(np.sort(x) if seed % 5 == 0 else x, bool(rng.integers(2)), tiles)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=70))
def test_the_network_sorts_any_number_of_blocks(keys):
    expected = sorted(keys)
    for bits in _network_steps(len(keys)):
        for low in range(len(keys)):
            if low < (high := low ^ bits) < len(keys):
                keys[low], keys[high] = sorted([keys[low], keys[high]])
    assert keys == expected


def test_values_and_positions_share_one_sort(rng):
    x = rng.standard_normal(100, np.float32)
    pipeline = pipeline_of(lambda x: [ops.sort(x), ops.argsort(x)], x, tiles=1)
    assert str(pipeline.optimized.compute()).count("'sort_blocks'") == 1


def test_a_product_is_sorted_across_its_lines(rng):
    x = rng.integers(-9, 9, (70, 20)).astype(np.float32)
    assert_array_equal(on_chip(lambda x: ops.sort(x @ x.T[:, :33], axis=0), x, tiles=5), np.sort(x @ x.T[:, :33], 0))
