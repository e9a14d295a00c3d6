// Each worker signs its own word of memory. The supervisor then stores their sum before those words, and halts.

#include <arch/gc_tile_defines.h>

    .supervisor
    .globl _start
_start:
    sync 3
    sync TEXCH_SYNCZONE_LOCAL           // one of the bootloader's workers may still be running
    setzi $m0, sign
    setzi $m1, SIGNATURES + 4
    runall $m0, $m1, 1
    sync TEXCH_SYNCZONE_LOCAL
    zero $m2
    .rept CTXT_WORKERS
        ld32step $m0, $mzero, $m1+=, 1
        add $m2, $m2, $m0
    .endr
    setzi $m1, SIGNATURES
    st32 $m2, $m1, 0
    br $mzero

    .worker
sign:
    get $m0, $WSR
    and $m0, $m0, CSR_W_WSR__CTXTID_M1__MASK
    setzi $m1, SIGNATURE
    shl $m0, $m1, $m0
    st32 $m0, $mvertex_base, 0
    exitz $mzero
