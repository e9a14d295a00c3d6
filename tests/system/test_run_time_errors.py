"""Overflow and bad indices raise an error that names the operation and its line, and nothing else does."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_files.layered import layered

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ops.operands import exact_integers
from ipuflow.target import memory

f16, f32, i32 = np.float16, np.float32, np.int32
INF = np.inf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pipeline(function, *arrays, tiles=2, **how):
    g = ipu.Graph()
    inputs = {f"x{number}": np.asarray(array) for number, array in enumerate(arrays)}
    g.output("y", function(*(g.input(name, array.shape, array.dtype) for name, array in inputs.items())))
    return ipu.Pipeline(g, inputs, tiles=tiles, **how)


def run(function, *arrays, **how):
    return pipeline(function, *arrays, **how).run(check=False).outputs["y"]


def raises(function, operation, complaint):
    """The function must be written on one line."""
    place = f"test_run_time_errors.py:{inspect.getsourcelines(function)[1]}"
    return pytest.raises(ipu.Error, match=f"{place}: {operation}: .*{complaint}")


def with_one(value, shape, at, dtype=f16, rest=1):
    array = np.full(shape, rest, dtype)
    array[at] = value
    return array


LAST = with_one(300, (7, 21), (-1, -1))


def product(partials="float32", **plan):
    return lambda a, b: ops.matmul(a, b, partials=partials, plan=plan or None)


@pytest.mark.parametrize(
    ("function", "x", "operation"),
    [
        (lambda x: (x * x) / x + 1, LAST, "multiply_0"),
        (lambda x: 1 / ops.exp(x), LAST, "exp_0"),  # which overflows float32 too
        (lambda x: x * x > 0, LAST, "multiply_0"),
        (lambda x: (x * 1000).astype(f16), LAST.astype(i32), "cast_0"),
        (lambda x: ops.sum(x, 0), np.full((300, 3), 300, f16), "sum_0"),
        (lambda x: ops.max(-(x * x)), with_one(300, (40, 50), (0, 1)), "multiply_0"),
        (lambda x: ops.where(x > 2, x * x, ops.exp(x)), LAST, "multiply_0"),
        (lambda x: ops.where(x > 2, -1e9, x), LAST, "where_0"),
    ],
)
def test_one_element_beyond_float16_is_an_error_of_its_own_operation(function, x, operation):
    with raises(function, operation, "beyond float16"):
        run(function, x)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: ops.log(ops.abs(x)), lambda x: np.log(np.abs(x))),
        (lambda x: (1 / x - 2) * 0.25, lambda x: (1 / x - 2) * f16(0.25)),
        (lambda x: ops.relu(-x), lambda x: np.maximum(-x, 0)),
        (lambda x: x.astype(f32).astype(f16) + 15, lambda x: x + 15),
        (lambda x: ops.where(x > 1, -INF, x) * 0.5, lambda x: np.where(x > 1, f16(-INF), x) / 2),
        (lambda x: ops.where(x < 10, ops.exp(x), 1), lambda x: np.where(x < 10, np.exp(x), f16(1))),
        (lambda x: ops.max(x[2:6] - 1, keepdims=True), lambda x: np.max(x[2:6] - 1, keepdims=True)),
        (lambda x: x / 100000, lambda x: (x.astype(f32) / 100000).astype(f16)),
        (lambda x: x * 1e-8, lambda x: (x.astype(f32) * f32(1e-8)).astype(f16)),
    ],
)
def test_infinities_and_numbers_keep_their_meaning(function, reference):
    x = f16([0, np.nan, INF, -INF, 65504, 1, 50000])
    assert_array_equal(run(function, x), reference(x), strict=True)


def test_an_infinity_can_be_taken_from_a_table_that_lies_on_several_tiles():
    table = with_one(-INF, (9000, 16), (8999, 1))
    assert_array_equal(run(lambda x, i: x[i], table, i32([-1, 0]), tiles=8), table[[-1, 0]])


def test_gelu_of_the_largest_values_is_no_error():
    x = f16([-65504, -300, 300, 65504, INF])
    assert_array_equal(run(lambda x: ops.gelu(x) * 0.5 + ops.gelu(x, "tanh") * 0.5, x), np.maximum(x, 0))


# The three ways in which a product is finished: rounded where it lies, summed from parts, or left as it is.
PRODUCTS = [("float32", 1), ("float32", 2), ("float16", 1), ("float16", 2)]


@pytest.mark.parametrize(("partials", "inner"), PRODUCTS)
def test_a_product_raises_or_saturates_as_asked(partials, inner):
    a, b = with_one(300, (7, 40), (-1, 0)), with_one(-300, (40, 21), (0, -1))
    with pytest.raises(ipu.Error, match=r"test_run_time_errors.py:\d+: matmul_0: .*65,504"):
        run(product(partials, inner=inner), a, b)
    assert run(product(partials, inner=inner), a, b, overflow="saturate")[-1, -1] < -65400


@pytest.mark.parametrize("inner", [1, 2])
def test_a_product_keeps_an_infinity_and_the_largest_number(inner):
    a, b = np.ones((7, 40), f16), with_one(-INF, (40, 21), (39, 3), rest=0)
    b[0, 20] = 65504
    assert_array_equal(run(product(inner=inner), a, b), a @ b)


def test_a_float16_partial_sum_that_comes_back_into_range_is_an_error():
    a, b = np.repeat(f16([[100, -100]]), 32, 1).repeat(7, 0), np.full((64, 16), 40, f16)
    with pytest.raises(ipu.Error, match="matmul_0: a float16 partial sum"):
        run(product("float16", inner=1), a, b)
    assert not run(product(), a, b).any()


@pytest.mark.parametrize("partials", ["float32", "float16"])
def test_a_score_that_is_masked_may_overflow(partials):
    def attend(q, k, v):
        return ops.attention(q, k, v, causal=True, partials=partials)

    q, k = with_one(300, (5, 16), 0, rest=0), with_one(300, (5, 16), 4, rest=0)
    v = np.arange(80, dtype=f16).reshape(5, 16)
    assert_allclose(run(attend, q, k, v), np.cumsum(v, 0) / np.arange(1, 6)[:, None], 2e-3)
    if partials == "float16":
        with pytest.raises(ipu.Error, match="attention_0: a float16 partial sum"):
            run(attend, k, k, v)
    else:
        assert_array_equal(run(attend, q * 0, k, with_one(-INF, (5, 16), (0, 3)))[:, 2:4], [[1, -INF]] * 5)


def make_stale(built, session, halfword):
    """Fill the memory of all the tensors, as an earlier call might have left it."""
    plan, addresses = built.plan.compute(), built.placement.compute().addresses
    for buffer, address in zip(plan.buffers, addresses - memory.BASE, strict=False):
        if not buffer.contents:
            session._running._card.machine.memory[:, address : address + buffer.size].view("S2")[:] = halfword


@pytest.mark.parametrize("stale", [b"\xff\x7b", b"\x00\x7c", b"\x00\x7e"], ids=["largest", "infinity", "nan"])
def test_stale_memory_in_padding_is_no_error(stale, rng):
    def layers(x, w):
        for partials, inner in PRODUCTS:
            y = ops.matmul(x, w, partials=partials, plan={"inner": inner})
            x = ops.layer_norm(ops.attention(y, y, y, partials=partials) * y) * 0.25
        with exact_integers():
            return x + ops.sum(ops.square(x.astype(i32) + 1), 0).astype(f16)

    x, w = (rng.standard_normal(shape).astype(f16) / 4 for shape in ((13, 21), (21, 21)))
    built = pipeline(layers, x, w, tiles=4)
    with built.load() as session:
        clean = session.run({"x0": x, "x1": w})["y"]
    with built.load() as session:
        make_stale(built, session, stale)
        assert_array_equal(session.run({"x0": x, "x1": w})["y"], clean)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_every_element_of_any_shape_is_checked_and_no_padding_is(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 8, rng.integers(0, 3)).tolist(), *rng.integers(1, 50, 2).tolist())
    partials, axis = str(rng.choice(["float16", "float32"])), int(rng.integers(len(shape)))
    function = [
        lambda x, w: ops.sum((x * w[0, 0]).astype(f32), axis),
        lambda x, w: ops.matmul(x, w, partials=partials),
        lambda x, w: ops.transpose(x) * w[0, 0],
    ][seed % 3]
    x, w = np.ones(shape, f16), 4 * np.eye(shape[-1], dtype=f16)
    built = pipeline(function, x, w, tiles=int(rng.integers(1, 13)))
    for position in (tuple(size - 1 for size in shape), tuple(rng.integers(shape))):
        with built.load() as session:
            make_stale(built, session, b"\xff\x7b")
            assert np.isfinite(session.run({"x0": with_one(16376, shape, position), "x1": w})["y"]).all()
            with pytest.raises(ipu.Error, match="65,504"):
                session.run({"x0": with_one(16384, shape, position), "x1": w})


TABLE = np.arange(40 * 3, dtype=f32).reshape(40, 3)


@pytest.mark.parametrize(
    ("function", "index", "operation", "complaint"),
    [
        (lambda x, i: x[i], [0, 40, 1], "take_0", "index 40 is out of range for an axis of size 40"),
        (lambda x, i: x[:, i], [*[0] * 20, -4], "take_0", "index -4 is out of range for an axis of size 3"),
        (lambda x, i: ops.scatter_add(x, i, 1.0), [-41], "scatter_add_0", "index -41 "),
        (lambda x, i: ops.scatter_add(x, i, 1.0, 1), [*[0] * 300, 3], "scatter_add_0", "index 3 "),
        (lambda x, i: ops.dynamic_slice(x, i, 5), 36, "dynamic_slice_0", "start 36 .* from 0 to 35"),
        (lambda x, i: ops.dynamic_update(x, x[:2], i), -1, "dynamic_update_0", "start -1 .* from 0 to 38"),
    ],
)
def test_an_index_out_of_range_is_an_error(function, index, operation, complaint):
    with raises(function, operation, complaint):
        run(function, TABLE, i32(index))


def test_mode_clip_takes_the_nearest_entries():
    def clipped(x, i):
        x = ops.dynamic_update(ops.scatter_add(x, i, 1.0, mode="clip"), x[:1], 99, mode="clip")
        return ops.concatenate([ops.take(x, i, 0, mode="clip"), ops.dynamic_slice(x, i[0], 2, mode="clip")])

    expected = [TABLE[0], TABLE[0], TABLE[38] + 1, TABLE[38] + 1, TABLE[0]]
    assert_array_equal(run(clipped, TABLE, i32([1000, -1000, -2])), expected)


BIG = 2**31 - 1


@pytest.mark.parametrize(
    ("terms", "fits"),
    [
        ([BIG, 1], False),
        ([-BIG, -1], True),
        ([-BIG, -2], False),
        ([2**30] * 4, False),  # it wraps to 0
        ([BIG] * 40_000 + [-BIG] * 39_999, True),
        ([BIG] * 40_000 + [-BIG] * 39_998 + [2], False),
    ],
)
def test_an_integer_sum_is_exact_or_an_error(terms, fits):
    if fits:
        assert run(ops.sum, i32(terms)) == sum(terms)
    else:
        with pytest.raises(ipu.Error, match=r"sum_0: .* 32 bits"):
            run(ops.sum, i32(terms))


def test_a_running_sum_is_an_error_only_if_one_of_its_totals_does_not_fit():
    x = np.zeros(1500, i32)
    x[[0, 300, 301]] = -BIG, BIG, BIG  # the second block's own total does not fit
    assert_array_equal(run(ops.cumsum, x), np.cumsum(x))
    x[[1000, 1001]] = 1, -1
    with pytest.raises(ipu.Error, match=r"cumsum_0: .* 32 bits"):
        run(ops.cumsum, x)
    assert_array_equal(run(ops.cumsum, x, overflow="saturate"), np.cumsum(x, dtype=i32))


@pytest.mark.parametrize(
    ("function", "fitting", "beyond"),
    [
        (lambda a, b: a + b, (BIG - 1, 1), (BIG, 1)),
        (lambda a, b: abs(a - b), (-BIG, 0), (-BIG, 1)),
        (lambda a, b: a * b, (-65536, 32768), (65536, 65536)),
        (lambda a, b: a // b, (-BIG - 1, 1), (-BIG - 1, -1)),
        (lambda a, b: a**b, (-2, 31), (3, 200)),
        (lambda a, b: (a * 1.0 * b).astype(i32), (-65536, 32768), (65536, 32768)),
    ],
)
def test_arithmetic_that_stands_for_64_bits_is_exact_or_an_error(function, fitting, beyond):
    with exact_integers(), pipeline(function, *i32([fitting]).T).load() as session:
        assert_array_equal(
            session.run({"x0": i32(fitting[:1]), "x1": i32(fitting[1:])})["y"], function(*np.int64([fitting]).T)
        )
        with pytest.raises(ipu.Error, match="32 bits"):
            session.run({"x0": i32(beyond[:1]), "x1": i32(beyond[1:])})


def test_plain_int32_arithmetic_wraps_as_numpy_does():
    assert run(lambda x: x + x, i32([BIG])) == -2


def test_a_saved_package_names_the_line_and_sends_nothing_after_the_error(tmp_path):
    g = ipu.Graph()

    def double(x):
        g.send("trace", doubled := x + x)
        return [doubled]

    g.output("y", g.repeat(20, double, [g.input("x", (64, 3), "float16")])[0])
    path, sent = tmp_path / "a.ipuexe", []
    path.write_bytes(ipu.Pipeline(g, tiles=3).package.compute())
    with ipu.load(path) as session:
        with pytest.raises(ipu.Error, match=f"errors.py:{double.__code__.co_firstlineno + 1}: add_0: "):
            session.run({"x": with_one(4096, (64, 3), (63, 2))}, streams={"trace": sent.append})
        with pytest.raises(ipu.Error, match="this session is closed"):
            session.run({"x": np.ones((64, 3), f16)})
    assert [item.max() for item in sent] == [8192, 16384, 32768]


@pytest.mark.parametrize("layer", [0, 3, 4])
def test_an_error_in_rolled_layers_names_its_own_layer(layer):
    """The layers differ only in the values of their weights, so they are one loop. Each has three products."""
    pipeline = layered(5, scales={layer: 60_000})
    assert "repeat" in str(pipeline.optimized.compute())
    with pytest.raises(ipu.Error, match=rf"layered.py:\d+: matmul_{3 * layer + 2}: a result is beyond float16"):
        pipeline.run(check=False)


def test_a_fault_in_rolled_layers_names_its_own_layer(monkeypatch):
    """The overflow stands in for any fault, since it is not recognised."""
    monkeypatch.setattr("ipuflow.driver.running.operation_error", lambda *_: None)
    with pytest.raises(ipu.Error, match=r"in (or after )?matmul_11 \(.*layered.py"):
        layered(5, scales={3: 60_000}).run(check=False)
