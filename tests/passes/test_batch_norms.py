"""Folding batch norms into convolutions, and the host's rearranging of what a convolution reads."""

import dataclasses

import numpy as np
import pytest
from helpers import normal, ran, relative_rms
from scipy import signal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.formats.package_file import parse_package, write_package
from ipuflow.passes.precision import mixed_precision


def layer_arrays(seed, dtype, taps=(3, 3)):
    rng = np.random.default_rng(seed)
    arrays = {name: normal(rng, (20,), dtype) for name in ("bias", "mean", "gamma", "beta")}
    return arrays | {"filters": normal(rng, (20, 5, *taps), dtype), "variance": rng.uniform(20, 90, 20).astype(dtype)}


def layer(x, arrays, keeps_sums=False):
    g = ipu.Graph()
    p = {name: g.parameter(name, array) for name, array in arrays.items()}
    convolve = ops.conv2d if x.ndim == 4 else ops.conv1d
    sums = convolve(g.input("x", x.shape, x.dtype), p["filters"], p["bias"])
    g.output("y", ops.batch_norm(sums, p["mean"], p["variance"], p["gamma"], p["beta"]))
    if keeps_sums:
        g.output("sums", sums)
    return g


def expected(x, arrays):
    p = {name: array.astype(float).reshape(-1, *[1] * (x.ndim - 2)) for name, array in arrays.items()}
    filters = arrays["filters"].astype(float)
    sums = np.array([[signal.correlate(image, own, "valid")[0] for own in filters] for image in x.astype(float)])
    return (sums + p["bias"] - p["mean"]) / np.sqrt(p["variance"] + 1e-5) * p["gamma"] + p["beta"]


@pytest.mark.parametrize(("dtype", "taps", "tolerance"), [("float32", (3, 3), 1e-6), ("float16", (3,), 1e-3)])
def test_a_norm_is_folded_and_new_values_compile_nothing(rng, dtype, taps, tolerance):
    """The tolerance is two roundings of the dtype, or a few more of FP32."""
    x = normal(rng, (2, 5, *[7] * len(taps)), dtype)
    for seed in 0, 1:
        arrays = layer_arrays(seed, dtype, taps)
        pipeline = ipu.Pipeline(layer(x, arrays), {"x": x}, tiles=4)
        result = pipeline.run()
        assert result.check.passed
        assert relative_rms(result.outputs["y"], expected(x, arrays)) < tolerance
    assert ran(result.stages) == {"prepare", "load", "profile", "summary", "check"}
    assert "rsqrt" not in str(pipeline.optimized.compute())
    with pipeline.load() as session:
        np.testing.assert_array_equal(session.run({"x": x})["y"], result.outputs["y"])


def test_a_norm_is_not_folded_if_something_else_reads_the_sums(rng):
    x, arrays = normal(rng, (2, 5, 7, 7), "float32"), layer_arrays(0, "float32")
    result = ipu.Pipeline(layer(x, arrays, keeps_sums=True), {"x": x}, tiles=4).run()
    assert result.check.passed
    assert "prepare" not in ran(result.stages)
    assert relative_rms(result.outputs["y"], expected(x, arrays)) < 1e-6


def test_mixed_precision_leaves_the_statistics_wide_and_the_norm_foldable(rng):
    x, arrays = normal(rng, (2, 5, 7, 7), "float32"), layer_arrays(0, "float32")
    arrays["variance"][0] = 1e6
    g = ipu.Graph.from_traced(mixed_precision(layer(x, arrays).traced()))
    assert (g.parameters["filters"].dtype, g.parameters["variance"].dtype) == ("float16", "float32")
    result = ipu.Pipeline(g, {"x": x}, tiles=4).run()
    assert "prepare" in ran(result.stages)
    assert relative_rms(result.outputs["y"], expected(x, arrays)) < 2e-3  # the input and the filters are rounded too


def test_a_folded_weight_that_is_too_large_is_an_error(rng):
    x, arrays = np.zeros((1, 5, 3, 3), np.float16), layer_arrays(0, "float16")
    arrays["variance"][0], arrays["gamma"][0] = 0, 1000
    with pytest.raises(ipu.Error, match=r'"filters" and its batch norm .* too large for float16'):
        ipu.Pipeline(layer(x, arrays), {"x": x}, tiles=1).run()


def first_layer_package(x, w):
    g = ipu.Graph()
    g.output("y", ops.conv2d(g.input("x", x.shape, x.dtype), g.parameter("w", w), stride=2, padding=2))
    pipeline = ipu.Pipeline(g, tiles=4)
    assert "move the data" not in str(pipeline.plan.compute())
    return pipeline.package.compute()


def test_a_package_takes_images_and_filters_as_the_user_has_them(rng, tmp_path):
    x, w = normal(rng, (1, 3, 11, 12), "float32"), normal(rng, (4, 3, 6, 6), "float32")
    (tmp_path / "layer.ipuexe").write_bytes(first_layer_package(x, w))
    with ipu.load(tmp_path / "layer.ipuexe", parameters={"w": w}) as session:
        (y,) = session.run({"x": x})["y"]
    padded = np.pad(x[0], [(0, 0), (2, 2), (2, 2)]).astype(float)
    assert relative_rms(y, [signal.correlate(padded, own, "valid")[0, ::2, ::2] for own in w]) < 1e-6


@pytest.mark.parametrize("damage", [{"shape": (7,)}, {"axis": 9}, {"permutation": (0, 0)}, {"positions": (99,)}])
def test_a_damaged_view_is_refused(damage):
    package = parse_package(first_layer_package(np.zeros((1, 3, 11, 12), "f4"), np.zeros((4, 3, 6, 6), "f4")))
    layouts = [
        dataclasses.replace(layout, views=tuple(dataclasses.replace(view, **damage) for view in layout.views))
        for layout in package.ipuflow.layouts
    ]
    damaged = dataclasses.replace(package, ipuflow=dataclasses.replace(package.ipuflow, layouts=tuple(layouts)))
    with pytest.raises(ipu.Error, match="layout of"):
        parse_package(write_package(damaged))
