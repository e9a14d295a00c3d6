"""Attention on the simulated card, against its definition in float64."""

import numpy as np
import pytest
from attention_cases import TOLERANCE, attend, expected
from helpers import normal, relative_rms, run_on_chip
from numpy.testing import assert_allclose

import ipuflow as ipu


def random_attention(seed):
    rng = np.random.default_rng(seed)
    dtype, partials = list(TOLERANCE)[seed % 3]
    queries, keys, width, value_width = (int(rng.choice([1, 5, 16, 23, 72, 100])) for _ in range(4))
    batch, (heads, key_heads) = [(), (2,)][rng.integers(2)], [(1, 1), (3, 3), (4, 2), (3, 1)][rng.integers(4)]
    q = normal(rng, (*batch, heads, queries, width), dtype)
    k, v = (normal(rng, (*batch[rng.integers(2) :], key_heads, keys, each), dtype) for each in (width, value_width))
    mask_shape = [size if rng.integers(2) else 1 for size in q.shape[:-1]][rng.integers(3) :]
    values = normal(rng, (*mask_shape, keys), ["float16", "float32"][rng.integers(2)])
    seen = (values > -0.5) | (np.arange(keys) == 0)
    attend(
        q,
        k,
        v,
        int(rng.integers(2, 48)),
        partials,
        mask=[None, None, values, seen][rng.integers(4)],
        prepare=[lambda x: x, lambda x: x + 0.0][rng.integers(2)],
        causal=bool(rng.integers(2)),
        scale=[None, None, 0.3, 1e-3, -0.2, 0][rng.integers(6)],
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_attention(seed):
    random_attention(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 60))
def test_much_random_attention(seed):
    random_attention(seed)


@pytest.mark.parametrize(
    ("dtype", "partials", "causal"),
    [
        ("float16", "float32", True),
        *(pytest.param(*each, causal, marks=pytest.mark.slow) for each in TOLERANCE for causal in (False, True)),
    ],
)
def test_scores_that_do_not_fit_get_an_online_softmax(rng, dtype, partials, causal):
    q, k, v = normal(rng, (3, 1, 1900 if causal else 900, 20), dtype)
    result = attend(q, k, v, 2, partials, causal=causal)
    assert any(kernel.endswith("_add") for kernel in set(result.profile.steps.kernel))


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "mask_rows"),
    [((4, 2), 701, 37, 701), pytest.param((1, 1), 4099, 4099, 1, marks=pytest.mark.slow)],
)
def test_sums_that_do_not_fit_are_made_in_a_loop_over_the_queries(rng, heads, queries, keys, mask_rows):
    q, (k, v) = normal(rng, (heads[0], queries, 16)), normal(rng, (2, heads[1], keys, 16))
    result = attend(q, k, v, 1 + (mask_rows == 1), mask=normal(rng, (mask_rows, keys)), causal=True)
    assert len(result.profile.loops)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "tiles", "mask_rows", "causal"),
    [
        ((1, 1), 901, 901, 6, 901, False),
        pytest.param((1, 1), 3000, 3000, 2, 1, True, marks=pytest.mark.slow),
        ((2, 1), 700, 2003, 3, 1, False),
    ],
)
def test_many_stages_are_a_loop(rng, heads, queries, keys, tiles, mask_rows, causal):
    q, (k, v) = normal(rng, (heads[0], queries, 16)), normal(rng, (2, heads[1], keys, 16))
    result = attend(q, k, v, tiles, mask=normal(rng, (mask_rows, keys)), causal=causal)
    assert "line up the stages" in set(result.profile.steps.cause)


def test_large_inputs_give_right_answers(rng):
    q, k, v = normal(rng, (3, 2, 40, 32), scale=10_000)
    attend(q, k, v, 8)


def test_large_inputs_with_half_partials_are_an_error_or_saturate_to_finite_answers(rng):
    inputs = dict(zip("qkv", normal(rng, (3, 2, 40, 32), scale=10_000), strict=True))

    def attention(**qkv):
        return ipu.ops.attention(**qkv, partials="float16")

    with pytest.raises(ipu.Error, match="attention_0: a float16 partial sum has gone beyond 65,504"):
        run_on_chip(attention, inputs, tiles=8)
    assert np.isfinite(run_on_chip(attention, inputs, tiles=8, overflow="saturate").outputs["result"]).all()


def test_one_query_sees_only_the_valid_part_of_a_cache_and_one_that_sees_nothing_gives_zeros(rng):
    q, (k, v) = normal(rng, (2, 9, 1, 64)), normal(rng, (2, 2, 3, 200, 64))
    mask = np.arange(200) < np.reshape([37, 0], (2, 1, 1, 1))
    assert not attend(q, k, v, 32, mask=mask).outputs["result"][1].any()


@pytest.mark.parametrize(
    ("shapes", "how", "complaint"),
    [
        ([(8,), (4, 8), (4, 8)], {}, "an axis of tokens"),
        ([(4, 8), (4, 9), (4, 8)], {}, "same width"),
        ([(4, 8), (4, 8), (5, 8)], {}, "same number of tokens"),
        ([(3, 4, 8), (2, 4, 8), (2, 4, 8)], {}, "a multiple of the heads"),
        ([(4, 8)] * 3, {"scale": float("nan")}, "finite number"),
        ([(4, 8)] * 3, {"partials": "half"}, "partials="),
        ([(4, 8), (4, 8), (4, 8), (4, 5)], {}, "must broadcast"),
    ],
)
def test_mistakes_name_their_line(shapes, how, complaint):
    g = ipu.Graph()
    tensors = {
        name: g.input(name, shape, "float16") for name, shape in zip(["q", "k", "v", "mask"], shapes, strict=False)
    }
    with pytest.raises(ipu.Error, match=rf"test_attention.py:\d+: .*{complaint}"):
        ipu.ops.attention(**tensors, **how)


@pytest.mark.parametrize("hidden", [False, -np.inf, -3.4e38, -10_000.0])
def test_half_scores_take_a_mask_that_half_floats_cannot_hold(rng, hidden):
    """The first sequence is all padding. Whether its queries then see nothing, or all keys, depends on the mask."""
    q, k, v = normal(rng, (3, 3, 2, 48, 32))
    seen = np.arange(48) < np.reshape([0, 5, 41], (3, 1, 1, 1))
    mask = seen if hidden is False else np.where(seen, 0, hidden).astype(np.float32)
    if hidden is False:
        k[1, :, 20] = np.nan
    result = run_on_chip(
        lambda **inputs: ipu.ops.attention(**inputs, partials="float16"),
        {"q": q, "k": k, "v": v, "mask": mask},
        tiles=6,
    )
    wanted = expected(q, np.nan_to_num(k), v, mask=mask)
    assert relative_rms(result.outputs["result"], wanted) <= TOLERANCE["float16", "float16"]
    assert_allclose(result.outputs["result"][0], wanted[0], atol=0.01)
    assert not any("f32" in kernel for kernel in result.profile.steps.kernel)


@pytest.mark.parametrize(("mask_rows", "dtype", "share"), [(1, np.float32, 1.25), (128, bool, 1.8)])
def test_a_padding_mask_costs_little(rng, mask_rows, dtype, share):
    q, k, v = normal(rng, (3, 4, 128, 32))
    seen = np.broadcast_to(np.arange(128) < 90, (mask_rows, 128))
    mask = seen if dtype is bool else np.where(seen, 0, -3.4e38).astype(dtype)
    assert attend(q, k, v, 8, "float16", mask=mask).cycles <= share * attend(q, k, v, 8, "float16").cycles
