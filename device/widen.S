// Widening packed weights to FP16, as an operand of gemm.S.
//
// widen_FORMAT(c, b, groups, columns, lines, B's pitch, C's pitch), where `lines` of C make one group of one column.
//
// A code is put under an exponent at which it counts as 1. Adding a half of $a7 then takes away both that exponent's
// own value and the zero point, exactly. So the only rounding is in the product with the scale, which is in $a6.

#define GROUPS_WORD 2
#define C_PITCH_WORD 6

#include "packed.inc"

#define C_LINE_AT m8
#define C_STEP m9                       // in words, from the end of a line to the next

#define C_LINE (2 * LINE_ELEMENTS)

#define STORE(step) st64step $VALUES, $C_AT, $C_LINE_AT+=, step
#define OFFSET(half) f16v4add $VALUES, $a7:half, $VALUES
#define SCALED f16v4mul $VALUES, $a6:BL, $VALUES

.macro WIDEN_INT4_LINE
    { NEXT_CODES ; fnop }
    { CONSTANT(EXPONENTS) ; and64 $VALUES, $CODES, $OTHER }
    { CONSTANT(HIGH_MASK) ; or64 $VALUES, $VALUES, $OTHER }
    { nop ; OFFSET(BL) }
    { nop ; SCALED }
    { STORE(1) ; roll8r $a2, $a0, $a0 }
    { nop ; roll8r $a3, $a1, $a1 }
    { CONSTANT(EXPONENTS) ; and64 $VALUES, $VALUES, $OTHER }
    { CONSTANT(LOW_MASK) ; or64 $VALUES, $VALUES, $OTHER }
    { CONSTANT(HIGH_MASK) ; and64 $CODES, $CODES, $OTHER }
    { nop ; OFFSET(BL) }
    { nop ; SCALED }
    { STORE(1) ; f8v4tof16 $VALUES, $a0 }
    { nop ; OFFSET(BU) }
    { nop ; SCALED }
    { STORE(1) ; f8v4tof16 $VALUES, $a1 }
    { nop ; OFFSET(BU) }
    { nop ; SCALED }
    { STORE($C_STEP) ; fnop }
.endm

// Four codes of a byte each. The first bundle `stores` the four before them, and the last `loads` the next word.
.macro WIDEN_BYTES codes, stores, loads
    .if .Lformat == INT8
        PERHAPS_STORING \stores, shuf8x8lo $a2, \codes, $a4
        { nop ; shuf8x8hi $a3, \codes, $a4 }
        { nop ; OFFSET(BL) }
    .else
        PERHAPS_STORING \stores, f8v4tof16 $VALUES, \codes
    .endif
    .if \loads
        { NEXT_CODES ; SCALED }
    .else
        { nop ; SCALED }
    .endif
.endm

.macro PERHAPS_STORING stores, partner:vararg
    .if \stores
        { STORE(1) ; \partner }
    .else
        { nop ; \partner }
    .endif
.endm

.macro WIDEN_BYTES_LINE
    { NEXT_CODES ; fnop }
    WIDEN_BYTES $a0, 0, 0
    WIDEN_BYTES $a1, 1, 1
    WIDEN_BYTES $a0, 1, 0
    WIDEN_BYTES $a1, 1, 0
    { STORE($C_STEP) ; fnop }
.endm

.macro WIDEN name
    START \name
    .if .Lformat == INT4
        SET_PAIR EXPONENTS, 0x54005400, $m2         // 64, under which bits 4 to 7 count from 1
        .set .Lconstant, HIGH_MASK
        .set .Loffsets, 0xd400                      // -64 for the high codes, and 0 for the low
        .set .Lmiddle_offsets, 0xc800d480           // 8 less
    .else
        SET_PAIR EXPONENTS, 0x64646464, $m2         // the high byte of 1,024
        .set .Lconstant, EXPONENTS
        .set .Loffsets, 0xe400                      // -1,024
        .set .Lmiddle_offsets, 0xe480               // 128 less
    .endif
    RUN_WORKERS .Lcolumns\@
    RETURN
    .worker
.Lcolumns\@:
    .if .Lformat == INT4
        FIRST_COLUMN 10, 1
    .else
        FIRST_COLUMN 0, 2
    .endif
    { shl $GROUP_STEP, $GROUP_STEP, 1 ; setzi $a7, .Lmiddle_offsets & 0xfffff }
    { mul $m8, $m8, C_LINE ; or $a7, $a7, .Lmiddle_offsets & 0xfff00000 }
    add $C_AT, $C_AT, $m8
    ld32 $C_STEP, $mvertex_base, C_PITCH_WORD
    shr $C_STEP, $C_STEP, 3
    add $C_STEP, $C_STEP, 1 - C_LINE / 8
    CONSTANT(.Lconstant)
    .align 8
1:  { mov $C_LINE_AT, $mzero ; fnop }
2:  .if .Lheader_lines == 2
        { ZERO_POINT($a6) ; setzi $a7, .Loffsets }
        { ldb16 $a6, $GROUP_AT, $SCALE_OFFSET, 0 ; f16v2sub $a7, $a7, $a6 }
    .else
        { ldb16 $a6, $GROUP_AT, $SCALE_OFFSET, 0 ; fnop }
    .endif
    { mov $CODES_AT, $FIRST_CODES ; fnop }
    { rpt $COUNT, (4f - 3f) / 8 - 1 ; fnop }
3:  .if .Lformat == INT4
        WIDEN_INT4_LINE
    .else
        WIDEN_BYTES_LINE
    .endif
4:  add $GROUP_AT, $GROUP_AT, $GROUP_STEP
    brnzdec $GROUPS_LEFT, 2b

    ld32 $GROUP_AT, $mvertex_base, B_WORD
    ld32 $GROUPS_LEFT, $mvertex_base, GROUPS_WORD
    add $FIRST_CODES, $FIRST_CODES, $COLUMN_STEP
    sub $COLUMN_STEP, -24, $COLUMN_STEP
    add $C_AT, $C_AT, -CTXT_WORKERS * C_LINE
    add $SCALE_OFFSET, $SCALE_OFFSET, -2 * CTXT_WORKERS
    brpos $SCALE_OFFSET, 1b
    exitz $mzero
    END \name
.endm

FOR_EACH_FORMAT WIDEN, widen
