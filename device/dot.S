// The product of one row with packed weights, which are widened in registers and never stored.
//
// dot_FORMAT(c, b, a, sums, groups, columns, words, B's pitch) sets the FP32 row C to A B. `words` of codes make one
// group of one column, and `sums` is room for 8 bytes for each group, and for 4 more groups.
//
// What a zero point takes from a group's sum is the same in every column, but for a factor: the sum of the group's values
// of A. So a first launch works those out. With the middle code as every zero point, a group's accumulators simply
// start from that. They take their first values through a chain, four groups ahead.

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
// 2 ** -24. After a group's `last` word, $a4 has its scale, and $CODES an entry of the sums.
.macro DOT_WORD last
    .if .Lformat == INT4
        { NEXT_A ; and64 $VALUES, $CODES, $OTHER }
        { CONSTANT(HIGH_MASK) ; f16v4cmac $VALUES, $OTHER }
        REWINDING \last, roll8r $a2, $a0, $a0
        { nop ; roll8r $a3, $a1, $a1 }
        { NEXT_A ; and64 $VALUES, $VALUES, $OTHER }
        { CONSTANT(LOW_MASK) ; f16v4cmac $VALUES, $OTHER }
        { NEXT_A ; and64 $CODES, $CODES, $OTHER }
        { nop ; f8v4tof16 $VALUES, $a0 }
        { NEXT_A ; f16v4cmac $VALUES, $OTHER }
        END_OF_WORD \last, f8v4tof16 $VALUES, $a1
    .elseif .Lformat == INT8
        { NEXT_A ; shuf8x8lo $a2, $a0, $azero }
        REWINDING \last, shuf8x8hi $a3, $a0, $azero
        { NEXT_A ; f16v4cmac $VALUES, $OTHER }
        { nop ; shuf8x8lo $a2, $a1, $azero }
        END_OF_WORD \last, shuf8x8hi $a3, $a1, $azero
    .else
        { NEXT_A ; f8v4tof16 $VALUES, $a0 }
        { NEXT_A ; f16v4cmac $VALUES, $OTHER }
        END_OF_WORD \last, f8v4tof16 $VALUES, $a1
    .endif
.endm

.macro REWINDING last, partner:vararg
    .if \last
        { mov $CODES_AT, $FIRST_CODES ; \partner }
    .else
        { nop ; \partner }
    .endif
.endm

.macro END_OF_WORD last, widen:vararg
    .if !\last
        { NEXT_CODES ; \widen }
        { CONSTANT(HIGH_MASK) ; f16v4cmac $VALUES, $OTHER }
    .elseif .Lformat == FLOAT8
        REWINDING 1, \widen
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

// Each entry is two halves of a group's sum of A, times minus the middle code, or times -1 if the zero points vary.
// The entries lie last first, and after the last group come the first `.Lahead` again.
.macro SUM_GROUPS
    .set .Lfactor, 0x8080
    .if .Lheader_lines == 2 && .Lformat == INT4
        .set .Lfactor, 0x8010
    .elseif .Lheader_lines == 2
        .set .Lfactor, 0x8001
    .endif
    { ld32 $COUNT, $mvertex_base, COUNT_WORD ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { ld32 $GROUPS_LEFT, $mvertex_base, GROUPS_WORD ; uput $FP_CLR, $a0 }
    { ld32 $A_AT, $mvertex_base, A_WORD ; setzi $a2, .Lfactor }
    { ld32 $SUMS, $mvertex_base, SUMS_WORD ; sort4x16lo $a2, $a2, $a2 }
    WORKER_NUMBER $m0
    { mul $COUNT, $COUNT, 4 - 2 * .Lformat ; mov $a3, $a2 }         // now in words of A
    add $m3, $GROUPS_LEFT, 1
    sub $GROUPS_LEFT, $GROUPS_LEFT, $m0
    add $GROUPS_LEFT, $GROUPS_LEFT, .Lahead
    brneg $GROUPS_LEFT, 3f
1:  sub $m0, $m0, $m3                                               // the group's number, modulo their count
    brpos $m0, 1b
    add $m0, $m0, $m3
    mul $m1, $m0, $COUNT
    { shl $m1, $m1, 3 ; zero $OTHER }
    .align 8
    { rpt $COUNT, 0 ; fnop }
    { ld64step $OTHER, $A_AT, $m1+=, 1 ; f16v4cmac $VALUES, $OTHER }
    { add $m0, $m0, CTXT_WORKERS ; f16v4cmac $VALUES, $OTHER }
    f32v2gina $CODES, $azeros, 0
    st64 $CODES, $SUMS, $GROUPS_LEFT
    add $GROUPS_LEFT, $GROUPS_LEFT, -CTXT_WORKERS
    brpos $GROUPS_LEFT, 1b
3:  exitz $mzero
.endm

// Start the accumulators' chain with the first groups' entries.
.macro FILL_CHAIN
    add $m8, $GROUPS_LEFT, .Lahead
    shl $m8, $m8, 3
    ld64step $CODES, $SUMS, $m8+=, -1
    .rept .Lahead - 1
        { ld64step $CODES, $SUMS, $m8+=, -1 ; f32v2gina $azeros, $CODES, 0 }
    .endr
    f32v2gina $azeros, $CODES, 0
.endm

.macro DOT name
    .set .Lahead, 0
    .if .Lformat != FLOAT8 && .Lheader_lines == 1
        .set .Lahead, 4
    .endif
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
    { ld32 $SUMS, $mvertex_base, SUMS_WORD ; zero $VALUES }
    .if .Lahead
        FILL_CHAIN
    .endif
    ld32 $A_AT, $mvertex_base, A_WORD
    { add $COUNT, $COUNT, -1 ; zero $OTHER }
    { mov $CODES_AT, $FIRST_CODES ; zero $TOTAL }

    // A group begins by scaling the sums of the one before. A column begins with a scale of 0.
    .align 8
1:  { NEXT_CODES ; f16tof32 $a4, $a4 }
    { CONSTANT(HIGH_MASK) ; f32v2mul $VALUES, $a4:B, $VALUES }
    { rpt $COUNT, (3f - 2f) / 8 - 1 ; f32v2add $TOTAL, $TOTAL, $VALUES }
2:  DOT_WORD 0
3:  DOT_WORD 1
    .if .Lahead
        { brnzdec $GROUPS_LEFT, 1b ; f32v2gina $VALUES, $CODES, 0 }
    .elseif .Lformat == FLOAT8
        { brnzdec $GROUPS_LEFT, 1b ; f32v2gina $VALUES, $azeros, 0 }
    .else
        f32v2gina $VALUES, $azeros, 0
        { brnzdec $GROUPS_LEFT, 1b ; f32v2add $VALUES, $VALUES, $CODES }
    .endif

    { ld32 $GROUP_AT, $mvertex_base, B_WORD ; f16tof32 $a4, $a4 }
    { ld32 $GROUPS_LEFT, $mvertex_base, GROUPS_WORD ; f32v2mul $VALUES, $a4:B, $VALUES }
    { ld32 $A_AT, $mvertex_base, A_WORD ; f32v2add $TOTAL, $TOTAL, $VALUES }
    { add $FIRST_CODES, $FIRST_CODES, $COLUMN_STEP ; f32add $a6, $a6, $a7 }
    { sub $COLUMN_STEP, -24, $COLUMN_STEP ; or $a4, $azero, .Lunit }
    { add $SCALE_OFFSET, $SCALE_OFFSET, -2 * CTXT_WORKERS ; f32mul $a6, $a6, $a4 }
    mov $CODES_AT, $FIRST_CODES
    { st32step $a6, $mzero, $C_AT+=, -CTXT_WORKERS ; zero $OTHER }
    { brpos $SCALE_OFFSET, 1b ; zero $TOTAL }
    exitz $mzero
    END \name
.endm

FOR_EACH_FORMAT DOT, dot
