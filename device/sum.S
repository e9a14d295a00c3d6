// Adding up the parts of a product, and rounding it.

#include "kernel.inc"
#include <ipuflow/runtime.h>

#define PART_AT m0
#define OUT m2
#define IN m3
#define LINES m4
#define PARTS m5
#define PART m6
#define OUT_AT m8
#define IN_AT m9
#define GROUPS_LEFT m10

#define GROUP_BYTES 16

// The word of the frame in which the workers note their floating-point flags. The compiler's kernels launch the labels
// name_workers themselves, and take a second look at the sums if it is set.
#define FLAGS_WORD 7

.macro EXIT_NOTING flags
    .if \flags
        uget $a0, $FP_STS
        atom $m0, $a0
        brz $m0, 9f
        and $m0, $m0, \flags
        brz $m0, 9f
        st32 $m0, $mvertex_base, FLAGS_WORD
    .endif
9:  exitz $mzero
.endm

// Store the sums of one group, and go on to the next. Reading them out shifts zeros into the accumulators.
.macro READ_OUT from, to
    .set .Lskip, (CTXT_WORKERS - 1) * .Lout_group / 8
    .if \to == 2
        { add $PART_AT, $IN, $IN_AT ; f16v2gina $a4, $azero, 0 }
        f16v2gina $a5, $azero, 0
        .if \from == 2
            { st64step $a4:5, $OUT, $OUT_AT+=, 1 ; f16v2gina $a4, $azero, 0 }
            f16v2gina $a5, $azero, 0
        .endif
    .else
        { add $PART_AT, $IN, $IN_AT ; f32v2gina $a4:5, $azeros, 0 }
        { st64step $a4:5, $OUT, $OUT_AT+=, 1 ; f32v2gina $a4:5, $azeros, 0 }
    .endif
    { st64step $a4:5, $OUT, $OUT_AT+=, .Lskip + 1 ; zero $a0:1 }
.endm

// A wide load takes a whole group, and needs interleaved memory.
.macro ALL_GROUPS from, to, accumulate, wide
    { bri 4f ; zero $a0:1 }
2:  REPEAT $PARTS, 3f
    .if \wide
        { ld128step $a0:3, $mzero, $PART_AT+=, $PART ; \accumulate $a0:3 }
    .else
        { ld64 $a2:3, $PART_AT, 1 ; \accumulate $a0:3 }
        { ld64step $a0:1, $mzero, $PART_AT+=, $m1 ; fnop }
    .endif
3:  { add $IN_AT, $IN_AT, CTXT_WORKERS * GROUP_BYTES ; \accumulate $a0:3 }
    READ_OUT \from, \to
4:  { brnzdec $GROUPS_LEFT, 2b ; zero $a2:3 }
    EXIT_NOTING .Lflags
.endm

// name(out, in, lines, parts, pitch): the input is `parts` runs of `lines` lines, which start `pitch` lines apart and
// add up to the output. Sums are FP32 and are rounded once. `from` and `to` are the bytes in an element. Workers take
// groups of 16 input bytes in turn.
.macro SUM name, from, to, accumulate, flags
    .set .Lflags, \flags
    .set .Lout_group, GROUP_BYTES * \to / \from
    WORKER_KERNEL \name, 5, \name\()_workers
    WORKER_NUMBER $m0
    mul $GROUPS_LEFT, $LINES, LINE_ELEMENTS * \from / GROUP_BYTES
    mul $PART, $PART, LINE_ELEMENTS * \from / GROUP_BYTES
    SHARE $GROUPS_LEFT, $m0, $m1
    mul $OUT_AT, $m0, .Lout_group
    mul $IN_AT, $m0, GROUP_BYTES
    { add $PART_AT, $IN, $IN_AT ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { setzi $m1, INTERLEAVED_MEMORY ; uput $FP_CLR, $a0 }
    cmpult $m1, $IN, $m1
    brnz $m1, 5f
    ALL_GROUPS \from, \to, \accumulate, 1
5:  shl $m1, $PART, 1
    ALL_GROUPS \from, \to, \accumulate, 0
    END \name
.endm

SUM sum_f16_to_f16, 2, 2, f16v8acc, FLAG_OVERFLOW | FLAG_INVALID
SUM sum_f32_to_f16, 4, 2, f32v4acc, FLAG_OVERFLOW
SUM sum_f32_to_f32, 4, 4, f32v4acc, 0

// round_sums(out, in, lines): from FP32 to FP16. Workers take four elements in turn.
WORKER_KERNEL round_sums, 3, round_sums_workers
    WORKER_NUMBER $m0
    mul $m4, $m4, LINE_ELEMENTS / 4
    SHARE $m4, $m0, $m1
    brz $m4, 2f
    add $m4, $m4, -1
    shl $m1, $m0, 3
    shl $m0, $m0, 4
    ld64step $a0:1, $IN, $m0+=, 1
    ld64step $a2:3, $IN, $m0+=, 2 * CTXT_WORKERS - 1
    REPEAT $m4, 1f
    { ld64step $a0:1, $IN, $m0+=, 1 ; f32v4tof16 $a4:5, $a0:3 }
    { ld64step $a2:3, $IN, $m0+=, 2 * CTXT_WORKERS - 1 ; fnop }
    { st64step $a4:5, $OUT, $m1+=, CTXT_WORKERS ; fnop }
1:  f32v4tof16 $a4:5, $a0:3
    st64 $a4:5, $OUT, $m1, 0
2:  EXIT_NOTING FLAG_OVERFLOW
END round_sums

// scan_sums(sums, -, lines): only raise the flag if any of some FP16 values, in interleaved memory, is a NaN. Their
// total may overflow, which means nothing.
WORKER_KERNEL scan_sums, 3, scan_sums_workers
    WORKER_NUMBER $m0
    { shl $m4, $m4, 1 ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    SHARE $m4, $m0, $m1
    { shl $m0, $m0, 4 ; uput $FP_CLR, $a0 }
    brz $m4, 2f
    ld128step $a0:3, $OUT, $m0+=, CTXT_WORKERS
    add $m4, $m4, -1
    REPEAT $m4, 1f
    { ld128step $a0:3, $OUT, $m0+=, CTXT_WORKERS ; f16v8acc $a0:3 }
1:  f16v8acc $a0:3
    .rept 4
        f16v2gina $a4, $azero, 0
    .endr
2:  EXIT_NOTING FLAG_INVALID
END scan_sums
