"""Products with packed weights, and look-ups in them, against NumPy on the unpacked weights."""

import numpy as np
import pytest
from helpers import normal

import ipuflow as ipu
from ipuflow.ops.layers.packed import packed_matmul, packed_rows
from ipuflow.target.packing import Packing, pack, quantize, unpack


def random_weights(rng, packing):
    if not packing.has_zero_points:
        return quantize(normal(rng, (packing.columns, packing.inner), "float32"), packing)
    codes = rng.integers(1 << packing.bits, size=(packing.columns, packing.inner))
    scales = normal(rng, (packing.columns, packing.groups), scale=2.0**-packing.bits)
    return pack(codes, scales, rng.integers(1 << packing.bits, size=scales.shape), packing)


def run_product(rng, rows, packing, tiles, **options):
    """The plan's text, once the result has passed the check."""
    g = ipu.Graph()
    x = g.input("x", (*rows, packing.inner), "float16")
    g.output("y", packed_matmul(x, g.parameter("w", random_weights(rng, packing)), packing, **options))
    pipeline = ipu.Pipeline(g, {"x": normal(rng, x.shape)}, tiles=tiles)
    check = pipeline.run(scheduler="sync").check
    assert check.passed, check.reason
    return str(pipeline.plan.compute())


@pytest.mark.parametrize(
    ("rows", "packing", "tiles", "kernel"),
    [
        ((), Packing("int4", 150, 1000), 7, "dot_int4"),
        ((3, 7), Packing("int8", 50, 100, 48, has_zero_points=True), 5, "widen_int8_zero_points"),
    ],
)
def test_products(rng, rows, packing, tiles, kernel):
    assert f"{kernel}(" in run_product(rng, rows, packing, tiles)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    format = str(rng.choice(["int4", "int8", "float8"]))
    columns, inner = map(int, rng.integers(1, [400, 700]))
    packing = Packing(format, columns, inner, int(rng.choice([16, 32, 128])), format != "float8" and seed % 2 == 1)
    options = [{}, {"dtype": "float32"}, {"partials": "float16"}][seed % 3]
    run_product(rng, (int(rng.choice([1, 2, 5, 16, 130])),), packing, int(rng.integers(1, 24)), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns", "inner"), [(12, 400, 4000), (48, 400, 2400)])
def test_weights_that_would_not_fit_in_fp16_are_widened_in_stages(rng, rows, columns, inner):
    plan = run_product(rng, (rows,), Packing("int4", columns, inner), tiles=2)
    assert "gemm_f16_f32_add(" in plan


@pytest.mark.parametrize(
    ("packing", "count", "tiles"),
    [
        (Packing("int4", 70, 100), 3, 6),
        pytest.param(Packing("float8", 300, 40, 16), 200, 9, marks=pytest.mark.slow),
        pytest.param(Packing("int8", 33, 200, 48, has_zero_points=True), 17, 4, marks=pytest.mark.slow),
    ],
)
def test_a_table_serves_look_ups_and_a_product(rng, packing, count, tiles):
    weights = random_weights(rng, packing)
    g = ipu.Graph()
    table = g.parameter("table", weights)
    rows = packed_rows(table, packing, g.input("indices", (count,), "int32"))
    g.output("rows", rows)
    g.output("scores", packed_matmul(rows[:1], table, packing, "float32"))
    indices = np.int32([packing.columns - 1, -packing.columns, *rng.integers(packing.columns, size=count - 2)])
    floats = unpack(weights, packing)
    with ipu.Pipeline(g, tiles=tiles).load(scheduler="sync") as session:
        outputs = session.run({"indices": indices})
        np.testing.assert_array_equal(outputs["rows"], floats[indices].astype(np.float16))
        np.testing.assert_allclose(outputs["scores"], outputs["rows"][:1] @ floats.T, atol=0.02)  # of up to 100
        indices[-1] = packing.columns  # which is in the padding of the last strip
        with pytest.raises(ipu.Error, match=f"index {packing.columns} is out of range"):
            session.run({"indices": indices})
