// The product of one row with packed weights, which are widened in registers and never stored.
//
// dot_FORMAT(c, b, a, sums, groups, columns, words, B's pitch) sets the FP32 row C to A B. `words` of codes make one
// group of one column, and `sums` is room for 8 bytes for each group.

#define A_WORD 2
#define SUMS_WORD 3
#define GROUPS_WORD 4

#include "packed.inc"

#define A_AT m8
#define SUMS m9
#define TOTAL a6:7

#define NEXT_A ld64step $OTHER, $mzero, $A_AT+=, 1
#define SCALE(register) ldb16step register, $SCALE_OFFSET, $GROUP_AT+=, $GROUP_STEP

// Add a word's codes times their values of A to the accumulators. An int4 code counts as 2 ** -20, and an int8 code as
// 2 ** -24. After a group's `last` word, $a4 has its scale, and $CODES what its zero point adds.
.macro DOT_WORD last
    .if .Lformat == INT4
        { NEXT_A ; and64 $VALUES, $CODES, $OTHER }
        { CONSTANT(HIGH_MASK) ; f16v4cmac $VALUES, $OTHER }
        { nop ; roll8r $a2, $a0, $a0 }
        { nop ; roll8r $a3, $a1, $a1 }
        { NEXT_A ; and64 $VALUES, $VALUES, $OTHER }
        { CONSTANT(LOW_MASK) ; f16v4cmac $VALUES, $OTHER }
        { NEXT_A ; and64 $CODES, $CODES, $OTHER }
        { nop ; f8v4tof16 $VALUES, $a0 }
        { NEXT_A ; f16v4cmac $VALUES, $OTHER }
        END_OF_WORD \last, f8v4tof16 $VALUES, $a1
    .elseif .Lformat == INT8
        { NEXT_A ; shuf8x8lo $a2, $a0, $azero }
        { nop ; shuf8x8hi $a3, $a0, $azero }
        { NEXT_A ; f16v4cmac $VALUES, $OTHER }
        { nop ; shuf8x8lo $a2, $a1, $azero }
        END_OF_WORD \last, shuf8x8hi $a3, $a1, $azero
    .else
        { NEXT_A ; f8v4tof16 $VALUES, $a0 }
        { NEXT_A ; f16v4cmac $VALUES, $OTHER }
        END_OF_WORD \last, f8v4tof16 $VALUES, $a1
    .endif
.endm

.macro END_OF_WORD last, widen:vararg
    .if !\last
        { NEXT_CODES ; \widen }
        { CONSTANT(HIGH_MASK) ; f16v4cmac $VALUES, $OTHER }
    .elseif .Lformat == FLOAT8
        { nop ; \widen }
        { SCALE($a4) ; f16v4cmac $VALUES, $OTHER }
    .elseif .Lheader_lines == 1
        { ld64 $CODES, $SUMS, $GROUPS_LEFT ; \widen }
        { SCALE($a4) ; f16v4cmac $VALUES, $OTHER }
    .else
        { ld64 $CODES, $SUMS, $GROUPS_LEFT ; \widen }
        { ZERO_POINT($a4) ; f16v4cmac $VALUES, $OTHER }
        { SCALE($a4) ; f16v2tof32 $VALUES, $a4 }
        f32v2mul $CODES, $CODES, $VALUES
    .endif
.endm

// What the zero point takes from each group's dot product is the same in every column: the sum of the group's values
// of A, times the zero point. Each group gets two halves of that, or of the sum alone if the zero points vary.
.macro SUM_GROUPS
    .set .Lcode_one, 1
    .if .Lformat == INT4
        .set .Lcode_one, 16
    .endif
    .set .Lfactor, 0x8080                           // the middle code, negated
    .if .Lheader_lines == 2
        .set .Lfactor, 0x8000 | .Lcode_one
    .endif
    { ld32 $COUNT, $mvertex_base, COUNT_WORD ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { ld32 $GROUPS_LEFT, $mvertex_base, GROUPS_WORD ; uput $FP_CLR, $a0 }
    { ld32 $A_AT, $mvertex_base, A_WORD ; setzi $a2, .Lfactor }
    { ld32 $SUMS, $mvertex_base, SUMS_WORD ; sort4x16lo $a2, $a2, $a2 }
    WORKER_NUMBER $m0
    { mul $COUNT, $COUNT, 4 - 2 * .Lformat ; mov $a3, $a2 }         // now in words of A
    sub $GROUPS_LEFT, $GROUPS_LEFT, $m0
    brneg $GROUPS_LEFT, 2f
    mul $m0, $m0, $COUNT
1:  { shl $m1, $m0, 3 ; zero $OTHER }
    .align 8
    { rpt $COUNT, 0 ; fnop }
    { ld64step $OTHER, $A_AT, $m1+=, 1 ; f16v4cmac $VALUES, $OTHER }
    { mul $m1, $COUNT, CTXT_WORKERS ; f16v4cmac $VALUES, $OTHER }
    { add $m0, $m0, $m1 ; f32v2gina $CODES, $azeros, 0 }
    st64 $CODES, $SUMS, $GROUPS_LEFT
    add $GROUPS_LEFT, $GROUPS_LEFT, -CTXT_WORKERS
    brpos $GROUPS_LEFT, 1b
2:  exitz $mzero
.endm

.macro TAKE_OFF_ZERO_POINT partner:vararg
    .if .Lformat == FLOAT8
        { \partner ; fnop }
    .else
        { \partner ; f32v2add $VALUES, $VALUES, $CODES }
    .endif
.endm

.macro DOT name
    START \name
    .if .Lformat != FLOAT8
        RUN_WORKERS .Lsums\@
    .endif
    RUN_WORKERS .Lcolumns\@
    RETURN
    .worker
.Lsums\@:
    .if .Lformat != FLOAT8
        SUM_GROUPS
    .endif
.Lcolumns\@:
    .if .Lformat == INT4
        FIRST_COLUMN -10, 1
        .set .Lunit, (127 + 20) << 23
    .elseif .Lformat == INT8
        FIRST_COLUMN 0, 1
        .set .Lunit, (127 + 24) << 23
    .else
        FIRST_COLUMN 0, 1
        .set .Lunit, 127 << 23
    .endif
    { shl $m8, $m8, 2 ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { add $C_AT, $C_AT, $m8 ; uput $FP_CLR, $a0 }
    { ld32 $A_AT, $mvertex_base, A_WORD ; zero $CODES }
    { ld32 $SUMS, $mvertex_base, SUMS_WORD ; zero $VALUES }
    { add $COUNT, $COUNT, -1 ; zero $OTHER }
    { bri 1f ; zero $TOTAL }

    // A group begins by scaling the sums of the one before. A column begins with a scale of 0.
    .align 8
1:  TAKE_OFF_ZERO_POINT mov $CODES_AT, $FIRST_CODES
    { NEXT_CODES ; f16tof32 $a4, $a4 }
    { CONSTANT(HIGH_MASK) ; f32v2mul $VALUES, $a4:B, $VALUES }
    { rpt $COUNT, (3f - 2f) / 8 - 1 ; f32v2add $TOTAL, $TOTAL, $VALUES }
2:  DOT_WORD 0
3:  DOT_WORD 1
    { brnzdec $GROUPS_LEFT, 1b ; f32v2gina $VALUES, $azeros, 0 }

    TAKE_OFF_ZERO_POINT ld32 $GROUP_AT, $mvertex_base, B_WORD
    { ld32 $GROUPS_LEFT, $mvertex_base, GROUPS_WORD ; f16tof32 $a4, $a4 }
    { ld32 $A_AT, $mvertex_base, A_WORD ; f32v2mul $VALUES, $a4:B, $VALUES }
    { add $FIRST_CODES, $FIRST_CODES, $COLUMN_STEP ; f32v2add $TOTAL, $TOTAL, $VALUES }
    { sub $COLUMN_STEP, -24, $COLUMN_STEP ; f32add $a6, $a6, $a7 }
    { add $SCALE_OFFSET, $SCALE_OFFSET, -2 * CTXT_WORKERS ; or $a4, $azero, .Lunit }
    f32mul $a6, $a6, $a4
    { st32step $a6, $mzero, $C_AT+=, -CTXT_WORKERS ; zero $OTHER }
    { brpos $SCALE_OFFSET, 1b ; zero $TOTAL }
    exitz $mzero
    END \name
.endm

FOR_EACH_FORMAT DOT, dot
