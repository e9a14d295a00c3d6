"""What the table of operations says of layers, loops, fused work and arithmetic."""

import numpy as np
import pandas as pd
import pytest
from helpers import normal
from sample_files.layered import WIDTH, layered

import ipuflow as ipu
from ipuflow import ops
from ipuflow.lang import InOut, float32, parallel


def profile_of(g, inputs, tiles=2):
    return ipu.Pipeline(g, inputs, tiles=tiles).run(check=False).profile


@pytest.fixture(scope="module")
def rolled():
    return layered(5).run().profile


def test_rolled_layers_cost_what_they_would_if_written_out(rolled):
    """Two layers are too few to be rolled, so there each one is timed by its own stamps."""
    written_out = layered(2).run().profile
    assert (rolled.loops.kind.tolist(), written_out.loops.kind.tolist()) == (["layers"], [])
    alone, layers = (profile.totals(["kind", "layer"]).query("kind == 'matmul'") for profile in (written_out, rolled))
    assert layers.layer.tolist() == [f"blocks.{number}" for number in range(5)]
    assert layers.cycles.tolist() == pytest.approx([alone.cycles.iloc[1]] * 5, rel=0.1)  # later passes store no stamps
    assert set(layers.flops) == set(alone.flops)
    assert rolled.operations.cycles.sum() == rolled.cycles
    assert set(rolled.operations.query("kind == 'matmul'").passes) == {1}


def test_a_row_says_what_its_operation_is(rolled):
    rows = rolled.operations.query("layer == 'blocks.3'").set_index("operation")
    joined = rows.loc["matmul_9+matmul_10"]
    assert joined[["scope", "kind", "dtype", "entry"]].tolist() == ["blocks.3.gated", "matmul", "float16", "run"]
    assert joined.shapes == "[16, 32], [32, 32], [32, 32] -> [16, 32], [16, 32]"
    assert joined.flops == 2 * 2 * 16 * WIDTH * WIDTH
    assert [part.partition(",")[0] for part in joined.parts.split("; ")] == [
        "matmul_9 (blocks.3.gated.gate",
        "matmul_10 (blocks.3.gated.up",
    ]
    assert [part.split()[0] for part in rows.loc["multiply_3"].parts.split("; ")] == ["tanh_3", "multiply_3"]


def test_totals(rolled):
    by_kind = rolled.totals("kind").set_index("kind")
    assert by_kind.cycles.to_dict() == rolled.operations.groupby("kind").cycles.sum().to_dict()
    products = by_kind.loc["matmul"]
    assert products.flops == 5 * 3 * 2 * 16 * WIDTH * WIDTH
    assert products.share_of_peak == pytest.approx(products.flops / (64 * 2 * products.cycles))
    assert set(rolled.totals("scope", depth=1).scope) <= {"blocks", ""}
    for mistake, message in (({"by": "colour"}, "give one of layer"), ({"depth": 2}, 'goes with by="scope"')):
        with pytest.raises(ipu.Error, match=message):
            rolled.totals(**mistake)


def test_layers_survive_saving(rolled, tmp_path):
    rolled.write(tmp_path / "p.capnp")
    pd.testing.assert_frame_equal(ipu.Profile.read(tmp_path / "p.capnp").operations, rolled.operations)


def test_buffers_are_named_for_what_they_hold(rolled):
    names = set(rolled.memory.query("kind == 'tensor'").name)
    assert any(name.endswith(".down and 4 more like it") for name in names)
    assert not names & {"operand", "result", "value"}


@pytest.mark.parametrize(
    ("shapes", "operate", "flops"),
    [
        ([(2, 5, 3), (3, 17)], ops.matmul, 2 * 2 * 5 * 3 * 17),
        ([(1, 3, 9, 9), (5, 3, 3, 3)], ops.conv2d, 2 * 5 * 7 * 7 * 3 * 3 * 3),
        ([(2, 20, 8)] * 3, ops.attention, 2 * 2 * 20 * 20 * (8 + 8)),
        ([(2, 20, 8)] * 3, lambda *qkv: ops.attention(*qkv, causal=True), 2 * 2 * (20 * 21 // 2) * (8 + 8)),
    ],
)
def test_padding_is_no_part_of_the_flops(rng, shapes, operate, flops):
    g = ipu.Graph()
    inputs = {f"x{number}": normal(rng, shape) for number, shape in enumerate(shapes)}
    g.output("y", operate(*(g.input(name, array.shape, array.dtype) for name, array in inputs.items())))
    operations = profile_of(g, inputs).operations
    assert operations.flops.sum() == flops < operations.padded_flops.sum()


def smoothing(sweeps):
    @ipu.kernel
    def smooth(y: InOut[float32]):
        for _ in range(sweeps):
            for i in parallel(120):
                y[i] = 0.5 * y[i] + 1.0

    return lambda x: ipu.tiles.map(smooth, x)


def test_branches_are_charged_for_what_they_ran():
    """Neither is taken in the first pass. Each kernel's cycles are known from a run of it alone."""
    kernels = [smoothing(sweeps) for sweeps in (300, 100, 150)]
    inputs = {"x": np.ones((2, 120), np.float32)}
    g = ipu.Graph()
    x = g.input("x", (2, 120), "float32")
    g.output("y", kernels[2](kernels[1](kernels[0](x))))
    alone = profile_of(g, inputs).operations.set_index("operation").cycles

    def body(x, step):
        for kernel, is_due in ((kernels[0], step == 7), (kernels[1], step % 3 == 2)):
            (x,) = g.cond(is_due, lambda x, kernel=kernel: [kernel(x)], lambda x: [x], [x])
        return [kernels[2](x), step + 1]

    g = ipu.Graph()
    g.output("y", g.repeat(12, body, [g.input("x", (2, 120), "float32"), ops.zeros(g, (), "int32")])[0])
    profile = profile_of(g, inputs)
    rows = profile.operations.set_index("operation").loc[["smooth_0", "smooth_1", "smooth_2"]]
    assert rows.passes.tolist() == [1, 4, 12]
    assert rows.cycles.tolist() == pytest.approx((alone[rows.index] * rows.passes).tolist(), rel=0.05)
    assert profile.operations.cycles.sum() == profile.cycles
    assert profile.loops.cycles.tolist() == profile.loops.total_cycles.tolist()


@pytest.mark.slow
def test_an_inner_loop_may_run_for_a_different_time_each_time():
    """It makes no pass when it is first entered, then one, then two, and so on."""
    inner, outer = smoothing(40), smoothing(100)

    def body(x, step):
        zero = ops.zeros(g, (), "int32")
        x, _ = g.while_loop(lambda x, count: count < step, lambda x, count: [inner(x), count + 1], [x, zero])
        return [outer(x), step + 1]

    g = ipu.Graph()
    g.output("y", g.repeat(6, body, [g.input("x", (2, 120), "float32"), ops.zeros(g, (), "int32")])[0])
    profile = profile_of(g, {"x": np.ones((2, 120), np.float32)})
    rows = profile.operations.set_index("operation").loc[["smooth_0", "smooth_1"]]
    assert rows.passes.tolist() == [15, 6]
    assert rows.cycles.iloc[0] / rows.cycles.iloc[1] == pytest.approx(15 * 40 / (6 * 100), rel=0.05)
    assert profile.loops[["kind", "entered"]].to_numpy().tolist() == [["while", 6], ["repeat", 1]]
