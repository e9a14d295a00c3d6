// What a tile's program needs besides its kernels: start-up, barriers, cycle stamps and transfers to and from the host.
// Between calls $sp is RUNTIME_STATE, so the program reaches those words through it.

#include "kernel.inc"
#include <ipuflow/runtime.h>

// Run the worker code at `label` on all six workers, with `vertex` as their vertex base.
.macro ON_WORKERS label, vertex
    setzi $m0, \label
    runall $m0, \vertex, 0
    sync ZONE_WORKERS
.endm

// A supervisor that waits at a barrier cannot be asked where it is, so it leaves a note first.
.macro NOTE_WAIT
    st32 $lr, $sp, STATE_WAITING_AT
.endm

// The first draws after seeding are poor.
.macro DISCARD_DRAWS
    setzi $m0, 14
9:  urand64 $a0:1
    brnzdec $m0, 9b
.endm

.macro SEED_WITH_STREAM
    WORKER_NUMBER $m0
    add $m0, $m0, $mvertex_base
    st32 $m0, $mworker_base, 0
    ld32 $a0, $mworker_base, 0
    uput $PRNG_SEED, $a0
    DISCARD_DRAWS
    exitz $mzero
.endm

// start_up(stream): worker w seeds its generator with stream + w.
ROUTINE start_up
    sync ZONE_CHIP
    sync ZONE_WORKERS                   // one of the bootloader's workers may still be running
    setzi $m0, MUX_NEUTRAL
    put $INCOMING_MUX, $m0
    put $INCOMING_BASE, $mzero          // rows use absolute addresses
    put $OUTGOING_BASE, $mzero
    put $FP_ICTL, $mzero                // no traps; FP16 overflow saturates
    .set .Lworker, 0
    .rept CTXT_WORKERS
        setzi $m0, WORKER_SCRATCH + WORKER_SCRATCH_BYTES * .Lworker
        put $WORKER0_BASE + .Lworker, $m0
        .set .Lworker, .Lworker + 1
    .endr
    setzi $sp, RUNTIME_STATE
    ON_WORKERS 1f, $m2

    mov $m9, $lr
    mov $m2, $sp
    setzi $m3, STATE_BYTES
    call $lr, clear_words
    setzi $m2, HOST_LANDING             // a batch's unused end is sent too
    setzi $m3, HOST_LANDING_BYTES
    call $lr, clear_words

    setzi $m0, MUX_HOST
    put $INCOMING_MUX, $m0
    sync ZONE_HOST                      // the host attaches its pages while the chip is held here
    setzi $m0, MUX_NEUTRAL
    put $INCOMING_MUX, $m0
    br $m9
    .worker
1:  SEED_WITH_STREAM
END start_up

// rewind_generators(stream): put each worker's generator back to where start_up left it.
ROUTINE rewind_generators
    ON_WORKERS 1f, $m2
    br $lr
    .worker
1:  SEED_WITH_STREAM
END rewind_generators

// Set a word of the generator's state from a drawn word and a word of the host's seed. The generator is linear, so
// without the multiplication two seeds would give related numbers.
.macro MIX_INTO register, drawn, word
    atom $m0, \drawn
    ld32 $m1, $mvertex_base, STATE_SEED + \word
    xor $m0, $m0, $m1
    ldconst $m2, 0x9e3779b1
    .rept 2
        mul $m0, $m0, $m2
        shr $m1, $m0, 15
        xor $m0, $m0, $m1
    .endr
    st32 $m0, $mworker_base, 0
    ld32 \drawn, $mworker_base, 0
    uput \register, \drawn
.endm

// mix_in_seed(): restart each worker's generator from its own stream and the 64 bits that the host has sent.
ROUTINE mix_in_seed
    ON_WORKERS 1f, $sp
    br $lr
    .worker
1:  urand64 $a0:1
    MIX_INTO $PRNG_SEED, $a0, 0
    MIX_INTO $PRNG_1_0, $a1, 1
    DISCARD_DRAWS
    exitz $mzero
END mix_in_seed

// A worker jumps here when an operation has no right result, with the facts in $m0 to $m3. The tile then reaches no
// further barrier, so no result leaves the chip. The host reads the registers through the debug interface.
ROUTINE raise_error
    .worker
    trap 0
    bri raise_error
END raise_error

// clear_words(address, bytes)
WORKER_KERNEL clear_words, 2
    WORKER_NUMBER $m0
    shr $m3, $m3, 2
    SHARE $m3, $m0, $m1
    shl $m0, $m0, 2
    REPEAT $m3, 1f
    { st32step $azero, $m2, $m0+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END clear_words

// store_word(address, value)
ROUTINE store_word
    st32 $m3, $m2, 0
    br $lr
END store_word

// exchange(row), and exchange_counting(row, down-count). The row returns to the caller. Every tile runs the same
// instruction between the barrier and its row, so that their clocks agree. The workers are idle, since every kernel
// waits for them.
ROUTINE exchange
    setzi $m3, 1
    .globl exchange_counting
exchange_counting:
    NOTE_WAIT
    put $INCOMING_DCOUNT, $m3
    sync ZONE_CHIP
    br $m2
END exchange

// sit_out(): let one barrier pass, of whichever zone.
ROUTINE sit_out
    sans 0
    NOTE_WAIT
    sync ZONE_CREDIT
    br $lr
END sit_out

// sit_out_host(batches)
ROUTINE sit_out_host
    NOTE_WAIT
    add $m2, $m2, -1
1:  sans 1
    sync ZONE_CREDIT
    brnzdec $m2, 1b
    br $lr
END sit_out_host

// name(address): have the workers store a time there, for only they are known to be able to read the counter.
// name_once(address) does so only if the word there is still 0.
.macro STAMP name
    ROUTINE \name\()_once
    ld32 $m0, $m2, 0
    brz $m0, \name                      // a branch is quicker when it is not taken, as in most passes
    br $lr
    .globl \name
\name:
    ON_WORKERS 2f, $m2
    br $lr
    .worker
2:
.endm

// The low word of the cycle counter.
STAMP stamp
    get $m0, $COUNT_L
    st32 $m0, $mvertex_base, 0
    exitz $mzero
END stamp_once

// The low word in $m0, and in $m1 bits 47 to 16, which tell how often the low word has wrapped.
.macro READ_COUNTER
9:  get $m1, $COUNT_U
    get $m0, $COUNT_L
    get $m2, $COUNT_U
    cmpne $m2, $m1, $m2
    brnz $m2, 9b
    roll16 $m1, $m0, $m1
    or $m1, $m1, 1                      // so that it is never 0
.endm

STAMP coarse_stamp
    READ_COUNTER
    st32 $m1, $mvertex_base, 0
    exitz $mzero
END coarse_stamp_once

// count_pass(address): add 1 to a word. The first time, store a stamp and a coarse stamp after it.
ROUTINE count_pass
    ld32 $m0, $m2, 0
    add $m1, $m0, 1
    st32 $m1, $m2, 0
    brz $m0, 1f
    br $lr
1:  ON_WORKERS 2f, $m2
    br $lr
    .worker
2:  READ_COUNTER
    st32 $m0, $mvertex_base, 1
    st32 $m1, $mvertex_base, 2
    exitz $mzero
END count_pass

// set_request(number, counted, word): what this tile will ask of the host.
ROUTINE set_request
    st32 $m2, $sp, STATE_REQUEST
    st32 $m3, $sp, STATE_REQUEST + 1
    st32 $m4, $sp, STATE_REQUEST + 2
    br $lr
END set_request

// The frame of a host transfer. The workers read its first three words.
#define TO 0
#define FROM 1
#define BYTES 2
#define ROW 3
#define BATCHES 4
#define BATCH_BYTES 5
#define SHIFT 6
#define RETURN 7
#define NEXT_PIECE 8
#define PIECES 9
#define HOST_FRAME_BYTES 48

// Registers that last through a host transfer. A row changes only $m8.
#define RUN m3
#define CURSOR m4
#define LEFT m5

// name(row, runs, batches, bytes, shift): run a host row once for each batch, with `bytes` passing through the landing
// area each time. The row is preceded by its table of packet headers, and that by the table's length in words.
//
// The bytes of all the batches are pieces of memory, end to end. A run is four words: the first piece's address, less
// `shift`; the bytes in a piece; the number of pieces; and their stride. A run of no pieces ends the list.
.macro HOST_TRANSFER name, reading
    ROUTINE \name
    NOTE_WAIT
    add $sp, $sp, -HOST_FRAME_BYTES
    ld32step $m0, $mzero, $m2+=, 1
    setzi $m1, HOST_TABLE
    bri 2f
1:  ld32step $m7, $mzero, $m2+=, 1
    st32step $m7, $mzero, $m1+=, 1
2:  brnzdec $m0, 1b
    st32 $m2, $sp, ROW
    st32 $m4, $sp, BATCHES
    st32 $m5, $sp, BATCH_BYTES
    st32 $m6, $sp, SHIFT
    st32 $lr, $sp, RETURN
    st32 $mzero, $sp, PIECES
    st32 $mzero, $sp, NEXT_PIECE
    zero $LEFT
    add $RUN, $RUN, -16
3:
    .if \reading == 0
        setzi $m9, FROM * 4
        call $lr, host_copy
    .endif
    ld32 $m0, $sp, ROW
    setzi $lr, 4f
    br $m0
4:
    .if \reading
        setzi $m9, TO * 4
        call $lr, host_copy
    .endif
    ld32 $m0, $sp, BATCHES
    add $m0, $m0, -1
    st32 $m0, $sp, BATCHES
    brnz $m0, 3b
    ld32 $lr, $sp, RETURN
    add $sp, $sp, HOST_FRAME_BYTES
    br $lr
    END \name
.endm

HOST_TRANSFER host_read, 1
HOST_TRANSFER host_write, 0

// Copy one batch between the pieces and the landing area. $m9 is the frame's offset of the pieces' side of a copy.
ROUTINE host_copy
    ld32 $m6, $sp, BATCH_BYTES
    setzi $m7, HOST_LANDING
1:  brz $m6, 4f
    brnz $LEFT, 3f
    ld32 $m1, $sp, PIECES
    ld32 $CURSOR, $sp, NEXT_PIECE
    brnz $m1, 2f
    ld32 $m1, $RUN, 4 + 2
    brz $m1, 4f
    add $RUN, $RUN, 16
    ld32 $CURSOR, $RUN, 0
    ld32 $m0, $sp, SHIFT
    add $CURSOR, $CURSOR, $m0
2:  ld32 $LEFT, $RUN, 1
    ld32 $m0, $RUN, 3
    add $m1, $m1, -1
    add $m0, $m0, $CURSOR
    st32 $m1, $sp, PIECES
    st32 $m0, $sp, NEXT_PIECE
3:  min $m1, $LEFT, $m6
    st32 $m7, $sp, TO
    st32 $m7, $sp, FROM
    st32 $CURSOR, $sp, $m9, 0
    st32 $m1, $sp, BYTES
    add $CURSOR, $CURSOR, $m1
    add $m7, $m7, $m1
    sub $LEFT, $LEFT, $m1
    sub $m6, $m6, $m1
    ON_WORKERS 5f, $sp
    bri 1b
4:  br $lr
    .worker
5:  LOAD_ARGUMENTS 3
    WORKER_NUMBER $m0
    or $m5, $m2, $m3
    or $m5, $m5, $m4
    and $m5, $m5, 4
    brnz $m5, 7f
    shr $m4, $m4, 3
    SHARE $m4, $m0, $m1
    shl $m0, $m0, 3
    REPEAT $m4, 6f
    { ld64 $a0:1, $m3, $m0, 0 ; fnop }
    { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
6:  exitz $mzero
7:  shr $m4, $m4, 2
    SHARE $m4, $m0, $m1
    shl $m0, $m0, 2
    REPEAT $m4, 8f
    { ld32 $a0, $m3, $m0, 0 ; fnop }
    { st32step $a0, $m2, $m0+=, CTXT_WORKERS ; fnop }
8:  exitz $mzero
END host_copy
