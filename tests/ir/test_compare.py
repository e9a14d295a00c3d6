"""The check, both ways: right programs pass however their roundings add up, and one wrong element fails."""

import inspect

import numpy as np
import pytest
from helpers import normal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.compare import compare
from ipuflow.ir.evaluate import evaluate


def graph_of(function, inputs):
    """A function that builds loops asks for the graph as `g`."""
    g = ipu.Graph()
    tensors = [g.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    g.output("y", function(*tensors, g=g) if "g" in inspect.signature(function).parameters else function(*tensors))
    return g


class Run:
    """A run on the simulator, whose output can then be spoilt."""

    def __init__(self, function, tiles=1, **inputs):
        self.inputs = inputs
        self.graph = graph_of(function, inputs)
        result = ipu.Pipeline(self.graph, inputs, tiles=tiles).run()
        self.y, self.check = result.outputs["y"], result.check

    def with_wrong(self, index, value):
        y = self.y.copy()
        y[index] = value
        assert y[index] != self.y[index]
        traced = self.graph.traced()
        return compare(traced.computation, self.inputs, {"y": y}, references=traced.references)


def checked(function, y, **inputs):
    """The verdict on an output that no chip gave."""
    return compare(graph_of(function, inputs).traced().computation, inputs, {"y": np.asarray(y)})


def copied(x, mistake="pass", reference=lambda x, row, n: x):
    """By a kernel, which makes a mistake in the first row."""
    kernel = ipu.kernel(
        f"def copy(y: Out[{x.dtype}], x: In[{x.dtype}], row: int32, n: int32):\n"
        "    for i in range(n):\n        y[i] = x[i]\n"
        f"    if row == 0:\n        {mistake}\n"
    )
    return ipu.tiles.map(kernel, x.shape, x, list(range(len(x))), x.shape[1], reference=reference)


def encoder(x, *weights, partials="float32"):
    def dense(x, w):
        return ops.matmul(x, w, partials=partials)

    for wq, wk, wv, wo, up, down in zip(*(weights[first::6] for first in range(6)), strict=True):
        q, k, v = (dense(x, w).reshape(len(x), 2, -1).transpose(1, 0, 2) for w in (wq, wk, wv))
        mixed = ops.attention(q, k, v, partials=partials).transpose(1, 0, 2).reshape(x.shape)
        x = ops.layer_norm(x + dense(mixed, wo))
        x = ops.layer_norm(x + dense(ops.gelu(dense(x, up)), down))
    return x


@pytest.mark.parametrize(
    ("dtype", "partials", "mistake"),
    [
        ("float16", "float32", 1 / 16),
        pytest.param("float16", "float16", 1 / 8, marks=pytest.mark.slow),
        pytest.param("float32", "float32", 2e-4, marks=pytest.mark.slow),
    ],
)
def test_a_six_layer_encoder_passes_and_one_wrong_element_of_it_fails(dtype, partials, mistake, rng):
    shapes = 6 * [*4 * [(64, 64)], (64, 128), (128, 64)]
    weights = {f"w{number}": normal(rng, shape, dtype, shape[0] ** -0.5) for number, shape in enumerate(shapes)}

    def model(x, *weights, g):
        layers = [weights[first::6] for first in range(6)]
        return g.repeat(6, lambda *layer: [encoder(*layer, partials=partials)], [x], iterated=layers)[0]

    run = Run(model, tiles=4, x=normal(rng, (16, 64), dtype), **weights)
    assert run.check.passed, run.check
    wrong = run.with_wrong((3, 7), run.y[3, 7] + mistake)
    assert wrong.passed is False
    assert 'output "y" differs from NumPy in 1 of 1,024 elements: [3, 7] is ' in wrong.reason


def test_correctly_rounded_steps_allow_no_error_at_all(rng):
    def steps(x, *, g):
        return g.repeat(50, lambda y: [ops.sqrt(y * 1.1 + 0.3) / 0.7 - y * 0.25], [x])[0]

    for dtype in ("float16", "float32"):
        run = Run(steps, x=np.abs(normal(rng, 40, dtype)))
        assert (run.check.passed, run.check.max_error) == (True, 0)
        assert run.with_wrong(5, np.nextafter(run.y[5], np.inf)).passed is False


def test_exact_steps_after_an_inexact_one_add_nothing():
    def steps(x, *, g):
        return g.repeat(200, lambda y: [-(y * 2)[::-1] / 2], [ops.tanh(x)])[0]

    x = np.float16([0.5, 1.0])
    assert checked(steps, np.tanh(x) * np.float16(1.002), x=x).passed
    assert checked(steps, np.tanh(x) * np.float16(1.02), x=x).passed is False


def test_sums_of_whole_numbers_must_be_exact():
    x = np.ones((100_000,), np.float32)
    assert checked(ops.sum, np.float32(99_999), x=x).passed is False
    assert checked(lambda x: x @ x, np.float32(99_999), x=x).passed is False


def test_large_values_do_not_hide_small_ones(rng):
    x = rng.uniform(-30, 30, (80, 80)).astype(np.float32)
    x[5, 6] = -29
    run = Run(ops.exp, x=x)
    assert run.check.passed
    assert run.with_wrong((5, 6), run.y[5, 6] * 1.00001).passed is False


def test_one_wrong_element_of_a_feed_forward_block_fails_even_in_a_row_of_small_values(rng):
    x = normal(rng, (64, 96))
    x[9] /= 128
    up, down = normal(rng, (96, 256), scale=0.1), normal(rng, (256, 96), scale=0.06)
    run = Run(lambda x, up, down: ops.gelu(x @ up) @ down, tiles=4, x=x, up=up, down=down)
    assert run.check.passed
    assert run.with_wrong((3, 7), run.y[3, 7] + 0.03).passed is False
    assert run.with_wrong((9, 7), run.y[9, 7] + 0.03 / 128).passed is False


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_errors_that_all_go_one_way_are_allowed_for(dtype, rng):
    """Equal terms round alike, a polynomial has a bias, and sums may be large before they cancel."""
    inputs = {
        "same": np.full((4, 2000), 0.1, dtype),
        "steps": np.repeat([[0.3, -0.3]], 1000, axis=1).astype(dtype),
        "near": (0.7 + normal(rng, (4, 2000), dtype, 0.01)).astype(dtype),
    }
    g = ipu.Graph()
    same, steps, near = (g.input(name, array.shape, dtype) for name, array in inputs.items())
    for partials in {"float32", dtype}:
        g.output(f"equal, {partials}", ops.matmul(same, ops.gelu(same), transpose_b=True, partials=partials))
        g.output(f"cancelling, {partials}", ops.matmul(near, steps, transpose_b=True, partials=partials))
    g.output("biased", ops.mean(ops.erf(near).astype("float32")))
    g.output("running", ops.cumsum(same, 1))
    g.output("normalised", ops.layer_norm(near + 100))
    check = ipu.Pipeline(g, inputs, tiles=2).run().check
    assert check.passed is not False, check.reason


def test_a_step_function_is_doubtful_only_where_rounding_can_cross_the_step():
    def above(x):
        return ops.tanh(x) > float(np.tanh(np.float32(0.5)))

    x = np.float32([0.5, 0.4, 0.6])
    assert checked(above, [False, False, True], x=x).passed
    near = checked(above, [True, False, True], x=x)
    assert near.passed is None
    assert "1 of 3 elements" in near.reason
    assert checked(above, [True, True, True], x=x).passed is False


def test_a_wrong_scalar_after_a_step_function_fails():
    assert Run(lambda x: ops.argmax(copied(x, "y[0] = 100.0")), x=np.float32([[1, 2, 9, 3]])).check.passed is False


def test_chaos_is_neither_a_match_nor_a_failure(rng):
    def wander(x, *, g):
        return g.repeat(100, lambda y: [ops.sin(y * 4)], [x])[0]

    check = Run(wander, x=normal(rng, 64, "float32")).check
    assert check.passed is None
    assert "rounding alone can move as far" in check.reason


def test_a_loop_may_take_another_pass_if_rounding_decides_it():
    def passes(x, *, g):
        def body(y, count):
            return [ops.tanh(y), count + 1]

        limit = float(np.tanh(np.tanh(np.float32(1))))
        return g.while_loop(lambda y, count: y > limit, body, [x, ops.full(g, (), 0)])[1]

    x = np.float32(1)
    assert {checked(passes, np.int32(count), x=x).passed for count in (2, 3)} == {True, None}
    assert checked(passes, np.int32(9), x=x).passed is False


def test_a_float_mask_absorbs_the_scores_of_a_row_that_it_hides_whole(rng):
    mask = np.float32([[-1e9] * 5, [0, 0, -1e9, 0, -1e9]])
    q, k, v = (normal(rng, (rows, 8), "float32") for rows in (2, 5, 5))
    run = Run(lambda q, k, v, mask: ops.attention(q, k, v, mask=mask), q=q, k=k, v=v, mask=mask)
    np.testing.assert_allclose(run.y[0], v.mean(0), atol=1e-6)
    assert run.check.passed


def test_subnormal_singles_may_count_as_zero():
    assert Run(lambda x: x * 1e30, x=np.float32([1e-39, 1.0])).check.passed


@pytest.mark.parametrize(
    ("values", "mistake"),
    [
        (np.ones((2, 20_000), np.float16), "y[5] = 0.0"),
        (np.float32([[0.5, -0.25, 2.0, -1e9]]), "y[1] = 0.0"),
        (np.float32([[0.5, -0.25, 2.0, 1.0]]), "y[1] = y[1] * 1.001"),
        (np.float32([[0.5, -0.25, 2.0, 1.0]]), "y[1] = (y[1] - y[1]) / 0.0"),
        (np.int32([[2**30, 1]]), "y[0] += 1"),
    ],
)
def test_a_kernel_with_one_wrong_element_fails(values, mistake):
    assert Run(lambda x: copied(x, mistake), x=values).check.passed is False


def test_nothing_is_clamped_or_wrapped_as_the_chip_might():
    assert checked(lambda x: x * x, np.float16([65504]), x=np.float16([300])).passed is False
    assert checked(ops.sum, np.int32(0), x=np.int32([2**30] * 4)).passed is False


def test_the_reference_of_a_sum_is_numpys_own():
    x = np.int32([2**30] * 4)
    assert evaluate(graph_of(ops.sum, {"x": x}).traced().computation, {"x": x})["y"].array == x.sum()


def check_of(build):
    g = ipu.Graph()
    build(g, g.input("x", (1, 4), "float32"))
    return ipu.Pipeline(g, {"x": np.float32([[1, 2, 9, 3]])}, tiles=2).run()


@pytest.mark.parametrize(("mistake", "passed"), [("pass", True), ("y[2] = 8.0", False)])
def test_states_and_streams_are_compared(mistake, passed):
    def update(g, x):
        g.update(g.state("total", x.shape, x.dtype), copied(x, mistake))

    def send(g, x):
        g.repeat(2, lambda: g.send("rows", copied(x, mistake)), [])

    for build, what, outputs in ((update, 'state "total"', []), (send, 'stream "rows"', ["rows"])):
        result = check_of(build)
        assert (result.check.passed, list(result.outputs)) == (passed, outputs)
        assert (what in result.check.reason) != passed


def test_what_is_not_compared_is_not_said_to_match():
    def write(g, x):
        g.output("y", x)
        g.host_buffer("kept", (3, 4), "float32").write(1, x)

    check = check_of(write).check
    assert check.passed is None
    assert 'host buffer "kept" cannot be checked' in check.reason
    assert check_of(lambda g, x: g.assert_true(x > 0)).check.passed is None


def test_reading_the_states_costs_the_call_nothing_and_shows_nowhere():
    g = ipu.Graph()
    large = g.state("large", (100_000,), "float32")  # two thirds of the tile's memory
    g.update(large, large + g.input("x", (), "float32"))
    inputs = {"x": np.float32(2)}
    pipeline = ipu.Pipeline(g, inputs, tiles=1)
    result = pipeline.run()
    plain = ipu.Pipeline(g, inputs, tiles=1, check=lambda outputs: True).run()
    assert result.check.passed
    assert (result.cycles, result.host_bytes) == (plain.cycles, plain.host_bytes)
    assert len(result.profile.operations) == len(plain.profile.operations)
    with pipeline.load() as session:
        assert session.entries == ("run",)


@pytest.mark.parametrize(
    ("shape", "axis", "tiles"),
    [((100_000,), None, 1), ((50_003,), None, 3), ((3001, 24), 0, 1), ((30, 3, 700), (0, 2), 1)],
)
def test_a_long_sum_of_equal_terms_is_accurate(shape, axis, tiles):
    run = Run(lambda x: ops.mean(x, axis), tiles=tiles, x=np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(run.y, 0.1, rtol=1e-5)
    assert run.check.passed


def test_an_index_out_of_range_is_not_clipped():
    check = checked(lambda x, i: x[i], np.float32([2]), x=np.float32([1, 2]), i=np.int32([2]))
    assert check.passed is False


def test_integers_wrap_just_where_numpys_do():
    def hashed(x, *, g):
        return (ops.arange(g, 4) + ops.max(x)) * 2_000_000_011

    x = np.int32([1, 2, 3, 4])
    assert Run(hashed, x=x).check.passed
    wrapped = (x.sum() * 2_000_000_011).astype(np.int32)
    assert checked(lambda x: ops.sum(x) * 2_000_000_011, wrapped, x=x).passed is False


@pytest.mark.parametrize(("overflow", "largest"), [("saturate", 300), ("raise", 200)])
def test_infinities_and_saturation_are_checked_as_they_were_asked_for(overflow, largest):
    inputs = {"x": np.float16([largest, -largest, 1, np.inf, -np.inf, np.nan])}
    g = graph_of(
        lambda x: ops.stack([x * largest, x + 1, -x, ops.maximum(x, 0), x.astype("float32").astype("float16")]), inputs
    )
    assert ipu.Pipeline(g, inputs, tiles=1, overflow=overflow).run().check.passed
