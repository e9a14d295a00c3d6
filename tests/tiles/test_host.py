"""Streams, host buffers, prints, assertions and clocks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import lang


def test_streams_keep_their_order(rng):
    g, items = ipu.Graph(), rng.integers(0, 99, (8, 3, 2, 5), np.int32)

    def body(total):
        first, _, third, fourth = (g.receive("in", (3, 2, 5), "int32") for _ in range(4))
        g.send("out", fourth * 2)
        g.send("out", ipu.tiles.Partition((3, 2, 5), [2, 0, 1]).split(first).reshape(3, 2, 5))
        return [total + third]

    g.output("total", g.repeat(2, body, [ipu.ops.zeros(g, (3, 2, 5), "int32")])[0])
    outputs = ipu.Pipeline(g, tiles=3, drive=lambda session: session.run(streams={"in": items})).run().outputs
    assert_array_equal(outputs["out"], [2 * items[3], items[0], 2 * items[7], items[4]])
    assert_array_equal(outputs["total"], items[2] + items[6])


def test_a_host_buffer_is_read_after_it_is_written():
    g = ipu.Graph()
    rows = g.host_buffer("rows", (12, 40), "float16")

    def body(start):
        rows.write(start + 2, rows.read(start, 2) + 1)
        return [start + 2]

    g.repeat(5, body, [ipu.ops.zeros(g, (), "int32")])
    g.output("last", rows.read(11, 1))

    def drive(session):
        session.buffers["rows"][1] = np.arange(40)
        return session.run() | session.buffers

    outputs = ipu.Pipeline(g, tiles=2, drive=drive).run().outputs
    assert_array_equal(outputs["rows"][::2], np.arange(6)[:, None] + np.zeros(40))
    assert_array_equal(outputs["last"], [np.arange(40) + 5])


def test_a_stream_that_nothing_drains_is_an_output():
    g = ipu.Graph()
    g.send("flags", ipu.ops.arange(g, 3) > 0)
    result = ipu.Pipeline(g, tiles=1).run()
    assert (result.outputs["flags"].tolist(), result.check.passed) == ([[False, True, True]], True)


def test_the_tiles_print_and_assert(capsys):
    g = ipu.Graph()

    def body(x):
        g.print("x", x)
        g.assert_true(x < 4, "x must stay under 4")
        return [x + 1]

    g.repeat(9, body, [g.input("start", (3,), "int32")])
    with pytest.raises(ipu.Error, match=r"test_host.py:\d+: an assertion failed.*\(1,\): x must stay under 4"):
        ipu.Pipeline(g, {"start": np.int32([0, 2, 1])}, tiles=2).run()
    assert capsys.readouterr().out == "x: [0 2 1]\nx: [1 3 2]\nx: [2 4 3]\n"


@ipu.kernel
def iterate(x: lang.InOut[lang.int32], passes: lang.int32):
    for _ in range(passes):
        x[0] = x[0] * x[0] + 1


@pytest.mark.parametrize("tiles", [1, 70])
def test_a_clock_times_its_region_and_no_other(tiles):
    g, passes = ipu.Graph(), np.linspace(1000, 10, tiles).astype(int)
    before = ipu.tiles.map(iterate, g.input("x", (tiles, 1), "int32"), 3 * passes[::-1])
    inside, cycles = g.timed(ipu.tiles.map, iterate, before, passes)
    g.output("y", ipu.tiles.map(iterate, inside, 2000))
    g.output("cycles", cycles)
    measured = ipu.Pipeline(g, {"x": np.zeros((tiles, 1), np.int32)}, tiles=tiles).run().outputs["cycles"]
    # What is over is the clock's second reading, and the profile's stamps on each side of the kernel: a launch each.
    assert 0 <= measured - iterate.run(ipu.sim.Tile(), np.zeros(1, np.int32), 1000) < 3 * 62


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x, rows: g.receive("x", (2,), "int32"), 'the name "x" is already used'),
        (lambda g, x, rows: [g.send("s", x), g.send("s", x[0])], r"sends int32 of shape \(4, 6\) at .* and here"),
        (lambda g, x, rows: rows.read(7, 2), 'cannot read rows 7 to 8 of host buffer "rows", which has 8'),
        (lambda g, x, rows: rows.read(x, 2), "one int32 as its start"),
        (lambda g, x, rows: rows.read(0, 0), "at least 1"),
        (lambda g, x, rows: rows.write(0, x[0]), "cannot take rows that are int32 of shape"),
        (lambda g, x, rows: g.print(x, "x"), "label must be a line of printable text"),
        (lambda g, x, rows: g.assert_true(x), "needs a bool tensor"),
        (lambda g, x, rows: g.timed(x), "needs a function"),
    ],
)
def test_mistakes_name_their_line(build, message):
    g = ipu.Graph()
    with pytest.raises(ipu.Error, match=rf"test_host.py:\d+.*{message}"):
        build(g, g.input("x", (4, 6), "int32"), g.host_buffer("rows", (8, 6), "int32"))
