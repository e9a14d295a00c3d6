import numpy as np
import pytest
from helpers import ran
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import lang
from ipuflow.program import Binding, Checkpoint, Compute, Exchange, Patch, Pointer, Repeat, Segment, Stamp

ADD = """
#include "kernel.inc"
ROUTINE add_words                       // add_words(total, more, count)
1:  ld32 $m0, $m2, 0
    ld32step $m1, $mzero, $m3+=, 1
    add $m0, $m0, $m1
    st32step $m0, $mzero, $m2+=, 1
    add $m4, $m4, -1
    brnz $m4, 1b
    br $lr
END add_words
"""
SOURCE, LANDING, TOTAL, ROW = 0x60000, 0x68000, 0x90000, 0x7C000


def words(name, tile, address, count):
    return Binding(name, "int32", (count,), [(tile, address, 0, 4 * count)])


def test_a_row_is_patched_in_each_pass_and_tiles_that_are_left_out_keep_up(rng):
    """Tile 0 sends one of 5 pieces in each pass, and tile 1 adds them up."""
    rows = ipu.exchange.multicast(0, SOURCE, {1: LANDING}, 8)
    send = next(at for at, word in enumerate(rows[0]) if ipu.asm.decode([word], "supervisor").startswith("send"))
    patch = Patch(send, Pointer(rows[0][send], 8 << 3))
    program = ipu.TileProgram(
        {
            0: [Repeat(5, [Exchange(rows[0], address=ROW + 4, patches=[patch])])],
            1: [Repeat(5, [Exchange(rows[1]), Compute("add_words", TOTAL, LANDING, 8)])],
        },
        tiles=4,
        assembly=ADD,
        data=[Segment(1, TOTAL, np.arange(8, dtype=np.int32))],
        inputs=[words("x", 0, SOURCE, 40)],
        outputs=[words("total", 1, TOTAL, 8)],
    )
    x = rng.integers(1000, size=40, dtype=np.int32)

    def drive(session):
        return {"first": session.run({"x": x})["total"], "second": session.run({"x": 2 * x})["total"]}

    result = ipu.Pipeline(program, drive=drive).run()
    assert_array_equal(result.outputs["first"], np.arange(8) + x.reshape(5, 8).sum(axis=0))
    assert_array_equal(result.outputs["second"], np.arange(8) + 3 * x.reshape(5, 8).sum(axis=0))
    assert (result.tiles_used, result.host_bytes, result.check.passed) == (1, 320, None)


def test_a_based_row_walks_with_its_pointers_and_is_stamped(rng):
    rows = ipu.exchange.point_to_point(0, 1, 6)
    source, target = Pointer(SOURCE, 72, 24), Pointer(LANDING, 24, 48)  # 2 x 3 pieces become 3 x 2

    def loops(*body):
        return [Repeat(2, [Repeat(3, body)])]

    program = ipu.TileProgram(
        {
            0: loops(Exchange(rows[0], outgoing_base=source)),
            1: loops(Exchange(rows[1], incoming_base=target), Stamp(Pointer(TOTAL, 12, 4))),
        },
        tiles=3,
        parameters=[words("x", 0, SOURCE, 36)],
        outputs=[words("y", 1, LANDING, 36), words("stamps", 1, TOTAL, 6)],
    )
    x = rng.integers(1000, size=36, dtype=np.int32)
    result = ipu.Pipeline(program, parameters={"x": x}).run()
    assert_array_equal(result.outputs["y"], x.reshape(2, 3, 6).swapaxes(0, 1).ravel())
    durations = np.diff(result.outputs["stamps"])
    assert durations.min() > 400  # a barrier, and a row that lasts at least 113 + 52 events
    assert durations.sum() < result.cycles < 2 * durations.sum()


@ipu.kernel
def scale(y: lang.InOut[lang.float32], factor: lang.float32, n: lang.int32):
    for i in lang.parallel(n):
        y[i] *= factor


def test_a_kernel_is_called_by_its_name():
    x, y = (Binding(name, "float32", (9,), [(0, TOTAL, 0, 36)]) for name in "xy")
    steps = {0: [Compute("scale", TOTAL, np.float32(-1.5), 9)]}
    program = ipu.TileProgram(steps, tiles=1, kernels=[scale], inputs=[x], outputs=[y])
    assert_array_equal(ipu.Pipeline(program, {"x": np.arange(9, dtype="f4")}).run().outputs["y"], -1.5 * np.arange(9))


def counter(assembly=ADD):
    steps = [Repeat(3, [Compute("add_words", TOTAL, SOURCE, 1), Checkpoint(7)]), Checkpoint(9)]
    copies = Binding("x", "int32", (1,), [(tile, SOURCE, 0, 4) for tile in (1, 65)])
    zeros = [Segment(tile, TOTAL, bytes(4)) for tile in (1, 65)]
    return ipu.TileProgram(
        {1: steps, 65: steps},
        tiles=66,
        assembly=assembly,
        data=zeros,
        inputs=[copies],
        outputs=[words("y", 1, TOTAL, 1)],
    )


def test_the_host_can_look_at_the_tiles_at_every_checkpoint(tmp_path):
    (tmp_path / "p.ipuexe").write_bytes(ipu.Pipeline(counter()).package.compute())
    seen = []
    with ipu.load(tmp_path / "p.ipuexe") as session:

        def look(operation):
            seen.append((operation, int.from_bytes(session.tile(65).read(TOTAL, 4), "little")))

        assert session.run({"x": np.int32([5])}, on_checkpoint=look)["y"] == 15
        assert session.run({"x": np.int32([1])})["y"] == 18
    assert seen == [(7, 5), (7, 10), (7, 15), (9, 15)]


def test_an_edit_to_a_routine_relinks_only_its_tiles(tmp_path):
    ipu.Pipeline(counter(), {"x": np.int32([5])}).run(tmp_path)
    edited = counter(ADD.replace("add $m0, $m0, $m1", "sub $m0, $m0, $m1"))
    result = ipu.Pipeline(edited, {"x": np.int32([5])}, check=lambda outputs: outputs["y"][0] == -15).run(tmp_path)
    assert result.check.passed
    assert ran(result.stages).isdisjoint({"resolve", "codegen"})
    assert next((each["ran"], each["cached"]) for each in result.stages if each["name"] == "link") == (2, 64)


def test_code_that_is_too_long_is_refused_until_it_is_given_room():
    steps = {0: [Compute("store_word", TOTAL, number) for number in range(1500)]}
    with pytest.raises(ipu.Error, match=r"(?s)test_tile_program\.py:\d+: .*code memory on tile 0.*code=range"):
        ipu.Pipeline(ipu.TileProgram(steps, tiles=1)).package.compute()
    program = ipu.TileProgram(steps, tiles=1, code=range(0x70000, 0x78000), outputs=[words("y", 0, TOTAL, 1)])
    assert ipu.Pipeline(program).run().outputs["y"] == 1499


RETURN = [0x43A00000]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Compute("f", 0.5), r"np\.float32\(0\.5\)"),
        (lambda: Compute("f", *range(9)), "up to 8 arguments"),
        (lambda: Compute("f", 2**32), "from -0x80000000 to 0xffffffff, not 0x100000000"),
        (lambda: Exchange([1, 2]), r"must end with `br \$m10`"),
        (lambda: Exchange({0: RETURN}), "a list of 32-bit words"),
        (lambda: Exchange(RETURN, patches=[Patch(0, 0)]), "needs an address"),
        (lambda: Exchange(RETURN, address=0x80000), "a row's address must be .* not 0x80000"),
        (lambda: Repeat(0, []), "count must be a whole number from 1"),
        (lambda: Repeat(2, ["f"]), "a list of Compute, Exchange"),
        (lambda: Segment(0, 0x50000, b"1"), "from 0x54000 to 0xe7fff, not 0x50000"),
        (lambda: Binding("x", "float64", (1,), [(0, SOURCE, 0, 8)]), "one of the dtypes"),
        (lambda: Binding("x", "int32", (2,), [(0, SOURCE, 4, 4)]), "must cover its 8 bytes"),
        (lambda: Binding("x", "int32", (1,), [(0, SOURCE + 2, 0, 4)]), "whole words"),
        (
            lambda: ipu.TileProgram({0: [Exchange()], 1: []}),
            r"tile 0 takes 1 exchanges, and tile 1 takes 0.*Exchange\(\)",
        ),
        (lambda: ipu.TileProgram({0: [Checkpoint(1)], 1: [Checkpoint(2)]}), "different checkpoints"),
        (lambda: ipu.TileProgram({0: [Compute("f", Pointer(0, 4))]}), "inside only 0 repeats"),
        (lambda: ipu.TileProgram({1: [Exchange(RETURN)]}, tiles=2), "not logical tile 1; leave tiles out"),
        (lambda: ipu.TileProgram({4: []}, tiles=4), "from 0 to 3, not 4"),
        (lambda: ipu.TileProgram({}, tiles=4, inputs=[words("x", 4, SOURCE, 1)]), "is on tile 4"),
        (lambda: ipu.TileProgram({}, data=[Segment(0, 0xE7C00, b"1")]), "loader cannot reach"),
        (lambda: ipu.TileProgram({}, data=[Segment(0, SOURCE, b"12"), Segment(0, SOURCE + 1, b"1")]), "overlap"),
        (lambda: ipu.TileProgram({}, code=range(SOURCE, ROW), inputs=[words("x", 0, LANDING, 1)]), "given to code"),
        (lambda: ipu.Pipeline(ipu.TileProgram({}, parameters=[words("w", 0, SOURCE, 1)])), 'parameter "w"'),
        (
            lambda: ipu.Pipeline(ipu.TileProgram({0: [Compute("f")]}, tiles=1)).package.compute(),
            'no object defines "f"',
        ),
    ],
)
def test_a_mistake_names_its_line_and_cause(make, complaint):
    with pytest.raises(ipu.Error, match=rf"test_tile_program\.py:\d+: .*{complaint}"):
        make()
