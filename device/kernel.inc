// What every kernel shares.
//
// A kernel is a supervisor routine, entered by `call $lr, kernel`. Its arguments are in $m2 to $m9;
// ours take their output first. It may change $m0 to $m9 and any register of the workers.
//
// A tensor lies in lines of 16 elements, and every address that a kernel is given is a multiple of 32, or of 16
// for a tensor of one-byte elements.

#pragma once

#include <arch/gc_tile_defines.h>

#define LINE_ELEMENTS 16
#define UNIT_BYTES 32
#define HALF_UNIT_BYTES 16
#define FRAME_BYTES 32

// Each routine has a section of its own, so that the linker drops those that a tile does not call.
.macro ROUTINE name
    .section .text.\name
    .supervisor
    .align 8
    .globl \name
    .type \name, @function
\name:
.endm

.macro END name
    .size \name, . - \name
.endm

// Put the first `count` arguments on the stack, where the workers find them through their vertex base.
.macro PUSH_ARGUMENTS count
    add $sp, $sp, -FRAME_BYTES
    .set .Lword, 0
    .irp register, $m2, $m3, $m4, $m5, $m6, $m7, $m8, $m9
        .if .Lword < \count
            st32 \register, $sp, .Lword
        .endif
        .set .Lword, .Lword + 1
    .endr
.endm

// Begin a kernel that runs the code which follows once on each worker, with its arguments in $m2 and up.
// `workers` is a global name for that code, if it is to have one.
.macro WORKER_KERNEL name, count, workers
    ROUTINE \name
    setzi $m0, .Lworker\@
    PUSH_ARGUMENTS \count
    runall $m0, $sp, 0
    sync TEXCH_SYNCZONE_LOCAL
    add $sp, $sp, FRAME_BYTES
    br $lr
    .worker
.Lworker\@:
    .ifnb \workers
        .globl \workers
\workers:
    .endif
    LOAD_ARGUMENTS \count
.endm

.macro LOAD_ARGUMENTS count
    .set .Lword, 0
    .irp register, $m2, $m3, $m4, $m5, $m6, $m7, $m8, $m9
        .if .Lword < \count
            ld32 \register, $mvertex_base, .Lword
        .endif
        .set .Lword, .Lword + 1
    .endr
.endm

.macro WORKER_NUMBER register
    get \register, $WSR
    and \register, \register, CSR_W_WSR__CTXTID_M1__MASK
.endm

// Worker w takes items w, w + 6, and so on. Turn a count of up to 196,000 items into this worker's share.
.macro SHARE count, worker, scratch
    sub \count, \count, \worker
    add \count, \count, CTXT_WORKERS - 1
    shr \count, \count, 1
    setzi \scratch, (1 << 17) / 3 + 1
    mul \count, \count, \scratch
    shr \count, \count, 17
.endm

// A rpt of the bundles up to the label `end`. The assembler drops the fnop if that aligns the body.
.allow_optimizations
.macro REPEAT count, end
    { rpt \count, (\end - .Lbody\@) / 8 - 1 ; fnop }
.Lbody\@:
.endm
