// Adding up the parts of a product, and rounding it.

#include "kernel.inc"
#include <ipuflow/runtime.h>

#define PART_AT m0
#define OUT m2
#define IN m3
#define PART m4
#define STRIPS m5
#define PARTS m6
#define GROUPS m7
#define OUT_AT m8
#define IN_AT m9
#define GROUPS_LEFT m10
#define OUT_STRIP m11

#define GROUP_BYTES 16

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
        .rept .Lout_group / 8 - 1
            { st64step $a4:5, $OUT, $OUT_AT+=, 1 ; f32v2gina $a4:5, $azeros, 0 }
        .endr
    .endif
    { st64step $a4:5, $OUT, $OUT_AT+=, .Lskip + 1 ; zero $a0:1 }
.endm

// The loops over strips and groups. A wide load takes a whole group, and needs interleaved memory.
.macro ALL_STRIPS from, to, accumulate, wide
1:  zero $OUT_AT
    zero $IN_AT
    mov $PART_AT, $IN
    { mov $GROUPS_LEFT, $GROUPS ; zero $a0:1 }
    bri 4f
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
    add $OUT, $OUT, $OUT_STRIP
    mul $m0, $PART, $PARTS
    mul $m0, $m0, GROUP_BYTES
    add $IN, $IN, $m0
    brnzdec $STRIPS, 1b
    exitz $mzero
.endm

// name(out, in, lines, strips, parts): each strip of the input is `parts` runs of `lines` lines, which add up
// to one strip of the output. Sums are FP32 and are rounded once. `from` and `to` are the bytes in an element.
// Workers take groups of 16 bytes of the input in turn.
.macro SUM name, from, to, accumulate
    .set .Lout_group, GROUP_BYTES * \to / \from
    WORKER_KERNEL \name, 5
    WORKER_NUMBER $m0
    mul $OUT_STRIP, $PART, LINE_ELEMENTS * \to
    mul $PART, $PART, LINE_ELEMENTS * \from / GROUP_BYTES
    mov $GROUPS, $PART
    SHARE $GROUPS, $m0, $m1
    mul $m1, $m0, .Lout_group
    add $OUT, $OUT, $m1
    mul $m1, $m0, GROUP_BYTES
    add $IN, $IN, $m1
    { add $STRIPS, $STRIPS, -1 ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { setzi $m0, INTERLEAVED_MEMORY ; uput $FP_CLR, $a0 }
    cmpult $m0, $IN, $m0
    brnz $m0, 5f
    ALL_STRIPS \from, \to, \accumulate, 1
5:  shl $m1, $PART, 1
    ALL_STRIPS \from, \to, \accumulate, 0
    END \name
.endm

SUM sum_f16_to_f16, 2, 2, f16v8acc
SUM sum_f16_to_f32, 2, 4, f16v8acc
SUM sum_f32_to_f16, 4, 2, f32v4acc
SUM sum_f32_to_f32, 4, 4, f32v4acc

// round_sums(out, in, lines): from FP32 to FP16. Workers take four elements in turn.
WORKER_KERNEL round_sums, 3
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
2:  exitz $mzero
END round_sums
