// Products whose places and sizes are known only when the program runs.
//
// gemm_f32_list(c, a, b, list) adds some products to C, each of one strip of A and one square of B, as gemm.S has them.
// The list starts with their number. Each then has four words: its offsets in C, A and B, in bytes, and its rows.

#include "kernel.inc"

// The words of the frame, after the four arguments.
#define LEFT 4
#define RETURN 5
#define ENTRY 3

ROUTINE gemm_f32_list
    ld32 $m0, $m5, 0
    PUSH_ARGUMENTS 3
    st32 $lr, $sp, RETURN
    add $m1, $m5, 4
    brnzdec $m0, 1f
    bri 2f
1:  ld32 $m2, $sp, 0
    ld32 $m3, $sp, 1
    ld32 $m4, $sp, 2
    ld32 $m6, $m1, 0
    ld32 $m7, $m1, 1
    ld32 $m8, $m1, 2
    ld32 $m5, $m1, 3
    st32 $m0, $sp, LEFT
    st32 $m1, $sp, ENTRY
    add $m2, $m2, $m6
    add $m3, $m3, $m7
    add $m4, $m4, $m8
    setzi $m6, 1
    setzi $m7, 1
    setzi $m8, 0
    setzi $m9, 0
    call $lr, gemm_f32_f32_add
    ld32 $m1, $sp, ENTRY
    ld32 $m0, $sp, LEFT
    add $m1, $m1, 16
    brnzdec $m0, 1b
2:  ld32 $lr, $sp, RETURN
    add $sp, $sp, FRAME_BYTES
    br $lr
END gemm_f32_list
