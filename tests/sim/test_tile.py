"""Faults, and the cycle model."""

import numpy as np
import pytest

from ipuflow.asm.assembler import assemble
from ipuflow.driver.faults import ChipError
from ipuflow.elf.write import write_object
from ipuflow.sim import Tile


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("setzi $m0, 0xe8000; ld32 $m1, $m0, 0", "bad address: 0xe8000"),
        ("setzi $m0, 0x4bffc; st32 $m1, $m0, 0", "bad address: 0x4bffc"),
        ("setzi $m0, 0x90004; ld64 $a0:1, $m0, 0", "misaligned address: 0x90004"),
        ("setzi $m0, 0x60000; ld128 $a0:3, $m0, 0", "needs interleaved memory"),
        ("setzi $m0, 0x4d000; ld32 $m1, $m0, 0", "memory conflict: 0x4d000"),
        ("setzi $m0, 0x90000; setzi $m1, 0x97ff0; ld2x64pace $a0:1, $a2:3, $m0:1+=, $mzero, 0", "memory conflict: one"),
        ("setzi $m0, 0x60000; setzi $m1, 0x60008; ld2x64pace $a0:1, $a2:3, $m0:1+=, $mzero, 0", "memory conflict: one"),
        ("setzi $m0, 0x80000; br $m0", "invalid PC: 0x80000"),
        ("nop; .long 0", "invalid instruction: 0x00000000"),
        ("nop; .long 0x41800003", "invalid instruction"),
        ("nop; f16v4sisoamp $a0:1, $azeros, $azeros, 63", "invalid operand: 0x3f"),
        ("nop; ld32 $m0, $m5, 0", "bad address|misaligned"),
    ],
)
def test_a_worker_faults_where_the_chip_would(code, complaint):
    with pytest.raises(ChipError, match=rf"tile 0, worker 0, PC 0x4c0\w\w \(entry\+0x[48]\): .*({complaint})"):
        Tile().run_worker(f"entry: {code}; exitz $mzero")


def test_halves_of_an_interleaved_pair_do_not_conflict():
    tile = Tile()
    tile.write(0x90000, bytes(range(16)))
    code = "setzi $m0, 0x90000; setzi $m1, 0x90008; ld2x64pace $a0:1, $a2:3, $m0:1+=, $mzero, 0"
    tile.run_worker(f"entry: {code}; st64 $a2:3, $mvertex_base, 0; exitz $mzero")
    assert tile.read(0x90000, 8) == bytes(range(8, 16))


def test_a_program_that_never_ends_is_stopped():
    with pytest.raises(ChipError, match=r"(?s)still running.*worker 0, PC .*entry\+0x0"):
        Tile().run_worker("entry: bri entry")


def worker_cycles(code):
    return Tile().run_worker(f".align 8\nentry: {code}; exitz $mzero")


@pytest.mark.parametrize(
    ("code", "slots"),
    [
        ("nop", 1),
        ("{ nop ; f32add $a0, $a0, $a0 }", 1),
        ("{ nop ; f32div $a0, $a0, $a0 }", 3),
        ("f32tanh $a0, $a0", 5),
        ("bri 1f; nop; 1:", 1),
        ("{ rpt 10, 0 ; fnop }; { nop ; fnop }", 11),
    ],
)
def test_a_worker_issues_once_in_six_cycles(code, slots):
    assert worker_cycles(code) - worker_cycles("") == 6 * slots


def supervisor_cycles(code):
    return Tile().call(
        f".supervisor\nroutine: {code}; br $lr\n.worker\nwork: .rept 10; nop; .endr; exitz $mzero", "routine", 0x90000
    )


@pytest.mark.parametrize(
    ("code", "cycles"),
    [
        ("setzi $m0, 1; setzi $m1, 1", 2),
        ("setzi $m0, 1; add $m1, $m0, 1", 7),
        ("brnz $mzero, 1f; 1:", 1),
        ("brz $mzero, 1f; 1:", 6),
        ("put $CCCSLOAD, $m2; ld128putcs 0; ld64putcs 2", 8),
        ("setzi $m8, 0; put $INCOMING_BASE, $m8; put $OUTGOING_BASE, $mzero", 27),
        ("delay 99", 100),
    ],
)
def test_the_supervisor_waits_for_results_and_after_branches(code, cycles):
    assert supervisor_cycles(code) - supervisor_cycles("") == cycles


def test_a_launch_and_its_wait_take_24_cycles_beside_the_workers_own():
    launch = "runall $m0, $m2, 0; sync 2"
    once, twice = (supervisor_cycles(f"setzi $m0, work; .rept {count}; {launch}; .endr") for count in (1, 2))
    assert twice - once == 24 + 5 + 10 * 6  # the last worker starts 5 cycles after the first, and has ten nops


def test_the_supervisor_cannot_issue_while_all_six_workers_run():
    launch = "setzi $m0, work; runall $m0, $m2, 0"
    alone, crowded = (supervisor_cycles(f"{launch}; {code}; sync 2") for code in ("", ".rept 40; nop; .endr"))
    assert crowded - alone >= 30
    beside_one = supervisor_cycles("setzi $m0, work; run $m0, $mzero, 0; .rept 40; nop; .endr; sync 2")
    assert beside_one <= alone


def test_the_trace_shows_each_instruction_up_to_a_fault():
    tile = Tile(trace=True)
    with pytest.raises(ChipError):
        tile.run_worker(".align 8\nentry: { rpt 2, 0 ; fnop }\nloop: { add $m0, $mzero, 1 ; fnop }\nld32 $m1, $m0, 0")
    worker = [each for each in tile.trace if each.context == 1]
    assert [each.symbol for each in worker] == ["entry+0x0", "loop+0x0", "loop+0x0", "loop+0x8"]
    assert [each.cycle - worker[0].cycle for each in worker] == [0, 6, 12, 18]
    assert str(worker[-1]).endswith("ld32 $m1, $m0, $m15, 0")
    assert tile.trace[1].text.startswith("run ")


def test_a_worker_can_read_its_objects_data_and_exits_combine_into_a_status():
    tile = Tile()
    source = """
        .supervisor
        routine: setzi $m0, 2; put $CR, $m0; setzi $m0, work; runall $m0, $m2, 0; sync 2
                 get $m0, $SSR; st32 $m0, $m2, 0; br $lr
        .worker
        work: setzi $m0, table; get $m1, $WSR; ld32 $m0, $m0, $m1; exitnz $m0
        .data
        table: .long 1, 1, 1, {}, 1, 1
    """
    for value in (0, 1):
        tile.call(source.format(value), "routine", 0x90000)
        assert tile.read(0x90000, 1)[0] == value


def test_code_may_come_from_a_source_file_or_an_object(tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 7\n")
    source = tmp_path / "k.S"
    source.write_text('#include "value.h"\n.supervisor\nput7: setzi $m0, VALUE; st32 $m0, $m2, 0; br $lr')
    for code in (source, write_object(assemble(source.read_text(), includes={"value.h": "#define VALUE 7"}))):
        tile = Tile()
        tile.call(code, "put7", 0x90000)
        assert tile.read(0x90000, 1) == b"\x07"


def test_the_supervisor_gets_a_workers_cycles_only_once_that_has_exited():
    source = """
    .supervisor
    launch: setzi $m0, 1f
        runall $m0, $m2, 0
        get $m3, $SCOUNT_L
        st32 $m3, $m2, 6
        sync 2
        br $lr
    .worker
    1:  get $m0, $WSR
        and $m0, $m0, 7
        mul $m1, $m0, 1000
        add $m1, $m1, 5000
    2:  brnzdec $m1, 2b
        get $m1, $COUNT_L
        stm32 $m1, $mvertex_base, $m0
        exitz $mzero
    """
    tile = Tile()
    cycles = tile.call(source, "launch", 0x90000)
    *workers, supervisor = np.frombuffer(tile.read(0x90000, 28), np.uint32).tolist()
    assert supervisor == workers[0] + 3 * 6  # past its store and its exit
    assert 0 < cycles - workers[5] < 36


@pytest.mark.parametrize("seed", range(6))
def test_the_supervisor_issues_in_just_the_cycles_that_exits_leave_free(seed):
    source = """
    .supervisor
    launch: setzi $m0, 1f; runall $m0, $m2, 0; .rept 24; setzi $m3, 1; .endr; sync 2; br $lr
    .worker
    1:  get $m0, $WSR; and $m0, $m0, 7; ld32 $m1, $mvertex_base, $m0
    2:  brnzdec $m1, 2b
        exitz $mzero
    """
    tile = Tile(trace=True)
    tile.write(0x90000, np.random.default_rng(seed).choice(np.uint32([0, 0, 1, 2, 5]), 6))
    tile.call(source, "launch", 0x90000)
    launched = next(issued.cycle for issued in tile.trace if issued.text.startswith("runall"))
    exits = [issued.cycle for issued in tile.trace if issued.text.startswith("exitz")]
    free = sorted(cycle + 6 * turns for cycle in exits for turns in range(1, 25))
    assert len(exits) == 6
    issues = [issued.cycle for issued in tile.trace if issued.text.startswith("setzi $m3") and issued.cycle > launched]
    assert issues == free[:24]
