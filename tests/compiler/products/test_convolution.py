"""Convolution and pooling, against loops over the taps in NumPy."""

import math

import numpy as np
import pytest
from helpers import normal, run_on_chip
from numpy.testing import assert_allclose, assert_array_equal

import ipuflow as ipu
from ipuflow import ops


def taps_of(x, size, stride, padding, dilation, fill=0):
    """For each tap, its row and column, and the pixels that it meets."""
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    rows, columns = ((padded.shape[2 + i] - dilation[i] * (size[i] - 1) - 1) // stride[i] + 1 for i in (0, 1))
    for i, j in np.ndindex(*size):
        yield i, j, padded[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][:, :, :rows, :columns]


def convolved(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    total = 0
    for i, j, pixels in taps_of(x.astype(float), w.shape[2:], stride, padding, dilation):
        by_group = pixels.reshape(len(x), groups, -1, *pixels.shape[2:])
        total = total + np.einsum("ngchw,goc->ngohw", by_group, w[:, :, i, j].reshape(groups, -1, w.shape[1]))
    return total.reshape(len(x), -1, *total.shape[3:])


def small_integers(rng, shape, dtype):
    """Their sums are exact in every precision, so results must be equal."""
    return rng.integers(-2, 3, shape).astype(dtype)


def random_window(rng, most_padding=3):
    size, stride, dilation = (rng.choice(choices, 2).tolist() for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
    padding = [rng.integers(0, min(most_padding, taps // 2 * most_padding) + 1, 2).tolist() for taps in size]
    image = [gap * (taps - 1) + int(rng.integers(1, 14)) for gap, taps in zip(dilation, size, strict=True)]
    return image, size, stride, padding, dilation


def check_random_convolution(seed):
    rng = np.random.default_rng(seed)
    dtype, partials = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")][seed % 3]
    kinds = [(1, 3, 20), (1, 40, 33), (1, 17, 1), (21, 1, 1), (3, 16, 32), (7, 4, 4), (5, 1, 2), (2, 5, 3), (1, 64, 16)]
    groups, inputs, outputs = kinds[seed // 3 % len(kinds)]
    image, size, stride, padding, dilation = random_window(rng)
    x = small_integers(rng, (rng.integers(1, 4), groups * inputs, *image), dtype)
    w = small_integers(rng, (groups * outputs, inputs, *size), dtype)
    is_computed = rng.random() < 0.5  # so that the images lie on the chip already, with their lines across

    def layer(x, w):
        return ops.conv2d(ops.cumsum(x, 3) if is_computed else x, w, None, stride, padding, dilation, groups, partials)

    given = np.diff(x, prepend=0).astype(dtype) if is_computed else x
    tiles = int(rng.choice([1, 2, 7, 24, 64]))
    if groups > 3 and inputs > 1:  # each group takes a whole line, which is too much for one or two tiles
        tiles = max(tiles, 5)
    result = run_on_chip(layer, {"x": given}, {"w": w}, tiles=tiles)
    assert_array_equal(result.outputs["result"], convolved(x, w, stride, padding, dilation, groups))


@pytest.mark.parametrize("seed", range(0, 54, 4))
def test_random_convolutions_are_exact(seed):
    check_random_convolution(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 181))
def test_many_random_convolutions_are_exact(seed):
    check_random_convolution(seed)


@pytest.mark.parametrize(("size", "stride", "padding", "side"), [(7, 2, 3, 18), (4, 4, 0, 17), (3, 2, 1, 15)])
def test_strided_first_layers_fill_their_lines_with_blocks_of_pixels(rng, size, stride, padding, side):
    x, w = small_integers(rng, (2, 3, side, side), "float16"), small_integers(rng, (24, 3, size, size), "float16")
    result = run_on_chip(
        lambda x, w: ops.conv2d(x, w, None, stride, padding, partials="float16"), {"x": x}, {"w": w}, tiles=6
    )
    assert_array_equal(result.outputs["result"], convolved(x, w, [stride] * 2, [(padding, padding)] * 2))


@pytest.mark.parametrize(("dilation", "stride"), [((90, 90), (1, 1)), ((1, 700), (2, 3))])
def test_widely_dilated_windows_fit(rng, dilation, stride):
    x, w = small_integers(rng, (1, 20, 9, 12), "float16"), small_integers(rng, (8, 20, 3, 3), "float16")
    padding = [(gap - 1, gap) for gap in dilation]
    result = run_on_chip(lambda x, w: ops.conv2d(x, w, None, stride, padding, dilation), {"x": x}, {"w": w}, tiles=4)
    assert_array_equal(result.outputs["result"], convolved(x, w, stride, padding, dilation))


def test_a_long_filter_on_one_channel_fits(rng):
    """With a square of weights for each tap, it would take two tiles' memory."""
    x, w = small_integers(rng, (1, 1, 1, 1500), "float32"), small_integers(rng, (3, 1, 1, 1201), "float32")
    result = run_on_chip(lambda x, w: ops.conv2d(x * 1, w, stride=(1, 20)), {"x": x}, {"w": w}, tiles=4)
    assert_array_equal(result.outputs["result"], convolved(x, w, (1, 20)))


@pytest.mark.parametrize(("groups", "width"), [(40, 1), (9, 4), (7, 24)])
def test_narrow_groups_share_lines_with_half_partials(rng, groups, width):
    """Their images are padded beforehand, and not alike on both sides, as in a model from TensorFlow."""
    x = small_integers(rng, (2, groups * width, 8, 9), "float16")
    w = small_integers(rng, (groups * width, width, 3, 3), "float16")

    def layer(x, w):
        padded = ops.pad(x * 1, [(0, 0), (0, 0), (0, 1), (2, 1)])
        return ops.conv2d(padded, w, stride=2, padding=(1, 0), groups=groups, partials="float16")

    result = run_on_chip(layer, {"x": x}, {"w": w}, tiles=2 + groups % 8)
    assert_array_equal(result.outputs["result"], convolved(x, w, (2, 2), [(1, 2), (2, 1)], groups=groups))


def test_tiles_share_the_taps_of_a_depthwise_filter_when_pixels_are_few(rng):
    x, w = small_integers(rng, (1, 40, 9, 7), "float16"), small_integers(rng, (40, 1, 7, 5), "float16")
    g = ipu.Graph()
    images = g.input("x", x.shape, "float16")
    g.output("y", ops.conv2d(images, g.parameter("w", w), None, 1, (6, 2), (2, 1), groups=40, partials="float16"))
    pipeline = ipu.Pipeline(g, {"x": x}, tiles=12)
    assert "taps in 4" in next(line for line in str(pipeline.plan.compute()).splitlines() if "# *" in line)
    assert_array_equal(pipeline.run().outputs["y"], convolved(x, w, (1, 1), [(6, 6), (2, 2)], (2, 1), groups=40))


@pytest.mark.parametrize(("channels", "groups", "size"), [(1, 1, 7), (32, 32, 7), (3, 1, 5)])
def test_half_partials_keep_within_the_bound_of_the_check(rng, channels, groups, size):
    x = np.abs(normal(rng, (1, channels, 12, 12), "float16"))
    w = np.abs(normal(rng, (32, channels // groups, size, size), "float16"))
    result = run_on_chip(lambda x, w: ops.conv2d(x, w, groups=groups, partials="float16"), {"x": x}, {"w": w}, tiles=2)
    assert result.check.passed


@pytest.mark.parametrize("seed", range(8))
def test_random_pooling(seed):
    rng = np.random.default_rng(seed)
    dtype = ["float16", "float32", "float16", "int32"][seed % 4]
    image, size, stride, padding, _ = random_window(rng, most_padding=1)
    x = (8 * rng.standard_normal((2, rng.choice([1, 20, 32]), *image))).astype(dtype)

    g = ipu.Graph()
    images = g.input("x", x.shape, dtype)
    g.output("max", ops.max_pool2d(images, size, stride, padding))
    g.output("mean", ops.avg_pool2d(images.astype("float32") if dtype == "int32" else images, size, stride, padding))
    result = ipu.Pipeline(g, {"x": x}, tiles=int(rng.choice([1, 5, 32]))).run()

    def windows(fill):
        return np.array([pixels for *_, pixels in taps_of(x.astype(float), size, stride, padding, (1, 1), fill)])

    assert_array_equal(result.outputs["max"], windows(-np.inf).max(axis=0))
    # An FP32 sum of up to 25 values of about 8, and one rounding to the dtype.
    assert_allclose(result.outputs["mean"], windows(0).mean(axis=0), 2**-11 if dtype == "float16" else 1e-6, 1e-5)
    assert result.check.passed


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nans_and_infinities_stay_in_their_own_windows(rng, dtype):
    x = small_integers(rng, (1, 20, 9, 9), dtype)
    x[0, 3, 4, 4], x[0, 5, 0, 8], x[0, 18, :3, :3] = np.nan, np.inf, -np.inf
    w = np.ones((20, 1, 3, 3), dtype)
    g = ipu.Graph()
    images = g.input("x", x.shape, dtype)
    g.output("max", ops.max_pool2d(images, 3, 1, 1))
    g.output("sum", ops.conv2d(images, g.parameter("w", w), padding=1, groups=20))
    outputs = ipu.Pipeline(g, {"x": x}, tiles=4).run().outputs
    padding = [(1, 1)] * 2
    windows = [pixels for *_, pixels in taps_of(x, (3, 3), (1, 1), padding, (1, 1), -np.inf)]
    assert_array_equal(outputs["max"], np.max(windows, axis=0))
    assert_array_equal(outputs["sum"], convolved(x, w, padding=padding, groups=20))


@pytest.mark.parametrize(("groups", "partials"), [(1, "float16"), (1, "float32"), (16, "float16"), (16, "float32")])
def test_a_sum_that_overflows_names_the_convolution(groups, partials):
    x, w = np.full((1, 16, 5, 5), 100, np.float16), np.full((16, 16 // groups, 3, 3), 100, np.float16)
    with pytest.raises(ipu.Error, match=r"test_convolution\.py:\d+: .*conv2d"):
        run_on_chip(lambda x, w: ops.conv2d(x, w, groups=groups, partials=partials), {"x": x}, {"w": w}, tiles=2)


@pytest.mark.parametrize(("shape", "size"), [((1, 3, 131, 70), (3, 2)), ((2, 1, 1, 9001), (1, 5))])
def test_large_images_of_few_channels_are_cut_into_bands(rng, shape, size):
    channels = shape[1]
    x, w = small_integers(rng, shape, "float16"), small_integers(rng, (channels, 1, *size), "float16")
    stride, padding = (2, 1), [(size[0] // 2, 0), (1, 1)]
    g = ipu.Graph()
    images = g.input("x", shape, "float16")
    g.output("max", ops.max_pool2d(images, size, stride, padding))
    g.output("sum", ops.conv2d(images, g.parameter("w", w), None, stride, padding, groups=channels))
    pipeline = ipu.Pipeline(g, {"x": x}, tiles=2)  # which would not hold a line for each pixel
    outputs = pipeline.run().outputs
    windows = [pixels for *_, pixels in taps_of(x, size, stride, padding, (1, 1), -np.inf)]
    assert_array_equal(outputs["max"], np.max(windows, axis=0))
    assert_array_equal(outputs["sum"], convolved(x, w, stride, padding, groups=channels))


@pytest.mark.parametrize(
    ("shape", "outputs", "dilation", "partials", "remark"),
    [((1, 500, 13, 13), 32, 12, "float16", "stages"), ((1, 16, 40, 40), 150, 1, "float32", "passes")],
)
def test_a_convolution_that_is_short_of_memory_takes_turns(rng, shape, outputs, dilation, partials, remark):
    x, w = small_integers(rng, shape, "float16"), small_integers(rng, (outputs, shape[1], 3, 3), "float16")
    g = ipu.Graph()
    images = g.input("x", shape, "float16")
    g.output("y", ops.conv2d(images, g.parameter("w", w), None, 1, dilation, dilation, partials=partials))
    pipeline = ipu.Pipeline(g, {"x": x}, tiles=2)
    assert remark in next(line for line in str(pipeline.plan.compute()).splitlines() if "# *" in line)
    expected = convolved(x, w, padding=[(dilation, dilation)] * 2, dilation=(dilation, dilation))
    assert_array_equal(pipeline.run(check=False).outputs["y"], expected)


def test_the_cycles_of_a_small_net(rng):
    """A stem, a pooling, a residual bottleneck, a depthwise layer and a classifier. Simulated cycles are exact."""
    g = ipu.Graph()

    def layer(x, outputs, size, stride=1, groups=1):
        shape = (outputs, x.shape[1] // groups, size, size)
        name = f"layer{len(g.parameters)}"
        filters = g.parameter(f"{name}.filters", normal(rng, shape, "float16") / math.sqrt(math.prod(shape[1:])))
        bias = g.parameter(f"{name}.bias", normal(rng, (outputs,), "float16"))
        return ops.conv2d(x, filters, bias, stride, size // 2, groups=groups, partials="float16")

    images = normal(rng, (2, 3, 64, 64), "float16")
    x = ops.max_pool2d(ops.relu(layer(g.input("images", images.shape, "float16"), 32, 7, stride=2)), 3, 2, 1)
    h = ops.relu(layer(ops.relu(layer(x, 32, 1)), 32, 3, stride=2))
    x = ops.relu(layer(h, 128, 1) + layer(x, 128, 1, stride=2))
    x = ops.relu(layer(x, 128, 3, groups=128))
    g.output("logits", ops.mean(x, axis=(2, 3)) @ g.parameter("classes", normal(rng, (128, 10), "float16")))
    result = ipu.Pipeline(g, {"images": images}, tiles=32).run()
    assert result.check.passed
    assert result.cycles == pytest.approx(42_120, rel=0.03)
