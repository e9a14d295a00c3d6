"""The records of `sim/replay`: what a worker did between two points, in terms of where its numbers were.

A *place* is an address in the tile's memory or, below that, an offset in the host thread's buffer.
"""

from typing import Annotated

from ipuflow.jit import I32, I64, U8, U32, Array, Record, record

MOST_STEPS = 2048  # matrix instructions in one run
MOST_COPIES = 2 * MOST_STEPS + 16  # of words, in each of a run's three logs
MOST_GUARDS = 256
MOST_CODE = 4096  # bytes from a run's lowest instruction to its highest
BLOCK = 32  # bytes that the host moves at once

SLOTS = 1 << 18
MOST_RUNS = SLOTS // 4
ROOM = 1 << 20  # for moves, for guards and for words of code

# The buffer. Its parts are out of step by some cache lines, since a host may confuse addresses that are 4 KiB apart.
_PART = 8 * MOST_STEPS + 13 * 64
ZEROS = 0
REGISTERS = BLOCK  # $a0 to $a7 as the run found them
INPUTS = 2 * BLOCK
PARTIALS = INPUTS + _PART
RESULTS = PARTIALS + _PART
SUMS = RESULTS + _PART  # in FP32, as are the next
WIDE_INPUTS = SUMS + 2 * _PART + _PART // 2 // 64 * 64
BUFFER_BYTES = WIDE_INPUTS + 4 * _PART


@record
class WordCopy(Record):
    source: U32
    target: U32


@record
class StridedCopy(Record):
    """`count` copies of `size` bytes, between places that advance by a step each time."""

    source: U32
    target: U32
    source_step: I32
    target_step: I32
    count: U32
    size: U32


@record
class Guard(Record):
    """A word of memory that the run's integer instructions read, and what it was."""

    address: U32
    word: U32


@record
class IntegerState(Record):
    pc: U32
    repeat_count: U32
    repeat_first: U32
    repeat_end: U32  # 0 if there is no `rpt` to speak of
    m: Annotated[Array[U32], 16]
    counted: Annotated[Array[U32], 16]  # all ones for each of `m` that was read, or that was written


@record
class MatrixRun(Record):
    # It holds for this worker, if these registers, this code and these guards are as they were.
    worker: U32
    before: IntegerState
    code_address: U32
    code_words: U32
    first_code_word: U32
    first_guard: U32
    end_guard: U32

    # If it is not 0, all that the run says is that a run can start after interpreting for so many cycles.
    lead: U32

    cycles: U32
    instruction: U32  # its place in `REPLAYED`
    rounds: U32
    first_inputs: U32  # the places of the first round's inputs, and of the partials that the last takes in
    last_partials: U32
    # Its moves, in three lists. Where a round's inputs or partials do not lie together, the first gathers them.
    first_gather: U32
    first_round: U32  # this only says where the operands of the second and later rounds are
    first_store: U32
    end_store: U32
    after: IntegerState
    a: Annotated[Array[U32], 8]  # the place of what each register holds at the end

    # Guesses, which only save time: the run that was made next, and the move that has most of the rounds.
    next: U32
    most_rounds: U32


@record
class MatrixRuns(Record):
    """One host thread's runs. When any array is full, all are forgotten."""

    slots: Array[U32]  # a hash table of indices in `runs`, in which 0 is none
    runs: Array[MatrixRun]
    run_count: I64
    moves: Array[StridedCopy]
    move_count: I64
    guards: Array[Guard]
    guard_count: I64
    code: Array[U32]
    code_count: I64

    latest: I64  # the run that was last made

    buffer: Array[U8]
    inputs: Array[WordCopy]  # the logs of the run that is being recorded
    partials: Array[WordCopy]
    stores: Array[WordCopy]
    sources: Array[U32]  # of its rounds' inputs, and then of their partials
    replayed: I64  # runs, for tests and benchmarks
