"""Stop, resume, registers and memory, and the halt check, through the public API."""

import struct

import programs
import pytest

import ipuflow as ipu
from ipuflow.driver import debug

COUNTER = """
    setzi $m5, 0x90000
    zero $m0
    setzi $m1, 77
1:  add $m0, $m0, 1
    st32 $m0, $m5, 0
    bri 1b
"""
WORKERS = """
    setzi $m0, 1f
    setzi $m1, 0x90000
    runall $m0, $m1, 1
    sync 2
    br $mzero
    .worker
1:  setzi $a3, 1234
2:  ld32 $m4, $mvertex_base, 0
    brz $m4, 2b
    {}
    exitz $mzero
"""


def start(source):
    return ipu.baremetal.start(programs.image(source))


def word(tile, address):
    return struct.unpack("<I", tile.read(address, 4))[0]


def test_the_injected_words_are_those_that_are_proven_on_hardware():
    assert (debug._LOAD, debug._STORE, debug._NOP) == (0x01F01000, 0x4F10F000, 0x19E00000)


def test_a_stopped_supervisor_stands_still_and_goes_on_where_it_was():
    with start(COUNTER) as running:
        tile, other = running.tile(3), running.tile(4)
        assert tile.states() == ["running", *["waiting"] * 6]
        tile.stop()
        before, others = tile.registers(), word(other, 0x90000)
        running.wait(1e-4)
        assert (tile.states()[0], tile.registers()) == ("stopped", before)
        assert (before["m1"], before["m5"], 0x4C01C <= before["pc"] <= 0x4C024) == (77, 0x90000, True)
        assert before["m0"] - word(tile, 0x90000) in (0, 1)
        assert word(other, 0x90000) > others

        tile.set_register("m5", 0x90004)
        tile.resume()
        running.wait(1e-4)
        assert word(tile, 0x90004) > before["m0"]
        assert tile.states()[0] == "running"
        tile.stop()
        assert tile.registers()["m1"] == 77


def test_memory_is_written_while_workers_run_and_the_supervisor_waits():
    with start(WORKERS.format("")) as running:
        tile = running.tile(0)
        assert tile.states() == ["waiting", *["running"] * 6]
        with pytest.raises(ipu.Error, match="waits at a sync"):
            tile.stop(0)
        with pytest.raises(ipu.Error, match="stop it first"):
            tile.registers(2)
        tile.stop(2)
        assert (tile.registers(2)["a3"], tile.registers(2)["m4"]) == (1234, 0)
        tile.resume(2)
        for number in range(64):
            running.tile(number).write(0x90000, struct.pack("<6I", *range(1, 7)))
        running.finish()
        assert tile.registers(6)["m4"] == 6


def test_a_trap_is_a_breakpoint():
    with start("setzi $m3, 5\n trap 0\n STORE 0x90000, 9\n sync 3\n br $mzero") as running:
        running.wait(1e-4)
        for tile in map(running.tile, range(64)):
            assert (tile.states()[0], tile.registers()["pc"], word(tile, 0x90000)) == ("stopped", 0x4C014, 0)
            tile.resume()
        running.finish()
        assert word(tile, 0x90000) == 9
        with pytest.raises(ipu.Error, match="is faulted, and only a stopped context can resume"):
            tile.resume()


@pytest.mark.parametrize(
    ("source", "report"),
    [
        ("sync 7\n sync 7\n br $mzero", r"(?s)did not halt.*waits at a host barrier; likewise physical tiles 1, 2"),
        ("setzi $m0, 8\n br $m0", r"(?s)faulted on 64.*physical tile 0, supervisor, PC 0x4c014: invalid PC"),
        (WORKERS.replace("brz", "brnz").format("ld32 $m0, $m4, 0"), r"worker \d, PC 0x\w+: bad address"),
    ],
    ids=["at a barrier", "a wild branch", "a worker's fault"],
)
def test_only_a_halt_is_a_finish(source, report):
    with start(source) as running, pytest.raises(ipu.Error, match=report):
        running.finish()


def test_mistakes():
    with start(COUNTER) as running:
        for mistake, complaint in [
            (lambda: running.tile(64), "no physical tile 64"),
            (lambda: running.tile(0).read(0x52002, 4), "not whole words"),
            (lambda: running.tile(0).write(0xE7FFC, bytes(8)), "not whole words"),
            (lambda: running.tile(0).stop(7), "no context 7"),
            (lambda: running.tile(0).set_register("pc", 0), 'only "m0" to "m11"'),
            (lambda: running.tile(0).write(0x60000, 5), "must be bytes"),
            (lambda: running.tile(0).read(0x60000, "4"), "a size must be a whole number"),
            (lambda: running.wait(None), "number of seconds"),
            (lambda: ipu.baremetal.start(3), "bytes, a path or an artifact"),
            (lambda: ipu.baremetal.drive(b"", print), "a function first"),
            (lambda: running.call("run"), "needs a manifest"),
        ]:
            with pytest.raises(ipu.Error, match=complaint):
                mistake()
    with pytest.raises(ipu.Error, match="closed"):
        running.tile(0)
