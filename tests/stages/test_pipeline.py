import numpy as np
import pytest
from helpers import normal, ran, relative_rms, run_on_chip

import ipuflow as ipu
from ipuflow.formats import messages
from ipuflow.ir.compare import compare, first_evaluations
from ipuflow.ir.evaluate import FirstCall


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    inputs = {"a": normal(rng, (96, 128)), "b": normal(rng, (128, 96)), "c": normal(rng, (16,))}
    return run_on_chip(lambda a, b, c: ipu.ops.gelu(a @ b), inputs, tiles=70)


def test_the_profile_has_every_step_of_every_tile_end_to_end(result):
    steps = result.profile.steps
    assert list(steps)[:10] == [
        "tile",
        "physical_tile",
        "phase",
        "kind",
        "operation",
        "source",
        "kernel",
        "start",
        "end",
        "cycles",
    ]
    assert len(steps) == 70 * steps.phase.nunique()
    assert sorted(set(steps.physical_tile)) == list(range(70))
    assert set(steps.kind) == {"compute", "exchange", "idle"}
    assert (steps.cycles == steps.end - steps.start).all()
    assert (steps.groupby("tile").end.shift().dropna() == steps.start[steps.phase > 0]).all()
    assert result.cycles == steps.end.max() - steps.start[steps.phase == 0].max()
    assert result.tiles_used == steps[steps.kind == "compute"].tile.nunique()
    assert steps.source.str.contains(r"test_pipeline\.py:\d+$").all()


def test_the_profile_file_holds_the_same_stamps_and_exchanges_cost_their_barrier(result):
    with messages.opened(
        messages.schema("profile.capnp").Profile, result.profile._recording.as_bytes(), "a profile"
    ) as file:
        samples = [
            (tile.physicalTile, each.endCycle - each.startCycle, each.step.phase, each.step.exchangeEventCycles)
            for tile in file.tiles
            for each in tile.samples
        ]
    steps = result.profile.steps
    assert [sample[:2] for sample in samples] == list(zip(steps.physical_tile, steps.cycles, strict=True))
    for phase, rows in steps[steps.kind == "exchange"].groupby("phase"):
        horizon = max(events for *_, number, events in samples if number == phase)
        assert 295 <= rows.end.max() - rows.start.max() - horizon < 320


@ipu.stage
def halves(shape, seed):
    return normal(np.random.default_rng(seed), shape)


def test_artifacts_and_files_serve_as_inputs_and_parameters(tmp_path, rng):
    np.save(tmp_path / "w.npy", weights := normal(rng, (20, 7)))
    g = ipu.Graph()
    x = g.input("x", (5, 20), "float16")
    g.output("y", x @ g.parameter("w", ipu.File(tmp_path / "w.npy")) + g.parameter("b", halves((7,), 1)))
    pipeline = ipu.Pipeline(g, {"x": halves((5, 20), 2)}, tiles=2)
    for _ in range(2):
        result = pipeline.run()
        expected = halves((5, 20), 2).compute().astype(float) @ weights + halves((7,), 1).compute()
        assert relative_rms(result.outputs["y"], expected) < 2e-3
        np.save(tmp_path / "w.npy", weights := -weights)
    assert ran(result.stages) == {"read_array", "load", "profile", "summary", "check"}


def test_a_pipeline_keeps_the_graph_and_arrays_as_they_were(rng):
    g, x, w = ipu.Graph(), normal(rng, (4,)), normal(rng, (4,))
    total = g.input("x", (4,), "float16") + g.parameter("w", w)
    g.output("y", total)
    pipeline, expected = ipu.Pipeline(g, {"x": x}, tiles=1), x + w
    x[:] = w[:] = 0
    g.output("z", total)
    assert {name: each.tolist() for name, each in pipeline.run().outputs.items()} == {"y": expected.tolist()}


def test_every_intermediate_can_be_reached_and_printed():
    g = ipu.Graph()
    g.output("c", g.input("a", (96, 128), "float16") @ g.input("b", (128, 96), "float16"))
    pipeline = ipu.Pipeline(g, tiles=70)
    for artifact, text in [
        (pipeline.plan, "gemm_f16_f32(b"),
        (pipeline.placement, "..0xe8000"),
        (pipeline.rows, "events>"),
        (pipeline.programs, "call gemm_f16_f32, for node 3"),
        (pipeline.objects, "addresses to be linked"),
        (pipeline.images, "<image at 0x4c010"),
        (pipeline.frames, "tiles 64 to 127: 1,088 frames"),
    ]:
        assert text in str(artifact.compute())
    assert len(pipeline.objects.compute()) == 70
    row = next(iter(pipeline.rows.compute().values()))[0]
    assert ipu.asm.decode(row, "supervisor").endswith("br $m10")


def test_a_plan_that_does_not_fit_gives_way_to_a_leaner_one(tmp_path, rng):
    g = ipu.Graph()
    x = ipu.tiles.place(g.input("x", (8, 4096), "float32"), range(8))
    for layer in range(40):  # a tile cannot keep a copy of them all
        x = x + g.parameter(f"b{layer}", normal(rng, (4096,), "float32"))
    g.output("y", x)
    pipeline = ipu.Pipeline(g, {"x": normal(rng, (8, 4096), "float32")}, tiles=8)
    result = pipeline.run(tmp_path)
    assert result.check.passed
    assert next(stage["ran"] for stage in result.stages if stage["name"] == "lower") > 1
    assert ran(pipeline.run(tmp_path).stages) == set()


@pytest.mark.slow
def test_a_graph_that_is_too_long_for_the_code_memory_is_refused():
    g = ipu.Graph()
    x = g.input("x", (4,), "float16")
    for number in range(6000):
        g.output(f"y{number}", x := x + float(number))
    with pytest.raises(ipu.Error, match=r"(?s)needs [\d,]+ bytes .*of code memory on .*, and [\d,]+ are.*g\.repeat"):
        ipu.Pipeline(g, tiles=1).package.compute()


@pytest.mark.parametrize(
    ("shape", "tiles", "complaint"),
    [
        (
            (10**6, 10**6),
            1472,
            r"needs 4,000,000,000,000 bytes for tensors on its 1,472 tiles, and 892,338,176 are available",
        ),
        ((360, 360), 1, r"needs [\d,]+ bytes .*on (the fullest tile|tile 0), and [\d,]+ are available"),
        ((9000, 1, 1), 1, r"needs [\d,]+ bytes .*are available"),
    ],
)
def test_a_graph_that_cannot_fit_is_refused_with_its_bytes_and_lines(shape, tiles, complaint):
    g = ipu.Graph()
    x = g.input("x", shape, "float16")
    g.output("y", x @ x)
    with pytest.raises(ipu.Error, match=rf"(?s)test_pipeline\.py:\d+: the graph does not fit: it {complaint}.*fix: "):
        ipu.Pipeline(g, tiles=tiles).package.compute()


def test_numpy_starts_beside_the_run_and_gives_the_same_verdict(rng, tmp_path):
    g = ipu.Graph()
    g.output("y", ipu.ops.gelu(g.input("x", (1024, 2048), "float16")).sum(axis=0))
    arrays = {"x": normal(rng, (1024, 2048))}
    result = ipu.Pipeline(g, arrays, tiles=64).run(tmp_path)
    assert [stage["ran"] for stage in result.stages if stage["name"] == "check"] == [2]
    computation = g.traced().computation
    assert result.check == compare(computation, arrays, result.outputs)
    assert result.check.passed
    known = first_evaluations(FirstCall(computation, arrays))
    assert compare(computation, arrays, {"y": result.outputs["y"] * 1.05}, known=known).passed is False
