"""The layers' many settings against PyTorch. NumPy evaluates these graphs, and test_every_operator runs tile code."""

import itertools

import numpy as np
import pytest
from layer_cases import pytorch
from numpy.testing import assert_allclose
from onnx_models import with_numpy

import ipuflow as ipu
from ipuflow import ops


def check(name, *arguments, reference=None):
    g = ipu.Graph()
    tensors = [g.parameter(f"x{n}", x) if isinstance(x, np.ndarray) else x for n, x in enumerate(arguments)]
    g.output("y", getattr(ops, name)(*tensors))
    expected = (reference or pytorch(name))(*arguments)
    assert_allclose(with_numpy(g, {})["y"], expected, rtol=1e-4, atol=1e-4, err_msg=str(tensors), strict=False)


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_and_their_transposes(rank):
    rng = np.random.default_rng(rank)
    for _ in range(25):
        taps, strides, dilations, sizes = rng.integers(1, 4, (4, rank))
        groups = int(rng.integers(1, 3))
        batch = [2][: rng.integers(2)]
        padding = rng.integers(0, 2, rank).tolist()
        x = normal(rng, *batch, 2 * groups, *(sizes + 6))
        bias = normal(rng, 3 * groups)
        weight = normal(rng, 3 * groups, 2, *taps)
        check(f"conv{rank}d", x, weight, bias, strides.tolist(), padding, dilations.tolist(), groups)
        extras = rng.integers(0, np.maximum(strides, dilations)).tolist()
        weight = normal(rng, 2 * groups, 3, *taps)
        check(f"conv_transpose{rank}d", x, weight, bias, strides.tolist(), padding, extras, groups, dilations.tolist())


@pytest.mark.parametrize("rank", [1, 3])
def test_pooling(rank):
    rng = np.random.default_rng(rank)
    for ceil_mode, count_include_pad in [*itertools.product([False, True], repeat=2)] * 5:
        taps, strides, dilations, sizes = rng.integers(1, 4, (4, rank))
        x = np.rint(normal(rng, 2, 3, *(sizes + 6)))  # so that there are ties
        window = taps.tolist(), strides.tolist(), rng.integers(0, taps // 2 + 1).tolist()
        check(f"avg_pool{rank}d", x, *window, ceil_mode, count_include_pad)
        check(f"max_pool{rank}d", x, *window, dilations.tolist(), ceil_mode)
        indices = pytorch(f"max_pool{rank}d", 1, return_indices=True)
        check("max_pool_indices", x, *window, dilations.tolist(), ceil_mode, reference=indices)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("target", [((13, 3), None), ((1, 9), None), (None, (1.7, 0.6)), (None, 2)])
def test_interpolate(mode, target):
    x = normal(np.random.default_rng(0), 2, 3, 7, 9)
    options = [(None, False)] if "nearest" in mode else [(False, False), (True, False), (False, True)]
    for align_corners, antialias in options:
        reference = pytorch("interpolate", antialias=antialias)
        check("interpolate", x, *target, mode, align_corners, antialias, reference=lambda *a, f=reference: f(*a[:-1]))


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("bilinear", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample(mode, rank, padding_mode):
    rng = np.random.default_rng(0)
    x = normal(rng, 2, 3, *(5, 4, 1)[:rank])
    grid = 2 * normal(rng, 2, *(6, 7, 2)[:rank], rank)
    for align_corners in (False, True):
        check("grid_sample", x, grid, mode, padding_mode, align_corners)
