"""Profiles of programs that ran."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import normal
from sample_files.profiles import read_by_pycapnp

import ipuflow as ipu
from ipuflow.formats.package_file import parse_package
from ipuflow.formats.stamps import STAMPS
from ipuflow.profile.extraction import extract
from ipuflow.profile.gathering import of_run
from ipuflow.target import memory

TABLES = ("steps", "operations", "exchanges", "memory", "loops", "stages")
ROWS, INNER, COLUMNS = 64, 96, 80


def layer(tiles=8, partials="float32", **how):
    rng, g = np.random.default_rng(0), ipu.Graph()
    x, w = g.input("x", (ROWS, INNER), "float16"), g.parameter("=w", normal(rng, (INNER, COLUMNS), scale=0.1))
    h = ipu.ops.matmul(x, w, partials=partials)
    g.output("y", ipu.ops.softmax(h, axis=0))
    return ipu.Pipeline(g, {"x": normal(rng, (ROWS, INNER))}, tiles=tiles, **how)


def looped(outer, inner):
    def step(h, w):
        return [ipu.ops.gelu(h @ w)]

    rng, g = np.random.default_rng(0), ipu.Graph()
    x, w = g.input("x", (32, 32), "float16"), g.parameter("w", normal(rng, (32, 32), scale=0.2))
    g.output("y", *g.repeat(outer, lambda h, w: g.repeat(inner, step, [h], [w]), [x], [w]))
    return ipu.Pipeline(g, {"x": normal(rng, (32, 32))}, tiles=4)


def assert_same_after_saving(profile, path):
    profile.write(path)
    again = ipu.Profile.read(path)
    assert (again.simulated, again.cycles, repr(again)) == (profile.simulated, profile.cycles, repr(profile))
    for table in TABLES:
        pd.testing.assert_frame_equal(getattr(again, table), getattr(profile, table))


@pytest.fixture(scope="module")
def result():
    return layer().run()


def test_the_operations_account_for_the_run(result):
    profile = result.profile
    operations = profile.operations.set_index("operation")
    assert profile.simulated is True
    assert operations.cycles.sum() == profile.cycles == result.cycles
    product = operations.loc["matmul_0"]
    assert (product.flops, product.peak) == (2 * ROWS * INNER * COLUMNS, 64)
    assert product.share_of_peak == pytest.approx(product.flops / (64 * 8 * product.cycles))
    assert product.source.endswith(f"test_gathering.py:{layer.__code__.co_firstlineno + 3}")
    by_tile = profile.steps.query("operation == 'matmul_0' and kind == 'compute'").groupby("tile").cycles.sum()
    assert product.imbalance == pytest.approx(by_tile.max() / (by_tile.sum() / 8))
    columns = ("name", "ran", "cached", "seconds")
    assert profile.stages.to_dict("records") == [{name: stage[name] for name in columns} for stage in result.stages]


def test_operations_have_their_scopes(tmp_path):
    g = ipu.Graph()
    x = g.input("x", (16, 16), "float16")
    with g.scope("encoder"):
        y = x @ x
        with g.scope("head"):
            y = y @ x
    g.output("y", y @ x)
    profile = ipu.Pipeline(g, {"x": np.eye(16, dtype=np.float16)}, tiles=1).run().profile
    scopes = profile.operations.set_index("operation").scope
    assert scopes[["matmul_0", "matmul_1", "matmul_2"]].tolist() == ["encoder", "encoder.head", ""]
    assert_same_after_saving(profile, tmp_path / "profile.capnp")


def test_exchanges_are_no_quicker_than_the_fabric(result):
    exchanges = result.profile.exchanges
    received = exchanges.groupby(["phase", "receiver", "start", "end"]).bytes.sum().reset_index()
    assert len(received) > 8
    assert (received.bytes <= 8 * (received.end - received.start)).all()
    # A multicast may include its sender, but a tile cannot send to itself alone.
    assert (exchanges.sender != exchanges.receiver).groupby([exchanges.phase, exchanges.sender]).any().all()
    assert exchanges.bytes.sum() == result.profile.operations.exchanged_bytes.sum()


def test_memory_covers_each_tile_once_and_agrees_with_the_package(result):
    blocks, package = result.profile.memory, parse_package(layer().package.compute())
    assert set(blocks.kind) == {"tensor", "code", "rows", "runtime", "gap"}
    for phase in range(-1, blocks.last_phase.max() + 1):
        for _, live in blocks[(blocks.first_phase <= phase) & (phase <= blocks.last_phase)].groupby("tile"):
            assert [*live.address, memory.END] == [memory.BASE, *(live.address + live.bytes)]
    (weights,), listed = package.weights, blocks[blocks.name == "=w"]
    physical = np.array(package.ipuflow.tiles)[listed.tile].tolist()
    assert set(map(tuple, weights.slices[:, :2].tolist())) <= set(zip(physical, listed.address, strict=True))


def test_a_saved_profile_has_everything(result, tmp_path):
    assert_same_after_saving(result.profile, tmp_path / "p.capnp")
    data = (tmp_path / "p.capnp").read_bytes()
    samples = [each for tile in read_by_pycapnp(data)["tiles"] for each in tile["samples"]]
    assert [each["endCycle"] - each["startCycle"] for each in samples] == result.profile.steps.cycles.tolist()
    at = data.rindex(b"PAR1") - 20
    (tmp_path / "p.capnp").write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    with pytest.raises(ipu.Error, match=r"p\.capnp: its added tables are damaged"):
        ipu.Profile.read(tmp_path / "p.capnp")


def test_coarser_profiling(result, tmp_path):
    overall, off = (layer(profiling=each).run() for each in ("overall", "off"))
    assert overall.profile.steps[["tile", "kind"]].to_numpy().tolist() == [[tile, "overall"] for tile in range(8)]
    assert overall.profile.cycles == overall.cycles < result.cycles
    assert overall.profile.operations.flops.sum() == result.profile.operations.flops.sum()
    assert off.profile.steps.empty
    assert "=w" in set(off.profile.memory.name)
    for each in (overall, off):
        assert_same_after_saving(each.profile, tmp_path / "p.capnp")
        each.profile.write(tmp_path / "p.html")


def test_loops_keep_a_pass_a_count_and_a_total(tmp_path):
    once, result = looped(2, 2).run().profile, looped(3, 10).run()
    profile = result.profile
    assert profile.loops.passes.tolist() == [10, 3]
    assert profile.loops.cycles.tolist() == pytest.approx(profile.loops.first_pass * [10, 3], rel=0.2)
    assert set(profile.steps.query("operation == 'matmul_0'").passes) >= {30}
    assert profile.operations.cycles.sum() == result.cycles
    before, after = (each.operations.set_index("operation").loc["matmul_0"] for each in (once, profile))
    assert (after.flops / before.flops, after.cycles / before.cycles) == pytest.approx((7.5, 7.5), rel=0.15)
    assert_same_after_saving(profile, tmp_path / "p.capnp")


def test_a_loop_may_outlast_the_counter(tmp_path):
    """No test can simulate so long a run, so the loop's end is moved."""
    pipeline = looped(2, 2)
    stages = pipeline._stages()
    timeline = stages["profile"][0].compute()
    call, loop = timeline.calls["run"], pipeline.run().profile.loops.phase.max()
    later = call.times + (np.arange(call.times.shape[1]) > loop) * 5 * 2**32
    timeline.calls["run"] = call._replace(times=later)
    recording = of_run(pipeline._build.traced, timeline, lambda name: stages[name][0].compute(), [])
    profile = ipu.Profile._of(recording)
    assert profile.cycles == pipeline.run().cycles + 5 * 2**32
    assert_same_after_saving(profile, tmp_path / "p.capnp")


def test_a_profile_from_a_package_has_the_cycles_of_its_loops_and_branches():
    """Some of its stamps are never taken, and others only in a later pass."""

    def body(x, step):
        (x,) = g.cond(step == 2, lambda x: [x @ x], lambda x: [x], [x])
        return [x, step + 1]

    g = ipu.Graph()
    g.output("y", g.repeat(4, body, [g.input("x", (16, 16), "float32"), ipu.ops.zeros(g, (), "int32")])[0])
    pipeline = ipu.Pipeline(g, {"x": np.eye(16, dtype=np.float32)}, tiles=3)
    package = parse_package(pipeline.package.compute())
    package = replace(package, outputs=tuple(output for output in package.outputs if output.name == STAMPS))
    stamps = pipeline._stages()["load"][0].compute().stamps["run"]
    assert extract(package, memoryview(stamps.low.tobytes()), 1, "simulated").cycles == stamps.cycles


def test_a_driven_run_keeps_the_last_call_of_each_entry_point():
    g, cycles = ipu.Graph(), []
    for name in ("first", "second", "unused"):
        with g.entry(name):
            g.output(f"{name}_y", ipu.ops.gelu(g.input(f"{name}_x", (8, 64), "float32")))

    def drive(session):
        for name in ("first", "second", "first"):
            session.run({f"{name}_x": np.ones((8, 64), np.float32)}, entry=name)
            cycles.append(session.cycles)

    profile = ipu.Pipeline(g, tiles=2, drive=drive).run().profile
    assert profile.steps.groupby("entry").operation.first().to_dict() == {"first": "gelu_0", "second": "gelu_1"}
    assert profile.cycles == sum(cycles[1:])


@pytest.mark.parametrize(("rows", "tiles"), [(200, 1), (4000, 4)])
def test_memory_is_there_when_the_build_does_not_fit(rows, tiles, tmp_path):
    """The first is refused by placement, and the second before that."""
    g = ipu.Graph()
    a = g.input("a", (rows, 256), "float32")
    b = ipu.ops.softmax(a)
    c = ipu.ops.softmax(b)
    g.output("y", ipu.ops.sum(a * b * c * ipu.ops.softmax(c)))
    with pytest.raises(ipu.Error, match="does not fit") as caught:
        ipu.Pipeline(g, tiles=tiles).package.compute()
    blocks = caught.value.profile.memory
    assert blocks.query("kind == 'tensor'").bytes.max() == rows * 256 * 4 // tiles
    assert blocks.source.str.contains("test_gathering.py:").any()
    assert blocks.address.min() < memory.HOST_WINDOW.stop
    assert_same_after_saving(caught.value.profile, tmp_path / "p.capnp")


def test_a_tile_program_is_timed_as_a_whole(tmp_path):
    result = ipu.Pipeline(ipu.TileProgram({0: [ipu.program.Stamp(0x80000)]}, tiles=2)).run()
    assert result.profile.steps.kind.tolist() == ["overall"] * 2
    assert result.profile.cycles == result.cycles > 0
    assert set(result.profile.memory.kind) <= {"runtime", "code", "rows"}
    assert_same_after_saving(result.profile, tmp_path / "p.capnp")
    result.profile.write(tmp_path / "p.html")


def test_a_sweep(result, tmp_path):
    def build(tiles, partials):
        if tiles > 1:
            return layer(tiles, partials)
        g, x = ipu.Graph(), np.zeros((1024, 512), np.float16)
        g.output("y", ipu.ops.gelu(g.input("x", x.shape, x.dtype)))
        return ipu.Pipeline(g, {"x": x}, tiles=1)

    sweep = ipu.Sweep(build, tiles=[1, 8], partials=["float32", "float16"])
    assert list(sweep)[2] == "tiles=8,partials=float32"
    swept = sweep.run()
    results = swept.results.set_index(["tiles", "partials"])
    assert results.fits.tolist() == [False, False, True, True]
    assert results.loc[(8, "float32"), ["cycles", "passed", "simulated"]].tolist() == [result.cycles, True, True]
    assert swept.operations.groupby(["tiles", "partials"]).cycles.sum().to_dict() == results.cycles.dropna().to_dict()
    assert "tiles_" in swept.operations
    assert set(swept.memory.tiles) == {1, 8}
    swept.write(tmp_path / "results.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "results.parquet"), swept.results)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (layer, {"tiles": 8}, r"write tiles=\[8\]"),
        (layer, {"tiles": []}, "has no values"),
        (layer, {"tiles": [2, 2]}, "tiles=2 twice"),
        (layer, {"tiles": range(10**9)}, "the limit is 10,000"),
        (lambda tiles: None, {"tiles": [1]}, "gave a NoneType"),
        ({}, {}, "takes a function"),
    ],
)
def test_mistakes_in_a_sweep(build, options, message):
    with pytest.raises(ipu.Error, match=rf"test_gathering.py:\d+: .*{message}"):
        ipu.Sweep(build, **options)


def test_the_command_line_writes_profiles_as_far_as_it_got(project):
    project.write(
        "pipeline.py",
        """
        import numpy as np
        import ipuflow as ipu

        def build(rows):
            g, x = ipu.Graph(), np.ones((rows, 512), np.float16)
            g.output("y", ipu.ops.gelu(g.input("=1+1", x.shape, x.dtype)))
            return ipu.Pipeline(g, {"=1+1": x}, tiles=1)

        pipeline = ipu.Sweep(build, rows=ipu.option("rows", [2, 4]))
        """,
    )
    report, out = project.run("--out", "out"), project.folder / "out"
    cycles = {rows: report["results"][f"rows={rows}"]["cycles"] for rows in (2, 4)}
    assert pd.read_csv(out / "results.csv").set_index("rows").cycles.to_dict() == cycles
    assert pd.read_csv(out / "operations.csv").groupby("rows").cycles.sum().to_dict() == cycles
    assert ipu.Profile.read(out / "rows=4" / "profile.capnp").cycles == cycles[4]
    assert ">codegen<" in (out / "rows=4" / "profile.html").read_text()

    assert "does not fit" in project.error("--out", "out", "--set", "rows=1024")
    assert "=1+1" in set(ipu.Profile.read(out / "rows=1024" / "profile.capnp").memory.name)
