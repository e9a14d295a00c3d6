// Matrix products on the matrix unit.
//
// name(c, a, b, rows, inner strips, column strips, C's pitch | A's pitch << 16, B's pitch) sets C = A B, and
// name_add adds A B to C. Each matrix lies in strips of lines, and a pitch is the lines from one strip to the next:
//
//     A  [inner strip][row][16 inner]
//     B  [inner strip][column][16 inner]
//     C  [column strip][row][16 columns]
//
// C must be in interleaved memory, and A in other elements. Up to 12 lines past the end of each are read and
// ignored. B loads twice as fast from interleaved memory.
//
// The supervisor loads one panel of B into the unit and launches the workers, which stream every row of A past
// it and update C in place. Worker w takes rows w, w + 6 and so on, and keeps its pointers between launches.

// The workers' registers.
#define POINTERS m0:1
#define A_PANEL m2
#define C_PANEL m3
#define A_FIRST m4
#define ROUNDS m5
#define STRIDES m6
#define A_STEP m7
#define A_TWO_STEPS m8
#define C_STEP m9
#define C_TWO_STEPS m10
#define C_SECOND_ROW m11
#define IDLE_IF_NEGATIVE ROUNDS

// The supervisor's.
#define WORKER_ENTRY m0
#define FIRST_ENTRY m1
#define B_PANEL m2
#define PANELS_LEFT m3
#define B_COLUMN m4
#define B_STEP m5
#define INNER_PANELS m6
#define COLUMN_PANELS m7
#define B_TWO_STEPS m8
#define NEXT_ENTRY m9

#include "amp.inc"

// Step on to the next panel of A, in the main half of a bundle whose other half is `partner`.
.macro NEXT_INNER partner:vararg
    { add $A_PANEL, $A_PANEL, $A_STEP ; \partner }
    .if .Linner_panels > 1
        sub $A_STEP, $A_TWO_STEPS, $A_STEP
    .endif
.endm

// One worker's pass over one panel. `partial` is where the sums so far are: $a2:3, or $azeros to start afresh.
.macro ROWS amp, partial
    .rept .Lphases + 2
        STEP 1, 0, 1, \amp, \partial
    .endr
    REPEAT $ROUNDS, 1f
    .rept .Lphases
        STEP 1, 1, 1, \amp, \partial
    .endr
1:
    .rept .Lphases - 2
        STEP 0, 1, 1, \amp, \partial
    .endr
    STEP 0, 1, 0, \amp, \partial
    STEP 0, 1, 0, \amp, \partial
    exitz $mzero
.endm

.macro NEXT_COLUMNS
    add $C_PANEL, $C_PANEL, $C_STEP
    .if .Lcolumn_panels > 1
        sub $C_STEP, $C_TWO_STEPS, $C_STEP
    .endif
    add $C_SECOND_ROW, $C_PANEL, CTXT_WORKERS * .Lc_line
    mov $A_PANEL, $A_FIRST
.endm

// Where a line holds two panels, steps alternate: half a line, and then on to the next strip.
// `strip` comes in as the bytes in a strip, and leaves as the sum of two steps.
.macro STEPS step, strip, panels
    .if \panels == 1
        mov \step, \strip
        shl \strip, \strip, 1
    .else
        setzi \step, UNIT_BYTES
    .endif
.endm

.macro SET_UP_WORKER
    WORKER_NUMBER $m0
    ld32 $ROUNDS, $mvertex_base, 3
    SHARE $ROUNDS, $m0, $m1
    add $ROUNDS, $ROUNDS, -1
    ldz16 $m11, $mvertex_base, 2 * 6 + 1
    mul $A_TWO_STEPS, $m11, .Lab_line
    STEPS $A_STEP, $A_TWO_STEPS, .Linner_panels
    ldz16 $m11, $mvertex_base, 2 * 6
    mul $C_TWO_STEPS, $m11, .Lc_line
    STEPS $C_STEP, $C_TWO_STEPS, .Lcolumn_panels
    ld32 $A_FIRST, $mvertex_base, 1
    mul $m1, $m0, .Lab_line
    add $A_FIRST, $A_FIRST, $m1
    ld32 $C_PANEL, $mvertex_base, 0
    mul $m1, $m0, .Lc_line
    add $C_PANEL, $C_PANEL, $m1
    sub $C_STEP, $C_TWO_STEPS, $C_STEP  // one step back, since the first panel starts with NEXT_COLUMNS
    sub $C_PANEL, $C_PANEL, $C_STEP
    ldconst $STRIDES, (CTXT_WORKERS * .Lc_line / 8 - .Lphases + 1) << 10 | (CTXT_WORKERS * .Lab_line / 8 - 3)
.endm

// The supervisor's loops over the panels of B. It waits for the workers as late as it can, so that it gets ready for
// the next panel in the cycles of those that have fewer rows.
.macro PANELS instruction, words
1:  mov $B_PANEL, $B_COLUMN
    mov $WORKER_ENTRY, $FIRST_ENTRY
    add $PANELS_LEFT, $INNER_PANELS, -1
    add $B_COLUMN, $B_COLUMN, .Lcolumns * .Lab_line
2:  put $CCCSLOAD, $B_PANEL
    add $B_PANEL, $B_PANEL, $B_STEP
    .if .Linner_panels > 1
        sub $B_STEP, $B_TWO_STEPS, $B_STEP
    .endif
    sync TEXCH_SYNCZONE_LOCAL
    LOAD_WEIGHTS \instruction, \words
    runall $WORKER_ENTRY, $sp, 0
    mov $WORKER_ENTRY, $NEXT_ENTRY
    brnzdec $PANELS_LEFT, 2b
    brnzdec $COLUMN_PANELS, 1b
    FINISH
.endm

.macro SET_UP_SUPERVISOR next, some_idle
    PUSH_ARGUMENTS 7
    mul $B_TWO_STEPS, $m9, .Lab_line
    setzi $NEXT_ENTRY, \next
    cmpult $m3, $m5, CTXT_WORKERS
    mul $INNER_PANELS, $INNER_PANELS, .Linner_panels
    mul $COLUMN_PANELS, $COLUMN_PANELS, .Lcolumn_panels
    setzi $m2, INTERLEAVED_MEMORY
    runall $WORKER_ENTRY, $sp, 0
    STEPS $B_STEP, $B_TWO_STEPS, .Linner_panels
    cmpult $m2, $B_COLUMN, $m2
    add $COLUMN_PANELS, $COLUMN_PANELS, -1
    brnz $m3, \some_idle
.endm

AMP_KERNEL gemm_f16_f16, f16v4hihov4amp, 2, 2, 16
AMP_KERNEL gemm_f16_f32, f16v4sisoamp, 2, 4, 8
AMP_KERNEL gemm_f32_f32, f32sisov2amp, 4, 4, 16

WITH_NAN_ON_OVERFLOW gemm_f16_f16_nan, gemm_f16_f16
WITH_NAN_ON_OVERFLOW gemm_f16_f16_nan_add, gemm_f16_f16_add
