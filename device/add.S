// Addition, and sums that also change precision.

#include "kernel.inc"

// name(out, a, b, units). The output may be either input.
.macro ADD name, instruction
    WORKER_KERNEL \name, 4
    WORKER_NUMBER $m0
    mul $m5, $m5, UNIT_BYTES / 8
    SHARE $m5, $m0, $m1
    brz $m5, 2f
    add $m5, $m5, -1
    shl $m0, $m0, 3
    mov $m1, $m0
    ld64 $a0:1, $m3, $m0, 0
    ld64step $a2:3, $m4, $m0+=, CTXT_WORKERS
    REPEAT $m5, 1f
    { ld64 $a0:1, $m3, $m0, 0 ; \instruction $a4:5, $a0:1, $a2:3 }
    { ld64step $a2:3, $m4, $m0+=, CTXT_WORKERS ; fnop }
    { st64step $a4:5, $m2, $m1+=, CTXT_WORKERS ; fnop }
1:  \instruction $a4:5, $a0:1, $a2:3
    st64 $a4:5, $m2, $m1, 0
2:  exitz $mzero
    END \name
.endm

ADD add_f16, f16v4add
ADD add_f32, f32v2add

#define OUT m2
#define IN m3
#define PART m4
#define STRIPS m5
#define PARTS m6
#define GROUPS m7
#define OUT_AT m8
#define IN_AT m9

// name(out, in, lines, strips, parts): each strip of the input is `parts` runs of `lines` lines, which add up
// to one strip of the output. Sums are FP32 and are rounded once. With one part this is a cast.
// `from` and `to` are the bytes in an element. Workers take groups of four elements in turn.
.macro SUM name, from, to
    WORKER_KERNEL \name, 5
    WORKER_NUMBER $m0
    mul $GROUPS, $PART, LINE_ELEMENTS / 4
    mul $m11, $PART, LINE_ELEMENTS * \to
    mul $PART, $PART, LINE_ELEMENTS * \from / 8
    SHARE $GROUPS, $m0, $m1
    mul $m1, $m0, 4 * \to
    add $OUT, $OUT, $m1
    mul $m1, $m0, 4 * \from
    add $IN, $IN, $m1
    setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT
    uput $FP_CLR, $a0
    bri 5f

1:  zero $OUT_AT
    zero $IN_AT
    mov $m10, $GROUPS
    bri 4f
2:  { add $m0, $IN_AT, $IN ; zero $a4:5 }
    .if \from == 2
        REPEAT $PARTS, 3f
        { ld64step $a4:5, $mzero, $m0+=, $PART ; f16v4acc $a4:5 }
3:      { add $IN_AT, $IN_AT, CTXT_WORKERS * 4 * \from ; f16v4acc $a4:5 }
    .else
        zero $a6:7
        REPEAT $PARTS, 3f
        { ld64 $a6:7, $m0, 1 ; f32v4acc $a4:7 }
        { ld64step $a4:5, $mzero, $m0+=, $PART ; fnop }
3:      { add $IN_AT, $IN_AT, CTXT_WORKERS * 4 * \from ; f32v4acc $a4:7 }
    .endif
    // Reading the sums out shifts zeros in, ready for the next group.
    .if \to == 2
        f16v2gina $a0, $azero, 0
        f16v2gina $a1, $azero, 0
        st64step $a0:1, $OUT, $OUT_AT+=, CTXT_WORKERS
    .else
        f32v2gina $a0:1, $azeros, 0
        { st64step $a0:1, $OUT, $OUT_AT+=, 1 ; f32v2gina $a0:1, $azeros, 0 }
        st64step $a0:1, $OUT, $OUT_AT+=, 2 * CTXT_WORKERS - 1
    .endif
4:  brnzdec $m10, 2b
    add $OUT, $OUT, $m11
    mul $m0, $PART, $PARTS
    shl $m0, $m0, 3
    add $IN, $IN, $m0
5:  brnzdec $STRIPS, 1b
    exitz $mzero
    END \name
.endm

SUM sum_f16_to_f16, 2, 2
SUM sum_f16_to_f32, 2, 4
SUM sum_f32_to_f16, 4, 2
SUM sum_f32_to_f32, 4, 4
