// Matrix products with very few rows, for which loading the matrix unit would take longer than the sums.
//
// The arguments and the order of elements are those of gemm.S, and C is FP32. C may lie anywhere, A and B must be
// in different memory elements, and nothing is read past their ends. The workers take the columns of a strip in
// turn, and each column is one dot product.

#include "kernel.inc"

#define POINTERS m0:1
#define C_STRIP m2
#define A_ROW m3
#define B_COLUMN m4
#define ROWS_LEFT m5
#define INNER m6
#define STRIPS_LEFT m7
#define A_SKIP m8
#define B_SKIP m9
#define COLUMNS_LEFT m10
#define C_AT m11

#define C_LINE (4 * LINE_ELEMENTS)
#define LONGEST_STRIDE 511

// Words of the arguments' frame.
#define B_ARGUMENT 2
#define STRIPS_ARGUMENT 5
#define PITCHES_ARGUMENT 6

// With `near`, $A_SKIP holds both steps from strip to strip as strides. Otherwise they are too long for that.
.macro ALL_ROWS multiply_add, near
1:  ld32 $B_COLUMN, $mvertex_base, B_ARGUMENT
    ld32 $STRIPS_LEFT, $mvertex_base, STRIPS_ARGUMENT
    add $STRIPS_LEFT, $STRIPS_LEFT, -1
    WORKER_NUMBER $m0
    mul $m0, $m0, .Lline
    add $B_COLUMN, $B_COLUMN, $m0
2:  WORKER_NUMBER $m0
    shl $C_AT, $m0, 2
    cmpult $COLUMNS_LEFT, $m0, LINE_ELEMENTS % CTXT_WORKERS
    { add $COLUMNS_LEFT, $COLUMNS_LEFT, LINE_ELEMENTS / CTXT_WORKERS - 1 ; zero $a0:1 }
    mov $m0, $A_ROW
    { mov $m1, $B_COLUMN ; zero $a2:3 }
3:  REPEAT $INNER, 4f
    .rept .Lline / 8 - 1
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $mzero, 0 ; \multiply_add $a0:1, $a2:3 }
    .endr
    .if \near
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $A_SKIP, 0b1001 ; \multiply_add $a0:1, $a2:3 }
    .else
        { ld2x64pace $a0:1, $a2:3, $POINTERS+=, $mzero, 0 ; \multiply_add $a0:1, $a2:3 }
        { add $m0, $m0, $A_SKIP ; fnop }
        { add $m1, $m1, $B_SKIP ; fnop }
    .endif
4:  { add $B_COLUMN, $B_COLUMN, CTXT_WORKERS * .Lline ; \multiply_add $a0:1, $a2:3 }
    { mov $m0, $A_ROW ; f32v2gina $a4:5, $azeros, 0 }
    { mov $m1, $B_COLUMN ; f32add $a4, $a4, $a5 }
    { st32step $a4, $C_STRIP, $C_AT+=, CTXT_WORKERS ; zero $a0:1 }
    { brnzdec $COLUMNS_LEFT, 3b ; zero $a2:3 }

    // Back to this worker's first column, in the next strip.
    WORKER_NUMBER $m0
    shr $C_AT, $C_AT, 2
    sub $m0, $m0, $C_AT
    add $m0, $m0, LINE_ELEMENTS
    mul $m0, $m0, .Lline
    add $B_COLUMN, $B_COLUMN, $m0
    ldz16 $m0, $mvertex_base, 2 * PITCHES_ARGUMENT
    mul $m0, $m0, C_LINE
    add $C_STRIP, $C_STRIP, $m0
    brnzdec $STRIPS_LEFT, 2b

    ld32 $m1, $mvertex_base, STRIPS_ARGUMENT
    mul $m0, $m0, $m1
    sub $C_STRIP, $C_STRIP, $m0
    add $C_STRIP, $C_STRIP, C_LINE
    add $A_ROW, $A_ROW, .Lline
    brnzdec $ROWS_LEFT, 1b
    exitz $mzero
.endm

.macro GEMV name, multiply_add, size
    .set .Lline, LINE_ELEMENTS * \size
    WORKER_KERNEL \name, 8
    { add $ROWS_LEFT, $ROWS_LEFT, -1 ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { shr $A_SKIP, $A_SKIP, 16 ; uput $FP_CLR, $a0 }
    max $m0, $A_SKIP, $B_SKIP
    cmpult $m0, $m0, (LONGEST_STRIDE - 1) / (.Lline / 8) + 2
    add $A_SKIP, $A_SKIP, -1
    add $B_SKIP, $B_SKIP, -1
    brz $m0, 5f
    shl $B_SKIP, $B_SKIP, 10
    or $A_SKIP, $A_SKIP, $B_SKIP
    mul $A_SKIP, $A_SKIP, .Lline / 8
    add $A_SKIP, $A_SKIP, 1 << 10 | 1
    ALL_ROWS \multiply_add, 1
5:  mul $A_SKIP, $A_SKIP, .Lline
    mul $B_SKIP, $B_SKIP, .Lline
    ALL_ROWS \multiply_add, 0
    END \name
.endm

GEMV gemv_f16_f32, f16v4cmac, 2
GEMV gemv_f32_f32, f32v2mac, 4
