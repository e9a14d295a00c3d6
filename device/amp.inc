// What the kernels that stream rows through the matrix unit share.
//
// A file that uses AMP_KERNEL has named the registers that are used here, and defines these macros:
//
//     SET_UP_SUPERVISOR   launches the workers' set-up, and leaves in $m2 whether B is outside interleaved memory
//     PANELS              the supervisor's loops, which end with FINISH
//     SET_UP_WORKER       and NEXT_COLUMNS, which a worker runs before each strip of C
//     NEXT_INNER          a bundle for the free slot that follows the packing of the pointers
//     ROWS                a worker's pass over one panel

#pragma once

#include "kernel.inc"
#include <ipuflow/runtime.h>

// How a pace instruction moves a pointer: by one word, or by a field of $STRIDES.
#define ONE_WORD 0
#define A_NEXT_ROW 1
#define C_NEXT_ROW 2
#define STAY 3
#define A_SECOND_HALF 3     // FP8 has no need to stay. Its rounds take half of their inputs from each of two lines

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
    .elseif .Lis_float8 && .Lphase == 0
        .set .Lmove_a, A_SECOND_HALF
    .endif
    .if .Lphase == .Lphases - 2
        .set .Lmove_load, C_NEXT_ROW
    .elseif .Lphase == 1
        .set .Lmove_store, C_NEXT_ROW
    .endif
    .if .Lphases == 4
        PICK .Lflags, .Lphase, .Lflags0, .Lflags1, .Lflags2, .Lflags3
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

// The round before the first row, in which its partial sums go in. With four phases they are loaded two words
// at a time, which leaves slots free for setting up the pointers.
.macro FIRST_PARTIALS amp
    .if .Lphases == 4
        ld128 $a4:7, $C_PANEL, 0
        { ld128 $a0:3, $C_PANEL, 1 ; \amp $a4:5, $azeros, $a4:5, .Lflags0 }
        { tapack $POINTERS, $A_PANEL, $C_SECOND_ROW, $C_PANEL ; \amp $a4:5, $azeros, $a6:7, .Lflags1 }
        NEXT_INNER \amp $a4:5, $azeros, $a0:1, .Lflags2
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

// The unit for a column, if both sets are in use. They give their results in the order 0 1 8 9 2 3 10 11 and so on.
#define UNIT_OF(column) (column / 4 * 2 + column % 2 + column / 2 % 2 * 8)

.macro LOAD_WEIGHTS instruction, words
    .set .Lcolumn, 0
    .rept .Lcolumns
        .set .Lunit, .Lcolumn
        .if .Lcolumns == 16
            .set .Lunit, UNIT_OF(.Lcolumn)
        .endif
        LOAD_WORDS \instruction, \words, 4 * .Lunit, 4
        .if .Linner_panels > 1 && .Lcolumn < 15
            LOAD_WORDS \instruction, \words, 60, 4  // the quickest way past the other half of the line
        .endif
        .set .Lcolumn, .Lcolumn + 1
    .endr
.endm

// A square of FP8 weights, into the first or the second half of every unit. `midway` is an instruction that is put
// where it neither waits for the one before these, nor holds up the one after.
.macro LOAD_HALF_PANEL instruction, words, half, midway:vararg
    .set .Lcolumn, 0
    .rept LINE_ELEMENTS
        .set .Lunit, UNIT_OF(.Lcolumn)
        LOAD_WORDS \instruction, \words, 4 * .Lunit + 2 * \half, 2
        .if .Lcolumn == 7
            \midway
        .endif
        .set .Lcolumn, .Lcolumn + 1
    .endr
.endm

.macro LOAD_WORDS instruction, words, first, count
    .set .Lword, 0
    .rept \count / \words
        \instruction \first + .Lword
        .set .Lword, .Lword + \words
    .endr
.endm

.macro CLEAR_WEIGHTS scratch
    setzi \scratch, 1 << CSR_S_CR__ZCWEI__SHIFT
    put $CR, \scratch
.endm

// Bits 16 to 21 of `settings` are the signed power of two by which FP8 products are multiplied. Bit 24 is set if B is
// F143 and not F152, and bit 25 if A is. Both registers are changed.
.macro SET_FLOAT8 settings, scratch
    shr \scratch, \settings, 16
    shr \settings, \settings, 24
    put $FP_ISCL, \scratch
    put $FP_INFMT, \settings
.endm

.macro FINISH
    sync TEXCH_SYNCZONE_LOCAL
    .if .Lhas_half_sums
        put $FP_ICTL, $mzero
    .endif
    .if .Lis_float8
        put $FP_ISCL, $mzero
        put $FP_INFMT, $mzero
    .endif
    add $sp, $sp, FRAME_BYTES
    br $lr
.endm

.macro FOUR_PHASES first, second, third, fourth
    .set .Lphases, 4
    .set .Lflags0, \first
    .set .Lflags1, \second
    .set .Lflags2, \third
    .set .Lflags3, \fourth
.endm

// The routines `name` and `name_add`. `size` and `partial_size` are the bytes in an element of A and B, and of C.
// A panel has `columns` columns.
.macro AMP_KERNEL name, amp, size, partial_size, columns
    .set .Lab_line, LINE_ELEMENTS * \size
    .set .Lc_line, LINE_ELEMENTS * \partial_size
    .set .Lis_float8, \size == 1
    .if .Lis_float8
        FOUR_PHASES TAMP_F8V8_E4_P0, TAMP_F8V8_E4_P1, TAMP_F8V8_E4_P2, TAMP_F8V8_E4_P3
    .elseif \size == 2
        FOUR_PHASES TAMP_F16V4_E4_P0, TAMP_F16V4_E4_P1, TAMP_F16V4_E4_P2, TAMP_F16V4_E4_P3
    .else
        .set .Lphases, 8
    .endif
    .set .Lcolumns, \columns
    .set .Lhas_half_sums, \partial_size == 2
    .set .Linner_panels, .Lphases / 4               // in a strip
    .set .Lcolumn_panels, LINE_ELEMENTS / \columns

    ROUTINE \name\()_add
    setzi $FIRST_ENTRY, .Lfirst_adding\@
    bri .Lstart\@
    END \name\()_add

    ROUTINE \name
    setzi $FIRST_ENTRY, .Lfirst\@
.Lstart\@:
    setzi $WORKER_ENTRY, .Lset_up\@
    SET_UP_SUPERVISOR .Lnext\@, 3f
    // Each entry starts with a test for workers that have no row, which is skipped if there are none.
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
    brneg $IDLE_IF_NEGATIVE, .Lidle\@
    NEXT_COLUMNS
    NO_PARTIALS \amp
    ROWS \amp, $azeros
.Lfirst_adding\@:
    brneg $IDLE_IF_NEGATIVE, .Lidle\@
    NEXT_COLUMNS
.Lnext\@:
    brneg $IDLE_IF_NEGATIVE, .Lidle\@
    FIRST_PARTIALS \amp
    ROWS \amp, $a2:3
    END \name
.endm

// The same as `kernel`, but an FP16 sum that overflows becomes NaN. One that saturated could come back into range.
.macro WITH_NAN_ON_OVERFLOW name, kernel
    ROUTINE \name
    ldconst $m0, NAN_ON_OVERFLOW
    put $FP_ICTL, $m0
    bri \kernel
    END \name
.endm
