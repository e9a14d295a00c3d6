"""Faults, and the cycle model."""

import pytest

from ipuflow.faults import ChipError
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


def test_the_supervisor_cannot_issue_while_all_six_workers_run():
    launch = "setzi $m0, work; runall $m0, $m2, 0"
    alone, crowded = (supervisor_cycles(f"{launch}; {code}; sync 2") for code in ("", ".rept 40; nop; .endr"))
    assert crowded - alone >= 30
    beside_one = supervisor_cycles("setzi $m0, work; run $m0, $mzero, 0; .rept 40; nop; .endr; sync 2")
    assert beside_one <= alone
