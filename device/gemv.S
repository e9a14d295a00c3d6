// Matrix products with very few rows, for which loading the matrix unit would take longer than the sums.
//
// The arguments and the order of elements are those of gemm.S, and C is FP32. C may lie anywhere, A and B must be
// in different memory elements, and nothing is read past their ends. The workers take the columns in turn, and each
// column is one dot product. A pass makes one line of C, or all of C if that has just one row.
//
// These calls are short, so the supervisor prepares what it can: it issues six times as often as a worker.

#include "kernel.inc"

#define POINTERS m0:1
#define C_PASS m2
#define A_ROW m3
#define C_AT m4
#define COLUMNS_LEFT m5
#define INNER m6
#define A_SKIP m7
#define NEXT_COLUMN m8
#define B_SKIP m9
#define ROWS_LEFT m10
#define STRIPS_LEFT m11

#define C_LINE (4 * LINE_ELEMENTS)
#define LONGEST_STRIDE 511

// Words of the frame.
#define C_WORD 0
#define A_WORD 1
#define B_WORD 2
#define LAST_ROW_WORD 3
#define INNER_WORD 4
#define LAST_STRIP_WORD 5
#define PITCHES_WORD 6
#define B_PITCH_WORD 7
#define LAST_COLUMN_WORD 8              // of a pass, as an offset in C
#define NEXT_COLUMN_WORD 9              // bytes from the end of a worker's column to the start of its next
#define STRIDES_WORD 10                 // from strip to strip of A and of B, for ld2x64pace
#define GEMV_FRAME_BYTES 48

// `near` says how many of A and B step from strip to strip by a stride in $A_SKIP. The others' steps are too long for it.
.macro ALL_PASSES multiply_add, near
    { ld32 $C_PASS, $mvertex_base, C_WORD ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { ld32 $A_ROW, $mvertex_base, A_WORD ; uput $FP_CLR, $a0 }
    ld32 $m1, $mvertex_base, B_WORD
    ld32 $INNER, $mvertex_base, INNER_WORD
    ld32 $NEXT_COLUMN, $mvertex_base, NEXT_COLUMN_WORD
    ld32 $ROWS_LEFT, $mvertex_base, LAST_ROW_WORD
    ld32 $STRIPS_LEFT, $mvertex_base, LAST_STRIP_WORD
    .if \near
        ld32 $A_SKIP, $mvertex_base, STRIDES_WORD
    .else
        ldz16 $A_SKIP, $mvertex_base, 2 * PITCHES_WORD + 1
        add $A_SKIP, $A_SKIP, -1
        mul $A_SKIP, $A_SKIP, .Lline
    .endif
    .if \near < 2
        ld32 $B_SKIP, $mvertex_base, B_PITCH_WORD
        add $B_SKIP, $B_SKIP, -1
        mul $B_SKIP, $B_SKIP, .Lline
    .endif
    WORKER_NUMBER $m0
    shl $C_AT, $m0, 2
    mul $m0, $m0, .Lline
    add $m1, $m1, $m0
1:  ld32 $COLUMNS_LEFT, $mvertex_base, LAST_COLUMN_WORD
    sub $COLUMNS_LEFT, $COLUMNS_LEFT, $C_AT
    mul $COLUMNS_LEFT, $COLUMNS_LEFT, (1 << 19) / (4 * CTXT_WORKERS) + 1
    shr $COLUMNS_LEFT, $COLUMNS_LEFT, 19
    mov $m0, $A_ROW
    { bri 4f ; zero $a2:3 }

    .align 8
3:  { st32step $a4, $C_PASS, $C_AT+=, CTXT_WORKERS ; zero $a2:3 }
4:  { rpt $INNER, (5f - 8f) / 8 - 1 ; zero $a0:1 }
8:  .rept .Lline / 8 - 1
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $mzero, 0 ; \multiply_add $a0:1, $a2:3 }
    .endr
    .if \near == 2
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $A_SKIP, 0b1001 ; \multiply_add $a0:1, $a2:3 }
    .elseif \near == 1
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $A_SKIP, 0b0001 ; \multiply_add $a0:1, $a2:3 }
        { add $m1, $m1, $B_SKIP ; fnop }
    .else
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $mzero, 0 ; \multiply_add $a0:1, $a2:3 }
        { add $m0, $m0, $A_SKIP ; fnop }
        { add $m1, $m1, $B_SKIP ; fnop }
    .endif
5:  { add $m1, $m1, $NEXT_COLUMN ; \multiply_add $a0:1, $a2:3 }
    { mov $m0, $A_ROW ; f32v2gina $a4:5, $azeros, 0 }
    { brnzdec $COLUMNS_LEFT, 3b ; f32add $a4, $a4, $a5 }
    st32step $a4, $C_PASS, $C_AT+=, CTXT_WORKERS
    brnzdec $ROWS_LEFT, 6f
    brnzdec $STRIPS_LEFT, 7f
    exitz $mzero

    // On to the next row. The workers' turns carry on from pass to pass, so that none idles.
6:  add $A_ROW, $A_ROW, .Lline
    add $C_PASS, $C_PASS, C_LINE
    add $C_AT, $C_AT, -C_LINE
    add $m1, $m1, -LINE_ELEMENTS * .Lline
    bri 1b

    // On to the first row of the next strip.
7:  ld32 $ROWS_LEFT, $mvertex_base, LAST_ROW_WORD
    ld32 $A_ROW, $mvertex_base, A_WORD
    ldz16 $m0, $mvertex_base, 2 * PITCHES_WORD
    sub $m0, $m0, $ROWS_LEFT
    mul $m0, $m0, C_LINE
    add $C_PASS, $C_PASS, $m0
    add $C_AT, $C_AT, -C_LINE
    bri 1b
.endm

// The instructions are in groups that depend only on earlier groups, since a result takes six cycles.
.macro GEMV name, multiply_add, size
    .set .Lline, LINE_ELEMENTS * \size
    .set .Lnear_pitch, (LONGEST_STRIDE - 1) / (.Lline / 8) + 1
    ROUTINE \name
    add $sp, $sp, -GEMV_FRAME_BYTES
    shr $m0, $m8, 16                    // A's pitch
    mul $m1, $m9, $m6
    add $m5, $m5, -1
    add $m7, $m7, -1

    st32 $m2, $sp, C_WORD
    st32 $m3, $sp, A_WORD
    st32 $m4, $sp, B_WORD
    st32 $m8, $sp, PITCHES_WORD
    sort4x16lo $m8, $m8, $mzero         // C's pitch
    shl $m2, $m9, 10
    sub $m1, CTXT_WORKERS, $m1
    cmpult $m3, $m0, .Lnear_pitch + 1
    mul $m4, $m7, C_LINE
    st32 $m5, $sp, LAST_ROW_WORD

    cmpeq $m8, $m8, 1                   // whether C is one row
    add $m2, $m2, $m0
    mul $m1, $m1, .Lline
    st32 $m6, $sp, INNER_WORD
    cmpult $m6, $m9, .Lnear_pitch + 1
    setzi $m5, .Lone_near\@
    setzi $m0, .Lboth_near\@

    mul $m4, $m4, $m8
    mul $m2, $m2, .Lline / 8
    movz $m7, $m8, $mzero
    movz $m5, $m6, $m0
    setzi $m0, .Lneither_near\@
    st32 $m1, $sp, NEXT_COLUMN_WORD
    st32 $m9, $sp, B_PITCH_WORD

    add $m4, $m4, C_LINE - 4
    add $m2, $m2, (1 - .Lline / 8) * (1 << 10 | 1)
    st32 $m7, $sp, LAST_STRIP_WORD
    movz $m0, $m3, $m5

    st32 $m4, $sp, LAST_COLUMN_WORD
    st32 $m2, $sp, STRIDES_WORD
    runall $m0, $sp, 0
    sync TEXCH_SYNCZONE_LOCAL
    add $sp, $sp, GEMV_FRAME_BYTES
    br $lr
    .worker
.Lboth_near\@:
    ALL_PASSES \multiply_add, 2
.Lone_near\@:
    ALL_PASSES \multiply_add, 1
.Lneither_near\@:
    ALL_PASSES \multiply_add, 0
    END \name
.endm

GEMV gemv_f16_f32, f16v4cmac, 2
GEMV gemv_f32_f32, f32v2mac, 4
