// Convolutions on the matrix unit.
//
// name(c, a, b, table, offset of the table's panels, squares, column strips, C's pitch) sets C to the convolution of A
// with B, and name_add adds that to C. A pitch is the lines from one strip to the next.
//
//     A  [inner strip][image][row][column][16 inner], with its halo and its padding
//     B  [inner strip][tap][column][16 inner]
//     C  [column strip][pixel][16 columns]
//
// It is a matrix product as in gemm.S, whose inner axis has a square of B for each strip and tap, and it needs the same
// of memory. The difference is that A's rows are not evenly spaced. Each worker takes some consecutive pixels. From one
// to the next its pointer into A moves by a fixed step, and at the end of a row of pixels it jumps further. The table
// has these words, whose offsets and jumps are in bytes:
//
//     for each worker   its first pixel in A, or -1 for none; the same in C; its first jump; the offset of its runs
//     once              the fields of $STRIDES that move the pointer into A
//     for each run      a count of pixels, and the jump to the first. After a worker's last, the way back
//     for each panel    its offset in A, and the offset of the next panel in B
//
// With FP8 a panel is two squares, whose lines in A are a fixed distance apart. `squares` then counts panels, and the
// high half of C's pitch has the settings of amp.inc. A panel's entry in the table has one of two forms:
//
//     two squares       its offset in A; that of its second square in B; that of the next panel's first
//     zeros, then one   -1; the square's offset in B; the panel's in A; that of the next panel's first square in B

// The workers' registers. They are given each panel's address in A as their vertex base.
#define POINTERS m0:1
#define A_POINTER m0
#define A_FIRST m2
#define C_PANEL m3
#define FIRST_JUMP m4
#define COUNT m5
#define STRIDES m6
#define JUMP m7
#define RUN_AT m8
#define C_STEP m9
#define C_TWO_STEPS m10
#define C_SECOND_ROW m11
#define A_PANEL mvertex_base
#define IDLE_IF_NEGATIVE A_FIRST

// The supervisor's.
#define WORKER_ENTRY m0
#define FIRST_ENTRY m1
#define B_PANEL m2
#define A_START m3
#define B_COLUMN m4
#define PANEL_AT m5
#define PANELS_LEFT m6
#define TAP_IN_A m7
#define COLUMN_PANELS m8
#define NEXT_ENTRY m9

// Words of the frame.
#define C_WORD 0
#define TABLE_WORD 3
#define PANELS_WORD 4
#define COUNT_WORD 5
#define SIZES_WORD 7

#include "amp.inc"

// From the panel's first pixel to this worker's.
.macro NEXT_INNER partner:vararg
    { add $A_POINTER, $A_POINTER, $A_FIRST ; \partner }
.endm

// One worker's pass over one panel. A jump must come between the loads of two pixels, so each loop starts there.
.macro ROWS amp, partial
    .rept .Lphases - 1
        STEP 1, 0, 1, \amp, \partial
    .endr
    add $A_POINTER, $A_POINTER, $FIRST_JUMP
    .rept 3
        STEP 1, 0, 1, \amp, \partial
    .endr
    .rept .Lphases - 3
        STEP 1, 1, 1, \amp, \partial
    .endr
    ld32step $COUNT, $mzero, $RUN_AT+=, 1
1:  ld32step $JUMP, $mzero, $RUN_AT+=, 1
    add $A_POINTER, $A_POINTER, $JUMP
    REPEAT $COUNT, 2f
    .rept .Lphases
        STEP 1, 1, 1, \amp, \partial
    .endr
2:  ld32step $COUNT, $mzero, $RUN_AT+=, 1
    brpos $COUNT, 1b
    STEP 0, 1, 1, \amp, \partial
    STEP 0, 1, 0, \amp, \partial
    STEP 0, 1, 0, \amp, \partial
    add $RUN_AT, $RUN_AT, $COUNT
    exitz $mzero
.endm

.macro NEXT_COLUMNS
    add $C_PANEL, $C_PANEL, $C_STEP
    .if .Lcolumn_panels > 1
        sub $C_STEP, $C_TWO_STEPS, $C_STEP
    .endif
    add $C_SECOND_ROW, $C_PANEL, .Lc_line
.endm

.macro SET_UP_WORKER
    WORKER_NUMBER $m0
    shl $m0, $m0, 4
    ld32 $m1, $mvertex_base, TABLE_WORD
    ld32 $A_FIRST, $m1, $m0, 0
    ld32 $C_PANEL, $m1, $m0, 1
    ld32 $FIRST_JUMP, $m1, $m0, 2
    ld32 $RUN_AT, $m1, $m0, 3
    add $RUN_AT, $RUN_AT, $m1
    ld32 $m0, $mvertex_base, C_WORD
    add $C_PANEL, $C_PANEL, $m0
    ldz16 $m0, $mvertex_base, 2 * SIZES_WORD
    mul $C_STEP, $m0, .Lc_line
    .if .Lcolumn_panels > 1             // steps alternate: half a line, and then on to the next strip
        mov $C_TWO_STEPS, $C_STEP
        add $C_STEP, $C_STEP, -UNIT_BYTES
    .endif
    sub $C_PANEL, $C_PANEL, $C_STEP     // one step back, since the first panel starts with NEXT_COLUMNS
    ld32 $STRIDES, $m1, 4 * CTXT_WORKERS
    add $STRIDES, $STRIDES, (.Lc_line / 8 - .Lphases + 1) << 10
.endm

// The supervisor's loops. Each load comes well ahead of its use, which would otherwise wait for it.
.macro PANELS instruction, words
1:  mov $B_PANEL, $B_COLUMN
    ld32 $PANEL_AT, $sp, PANELS_WORD
    ld32 $PANELS_LEFT, $sp, COUNT_WORD
    mov $WORKER_ENTRY, $FIRST_ENTRY
2:  put $CCCSLOAD, $B_PANEL
    ld32step $TAP_IN_A, $mzero, $PANEL_AT+=, 1
    sync TEXCH_SYNCZONE_LOCAL
    ld32step $B_PANEL, $mzero, $PANEL_AT+=, 1
    .if .Lis_float8
        brneg $TAP_IN_A, 6f
        LOAD_HALF_PANEL \instruction, \words, 0, add $B_PANEL, $B_PANEL, $B_COLUMN
5:      put $CCCSLOAD, $B_PANEL
        ld32step $B_PANEL, $mzero, $PANEL_AT+=, 1
        add $TAP_IN_A, $TAP_IN_A, $A_START
        LOAD_HALF_PANEL \instruction, \words, 1, add $B_PANEL, $B_PANEL, $B_COLUMN
    .else
        add $TAP_IN_A, $TAP_IN_A, $A_START
        LOAD_WEIGHTS \instruction, \words
        add $B_PANEL, $B_PANEL, $B_COLUMN
    .endif
    runall $WORKER_ENTRY, $TAP_IN_A, 0
    mov $WORKER_ENTRY, $NEXT_ENTRY
    brnzdec $PANELS_LEFT, 2b
    add $B_COLUMN, $B_COLUMN, .Lcolumns * .Lab_line
    brnzdec $COLUMN_PANELS, 1b
    FINISH
    .if .Lis_float8
6:      add $B_PANEL, $B_PANEL, $B_COLUMN
        CLEAR_WEIGHTS $TAP_IN_A
        ld32step $TAP_IN_A, $mzero, $PANEL_AT+=, 1
        bri 5b
    .endif
.endm

.macro SET_UP_SUPERVISOR next, some_idle
    mul $m7, $m7, .Linner_panels
    add $m6, $m6, $m5
    mul $COLUMN_PANELS, $COLUMN_PANELS, .Lcolumn_panels
    PUSH_ARGUMENTS 4
    add $m7, $m7, -1
    st32 $m6, $sp, PANELS_WORD
    st32 $m9, $sp, SIZES_WORD
    .if .Lis_float8
        SET_FLOAT8 $m9, $m2
    .endif
    ld32 $m6, $m5, 4 * (CTXT_WORKERS - 1)   // the last worker's first pixel
    setzi $NEXT_ENTRY, \next
    setzi $m2, INTERLEAVED_MEMORY
    add $COLUMN_PANELS, $COLUMN_PANELS, -1
    st32 $m7, $sp, COUNT_WORD
    runall $WORKER_ENTRY, $sp, 0
    cmpult $m2, $B_COLUMN, $m2
    brneg $m6, \some_idle
.endm

AMP_KERNEL conv_f8_f16, f8v8hihov4amp, 1, 2, 16
AMP_KERNEL conv_f16_f16, f16v4hihov4amp, 2, 2, 16
AMP_KERNEL conv_f16_f32, f16v4sisoamp, 2, 4, 8
AMP_KERNEL conv_f32_f32, f32sisov2amp, 4, 4, 16

WITH_NAN_ON_OVERFLOW conv_f8_f16_nan, conv_f8_f16
WITH_NAN_ON_OVERFLOW conv_f8_f16_nan_add, conv_f8_f16_add
WITH_NAN_ON_OVERFLOW conv_f16_f16_nan, conv_f16_f16
WITH_NAN_ON_OVERFLOW conv_f16_f16_nan_add, conv_f16_f16_add
