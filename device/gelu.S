// GELU, computed in FP32 as  max(x, 0) - a * tail(a),  where a = |x| and tail(a) = P(N(0, 1) > a).
//
// This form keeps the small negative results accurate, where 1 + tanh(...) would cancel. The tail is a
// function of a polynomial in a, and `a` is clamped where the tail has underflowed, so nothing overflows.

#include "kernel.inc"

#define HALF 0x3f000000

// name(out, in, units). The output may be the input. `size` is the bytes in an element. `limit` and the
// coefficients, highest power first, are the bits of FP32 values.
.macro GELU name, size, function, limit, coefficients:vararg
    WORKER_KERNEL \name, 3
    // Workers may not load from the element that holds their code, so the constants go to scratch memory.
    .set .Lconstants, 0
    .irp bits, 0, \limit, HALF, \coefficients
        ldconst $m0, \bits
        st32 $m0, $mworker_base, .Lconstants
        .set .Lconstants, .Lconstants + 1
    .endr
    WORKER_NUMBER $m0
    mul $m4, $m4, UNIT_BYTES / (2 * \size)
    SHARE $m4, $m0, $m1
    mul $m0, $m0, 2 * \size

    REPEAT $m4, 1f
    .if \size == 2
        { ld32 $a0, $m3, $m0, 0 ; fnop }
        { ld32 $a6, $mworker_base, 2 ; f16v2tof32 $a0:1, $a0 }
    .else
        { ld64 $a0:1, $m3, $m0, 0 ; fnop }
        { ld32 $a6, $mworker_base, 2 ; fnop }
    .endif
    // max(x, 0) is x/2 + |x/2|, which unlike f32v2max passes a NaN on.
    { ld64 $a6:7, $mworker_base, 0 ; f32v2mul $a0:1, $a6:B, $a0:1 }
    { nop ; f32v2absadd $a2:3, $a0:1, $a0:1 }
    { nop ; f32v2absadd $a4:5, $a0:1, $azeros }
    { nop ; f32v2add $a0:1, $a0:1, $a4:5 }
    { ld32 $a6, $mworker_base, 3 ; f32v2clamp $a2:3, $a2:3, $a6:7 }
    { ld32 $a6, $mworker_base, 4 ; f32v2mul $a4:5, $a6:B, $a2:3 }
    .set .Lnext, 5
    .rept .Lconstants - 5
        { nop ; f32v2add $a4:5, $a6:B, $a4:5 }
        { ld32 $a6, $mworker_base, .Lnext ; f32v2mul $a4:5, $a4:5, $a2:3 }
        .set .Lnext, .Lnext + 1
    .endr
    { nop ; f32v2add $a4:5, $a6:B, $a4:5 }
    { nop ; \function $a4, $a4 }
    { nop ; \function $a5, $a5 }
    { nop ; f32v2mul $a4:5, $a4:5, $a2:3 }
    { nop ; f32v2sub $a0:1, $a0:1, $a4:5 }
    .if \size == 2
        { nop ; f32v2tof16 $a0, $a0:1 }
        { st32step $a0, $m2, $m0+=, CTXT_WORKERS ; fnop }
    .else
        { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
    .endif
1:  exitz $mzero
    END \name
.endm

// Exact: weighted minimax fits of log2(tail), up to a = 6.5 and 13.25. The results are within 1e-5 and 4e-7.
GELU gelu_f16, 2, f32exp2, 0x40d00000, 0xb9a63604, 0x3bc4c63a, 0xbd4af2a7, 0xbeec5ce1, 0xbf9344b8, 0xbf800000
GELU gelu_f32, 4, f32exp2, 0x41540000, 0xb18114aa, 0xb56e4591, 0x3833d1a8, 0xba502e1e, 0x3c042113, \
    0xbd5a3e66, 0xbeeaf852, 0xbf935882, 0xbf800000

// The tanh approximation, up to a = 12: tail = sigmoid(-2 sqrt(2 / pi) (0.044715 a^3 + a)).
GELU gelu_tanh_f16, 2, f32sigm, 0x41400000, 0xbd922279, 0, 0xbfcc422a, 0
GELU gelu_tanh_f32, 4, f32sigm, 0x41400000, 0xbd922279, 0, 0xbfcc422a, 0
