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

#include "kernel.inc"
#include <ipuflow/runtime.h>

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

// How a pace instruction moves a pointer: by one word, or by a field of $STRIDES.
#define ONE_WORD 0
#define A_NEXT_ROW 1
#define C_NEXT_ROW 2
#define STAY 3

.macro PICK symbol, index, choices:vararg
    .set .Lchoice, 0
    .irp choice, \choices
        .if .Lchoice == \index
            .set \symbol, \choice
        .endif
        .set .Lchoice, .Lchoice + 1
    .endr
.endm

// A row takes one round of .Lphases steps. Its partial sums go in a round before it, and its results come out
// a round after it. So step .Lstep loads what the next step needs, and stores the result of the step before
// last: one step later than it could, which puts the load and the store in different interleaved elements.
.macro STEP loads, stores, computes, amp, partial
    .set .Lphase, (.Lstep + 2 * .Lphases) % .Lphases
    .set .Lmove_a, ONE_WORD
    .set .Lmove_load, ONE_WORD
    .set .Lmove_store, ONE_WORD
    .if .Lstep < -1 || (.Lphases == 8 && .Lphase % 2)
        .set .Lmove_a, STAY             // nothing is needed yet, or a word of FP32 values serves two steps
    .elseif .Lphase == .Lphases - 2
        .set .Lmove_a, A_NEXT_ROW
    .endif
    .if .Lphase == .Lphases - 2
        .set .Lmove_load, C_NEXT_ROW
    .elseif .Lphase == 1
        .set .Lmove_store, C_NEXT_ROW
    .endif
    .if .Lphases == 4
        PICK .Lflags, .Lphase, TAMP_F16V4_E4_P0, TAMP_F16V4_E4_P1, TAMP_F16V4_E4_P2, TAMP_F16V4_E4_P3
        STEP_WITH \loads, \stores, \computes, \amp, \partial, $a0:1, $a0:1
    .else
        PICK .Lflags, .Lphase, TAMP_F32_E4_P0, TAMP_F32_E4_P1, TAMP_F32_E4_P2, TAMP_F32_E4_P3, \
            TAMP_F32_E4_P4, TAMP_F32_E4_P5, TAMP_F32_E4_P6, TAMP_F32_E4_P7
        STEP_WITH \loads, \stores, \computes, \amp, \partial, $a0, $a1
    .endif
    .set .Lstep, .Lstep + 1
.endm

.macro STEP_WITH loads, stores, computes, amp, partial, even_input, odd_input
    .if .Lphase % 2
        ISSUE \loads, \stores, \computes, \amp, \partial, \odd_input, $a6:7
    .else
        ISSUE \loads, \stores, \computes, \amp, \partial, \even_input, $a4:5
    .endif
.endm

.macro ISSUE loads, stores, computes, amp, partial, input, result
    .if \computes
    {
    .endif
    .if \loads && \stores
        ld2xst64pace $a0:3, \result, $POINTERS+=, $STRIDES, .Lmove_store << 4 | .Lmove_load << 2 | .Lmove_a
    .elseif \loads
        ld2x64pace $a0:1, $a2:3, $POINTERS+=, $STRIDES, .Lmove_load << 2 | .Lmove_a
    .else
        st64pace \result, $POINTERS+=, $STRIDES, .Lmove_store
    .endif
    .if \computes
        \amp \result, \input, \partial, .Lflags
    }
    .endif
.endm

// Step on to the next panel of A, in the main half of a bundle whose other half is `partner`.
.macro NEXT_INNER partner:vararg
    { add $A_PANEL, $A_PANEL, $A_STEP ; \partner }
    .if .Linner_panels > 1
        sub $A_STEP, $A_TWO_STEPS, $A_STEP
    .endif
.endm

// The round before the first row, in which its partial sums go in. With four phases they are loaded two words
// at a time, which leaves slots free for setting up the pointers.
.macro FIRST_PARTIALS amp
    .if .Lphases == 4
        ld128 $a4:7, $C_PANEL, 0
        { ld128 $a0:3, $C_PANEL, 1 ; \amp $a4:5, $azeros, $a4:5, TAMP_F16V4_E4_P0 }
        { tapack $POINTERS, $A_PANEL, $C_SECOND_ROW, $C_PANEL ; \amp $a4:5, $azeros, $a6:7, TAMP_F16V4_E4_P1 }
        NEXT_INNER \amp $a4:5, $azeros, $a0:1, TAMP_F16V4_E4_P2
        .set .Lstep, -1
    .else
        tapack $POINTERS, $A_PANEL, $C_PANEL, $C_PANEL
        NEXT_INNER fnop
        .set .Lstep, -.Lphases - 1
        STEP 1, 0, 0, \amp, $a2:3
    .endif
    .rept -.Lstep
        STEP 1, 0, 1, \amp, $a2:3
    .endr
.endm

// The same when the sums start from zero.
.macro NO_PARTIALS amp
    { tapack $POINTERS, $A_PANEL, $C_SECOND_ROW, $C_PANEL ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    NEXT_INNER uput $FP_CLR, $a0
    .set .Lstep, -1
    STEP 1, 0, 0, \amp, $azeros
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

// With both sets of units in use, they give their results in the order 0 1 8 9 2 3 10 11 and so on.
.macro LOAD_WEIGHTS instruction, words
    .set .Lcolumn, 0
    .rept .Lcolumns
        .set .Lunit, .Lcolumn
        .if .Lcolumns == 16
            .set .Lunit, .Lcolumn / 4 * 2 + .Lcolumn % 2 + .Lcolumn / 2 % 2 * 8
        .endif
        LOAD_UNIT \instruction, \words, .Lunit
        .if .Linner_panels > 1 && .Lcolumn < 15
            LOAD_UNIT \instruction, \words, 15      // the quickest way past the other half of the line
        .endif
        .set .Lcolumn, .Lcolumn + 1
    .endr
.endm

.macro LOAD_UNIT instruction, words, unit
    .set .Lword, 0
    .rept 4 / \words
        \instruction 4 * \unit + .Lword
        .set .Lword, .Lword + \words
    .endr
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
    sync TEXCH_SYNCZONE_LOCAL
    .if .Lhas_half_sums
        put $FP_ICTL, $mzero
    .endif
    add $sp, $sp, FRAME_BYTES
    br $lr
.endm

// `size` and `partial_size` are the bytes in an element of A and B, and of C. A panel has `columns` columns.
.macro GEMM name, amp, size, partial_size, columns
    .set .Lab_line, LINE_ELEMENTS * \size
    .set .Lc_line, LINE_ELEMENTS * \partial_size
    .set .Lphases, 2 * \size
    .set .Lcolumns, \columns
    .set .Lhas_half_sums, \partial_size == 2
    .set .Linner_panels, \size / 2                  // in a strip
    .set .Lcolumn_panels, LINE_ELEMENTS / \columns

    ROUTINE \name\()_add
    setzi $FIRST_ENTRY, .Lfirst_adding\@
    bri .Lstart\@
    END \name\()_add

    ROUTINE \name
    setzi $FIRST_ENTRY, .Lfirst\@
.Lstart\@:
    setzi $WORKER_ENTRY, .Lset_up\@
    PUSH_ARGUMENTS 7
    mul $B_TWO_STEPS, $m9, .Lab_line
    setzi $NEXT_ENTRY, .Lnext\@
    // Each entry starts with a test for workers that have no row, which is skipped if there are none.
    cmpult $m3, $m5, CTXT_WORKERS
    mul $INNER_PANELS, $INNER_PANELS, .Linner_panels
    mul $COLUMN_PANELS, $COLUMN_PANELS, .Lcolumn_panels
    setzi $m2, INTERLEAVED_MEMORY
    runall $WORKER_ENTRY, $sp, 0
    STEPS $B_STEP, $B_TWO_STEPS, .Linner_panels
    cmpult $m2, $B_COLUMN, $m2
    add $COLUMN_PANELS, $COLUMN_PANELS, -1
    brnz $m3, 3f
    add $FIRST_ENTRY, $FIRST_ENTRY, 4
    add $NEXT_ENTRY, $NEXT_ENTRY, 4
3:  brnz $m2, 4f
    PANELS ld128putcs, 2
4:  PANELS ld64putcs, 1

    .worker
.Lset_up\@:
    SET_UP_WORKER
.Lidle\@:
    exitz $mzero
.Lfirst\@:
    brneg $ROUNDS, .Lidle\@
    NEXT_COLUMNS
    NO_PARTIALS \amp
    ROWS \amp, $azeros
.Lfirst_adding\@:
    brneg $ROUNDS, .Lidle\@
    NEXT_COLUMNS
.Lnext\@:
    brneg $ROUNDS, .Lidle\@
    FIRST_PARTIALS \amp
    ROWS \amp, $a2:3
    END \name
.endm

GEMM gemm_f16_f16, f16v4hihov4amp, 2, 2, 16
GEMM gemm_f16_f32, f16v4sisoamp, 2, 4, 8
GEMM gemm_f32_f32, f32sisov2amp, 4, 4, 16

// The same as `kernel`, but an FP16 sum that overflows becomes NaN. One that saturated could come back into range.
.macro WITH_NAN_ON_OVERFLOW name, kernel
    ROUTINE \name
    ldconst $m0, NAN_ON_OVERFLOW
    put $FP_ICTL, $m0
    bri \kernel
    END \name
.endm

WITH_NAN_ON_OVERFLOW gemm_f16_f16_nan, gemm_f16_f16
WITH_NAN_ON_OVERFLOW gemm_f16_f16_nan_add, gemm_f16_f16_add
