// What the kernels that read packed weights share. ipuflow/target/packing.py describes the format.
//
// Their arguments begin with c and b, and have (groups, columns, count, B's pitch) from number GROUPS_WORD on, which a
// file defines before it includes this. `count` is the size of one group of one column, in the kernel's own unit, and a
// pitch is the bytes from a line to the next along the inner axis. `columns` is a multiple of 16, and the workers take
// them in turn, from the last. Nothing is read past the end of an operand.
//
// The floating-point unit has no shift, and converts no small integer. But a code that is masked out of the low bits of
// a half, or of an FP8 byte, is a subnormal number, and so is in proportion to the code.

#pragma once

#include "kernel.inc"

#define GROUP_AT m0                     // the group's line of scales
#define CODES_AT m1                     // from there
#define C_AT m2
#define FIRST_CODES m3                  // of this column
#define GROUPS_LEFT m4
#define SCALE_OFFSET m5                 // of this column in a line of scales
#define COUNT m6
#define WORD_STEP m7                    // in words, which is also B's pitch in halves
#define COLUMN_STEP m10
#define GROUP_STEP m11                  // in halves

#define CODES a0:1
#define VALUES a2:3
#define OTHER a4:5

// Words of the frame: the arguments, and then constants that fill two each.
#define C_WORD 0
#define B_WORD 1
#define COLUMNS_WORD (GROUPS_WORD + 1)
#define COUNT_WORD (GROUPS_WORD + 2)
#define B_PITCH_WORD (GROUPS_WORD + 3)
#define HIGH_MASK 8
#define LOW_MASK 10
#define EXPONENTS 12
#define PACKED_FRAME_BYTES 56

#define INT4 0
#define INT8 1
#define FLOAT8 2
#define F143_FORMATS 3

// Put a word into both halves of a 64-bit constant in the frame.
.macro SET_PAIR word, value, register
    ldconst \register, \value
    st32 \register, $sp, \word
    st32 \register, $sp, \word + 1
.endm

.macro START name
    ROUTINE \name
    add $sp, $sp, -PACKED_FRAME_BYTES
    .set .Lword, 0
    .irp register, $m2, $m3, $m4, $m5, $m6, $m7, $m8, $m9
        .if .Lword == GROUPS_WORD
            add \register, \register, -1            // as brnzdec counts
        .endif
        st32 \register, $sp, .Lword
        .set .Lword, .Lword + 1
    .endr
    SET_PAIR HIGH_MASK, 0x00f000f0, $m0
    .if .Lformat == INT4
        SET_PAIR LOW_MASK, 0x0f0f0f0f, $m1
    .endif
.endm

.macro RUN_WORKERS entry
    setzi $m0, \entry
    runall $m0, $sp, 0
    sync TEXCH_SYNCZONE_LOCAL
.endm

.macro RETURN
    add $sp, $sp, PACKED_FRAME_BYTES
    br $lr
.endm

// Set up the registers for this worker's first column, and leave that column's number in $m8.
// `exponent` scales what is converted from FP8, and `words` times $COUNT are in a group.
.macro FIRST_COLUMN exponent, words
    { ld32 $m8, $mvertex_base, COLUMNS_WORD ; setzi $a0, F143_FORMATS }
    { ld32 $WORD_STEP, $mvertex_base, B_PITCH_WORD ; uput $FP_NFMT, $a0 }
    { ld32 $COUNT, $mvertex_base, COUNT_WORD ; setzi $a0, \exponent & 63 }
    { ld32 $C_AT, $mvertex_base, C_WORD ; uput $FP_SCL, $a0 }
    WORKER_NUMBER $m0
    sub $m8, $m8, $m0
    add $m8, $m8, -1
    shl $SCALE_OFFSET, $m8, 1

    // Column c is in line c % 4. Six columns back is two lines on or two lines back, by turns.
    and $m0, $m8, 3
    add $m1, $m0, .Lheader_lines
    mul $FIRST_CODES, $m1, $WORD_STEP
    andc $m1, $SCALE_OFFSET, 7
    add $FIRST_CODES, $FIRST_CODES, $m1
    and $m0, $m0, 2
    sub $m1, 1, $m0
    shl $m1, $m1, 1
    mul $COLUMN_STEP, $m1, $WORD_STEP
    shl $m0, $m0, 2
    add $COLUMN_STEP, $COLUMN_STEP, $m0
    add $COLUMN_STEP, $COLUMN_STEP, -16

    shr $WORD_STEP, $WORD_STEP, 1
    mul $GROUP_STEP, $COUNT, 4 * \words
    add $GROUP_STEP, $GROUP_STEP, .Lheader_lines
    mul $GROUP_STEP, $GROUP_STEP, $WORD_STEP
    ld32 $GROUP_AT, $mvertex_base, B_WORD
    ld32 $GROUPS_LEFT, $mvertex_base, GROUPS_WORD
.endm

// For the main halves of bundles.
#define NEXT_CODES ld64step $CODES, $GROUP_AT, $CODES_AT+=, $WORD_STEP
#define CONSTANT(word) ld64 $OTHER, $mvertex_base, word / 2
#define ZERO_POINT(register) ldb16 register, $GROUP_AT, $SCALE_OFFSET, $WORD_STEP

// Have `kernel` define a routine for each format, with a name that starts with `prefix`.
.macro FOR_EACH_FORMAT kernel, prefix
    .set .Lheader_lines, 1
    .set .Lformat, FLOAT8
    \kernel \prefix\()_float8
    .set .Lformat, INT8
    \kernel \prefix\()_int8
    .set .Lformat, INT4
    \kernel \prefix\()_int4
    .set .Lheader_lines, 2
    \kernel \prefix\()_int4_zero_points
    .set .Lformat, INT8
    \kernel \prefix\()_int8_zero_points
.endm
