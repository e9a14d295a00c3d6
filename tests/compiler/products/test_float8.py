"""Products, convolutions and attention of FP8 operands, against NumPy and PyTorch."""

import numpy as np
import pytest
from attention_cases import expected
from helpers import normal, relative_rms, run_on_chip, seeds
from ml_dtypes import float8_e4m3fnuz, float8_e5m2fnuz
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops

FORMATS = float8_e4m3fnuz, float8_e5m2fnuz


def small_integers(rng, *shape):
    """Both formats hold them, and FP16 holds their sums, so results must be equal."""
    return rng.integers(-2, 3, shape).astype(np.float16)


def narrowed(rng, **arrays):
    """The arrays to send, and a function that gives each in FP8. Some are cast on the chip, and some by the host."""
    formats = {name: FORMATS[rng.integers(2)] for name in arrays}
    sent = {name: array if rng.integers(2) else array.astype(formats[name]) for name, array in arrays.items()}
    return sent, lambda **tensors: [tensor.astype(formats[name]) for name, tensor in tensors.items()]


def kernels_of(result):
    return " ".join(result.profile.steps.kernel.astype(str).unique())


@pytest.mark.parametrize("seed", seeds(4, 20))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    rows, inner, columns = (int(rng.choice([1, 5, 16, 33, 48, 81, 200])) for _ in range(3))
    a_batch, b_batch = [((), ()), ((3,), ()), ((2, 1), (3,)), ((), (2,))][rng.integers(4)]
    a = small_integers(rng, *a_batch, rows, inner)
    b = small_integers(rng, *b_batch, inner, columns)
    transposes = rng.integers(2, size=2).astype(bool).tolist()
    exponent = int(rng.integers(-9, 5))
    plan = {"stages": min(5, -(-inner // 16))} if rng.random() < 0.3 else None
    sent, in_float8 = narrowed(rng, a=a.mT if transposes[0] else a, b=b.mT if transposes[1] else b)

    def product(**tensors):
        return ops.matmul(*in_float8(**tensors), *transposes, exponent=exponent, plan=plan)

    result = run_on_chip(product, {"a": sent["a"]}, {"b": sent["b"]}, tiles=int(rng.choice([1, 3, 8, 24])))
    assert result.outputs["result"].dtype == np.float16
    assert_array_equal(result.outputs["result"], a.astype(float) @ b * 2.0**exponent)
    assert result.check.passed


@pytest.mark.parametrize(("left", "right"), [((70,), (70, 33)), ((2, 33, 70), (70,))])
def test_a_vector_on_either_side(rng, left, right):
    a = small_integers(rng, *left)
    b = small_integers(rng, *right)
    result = run_on_chip(ops.matmul, {"a": a.astype(float8_e4m3fnuz)}, {"b": b.astype(float8_e4m3fnuz)}, tiles=5)
    assert_array_equal(result.outputs["result"], a.astype(float) @ b)


@pytest.mark.slow
@pytest.mark.parametrize("is_computed", [False, True])
def test_a_product_whose_stages_are_a_loop(rng, is_computed):
    a = small_integers(rng, 150, 1001)
    b = small_integers(rng, 1001, 90)

    def product(a, b):
        return ops.matmul(a.astype(float8_e4m3fnuz), b, plan={"stages": 9, "inner": 1})

    given = a if is_computed else a.astype(float8_e4m3fnuz)
    result = run_on_chip(product, {"a": given}, {"b": b.astype(float8_e5m2fnuz)}, tiles=12)
    assert_array_equal(result.outputs["result"], a.astype(float) @ b)
    assert result.profile.steps.passes.max() > 1


@pytest.mark.parametrize("dtype", FORMATS)
def test_every_number_goes_through_the_matrix_unit_on_either_side(dtype):
    numbers = np.delete(np.arange(256, dtype=np.uint8), 0x80).view(dtype).reshape(15, 17)

    def products(x, left, right):
        return ops.stack([left @ x, x @ right])

    identities = {"left": np.eye(15).astype(float8_e4m3fnuz), "right": np.eye(17).astype(float8_e5m2fnuz)}
    result = run_on_chip(products, {"x": numbers}, identities, tiles=2)
    assert_array_equal(result.outputs["result"], [numbers.astype(np.float16)] * 2)


def test_a_large_product_is_nearly_twice_as_fast_as_in_float16(rng):
    a = small_integers(rng, 960, 128)
    b = small_integers(rng, 128, 64)
    result = run_on_chip(
        ops.matmul, {"a": a.astype(float8_e4m3fnuz)}, {"b": b.astype(float8_e4m3fnuz)}, tiles=1, overflow="saturate"
    )
    assert_array_equal(result.outputs["result"], a.astype(float) @ b)
    assert 2 * 960 * 128 * 64 / result.cycles > 240


@pytest.mark.parametrize(
    ("a_dtype", "options", "result_dtype"),
    [
        (np.float16, {}, np.float16),
        (float8_e5m2fnuz, {"partials": "float32"}, np.float16),
        (float8_e4m3fnuz, {"dtype": "float32"}, np.float32),
    ],
)
def test_it_is_widened_beside_float16_and_for_float32_sums(rng, a_dtype, options, result_dtype):
    a = normal(rng, (20, 300)).astype(a_dtype)
    b = normal(rng, (300, 21)).astype(float8_e4m3fnuz)
    result = run_on_chip(lambda a, b: ops.matmul(a, b, **options), {"a": a}, {"b": b}, tiles=4).outputs["result"]
    exact = a.astype(float) @ b.astype(float)
    assert result.dtype == result_dtype
    assert relative_rms(result, exact) < 1.05 * relative_rms(exact.astype(result_dtype), exact) + 1e-6


@pytest.mark.parametrize("value", [240, np.nan])
def test_a_sum_that_float16_cannot_hold_is_an_error(value):
    a = np.full((7, 40), value).astype(float8_e4m3fnuz)
    with pytest.raises(ipu.Error, match="matmul"):
        run_on_chip(lambda a: ops.matmul(a, a, transpose_b=True), {"a": a}, tiles=1)


@pytest.mark.parametrize(
    ("dtype", "exponent", "complaint"),
    [
        ("float16", 1, "only if both operands are FP8"),
        (float8_e4m3fnuz, 32, "-32 to 31"),
        (float8_e4m3fnuz, 0.5, "whole"),
    ],
)
def test_a_bad_exponent_is_refused(dtype, exponent, complaint):
    x = ipu.Graph().input("x", (4, 4), dtype)
    with pytest.raises(ipu.Error, match=complaint):
        ops.matmul(x, x, exponent=exponent)


@pytest.mark.parametrize("seed", seeds(4, 27))
def test_random_convolutions(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    kinds = [
        (1, 40, 33),
        (21, 1, 1),
        (1, 3, 20),
        (1, 64, 16),
        (3, 16, 32),
        (1, 17, 1),
        (7, 4, 4),
        (2, 1, 1),
        (1, 80, 8),
    ]
    groups, inputs, outputs = kinds[seed % len(kinds)]
    size, stride, dilation = (rng.choice(choices, 2).tolist() for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
    if seed % 5 == 3:
        size = [1, 1]
    padding = [int(rng.integers(taps // 2 + 1)) for taps in size]
    image = [gap * (taps - 1) + int(rng.integers(1, 24)) for gap, taps in zip(dilation, size, strict=True)]
    x = small_integers(rng, rng.integers(1, 3), groups * inputs, *image)
    w = small_integers(rng, groups * outputs, inputs, *size)
    sent, in_float8 = narrowed(rng, x=x, w=w)

    def layer(**tensors):
        return ops.conv2d(*in_float8(**tensors), None, stride, padding, dilation, groups, exponent=-3)

    result = run_on_chip(layer, {"x": sent["x"]}, {"w": sent["w"]}, tiles=int(rng.choice([1, 2, 7, 24])))
    exact = torch.conv2d(torch.tensor(x).double(), torch.tensor(w).double(), None, stride, padding, dilation, groups)
    assert_array_equal(result.outputs["result"], exact.numpy() / 8)
    assert "_f8_f16" in kernels_of(result)
    assert result.check.passed


def test_layers_in_unlike_formats_are_not_joined(rng):
    x, a, b = small_integers(rng, 3, 16, 16)
    weights = {"a": a.astype(float8_e4m3fnuz), "b": b.astype(float8_e5m2fnuz)}
    result = run_on_chip(lambda x, a, b: x @ a - x @ b, {"x": x.astype(float8_e4m3fnuz)}, weights, tiles=1)
    assert_array_equal(result.outputs["result"], x @ a - x @ b)


def test_a_batch_norm_is_not_folded_into_float8_filters(rng):
    x = small_integers(rng, 1, 16, 2, 2)
    w = small_integers(rng, 3, 16, 1, 1)

    def layer(x, w, mean, variance):
        return ops.batch_norm(ops.conv2d(x, w), mean, variance, eps=0)

    statistics = {"mean": np.ones(3, np.float32), "variance": np.full(3, 9, np.float32)}
    result = run_on_chip(
        layer, {"x": x.astype(float8_e4m3fnuz)}, {"w": w.astype(float8_e4m3fnuz), **statistics}, tiles=1
    )
    assert relative_rms(result.outputs["result"], (np.einsum("nchw,oc->nohw", x, w[..., 0, 0]) - 1) / 3) < 1e-3


@pytest.mark.parametrize("seed", seeds(3, 15))
def test_random_attention(seed):
    rng = np.random.default_rng(seed)
    queries, keys, width, value_width = (int(rng.choice([1, 16, 23, 72, 300])) for _ in range(4))
    heads, key_heads = [(1, 1), (4, 2), (3, 1)][rng.integers(3)]
    narrow = ["qkv", "v", "qk"][seed % 3]
    shapes = {"q": (heads, queries, width), "k": (key_heads, keys, width), "v": (key_heads, keys, value_width)}
    inputs = {
        name: normal(rng, shape).astype(FORMATS[rng.integers(2)] if name in narrow else np.float16)
        for name, shape in shapes.items()
    }
    bias = normal(rng, (queries, keys))
    mask = [{}, {}, {"mask": bias}, {"mask": (bias > -0.5) | (np.arange(keys) == 0)}][rng.integers(4)]
    causal = bool(rng.integers(2))

    result = run_on_chip(lambda **x: ops.attention(**x, causal=causal), inputs | mask, tiles=int(rng.integers(2, 30)))
    exact = expected(*(x.astype(float) for x in inputs.values()), causal=causal, **mask)
    # Rounding to FP8's three bits has a relative error of 2.7% on average. FP16 scores give a tenth of that.
    assert relative_rms(result.outputs["result"], exact) < (0.03 if "v" in narrow else 0.004)
    assert "gemm_f8_f16" in kernels_of(result)
    assert result.check.passed


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "tokens", "tiles", "causal"), [(1, 1500, 3, False), (2, 1100, 48, True)])
def test_long_attention_in_stages_and_in_bands(rng, heads, tokens, tiles, causal):
    inputs = {name: normal(rng, (heads, tokens, 40)).astype(float8_e4m3fnuz) for name in "qkv"}
    result = run_on_chip(lambda **x: ops.attention(**x, causal=causal), inputs, tiles=tiles)
    assert relative_rms(result.outputs["result"], expected(*inputs.values(), causal=causal)) < 0.03
    assert result.check.passed


def test_attention_can_add_up_many_of_the_greatest_values():
    q = np.zeros((8, 16), np.float16)
    k = np.zeros((3000, 16), np.float16)
    v = np.full((3000, 16), 240).astype(float8_e4m3fnuz)
    result = run_on_chip(ops.attention, {"q": q, "k": k, "v": v}, tiles=1)
    assert relative_rms(result.outputs["result"], np.full((8, 16), 240)) < 0.01
