// Matrix products of FP8 operands, with FP16 sums.
//
// The arguments, the layouts and the needs of memory are those of gemm.S. The high half of B's pitch has the FP8
// settings of amp.inc. If there is only one inner strip, A's pitch must be 0.
//
// A panel is 32 deep, so it spans two strips of A and of B. If the strips are odd in number, the last one shares a
// panel with the one before it, whose weights are then zeros.
//
// The two lines of a row of A may be further apart than a pace instruction can step. So a worker has two sets of packed
// pointers, and takes two steps with each in turn. Its rows are consecutive, and each set skips the other's words:
//
//                        loads from A      loads from C     stores to C
//     FIRST_POINTERS     the first strip   words 0 and 1    words 1 and 2
//     SECOND_POINTERS    the second        words 2 and 3    words 3 and 0

// The workers' registers. They are given each panel's address in A as their vertex base.
#define FIRST_POINTERS m0:1
#define SECOND_POINTERS m2:3
#define A_FIRST m4
#define A_SECOND m5
#define C_PANEL m6
#define C_SECOND_ROW m7
#define C_SECOND_ROW_MIDDLE m8
#define ROUNDS m9
#define STRIDES m10
#define C_STEP m11

// The supervisor's.
#define WORKER_ENTRY m0
#define FIRST_ENTRY m1
#define B_PANEL m2
#define A_PANEL m3
#define B_COLUMN m4
#define B_STEP m5
#define LATER_STRIPS m6
#define LATER_COLUMNS m7
#define A_TWO_STEPS m8
#define NEXT_ENTRY m9

// Words of the frame.
#define C_WORD 0
#define A_WORD 1
#define ROWS_WORD 3
#define LATER_STRIPS_WORD 4
#define PITCHES_WORD 6

#define AB_LINE 16
#define C_LINE 32

// How a pace instruction moves its pointers into C: by one word, or past the other set's two words.
#define ON 0
#define PAST 1
#define LOAD_PAST (PAST << 2)
#define BOTH_PAST (PAST << 4 | PAST << 2)

#include "amp.inc"

#define AMP f8v8hihov4amp
#define P0 TAMP_F8V8_E4_P0
#define P1 TAMP_F8V8_E4_P1
#define P2 TAMP_F8V8_E4_P2
#define P3 TAMP_F8V8_E4_P3

.macro NEXT_COLUMNS
    add $C_PANEL, $C_PANEL, $C_STEP
    add $C_SECOND_ROW, $C_PANEL, C_LINE
    add $C_SECOND_ROW_MIDDLE, $C_PANEL, C_LINE + C_LINE / 2
.endm

// One worker's pass over one panel, in the steps that amp.inc describes. The first store only moves its pointer on to
// word 1, and what it writes is replaced two steps later.
.macro ROWS partial
    add $m2, $mvertex_base, $A_SECOND
    tapack $SECOND_POINTERS, $m2, $C_SECOND_ROW_MIDDLE, $C_PANEL
    { ld2x64pace $a0:1, $a2:3, $FIRST_POINTERS+=, $STRIDES, LOAD_PAST ; AMP $a4:5, $a0:1, \partial, P0 }
    { ld2x64pace $a0:1, $a2:3, $SECOND_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $a0:1, \partial, P1 }
    { ld2x64pace $a0:1, $a2:3, $SECOND_POINTERS+=, $STRIDES, LOAD_PAST ; AMP $a4:5, $a0:1, \partial, P2 }
    { ld2x64pace $a0:1, $a2:3, $FIRST_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $a0:1, \partial, P3 }
    { ld2xst64pace $a0:3, $a4:5, $FIRST_POINTERS+=, $STRIDES, LOAD_PAST ; AMP $a4:5, $a0:1, \partial, P0 }
    { ld2x64pace $a0:1, $a2:3, $SECOND_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $a0:1, \partial, P1 }
    REPEAT $ROUNDS, 1f
    { ld2xst64pace $a0:3, $a4:5, $SECOND_POINTERS+=, $STRIDES, BOTH_PAST ; AMP $a4:5, $a0:1, \partial, P2 }
    { ld2xst64pace $a0:3, $a6:7, $FIRST_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $a0:1, \partial, P3 }
    { ld2xst64pace $a0:3, $a4:5, $FIRST_POINTERS+=, $STRIDES, BOTH_PAST ; AMP $a4:5, $a0:1, \partial, P0 }
    { ld2xst64pace $a0:3, $a6:7, $SECOND_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $a0:1, \partial, P1 }
1:  { st64pace $a4:5, $SECOND_POINTERS+=, $STRIDES, PAST ; AMP $a4:5, $azeros, $azeros, P2 }
    { st64pace $a6:7, $FIRST_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $azeros, $azeros, P3 }
    st64pace $a4:5, $FIRST_POINTERS+=, $STRIDES, ON
    st64pace $a6:7, $SECOND_POINTERS+=, $STRIDES, ON
    exitz $mzero
.endm

// The supervisor's loops over the panels of B.
.macro PANELS instruction, words
1:  ld32 $LATER_STRIPS, $sp, LATER_STRIPS_WORD
    mov $B_PANEL, $B_COLUMN
    ld32 $A_PANEL, $sp, A_WORD
    mov $WORKER_ENTRY, $FIRST_ENTRY
    add $B_COLUMN, $B_COLUMN, LINE_ELEMENTS * AB_LINE
    brz $LATER_STRIPS, 4f
2:  put $CCCSLOAD, $B_PANEL
    sync TEXCH_SYNCZONE_LOCAL
    LOAD_HALF_PANEL \instruction, \words, 0, add $B_PANEL, $B_PANEL, $B_STEP
3:  put $CCCSLOAD, $B_PANEL
    add $LATER_STRIPS, $LATER_STRIPS, -2
    LOAD_HALF_PANEL \instruction, \words, 1, add $B_PANEL, $B_PANEL, $B_STEP
    runall $WORKER_ENTRY, $A_PANEL, 0
    mov $WORKER_ENTRY, $NEXT_ENTRY
    add $A_PANEL, $A_PANEL, $A_TWO_STEPS
    brz $LATER_STRIPS, 4f
    brpos $LATER_STRIPS, 2b
    brnzdec $LATER_COLUMNS, 1b
    FINISH
4:  shr $LATER_STRIPS, $A_TWO_STEPS, 1      // one strip is left, so the panel starts a strip early
    sync TEXCH_SYNCZONE_LOCAL
    sub $A_PANEL, $A_PANEL, $LATER_STRIPS
    CLEAR_WEIGHTS $LATER_STRIPS
    zero $LATER_STRIPS
    bri 3b
.endm

.set .Lhas_half_sums, 1
.set .Lis_float8, 1

ROUTINE gemm_f8_f16_add
    setzi $FIRST_ENTRY, .Lfirst_adding
    bri .Lstart
END gemm_f8_f16_add

ROUTINE gemm_f8_f16
    setzi $FIRST_ENTRY, .Lfirst
.Lstart:
    add $LATER_STRIPS, $m6, -1
    setzi $WORKER_ENTRY, .Lset_up
    PUSH_ARGUMENTS 7
    cmpult $m3, $m5, CTXT_WORKERS
    shl $B_STEP, $m9, 16
    shr $A_TWO_STEPS, $m8, 16
    SET_FLOAT8 $m9, $m2
    setzi $m2, INTERLEAVED_MEMORY
    shr $B_STEP, $B_STEP, 12
    mul $A_TWO_STEPS, $A_TWO_STEPS, 2 * AB_LINE
    setzi $NEXT_ENTRY, .Lnext
    add $LATER_COLUMNS, $m7, -1
    runall $WORKER_ENTRY, $sp, 0
    cmpult $m2, $B_COLUMN, $m2
    brnz $m3, 5f
    // Each entry starts with a test for workers that have no row, which is skipped if there are none.
    add $FIRST_ENTRY, $FIRST_ENTRY, 4
    add $NEXT_ENTRY, $NEXT_ENTRY, 4
5:  brnz $m2, 6f
    PANELS ld128putcs, 2
6:  PANELS ld64putcs, 1

    .worker
.Lset_up:
    WORKER_NUMBER $m0
    ld32 $m1, $mvertex_base, ROWS_WORD
    mov $ROUNDS, $m1
    SHARE $ROUNDS, $m0, $m2
    // The workers before this one have as many rows, or one more.
    mul $m2, $ROUNDS, CTXT_WORKERS
    sub $m1, $m1, $m2
    mul $m0, $m0, $ROUNDS
    max $m1, $m1, 0
    add $m0, $m0, $m1
    add $ROUNDS, $ROUNDS, -1
    mul $A_FIRST, $m0, AB_LINE
    ldz16 $A_SECOND, $mvertex_base, 2 * PITCHES_WORD + 1
    mul $A_SECOND, $A_SECOND, AB_LINE
    add $A_SECOND, $A_SECOND, $A_FIRST
    ldz16 $C_STEP, $mvertex_base, 2 * PITCHES_WORD
    mul $C_STEP, $C_STEP, C_LINE
    ld32 $C_PANEL, $mvertex_base, C_WORD
    mul $m0, $m0, C_LINE
    add $C_PANEL, $C_PANEL, $m0
    sub $C_PANEL, $C_PANEL, $C_STEP     // one step back, since the first panel starts with NEXT_COLUMNS
    setzi $STRIDES, 3
.Lidle:
    exitz $mzero

.Lfirst:
    brneg $ROUNDS, .Lidle
    NEXT_COLUMNS
    { add $m0, $mvertex_base, $A_FIRST ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { tapack $FIRST_POINTERS, $m0, $C_SECOND_ROW, $C_PANEL ; uput $FP_CLR, $a0 }
    ld2x64pace $a0:1, $a2:3, $FIRST_POINTERS+=, $STRIDES, ON
    ROWS $azeros

.Lfirst_adding:
    brneg $ROUNDS, .Lidle
    NEXT_COLUMNS
.Lnext:
    brneg $ROUNDS, .Lidle
    ld128 $a4:7, $C_PANEL, 0
    { ld128 $a0:3, $C_PANEL, 1 ; AMP $a4:5, $azeros, $a4:5, P0 }
    { add $m0, $mvertex_base, $A_FIRST ; AMP $a4:5, $azeros, $a6:7, P1 }
    { tapack $FIRST_POINTERS, $m0, $C_SECOND_ROW, $C_PANEL ; AMP $a4:5, $azeros, $a0:1, P2 }
    { ld2x64pace $a0:1, $a2:3, $FIRST_POINTERS+=, $STRIDES, ON ; AMP $a6:7, $azeros, $a2:3, P3 }
    ROWS $a2:3
END gemm_f8_f16

WITH_NAN_ON_OVERFLOW gemm_f8_f16_nan, gemm_f8_f16
WITH_NAN_ON_OVERFLOW gemm_f8_f16_nan_add, gemm_f8_f16_add

// narrow_weights(out, in, lines, exponent): from FP16, in interleaved memory, to F143, times 2 ** exponent. Workers
// take eight elements in turn. Up to 3 lines past the end are read and ignored.
WORKER_KERNEL narrow_weights, 4
    ld32 $a0, $mvertex_base, 3
    { shl $m4, $m4, 1 ; setzi $a1, 0b11 }
    uput $FP_SCL, $a0
    uput $FP_NFMT, $a1
    WORKER_NUMBER $m0
    SHARE $m4, $m0, $m1
    shl $m1, $m0, 3
    shl $m0, $m0, 4
    ld128step $a0:3, $m3, $m0+=, CTXT_WORKERS
    REPEAT $m4, 1f
    { ld128step $a0:3, $m3, $m0+=, CTXT_WORKERS ; f16v8tof8 $a4:5, $a0:3 }
    { st64step $a4:5, $m2, $m1+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END narrow_weights
