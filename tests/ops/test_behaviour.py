"""What the trials do not reach: options, extremes, fusion, and large tensors on few tiles."""

import numpy as np
import pytest
from helpers import normal, relative_rms, run_on_chip
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats

import ipuflow as ipu
from ipuflow import ops
from ipuflow.compiler.plan import flat_steps
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep


def run_all(functions, inputs, tiles):
    g = ipu.Graph()
    tensors = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    for name, function in functions.items():
        g.output(name, function(**tensors))
    return ipu.Pipeline(g, inputs, tiles=tiles).run().outputs


def steps_of(g, tiles):
    return flat_steps(ipu.Pipeline(g, tiles=tiles).plan.compute())


def test_an_elementwise_chain_is_one_step_with_no_exchange(rng):
    g = ipu.Graph()
    x = g.input("x", (100, 200), "float16")
    a, b = (g.parameter(name, normal(rng, shape)) for name, shape in (("a", (200,)), ("b", (100, 1))))
    g.output("y", ops.gelu(x * a + b) + x)
    assert [type(step) for step in steps_of(g, 40)] == [ComputeStep]

    g = ipu.Graph()
    x, a, b = (g.input(name, shape, "float32") for name, shape in (("x", (50, 200)), ("a", (200,)), ("b", (200,))))
    g.output("y", ops.gelu(x * a + b) + x)
    assert [type(step) for step in steps_of(g, 40)] == [ComputeStep]


def test_views_move_nothing_until_a_consumer_needs_it():
    g = ipu.Graph()
    x = ops.exp(g.input("x", (64, 96), "float32"))
    g.output("free", x.T[None])
    g.output("moved", x.reshape(128, 3, 16).transpose(1, 0, 2)[1:, ::2].reshape(-1, 16))
    assert sum(isinstance(step, ExchangeStep) for step in steps_of(g, 16)) == 1


def test_a_value_that_is_never_stored_need_not_fit(rng):
    a, b = normal(rng, (500, 1), "float32"), normal(rng, (700,), "float32")
    nearest = run_on_chip(lambda a, b: ops.min(abs(a - b), 1), {"a": a, "b": b}, tiles=1).outputs["result"]
    assert_array_equal(nearest, abs(a - b).min(1))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_of_every_finite_half(approximate):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    y = run_on_chip(lambda x: ops.gelu(x, approximate), {"x": x}, tiles=4).outputs["result"]
    wide = x.astype(np.float64)
    share = special.ndtr(wide) if approximate == "none" else special.expit(1.5957691216 * (wide + 0.044715 * wide**3))
    assert (np.abs(y - wide * share) <= np.spacing(np.abs(wide * share).astype(np.float16).clip(0, 65000))).all()


def test_gelu_of_singles():
    x = np.float32([*np.linspace(-15, 15, 8187), -3e38, 3e38, 1e-30, 0, np.nan])
    got = run_all({name: lambda x, name=name: ops.gelu(x, name) for name in ("none", "tanh")}, {"x": x}, 2)
    x = x.astype(np.float64)
    assert_allclose(got["none"], x * special.ndtr(x), rtol=2**-23, atol=4e-7)
    # The sigmoid and the product each round once.
    assert_allclose(got["tanh"], x * special.expit(1.5957691216 * (x + 0.044715 * x**3)), rtol=2**-22, atol=4e-7)


def test_large_finite_inputs_give_right_answers(rng):
    x = (30000 + 50 * rng.standard_normal((9, 300))).astype(np.float16)
    x[0], x[1, ::2], x[2, :5] = 30000, -60000, 60000
    inputs = {"x": x, "w": normal(rng, (300,)), "b": normal(rng, (300,))}
    functions = {
        "softmax": lambda x, w, b: ops.softmax(x),
        "layer_norm": lambda x, w, b: ops.layer_norm(x, w, b),
        "single": lambda x, w, b: ops.layer_norm(x.astype("float32"), w, b),
        "rms_norm": lambda x, w, b: ops.rms_norm(x, w),
        "mean": lambda x, w, b: ops.mean(x, 1),
        "sigmoid": lambda x, w, b: ops.silu(x) + ops.tanh(x) + ops.sigmoid(x),
    }
    got, (x, w, b) = run_all(functions, inputs, 6), (each.astype(np.float64) for each in inputs.values())
    normalised = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w + b
    assert relative_rms(got["softmax"], special.softmax(x, 1)) < 1e-3
    assert relative_rms(got["layer_norm"], normalised) < 1e-3
    assert relative_rms(got["single"], normalised) < 1e-5
    assert relative_rms(got["rms_norm"], x / np.sqrt((x * x).mean(1, keepdims=True)) * w) < 1e-3
    assert relative_rms(got["mean"], x.mean(1)) < 1e-3
    assert relative_rms(got["sigmoid"], np.where(x > 0, x + 2, -1)) < 1e-3


def test_reductions_pass_on_nan_and_argmax_takes_the_first(rng):
    x = rng.integers(0, 4, (7, 700)).astype(np.float32)
    x[2, 650], x[3], x[4, 5] = np.nan, -np.inf, np.inf
    functions = {
        f"{name} {axis}": lambda x, name=name, axis=axis: getattr(ops, name)(x, axis)
        for name in ("max", "min", "argmax")
        for axis in (None, 0, 1)
    }
    for label, actual in run_all(functions, {"x": x}, 9).items():
        name, axis = label.split()
        assert_array_equal(actual, getattr(np, name)(x, None if axis == "None" else int(axis)), label)


KEYS = [
    np.s_[1],
    np.s_[-1, ::-1],
    np.s_[:, 3:30:4, None, -20:],
    np.s_[..., 17],
    np.s_[::2, 5, ::-3],
    np.s_[:, [3, 0, -1, 3]],
    np.s_[0, :, np.array([[1, 2], [40, 0]])],
]


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_indexing_and_padding_as_numpy_does(rng, dtype):
    x = rng.integers(-999, 999, (3, 33, 50)).astype(dtype)
    functions = {f"key {n}": lambda x, key=key, pad=None: (x + 1)[key] for n, key in enumerate(KEYS)}
    widths = ((0, 1), (2, 0), (17, 3))
    for mode in ("edge", "reflect", "wrap"):
        functions[mode] = lambda x, pad=ops.pad, mode=mode: pad(x, widths, mode)
    functions["two"] = lambda x, pad=ops.pad: pad(pad(x, 1, constant_values=5), widths, constant_values=-2)
    for name, actual in run_all(functions, {"x": x}, 11).items():
        assert_array_equal(actual, functions[name](x, pad=np.pad), name, strict=True)


@pytest.mark.parametrize(("shape", "axis", "count"), [((30000,), 0, 5000), ((3000, 40), 0, 70), ((9, 5000), 1, 20000)])
def test_indices_reach_across_tiles(rng, shape, axis, count):
    x, at = rng.integers(-99, 99, shape).astype(np.float32), rng.integers(0, shape[axis], count).astype(np.int32)
    part, start = np.take(x, np.arange(900), axis), np.int32(1234)
    functions = {
        "take": lambda x, at, part, start: ops.take(x, at, axis),
        "scatter": lambda x, at, part, start: ops.scatter_add(x, at, 2.0, axis),
        "slice": lambda x, at, part, start: ops.dynamic_slice(x, start, 900, axis),
        "update": lambda x, at, part, start: ops.dynamic_update(x, part, start, axis),
        "cumsum": lambda x, at, part, start: ops.cumsum(x, axis),
    }
    got = run_all(functions, {"x": x, "at": at, "part": part, "start": start}, 24)
    window, added, updated = (slice(None),) * axis + (slice(1234, 2134),), x.copy(), x.copy()
    np.add.at(added, (slice(None),) * axis + (at,), 2)
    updated[window] = part
    expected = np.take(x, at, axis), added, x[window], updated, np.cumsum(x, axis)
    for name, reference in zip(functions, expected, strict=True):
        assert_array_equal(got[name], reference, name)


@pytest.mark.parametrize(("channels", "outputs", "groups"), [(32, 20, 1), (6, 9, 3), (20, 20, 20)])
def test_conv2d_with_every_option_against_scipy(rng, channels, outputs, groups):
    x, w = normal(rng, (2, channels, 11, 9), "float32"), normal(rng, (outputs, channels // groups, 3, 2), "float32")
    result = run_on_chip(
        lambda x, w: ops.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), groups), {"x": x}, {"w": w}, tiles=12
    )
    padded, dilated = np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)]).astype(float), np.insert(w, 1, 0, axis=-1)
    by_group = padded.reshape(2, groups, -1, *padded.shape[2:])
    expected = [
        [signal.correlate(image[out * groups // outputs], dilated[out], "valid")[0, ::2] for out in range(outputs)]
        for image in by_group
    ]
    assert relative_rms(result.outputs["result"], expected) < 1e-5


def test_pooling_at_ragged_edges(rng):
    x = normal(rng, (3, 8, 6), "float32")
    functions = {
        "max": lambda x: ops.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        "avg": lambda x: ops.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    }
    got = run_all(functions, {"x": x}, 3)
    windows = [[x[:, max(0, i - 1) : i + 2, max(0, j - 1) : j + 2] for j in range(0, 8, 2)] for i in range(0, 10, 2)]
    for name, reduce in (("max", np.max), ("avg", np.mean)):
        expected = np.moveaxis([[reduce(each, (1, 2)) for each in row] for row in windows], -1, 0)
        assert_allclose(got[name], expected, atol=1e-6)  # a few roundings of values near 1


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_random_numbers_have_their_distributions_and_are_always_new(dtype, tmp_path):
    g = ipu.Graph()
    g.output("uniform", ops.uniform(g, (40, 500), dtype, low=-1, high=3))
    drawn = ops.normal(g, (40, 500), dtype)
    g.output("normal", drawn)
    g.output("nothing", drawn - drawn)
    pipeline = ipu.Pipeline(g, tiles=8)
    assert pipeline.run().check.passed is None
    (tmp_path / "a.ipuexe").write_bytes(pipeline.package.compute())
    with ipu.load(tmp_path / "a.ipuexe") as session:
        first, second = session.run(), session.run()
    assert stats.kstest(first["uniform"].ravel().astype(float), stats.uniform(-1, 4).cdf).pvalue > 1e-4
    assert stats.kstest(first["normal"].ravel().astype(float), "norm").pvalue > 1e-4
    rows = np.concatenate([first["normal"], second["normal"]]).astype(float)
    assert np.abs(np.corrcoef(rows) - np.eye(80)).max() < 0.25  # over five standard deviations
    assert not first["nothing"].any()


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [("i + h", "float32"), ("i / 2", "float32"), ("i * 0.5", "float32"), ("b + h", "float16"), ("b + 1", "int32")],
)
def test_mixed_dtypes(expression, dtype):
    g = ipu.Graph()
    tensors = {name: g.input(name, (2,), each) for name, each in (("i", "int32"), ("h", "float16"), ("b", "bool"))}
    assert eval(expression, tensors).dtype == dtype


def test_numpy_ufuncs_scalars_and_iterators_are_taken():
    def spelt(x):
        g = ipu.Graph()
        g.builder = x.builder
        g.repeat(2, lambda: g.assert_true(np.float32(-9) < x), [])
        (total,) = g.repeat(len(x), lambda a, row: [a + row], {"first": +x[0]}.values(), iterated=[reversed(x)])
        return np.float32(2) * np.exp(np.abs(total)) + ipu.ops.sum(x, range(2))

    x = np.float32([[1, -2, 0.5], [0.25, 1, -1]])
    expected = 2 * np.exp(np.abs(x[0] + x.sum(0))) + x.sum()
    assert relative_rms(run_on_chip(spelt, {"x": x}, tiles=1).outputs["result"], expected) < 1e-6


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.pad(x, 10**11, "edge"),
        lambda x: ops.pad(x, 10**30, "wrap"),
        lambda x: ops.max_pool2d(x, 10**10, 1, 10**10 // 2),
        lambda x: ops.conv2d(x, x, padding=10**10),
        lambda x: ops.rotary_embedding(ops.broadcast_to(x[0, 0, 0, 0], (10**11,)), x, x),
    ],
)
def test_vast_sizes_are_refused_before_their_indices_are_made(function):
    with pytest.raises(ipu.Error, match=r"test_behaviour\.py:\d+: \w+ would read [\d,]+ positions.* smaller sizes"):
        function(ipu.Graph().input("x", (1, 1, 4, 4), "float16"))
