"""`ipu.quantize`, against the float graph in NumPy."""

import numpy as np
import pytest
from helpers import BUILD_STAGES, normal, ran, relative_rms

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.evaluate import evaluate

# The most that one layer may lose, by the formats of the weights and the activations. Rounding a normal variable to FP8
# costs 2.7%, and to 16 or 256 steps that span a group's extremes 8.6% or 0.54%.
LOSS = {
    ("float8", "float8"): 0.045,
    ("float8", None): 0.03,
    ("int8", None): 0.008,
    ("int4", None): 0.11,
    ("int4", "float8"): 0.12,
}


def weights(rng, *shape, dtype="float16"):
    return normal(rng, shape, dtype, scale=0.2)


def evaluated(graph, inputs):
    traced = graph.traced()
    arrays = {
        name: value if isinstance(value, np.ndarray) else value.compute() for name, value in traced.parameters.items()
    }
    return {name: value.array for name, value in evaluate(traced.computation, arrays | inputs).items()}


def assert_close(graph, quantized, inputs, loss):
    """It has lost something, and no more than `loss`."""
    actual = evaluated(quantized, inputs)
    for name, expected in evaluated(graph, inputs).items():
        assert (actual[name].shape, actual[name].dtype) == (expected.shape, expected.dtype), name
        assert loss / 20 < relative_rms(actual[name], expected) < loss, name


def with_inputs(arrays):
    g = ipu.Graph()
    return g, *(g.input(name, array.shape, array.dtype) for name, array in arrays.items())


def two_layers(rng, scale=1.0):
    inputs = {"x": normal(rng, (37, 101), scale=scale)}
    g, x = with_inputs(inputs)
    with g.scope("hidden"):
        x = ops.gelu(x @ g.parameter("w1", weights(rng, 101, 53)) + g.parameter("b1", weights(rng, 53)))
    g.output("y", x @ g.parameter("w2", weights(rng, 53, 19)))
    return g, inputs


def every_kind_of_layer(rng, dtype="float16"):
    inputs = {
        "x": normal(rng, (3, 17, 45), dtype),
        "images": normal(rng, (2, 32, 7, 9), dtype),
        "ids": rng.integers(-33, 33, (2, 5), np.int32),
    }
    g, x, images, ids = with_inputs(inputs)

    def parameter(*shape):
        return g.parameter(f"w{len(g.parameters)}", weights(rng, *shape, dtype=dtype))

    table = parameter(33, 45)
    statistics = [parameter(24), g.parameter("variance", 1 + weights(rng, 24, dtype=dtype) ** 2)]
    outputs = {
        "plain": x @ parameter(45, 21),
        "transposed": ops.matmul(x, parameter(21, 45), transpose_b=True),
        "on the left": parameter(40, 17) @ x,
        "both transposed": ops.matmul(parameter(45, 18), x, transpose_a=True, transpose_b=True),
        "vector": x[0, 0] @ parameter(45, 200),
        "vector on the right": parameter(200, 45) @ x[0, 0],
        "batched": x @ parameter(3, 45, 20),
        "computed": x @ (parameter(90, 16)[::2] * 0.5),
        "look-up": ops.take(table, ids, axis=0),
        "tied": x @ table.T,
        "convolution": ops.conv2d(images, parameter(24, 16, 3, 2), parameter(24), stride=2, padding=1, groups=2),
        "few pixels": ops.conv2d(images, parameter(30, 32, 2, 3), None, (3, 2), ((1, 0), (0, 2)), dilation=(1, 2)),
        "folded": ops.batch_norm(ops.conv2d(images, parameter(24, 32, 1, 1)), *statistics),
    }
    for name, tensor in outputs.items():
        g.output(name, tensor)
    return g, inputs


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("formats", LOSS, ids=str)
def test_every_kind_of_layer(rng, formats, dtype):
    g, inputs = every_kind_of_layer(rng, dtype)
    quantized = ipu.quantize(g, *formats, calibration=[inputs])

    assert_close(g, quantized, inputs, LOSS[formats])
    assert list(quantized.errors.weights) == [formats[0]] * 13
    assert quantized.errors.error.between(LOSS[formats] / 4, LOSS[formats]).all()
    assert (quantized.errors.activations == "float8").sum() == (12 if formats[1] else 0)  # all but the look-up
    left = [tensor for tensor in quantized.parameters.values() if tensor.dtype == dtype and tensor.size > 200]
    assert not left
    assert sum(name.startswith("w0 ") for name in quantized.parameters) == (2 if formats[1] else 1)


def loops(rng):
    """Each pass has other magnitudes, further apart than one FP8 scale could span."""
    inputs = {"x": normal(rng, (9, 32), scale=1e-3), "count": np.array(2, np.int32)}
    g, x, count = with_inputs(inputs)
    layers = [g.parameter(f"w{n}", weights(rng, 32, 32) * 100) for n in range(3)]
    stacked = g.parameter("stacked", weights(rng, 2, 32, 32))
    shared = g.parameter("shared", weights(rng, 32, 32))

    def scanned(x):
        return g.scan(lambda x, w: ([x @ w], []), [x], [stacked])[0]

    g.output("repeat", g.repeat(3, lambda x, w: [x @ w], [x], iterated=[layers])[0])
    g.output("scan in repeat", g.repeat(2, scanned, [x])[0])
    g.output("while", g.while_loop(lambda x, n: n > 0, lambda x, n: [x @ shared, n - 1], [x, count])[0])
    g.output("call", g.call(lambda x: [x @ shared], x)[0])
    return g, inputs


@pytest.mark.parametrize("formats", [("float8", "float8"), ("int8", None)], ids=str)
def test_loops_have_weights_and_scales_for_each_pass(rng, formats):
    g, inputs = loops(rng)
    quantized = ipu.quantize(g, *formats, calibration=[inputs])
    assert_close(g, quantized, inputs, 2 * LOSS[formats])  # four layers lose twice as much as one
    assert not quantized.errors.left_because.any()


def layers_with_large_means(rng):
    """Each channel varies by a hundredth of its mean, which is less than FP8's rounding of it."""

    def with_means(shape, *channels):
        return (rng.uniform(1, 3, channels) + normal(rng, shape, scale=0.02)).astype(np.float16)

    inputs = {
        "images": with_means((2, 17, 9, 8), 17, 1, 1),
        "heads": with_means((2, 2, 40, 9), 2, 1, 9),
        "columns": with_means((18, 70), 18, 1),
    }
    g, images, heads, columns = with_inputs(inputs)

    def parameter(*shape):
        return g.parameter(f"w{len(g.parameters)}", weights(rng, *shape))

    joined = ops.relu(heads).transpose(0, 2, 1, 3).reshape(80, 18)
    padding = ((2, 0), (1, 1))
    g.output("padded", ops.conv2d(images, parameter(19, 17, 3, 2), parameter(19), (2, 1), padding, dilation=(1, 2)))
    g.output("unpadded", ops.conv2d(images, parameter(19, 17, 2, 2), parameter(19)))
    g.output("joined heads", joined @ parameter(18, 21) + parameter(21))
    g.output("on the left", parameter(20, 18) @ ops.relu(columns) + parameter(20, 1))
    by_pass = [[parameter(20, 18), parameter(20, 18)], [parameter(20, 1), parameter(20, 1)]]
    g.output("loop", g.repeat(2, lambda x, w, b: [(w @ ops.relu(x) + b)[:18]], [columns], iterated=by_pass)[0])
    return g, inputs


@pytest.mark.parametrize("stored", ["float8", "int8"])
def test_centring_keeps_small_variations_about_large_means(rng, stored):
    g, calibration = layers_with_large_means(rng)
    quantized = ipu.quantize(g, stored, "float8", calibration=[calibration])
    inputs = {name: x + normal(rng, x.shape, scale=0.02) for name, x in calibration.items()}
    assert not quantized.errors.left_because.any()
    assert_close(g, quantized, inputs, LOSS["float8", "float8"] / 10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "formats"),
    [
        *(
            (model, formats)
            for model in (every_kind_of_layer, loops)
            for formats in [("float8", "float8"), ("int4", None)]
        ),
        (every_kind_of_layer, ("int4", "float8")),
        (layers_with_large_means, ("float8", "float8")),
    ],
)
def test_the_chip_computes_what_the_quantised_graph_means(rng, model, formats):
    g, inputs = model(rng)
    result = ipu.Pipeline(ipu.quantize(g, *formats, calibration=[inputs]), inputs, tiles=6).run()
    assert result.check.passed, result.check.reason
    for name, expected in evaluated(g, inputs).items():
        assert relative_rms(result.outputs[name], expected) < (2 if model is loops else 1) * LOSS[formats], name


def test_layers_that_cannot_bear_it_are_left(rng):
    inputs = {"x": normal(rng, (20, 64)), "offset": normal(rng, (20, 64)) + 100, "flag": np.array(True)}
    g, x, offset, flag = with_inputs(inputs)
    balanced = weights(rng, 64, 32)
    named = {name: g.parameter(name, weights(rng, 64, 32)) for name in ("fine", "skipped", "unreached")}
    g.output("a", x @ named["fine"])
    g.output("b", x @ named["skipped"])
    g.output("c", offset @ g.parameter("cancels", balanced - balanced.mean(axis=0)))
    g.output("d", g.cond(flag, lambda: [x[:, :32]], lambda: [x @ named["unreached"]])[0])
    g.output("e", x @ g.parameter("small", weights(rng, 64, 2)))
    g.output("f", x @ g.parameter("infinite", np.full((64, 32), np.inf, np.float16)))
    quantized = ipu.quantize(g, "float8", "float8", calibration=[inputs], skip=["skipped"])

    errors = quantized.errors.set_index("parameter")
    left = ["skipped", "cancels", "unreached", "small", "infinite"]
    assert list(errors.index[errors.left_because != ""]) == left
    assert list(errors.weights) == ["float8", *["float16"] * 5]
    assert errors.error["cancels"] > 1
    assert set(left) <= quantized.parameters.keys()
    actual = evaluated(quantized, inputs)
    for name, expected in evaluated(g, inputs).items():
        assert np.array_equal(actual[name], expected, equal_nan=True) == (name != "a")


def test_states_carry_over_between_the_calibrations_calls(rng):
    inputs = {"x": normal(rng, (8, 32))}
    g, x = with_inputs(inputs)
    state = g.state("state", x.shape, "float16")
    g.output("y", state @ g.parameter("w", weights(rng, 32, 32)))
    g.update(state, state + x)
    reasons = [ipu.quantize(g, "float8", "float8", calibration=[inputs] * n).errors.left_because[0] for n in (1, 2)]
    assert reasons == ["the calibration gives it only zeros", ""]


def test_the_reported_error_is_that_of_the_layer(rng):
    g, inputs = two_layers(rng)
    quantized = ipu.quantize(g, "int4", calibration=[inputs], group=16, skip="w1")
    measured = relative_rms(evaluated(quantized, inputs)["y"], evaluated(g, inputs)["y"])
    assert quantized.errors.error[1] == pytest.approx(measured, rel=0.1)
    assert list(quantized.errors.scope) == ["hidden", ""]


@pytest.mark.parametrize("formats", [("float8", "float8"), ("int4", None)], ids=str)
def test_a_bias_makes_up_for_the_mean_of_the_rounding(rng, formats):
    g, images = with_inputs({"images": normal(rng, (2, 16, 20, 20))})
    y = ops.conv2d(images, g.parameter("w", weights(rng, 24, 16, 3, 2)), g.parameter("b", weights(rng, 24)), padding=1)
    g.output("means", ops.mean(y, (0, 2, 3)))
    levels = rng.uniform(1, 3, (16, 1, 1))
    spread = np.geomspace(0.001, 1, 16)[:, None, None]  # a channel that hardly varies is always rounded one way
    calibration, inputs = (
        {"images": (levels + spread * normal(rng, images.shape)).astype(np.float16)} for _ in range(2)
    )
    expected = evaluated(g, inputs)["means"]
    corrected, plain = (
        relative_rms(
            evaluated(ipu.quantize(g, *formats, calibration=[calibration], skip=skip), inputs)["means"], expected
        )
        for skip in ([], ["b"])
    )
    assert corrected < plain / 10


@pytest.mark.parametrize(("bias", "gains"), [(0.0, 0), (-3000.0, 1)])
def test_gains_go_into_norms_and_past_relu_unless_they_might_overflow(rng, bias, gains):
    inputs = {"x": normal(rng, (30, 32))}
    g, x = with_inputs(inputs)
    x = ops.layer_norm(x, g.parameter("scale", weights(rng, 32)), g.parameter("shift", weights(rng, 32)))
    biases = np.where(np.arange(48) == 5, bias, weights(rng, 48)).astype(np.float16)
    x = ops.relu(x @ g.parameter("w1", weights(rng, 32, 48)) + g.parameter("b1", biases))
    g.output("y", x @ g.parameter("w2", weights(rng, 48, 16)))
    quantized = ipu.quantize(g, "float8", "float8", calibration=[inputs])
    assert sum("(gain)" in name for name in quantized.parameters) == gains
    assert_close(g, quantized, inputs, 1.5 * LOSS["float8", "float8"])


@pytest.mark.parametrize(("growth", "is_an_output", "gains"), [(1, False, 1), (1, True, 4), (100, False, 4)])
def test_a_residual_stream_has_one_gain_unless_it_grows_or_is_read_elsewhere(rng, growth, is_an_output, gains):
    inputs = {"x": normal(rng, (30, 32))}
    g, x = with_inputs(inputs)

    def dense(x, scale=1):
        number = len(g.parameters)
        return x @ g.parameter(f"w{number}", scale * weights(rng, 32, 32)) + g.parameter(f"b{number}", weights(rng, 32))

    x = ops.relu(dense(x))
    x = ops.relu(x + dense(x, growth))
    if is_an_output:
        g.output("stream", x)
    g.output("y", dense(ops.relu(x + dense(x))))
    quantized = ipu.quantize(g, "float8", "float8", calibration=[inputs])
    assert sum("(gain)" in name for name in quantized.parameters) == gains
    assert_close(g, quantized, inputs, 2 * LOSS["float8", "float8"])  # four layers lose twice as much as one


def test_new_values_compile_nothing(rng, tmp_path):
    for scale in (1.0, 50.0):
        g, inputs = two_layers(rng, scale)
        quantized = ipu.quantize(g, "float8", "float8", calibration=[inputs])
        result = ipu.Pipeline(quantized, inputs, tiles=4).run(tmp_path)
        assert result.check.passed, result.check.reason
        assert relative_rms(result.outputs["y"], evaluated(g, inputs)["y"]) < 1.5 * LOSS["float8", "float8"]
    assert not ran(result.stages) & BUILD_STAGES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "int3"}, "weights='float8' or 'int8' or 'int4', not 'int3'"),
        ({"activations": "int8"}, 'activations="float8" or None'),
        ({"activations": "float8"}, "how large the activations are; give it a list of dicts"),
        ({"group": 20}, "multiple of 16"),
        ({"skip": ["W1"]}, 'cannot skip "W1", which is not a parameter'),
        ({"calibration": {"x": np.ones((37, 101), np.float16)}}, "calibration is a list of dicts"),
        (
            {"calibration": [{"z": np.ones((37, 101), np.float16)}]},
            r'in calibration\[0\], no value is given for input "x"',
        ),
        (
            {"calibration": [{"x": np.ones((3, 101), np.float16)}]},
            r'input "x" of calibration\[0\] is declared with shape',
        ),
    ],
)
def test_bad_arguments_are_named(rng, arguments, message):
    with pytest.raises(ipu.Error, match=f"test_quantize.py:.*{message}"):
        ipu.quantize(two_layers(rng)[0], **{"weights": "float8"} | arguments)


@pytest.mark.parametrize(
    "formats", [("float8", "float8"), pytest.param(("int8", None), marks=pytest.mark.slow)], ids=str
)
def test_a_transformer_is_joined_and_rolled(rng, formats):
    inputs = {"x": normal(rng, (1, 260, 32))}
    g, x = with_inputs(inputs)

    def dense(x, width):
        number = len(g.parameters)
        return x @ g.parameter(f"w{number}", weights(rng, x.shape[-1], width)) + g.parameter(
            f"b{number}", weights(rng, width)
        )

    for _ in range(3):
        normalised = ops.layer_norm(x)
        q, k, v = (dense(normalised, 32).reshape(1, 260, 2, 16).transpose(0, 2, 1, 3) for _ in range(3))
        x = x + dense(ops.attention(q, k, v).transpose(0, 2, 1, 3).reshape(x.shape), 32)
        x = x + dense(ops.gelu(dense(ops.layer_norm(x), 48)), 32)
    g.output("y", x)
    quantized = ipu.quantize(g, *formats, calibration=[inputs])
    assert not quantized.errors.left_because.any()

    pipeline = ipu.Pipeline(quantized, inputs, tiles=4)
    operations = [node.op for node in pipeline.optimized.compute().nodes]
    assert operations.count("repeat") == 1
    assert sum("matmul" in op for op in operations) == 4
    assert ("coarse_gelu" in operations) == bool(formats[1])
    assert relative_rms(pipeline.run(check=False).outputs["y"], evaluated(g, inputs)["y"]) < 2 * LOSS[formats]
