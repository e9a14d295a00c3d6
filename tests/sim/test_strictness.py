"""Mistakes that silicon would let pass, or answer with a bare hang."""

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow import exchange
from ipuflow.asm import encode
from ipuflow.driver.faults import ChipError, UnwrittenReadWarning
from ipuflow.program import Binding, Compute, Exchange
from ipuflow.sim import Chip, Tile

SUM = """
.supervisor
.globl total
.type total, @function
total: zero $m0
1:  ld32step $m1, $mzero, $m2+=, 1
    add $m0, $m0, $m1
    brnzdec $m3, 1b
    st32 $m0, $m4, 0
    br $lr
.size total, . - total
"""


def row(text):
    return encode(f"{text}; br $lr", "supervisor")


def test_a_read_one_word_past_what_was_written_is_reported_on_request():
    for tile in (Tile(), Tile(strict_reads=True)):
        tile.write(0x90000, np.arange(8, dtype=np.uint32))
        tile.call(SUM, "total", 0x90000, 7, 0xA0000)
        tile.call(SUM, "total", 0xA0000, 0, 0xA0004)  # what tile code has stored counts as written
    with pytest.raises(ChipError, match=r"supervisor, PC .*total\+0x4.*reads 0x90020, which was never written"):
        tile.call(SUM, "total", 0x90000, 8, 0xA0000)
    with pytest.raises(ChipError, match=r"worker 0, .*reads 0x90020"):
        tile.run_worker(".worker\nentry: ld128 $a0:3, $mvertex_base, $mzero, 2; exitz $mzero")


def test_received_words_count_as_written_and_sent_ones_as_read():
    chip = Chip(strict_reads=True)
    chip.tile(0).write(0x60000, bytes(32))
    chip.exchange(exchange.schedule([(0, 0x60000, {1: 0x68000}, 8), (1, 0x68000, {2: 0x68000}, 8)]).rows)
    with pytest.raises(ChipError, match=r"tile 2 .*row\+.*reads 0x68020, which was never written"):
        chip.exchange(exchange.multicast(2, 0x68000, {3: 0x60000}, 9))


@pytest.mark.filterwarnings("error")
def test_the_strict_device_warns_of_such_reads_in_every_run():
    def run(words, device):
        program = ipu.TileProgram(
            {1: [Compute("total", 0x90000, words - 1, 0xA0000)]},
            tiles=4,
            assembly=SUM,
            inputs=[Binding("x", "int32", (8,), [(1, 0x90000, 0, 32)])],
            outputs=[Binding("total", "int32", (8,), [(1, 0x90000, 0, 32)])],
        )
        ipu.Pipeline(program, {"x": np.arange(8, dtype=np.int32)}).run(device=device)

    run(8, "sim:strict")
    run(20, "sim")
    for _ in range(2):
        with pytest.warns(UnwrittenReadWarning, match=r"tile 1 .*total\+0x4.*reads 0x90020, which was never written"):
            run(20, "sim:strict")


def test_sending_from_an_element_that_is_being_stored_in_faults():
    rows = exchange.multicast(0, 0x60000, {1: 0x68000}, 300)
    rows[1][-2:-1] = encode("send 63, 0x1a400, 3", "supervisor")
    with pytest.raises(ChipError, match=r"tile 1 .*element of 0x69000 is sent from while .* in cycle \d"):
        Chip().exchange(rows)


def test_a_partner_that_sends_while_its_bus_is_borrowed_faults():
    rows = exchange.paired_multicast(0, 0x60000, {10: 0x68000, 11: 0x68000}, 200)
    with pytest.raises(ChipError, match=r"tile 0 .*borrows the bus of physical tile 2, which is sending too"):
        Chip().exchange(rows | {1: row("delay 99; send 3, 0x18000, 3")})


def test_words_that_meet_the_wide_format_fault():
    rows = exchange.multicast(0, 0x60000, {1: 0x68000}, 300)
    rows[1][-2:-1] = encode("delaypic 0, 1, 1", "supervisor")
    with pytest.raises(ChipError, match=r"tile 1 .*32-bit words still arrive when the 64-bit format is on"):
        Chip().exchange(rows)


@pytest.mark.parametrize("selector", [0, 1])
def test_a_mux_left_open_is_reported(selector):
    with pytest.raises(ChipError, match=r"tile 5 .*row\+0x0.*physical tile 7 still selected.*0x640"):
        Chip().exchange({5: row(f"delayxpic 3, {selector}, 7")})


def test_a_mux_that_is_opened_before_the_barrier_takes_words_from_the_start():
    rows = exchange.multicast(0, 0x60000, {1: 0x68000}, 8)
    assert rows[1][1] == encode("delayxpic 0, 0, 0", "supervisor")[0]
    rows[1][1] = encode("delay 0", "supervisor")[0]
    program = ipu.TileProgram(
        {0: [Exchange(rows[0])], 1: [Exchange(rows[1], incoming_mux=0)]},
        tiles=4,
        inputs=[Binding("x", "int32", (8,), [(0, 0x60000, 0, 32)])],
        outputs=[Binding("y", "int32", (8,), [(1, 0x68000, 0, 32)])],
    )
    assert ipu.Pipeline(program, {"x": np.arange(8, dtype=np.int32)}).run().outputs["y"].tolist() == list(range(8))


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ({5: "delay 1; sync 3"}, r"with .*1 at a chip barrier.*\n +tile 5 .*row\+0x4.*waits at a chip barrier"),
        ({5: "delay 1; sync 3", 6: "delay 1; sync 7"}, r"with .*1 at a host barrier"),
        ({5: "sans 0; sync 1"}, r"Some sit out one that no tile waits at"),
    ],
)
def test_tiles_that_disagree_about_barriers_are_named(rows, complaint):
    with pytest.raises(ChipError, match=rf"deadlock: the tiles disagree about barriers.*{complaint}"):
        Chip().exchange({tile: row(text) for tile, text in rows.items()})
