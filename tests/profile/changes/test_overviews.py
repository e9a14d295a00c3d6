"""The quick overview of a build says what its whole profile does."""

import numpy as np
import pytest
from sample_files.layered import layered

import ipuflow as ipu
from ipuflow.ir.nodes import Computation
from ipuflow.profile.changes.of_build import overview_of_build
from ipuflow.profile.changes.of_recording import overview_of


def branching():
    def body(x, step):
        (x,) = g.cond(step == 2, lambda x: [x @ x], lambda x: [-x], [x])
        return [x, step + 1]

    g = ipu.Graph()
    g.output("y", g.repeat(4, body, [g.input("x", (16, 16), "float32"), ipu.ops.zeros(g, (), "int32")])[0])
    return ipu.Pipeline(g, {"x": np.eye(16, dtype=np.float32)}, tiles=3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layered(5),
        lambda: layered(2, profiling="overall"),
        lambda: layered(2, profiling="off"),
        branching,
        lambda: ipu.Pipeline(ipu.TileProgram({0: [ipu.program.Stamp(0x80000)]}, tiles=2)),
    ],
)
def test_both_ways_agree(make):
    pipeline = make()
    expected = overview_of(pipeline.run().profile._recording)
    values = {name: artifacts[0].compute() for name, artifacts in pipeline._stages("profile").items()}
    written = getattr(pipeline._build, "traced", None)
    optimized = pipeline.optimized.compute() if written else Computation(())
    assert overview_of_build(written, optimized, values["profile"], values.get("place"), values["link"]) == expected


def test_a_new_layer_leaves_the_others_paired():
    before, after = (layered(count).run().profile for count in (2, 5))
    for changes in (before.compare(after), before.compare_memory(after)):
        assert set(changes.query("kind == 'matmul' and before > 0").scope.str[:8]) <= {"blocks.0", "blocks.1"}
    changes = before.compare(after)
    assert (changes.before.sum(), changes.after.sum()) == (before.cycles, after.cycles)
    assert changes.query("scope == 'blocks.1' and kind == 'matmul'").ratio.tolist() == [pytest.approx(1, abs=0.2)]
