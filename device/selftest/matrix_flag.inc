// Issues one matrix instruction with the flag CANDIDATE, and stores the eight even accumulators at SUMS.
//
// Every unit gets the same weights, and the input is a single 1. So the sum of each unit that the flag turns on is the
// weight that the flag's phase begins with. A tile that gets as far as the end sets the word after the sums.

#include <arch/gc_tile_defines.h>

#define WEIGHTS (SUMS + 64)
#define BOTH_F143 3

    .supervisor
    .globl _start
_start:
    sync 3
    sync TEXCH_SYNCZONE_LOCAL           // one of the bootloader's workers may still be running
    put $FP_ICTL, $mzero                // no traps
    setzi $m0, BOTH_F143
    put $FP_INFMT, $m0
    put $FP_ISCL, $mzero

    setzi $m1, WEIGHTS
    .set .Lword, 0
    .irp weights, WEIGHT_WORDS
        ldconst $m0, \weights
        st32 $m0, $m1, .Lword
        .set .Lword, .Lword + 1
    .endr
    .set .Lword, 0
    .rept 16
        put $CCCSLOAD, $m1
        .rept 4
            ld64putcs .Lword
            .set .Lword, .Lword + 1
        .endr
    .endr

    setzi $m0, probe
    setzi $m1, SUMS
    runall $m0, $m1, 0
    sync TEXCH_SYNCZONE_LOCAL
    br $mzero

    .worker
probe:
    get $m0, $WSR
    and $m0, $m0, CSR_W_WSR__CTXTID_M1__MASK
    brnz $m0, 2f
    setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT
    uput $FP_CLR, $a0
    ldconst $a0, ONE
    zero $a1
    setzi $m0, CANDIDATE
    shl $m0, $m0, 3
    setzi $m1, candidates
    add $m0, $m0, $m1
    br $m0

candidates:
    .set .Lflag, 0
    .rept 64
        INSTRUCTION $a2:3, INPUT, $azeros, .Lflag
        bri 1f
        .set .Lflag, .Lflag + 1
    .endr

1:  .irp pair, 0, 1, 2, 3
        f32v2gina $a0:1, $azeros, 0
        st64 $a0:1, $mvertex_base, \pair
    .endr
    setzi $m0, 1
    st32 $m0, $mvertex_base, 8
2:  exitz $mzero
