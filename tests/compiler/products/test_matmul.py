"""The matmul planner: whatever plan it takes, or is given, the answer is NumPy's."""

import re

import numpy as np
import pytest
from helpers import normal, run_on_chip
from numpy.testing import assert_array_equal

import ipuflow as ipu


def small(rng, shape, dtype="float16"):
    """Integers whose products add up exactly, in any order and in FP16 too."""
    return rng.integers(-2, 3, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def pipeline_of(function, inputs, parameters, **how):
    g = ipu.Graph()
    tensors = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    tensors |= {name: g.parameter(name, array) for name, array in parameters.items()}
    g.output("result", function(**tensors))
    return ipu.Pipeline(g, inputs, **how)


def kernels(result):
    return set(result.profile.steps.kernel)


def random_product(seed):
    """Any shapes, with operands that are free or computed, and often a pinned plan."""
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice([1, 2, 7, 16, 17, 50, 130])) for _ in range(3))
    batches = [tuple(int(each) for each in rng.choice([1, size], 2))[rng.integers(3) :] for size in (3, 3)]
    dtype, partials = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")][rng.integers(3)]
    a, b = small(rng, (*batches[0], m, k), dtype), small(rng, (*batches[1], k, n), dtype)
    flips, computed, swapped = rng.integers(2, size=2) > 0, rng.integers(2, size=2), bool(rng.integers(2))

    depth, (rows, columns) = -(-k // 16), (n, m) if swapped else (m, n)
    plan = {"swapped": swapped, "rows": min(rows, 3), "columns": min(-(-columns // 16), 2), "inner": min(depth, 2)}
    plan["stages"] = min(-(-depth // plan["inner"]), 3)
    plan = {key: value for key, value in plan.items() if key == "swapped" or rng.integers(2)} if seed % 2 else None

    def product(a, b):
        a, b = (each + 0.0 if is_computed else each for each, is_computed in zip((a, b), computed, strict=True))
        return ipu.ops.matmul(a, b, *flips, partials, plan=plan)

    given = [each.mT if flip else each for each, flip in zip((a, b), flips, strict=True)]
    how = {"tiles": int(rng.integers(12, 40)), "replicate_inputs": bool(rng.integers(2))}
    assert_array_equal(run_on_chip(product, {"a": given[0]}, {"b": given[1]}, **how).outputs["result"], exact(a, b))


@pytest.mark.parametrize("seed", range(8))
def test_random_products(seed):
    random_product(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8, 100))
def test_many_random_products(seed):
    random_product(seed)


def random_staged_product(seed):
    """Many stages, of operands that come from the host, are computed, or lie where an earlier product left them."""
    rng = np.random.default_rng(seed)
    m, n = (int(rng.choice([7, 17, 50, 130])) for _ in range(2))
    k = int(rng.integers(200, 500))
    batches = [((), (2,))[rng.integers(2)] for _ in range(2)]
    dtype, partials = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")][rng.integers(3)]
    a, b = small(rng, (*batches[0], m, k), dtype), small(rng, (*batches[1], k, n), dtype)
    inner = int(rng.integers(1, 3))
    plan = {"inner": inner, "stages": int(rng.integers(4, -(-k // 16) // inner + 1))}
    origins, flips = rng.integers(3, size=2), rng.integers(2, size=2) > 0

    def product(a, b, identity):
        operands = [
            [x, x + 0.0, ipu.ops.matmul(x, identity[: x.shape[-1], : x.shape[-1]])][origin]
            for x, origin in zip((a, b), origins, strict=True)
        ]
        return ipu.ops.matmul(*operands, *flips, partials, plan=plan)

    given = [x.mT if flip else x for x, flip in zip((a, b), flips, strict=True)]
    pipeline = pipeline_of(
        product,
        {"a": given[0]},
        {"b": given[1], "identity": np.eye(k, dtype=dtype)},
        tiles=int(rng.integers(6, 30)),
        replicate_inputs=bool(rng.integers(2)),
    )
    assert_array_equal(pipeline.run().outputs["result"], exact(a, b))
    return str(pipeline.plan.compute())


@pytest.mark.parametrize("seed", range(4))
def test_random_products_in_stages(seed):
    random_staged_product(seed)


@pytest.mark.slow
def test_many_random_products_in_stages():
    plans = [random_staged_product(seed) for seed in range(4, 60)]
    assert sum("*i0 -> " in plan for plan in plans) > 20
    assert sum("line up the stages" in plan for plan in plans) > 5


def test_a_loop_of_stages_inside_a_loop_of_layers_advances_with_both(rng):
    """The weights are too large to be copied to the six tiles that need each."""
    layers, x = small(rng, (3, 1000, 60), "float32"), small(rng, (90, 1000), "float32")
    g = ipu.Graph()
    stack = [g.parameter(f"w{number}", layer) for number, layer in enumerate(layers)]
    rows = g.input("x", x.shape, "float32")

    def layer(total, w):
        return [2.0 * total + ipu.ops.matmul(rows, w, plan={"rows": 6, "columns": 2, "inner": 1, "stages": 7})]

    (total,) = g.repeat(3, layer, [g.input("start", (90, 60), "float32")], iterated=[stack])
    g.output("total", total)
    inputs = {"x": x, "start": np.zeros((90, 60), np.float32)}
    pipeline = ipu.Pipeline(g, inputs, tiles=12)
    expected = sum(weight * exact(x, w) for weight, w in zip((4, 2, 1), layers, strict=True))
    assert_array_equal(pipeline.run().outputs["total"], expected)
    assert re.search(r"\*i0\+\d+\*i1 -> ", str(pipeline.plan.compute()))


def test_the_code_does_not_grow_with_the_stages(rng):
    a, b = small(rng, (40, 4800)), small(rng, (4800, 50))

    def code_bytes(stages):
        plan = {"rows": 2, "columns": 2, "inner": 1, "stages": stages}
        pipeline = pipeline_of(lambda a, b: ipu.ops.matmul(a, b, plan=plan), {"a": a}, {"b": b}, tiles=4)
        assert_array_equal(pipeline.run().outputs["result"], exact(a, b))
        return max(sum(len(segment.data) for segment in image.segments) for image in pipeline.images.compute())

    assert code_bytes(300) <= code_bytes(10)


def test_a_product_that_takes_two_thirds_of_the_chip_is_linked():
    zeros = np.zeros((10_000, 10_000), np.float16)
    g = ipu.Graph()
    g.output("c", g.input("a", zeros.shape, "float16") @ g.input("b", zeros.shape, "float16"))
    assert len(ipu.Pipeline(g, {"a": zeros, "b": zeros}).images.compute()) == 1472


def test_half_operands_can_give_unrounded_sums(rng):
    x, w = (np.float16(100) * small(rng, shape) for shape in ((1, 200), (200, 40)))
    result = run_on_chip(lambda x, w: ipu.ops.matmul(x, w, dtype="float32"), {"x": x}, {"w": w}, tiles=6)
    assert np.abs(exact(x, w)).max() > 65504
    assert_array_equal(result.outputs["result"], exact(x, w), strict=True)
    assert "gemv_f16_f32" in kernels(result)


@pytest.mark.parametrize("shape", [(1, 40), (30, 40)])
def test_a_tensor_times_itself(rng, shape):
    x = small(rng, shape)
    result = run_on_chip(lambda x: ipu.ops.matmul(x, x, transpose_b=True), {"x": x}, tiles=4)
    assert_array_equal(result.outputs["result"], exact(x, x.T))


def test_a_pinned_plan_runs_on_the_pinned_tiles_and_is_printed(rng):
    a, b = small(rng, (40, 100)), small(rng, (100, 50))
    plan = {"rows": 2, "columns": 2, "inner": 3, "stages": 2, "swapped": True}
    pipeline = pipeline_of(
        lambda a, b: ipu.ops.matmul(a, b, plan=plan, tiles=range(5, 17)), {"a": a}, {"b": b}, tiles=20
    )
    result = pipeline.run()
    assert_array_equal(result.outputs["result"], exact(a, b))
    steps = result.profile.steps
    assert set(steps.tile[steps.kind == "compute"]) == set(range(5, 17))
    assert "gemm_f16_f32_add" in kernels(result)
    assert str(plan) in str(pipeline.plan.compute())


def test_the_estimate_is_close_and_the_runners_up_are_shown(rng):
    pipeline = pipeline_of(
        lambda a, b: a @ b, {"a": normal(rng, (200, 300)), "b": normal(rng, (300, 250))}, {}, tiles=64
    )
    printed = str(pipeline.plan.compute())
    estimate = int(re.search(r"estimated ([\d,]+) cycles", printed)[1].replace(",", ""))
    assert estimate == pytest.approx(pipeline.run().cycles, rel=0.1)
    assert printed.count("'rows': ") > 2


def test_a_small_product_keeps_to_few_tiles(rng):
    plan = pipeline_of(lambda a, b: a @ b, {"a": normal(rng, (16, 64))}, {"b": normal(rng, (64, 64))}).plan.compute()
    assert max(map(int, re.findall(r"on (\d+) tiles", str(plan)))) <= 64


def test_sums_too_large_for_memory_are_made_in_passes(rng):
    a, b = small(rng, (400, 20)), small(rng, (20, 370))
    pipeline = pipeline_of(lambda a, b: a @ b, {"a": a}, {"b": b}, tiles=1)
    assert_array_equal(pipeline.run().outputs["result"], exact(a, b))
    assert "passes" in str(pipeline.plan.compute())


def test_a_table_is_stored_once_for_take_and_for_a_product(rng):
    table, ids = small(rng, (2000, 64)), np.int32([1234])
    result = run_on_chip(
        lambda ids, table: ipu.ops.take(table, ids, axis=0) @ table.T, {"ids": ids}, {"table": table}, tiles=24
    )
    assert_array_equal(result.outputs["result"], exact(table[ids], table.T))
    assert result.host_bytes < 1.3 * table.nbytes


def test_the_weights_of_loops_are_stored_once_and_multiplied_where_they_lie(rng):
    layers = [normal(rng, (20, *shape), scale=shape[0] ** -0.5) for shape in ((192, 512), (512, 192))]
    g = ipu.Graph()
    stacks = [[g.parameter(f"w{side}_{n}", each) for n, each in enumerate(layers[side])] for side in range(2)]
    x = g.input("x", (1, 192), "float16")
    for _ in range(2):
        (x,) = g.repeat(20, lambda x, up, down: [x @ up @ down], [x], iterated=stacks)
    g.output("y", x)
    pipeline = ipu.Pipeline(g, {"x": normal(rng, (1, 192))}, tiles=40)
    result = pipeline.run()
    assert result.check.passed
    assert result.host_bytes < 1.2 * sum(each.nbytes for each in layers)
    printed = str(pipeline.plan.compute())
    chosen = [line for line in printed.splitlines() if "# *" in line]
    assert (len(chosen), printed.count("values for each pass")) == (4, 2)
    assert all("b in place" in line for line in chosen)


@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        ({"plan": {"depth": 2}}, "some of the keys rows, columns, inner"),
        ({"plan": {"rows": 0}}, "at least 1"),
        ({"plan": {"columns": 5}}, "use 1 to 4"),
        ({"plan": {"inner": 2, "stages": 2}}, "use 1 to 1"),
        ({"plan": {"rows": 8, "columns": 2}, "tiles": range(10)}, "needs 16 tiles, and has 10"),
        ({"tiles": 8}, r"range\(first, stop\)"),
        ({"tiles": range(3, 3)}, r"range\(first, stop\)"),
        ({"tiles": range(8, 24)}, "needs 24 tiles"),
        ({"plan": {"rows": 20}}, "needs 20 tiles"),
        ({"dtype": "int32"}, "cannot give int32"),
        ({"dtype": "float32", "partials": "float16"}, "cannot give float32"),
    ],
)
def test_mistakes_name_their_line(rng, how, complaint):
    with pytest.raises(ipu.Error, match=rf"test_matmul.py:\d+: .*{complaint}"):
        pipeline_of(
            lambda a, b: ipu.ops.matmul(a, b, **how), {"a": small(rng, (20, 32))}, {"b": small(rng, (32, 50))}, tiles=16
        )


def test_a_product_is_made_where_the_tensor_lies_that_it_is_added_to(rng):
    x, y = rng.integers(-2, 3, (2, 4, 96, 16)).astype(np.float16)
    weights = {name: rng.integers(-2, 3, (16, 128)).astype(np.float16) for name in ("first", "second")}

    def residual(x, y, first, second):
        return ipu.ops.matmul(x, first, plan={"rows": 8, "columns": 2}) + ipu.ops.matmul(y, second, plan={"inner": 1})

    result = run_on_chip(residual, {"x": x, "y": y}, weights, tiles=18)
    assert_array_equal(result.outputs["result"], x @ weights["first"] + y @ weights["second"])
    assert not result.profile.steps.cause.astype(str).str.contains("for add_0").any()
