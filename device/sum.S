// Adding up the parts of a product, and rounding it.

#include "kernel.inc"
#include <ipuflow/runtime.h>

#define OUT m2
#define FIRST m3
#define OTHERS m4
#define LINES m5
#define MIDDLE_PARTS m6
#define PITCH m7
#define NEXT_GROUP m8
#define IN_OFFSET m9
#define GROUPS_LEFT m10
#define OUT_OFFSET m11

#define GROUP_BYTES 16
#define INTERLEAVED_BIT 19  // of an address. It is the highest that any has

// The word of the frame in which the workers note their floating-point flags. The compiler's kernels launch the labels
// name_workers themselves, and take a second look at the sums if it is set.
#define FLAGS_WORD 7

.macro EXIT_NOTING flags
    .if \flags
        uget $a0, $FP_STS
        atom $m0, $a0
        brz $m0, 9f
        and $m0, $m0, \flags
        brz $m0, 9f
        st32 $m0, $mvertex_base, FLAGS_WORD
    .endif
9:  exitz $mzero
.endm

// Add the group that has been loaded, and load another. A wide load takes a whole group, and needs interleaved memory.
.macro ADD_AND_LOAD accumulate, pointer, step
    .if .Lis_wide
        { ld128step $a0:3, $IN_OFFSET, \pointer+=, \step ; \accumulate $a0:3 }
    .else
        { ld64 $a2:3, $IN_OFFSET, \pointer, 1 ; \accumulate $a0:3 }
        { ld64step $a0:1, $IN_OFFSET, \pointer+=, \step ; fnop }
    .endif
.endm

.macro STORE_BESIDE stores, words, step, partner:vararg
    .if \stores
        { st64step \words, $OUT_OFFSET, $OUT+=, \step ; \partner }
    .else
        { nop ; \partner }
    .endif
.endm

// Add the parts of one group, and read its sums out, which shifts zeros into the accumulators. Meanwhile the sums of the
// group before are stored. `left_over` is the end of reading those out.
.macro GROUP accumulate, stores, target, left_over:vararg
    { rpt $MIDDLE_PARTS, 1 - .Lis_wide ; \left_over }
    ADD_AND_LOAD \accumulate, $OTHERS, $PITCH
    ADD_AND_LOAD \accumulate, $OTHERS, $NEXT_GROUP
    ADD_AND_LOAD \accumulate, $FIRST, (CTXT_WORKERS * (2 - .Lis_wide))
    .if .Lto == 4
        STORE_BESIDE \stores, $a4:5, 1, f32v2gina $a4:5, $azeros, 0
        STORE_BESIDE \stores, $a6:7, .Lnext_out, f32v2gina $a6:7, $azeros, 0
        { brnzdec $GROUPS_LEFT, \target ; fnop }
    .elseif .Lfrom == 4
        STORE_BESIDE \stores, $a4:5, .Lnext_out, f16v2gina $a4, $azero, 0
        { brnzdec $GROUPS_LEFT, \target ; f16v2gina $a5, $azero, 0 }
    .else
        STORE_BESIDE \stores, $a4:5, 1, f16v2gina $a4, $azero, 0
        STORE_BESIDE \stores, $a6:7, .Lnext_out, f16v2gina $a5, $azero, 0
        { brnzdec $GROUPS_LEFT, \target ; f16v2gina $a6, $azero, 0 }
    .endif
.endm

.macro LAST_STORES left_over:vararg
    STORE_BESIDE 1, $a4:5, 1, \left_over
    .if .Lto == .Lfrom
        st64 $a6:7, $OUT_OFFSET, $OUT, 0
    .endif
    EXIT_NOTING .Lflags
.endm

.macro ALL_GROUPS accumulate, is_wide, left_over:vararg
    .set .Lis_wide, \is_wide
    .if \is_wide
        ld128step $a0:3, $IN_OFFSET, $FIRST+=, CTXT_WORKERS
    .else
        shl $PITCH, $PITCH, 1
        shl $NEXT_GROUP, $NEXT_GROUP, 1
        ld64 $a2:3, $IN_OFFSET, $FIRST, 1
        ld64step $a0:1, $IN_OFFSET, $FIRST+=, 2 * CTXT_WORKERS
    .endif
    GROUP \accumulate, 0, 2f, fnop
    LAST_STORES \left_over
    .align 8
2:  GROUP \accumulate, 1, 2b, \left_over
    LAST_STORES \left_over
.endm

// name(out, first, others, lines, count, pitch): add `lines` lines at `first` to `count` more such runs, which start
// `pitch` lines apart at `others`. Sums are FP32 and are rounded once. Up to 3 lines past the end of `first` are read
// and ignored. `from` and `to` are the bytes in an element. Workers take groups of 16 input bytes in turn.
.macro SUM name, from, to, accumulate, flags, left_over:vararg
    .set .Lflags, \flags
    .set .Lfrom, \from
    .set .Lto, \to
    .set .Lout_group, GROUP_BYTES * \to / \from
    .set .Lnext_out, (CTXT_WORKERS - 1) * .Lout_group / 8 + 1
    WORKER_KERNEL \name, 6, \name\()_workers
    WORKER_NUMBER $m0
    mul $GROUPS_LEFT, $LINES, LINE_ELEMENTS * \from / GROUP_BYTES
    sub $GROUPS_LEFT, $GROUPS_LEFT, $m0
    add $GROUPS_LEFT, $GROUPS_LEFT, -1
    mul $GROUPS_LEFT, $GROUPS_LEFT, (1 << 16) / CTXT_WORKERS + 1    // exact for half of a tile's memory
    shrs $GROUPS_LEFT, $GROUPS_LEFT, 16
    brneg $GROUPS_LEFT, 9f
    mul $PITCH, $PITCH, LINE_ELEMENTS * \from / GROUP_BYTES
    add $MIDDLE_PARTS, $MIDDLE_PARTS, -1
    mul $NEXT_GROUP, $MIDDLE_PARTS, $PITCH
    sub $NEXT_GROUP, CTXT_WORKERS, $NEXT_GROUP
    mul $IN_OFFSET, $m0, GROUP_BYTES
    mul $OUT_OFFSET, $m0, .Lout_group
    { min $m0, $FIRST, $OTHERS ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    { shr $m0, $m0, INTERLEAVED_BIT ; uput $FP_CLR, $a0 }
    brz $m0, 5f
    ALL_GROUPS \accumulate, 1, \left_over
5:  ALL_GROUPS \accumulate, 0, \left_over
    END \name
.endm

SUM sum_f16_to_f16, 2, 2, f16v8acc, FLAG_OVERFLOW | FLAG_INVALID, f16v2gina $a7, $azero, 0
SUM sum_f32_to_f16, 4, 2, f32v4acc, FLAG_OVERFLOW, fnop
SUM sum_f32_to_f32, 4, 4, f32v4acc, 0, fnop

// round_sums(out, in, lines): from FP32 to FP16. Workers take four elements in turn.
WORKER_KERNEL round_sums, 3, round_sums_workers
    WORKER_NUMBER $m0
    mul $m4, $m4, LINE_ELEMENTS / 4
    SHARE $m4, $m0, $m1
    brz $m4, 2f
    add $m4, $m4, -1
    shl $m1, $m0, 3
    shl $m0, $m0, 4
    ld64step $a0:1, $FIRST, $m0+=, 1
    ld64step $a2:3, $FIRST, $m0+=, 2 * CTXT_WORKERS - 1
    REPEAT $m4, 1f
    { ld64step $a0:1, $FIRST, $m0+=, 1 ; f32v4tof16 $a4:5, $a0:3 }
    { ld64step $a2:3, $FIRST, $m0+=, 2 * CTXT_WORKERS - 1 ; fnop }
    { st64step $a4:5, $OUT, $m1+=, CTXT_WORKERS ; fnop }
1:  f32v4tof16 $a4:5, $a0:3
    st64 $a4:5, $OUT, $m1, 0
2:  EXIT_NOTING FLAG_OVERFLOW
END round_sums

// scan_sums(sums, -, lines): only raise the flag if any of some FP16 values, in interleaved memory, is a NaN. Their
// total may overflow, which means nothing.
WORKER_KERNEL scan_sums, 3, scan_sums_workers
    WORKER_NUMBER $m0
    { shl $m4, $m4, 1 ; setzi $a0, 1 << CSR_W_FP_CLR__ZAACC__SHIFT }
    SHARE $m4, $m0, $m1
    { shl $m0, $m0, 4 ; uput $FP_CLR, $a0 }
    brz $m4, 2f
    ld128step $a0:3, $OUT, $m0+=, CTXT_WORKERS
    add $m4, $m4, -1
    REPEAT $m4, 1f
    { ld128step $a0:3, $OUT, $m0+=, CTXT_WORKERS ; f16v8acc $a0:3 }
1:  f16v8acc $a0:3
    .rept 4
        f16v2gina $a4, $azero, 0
    .endr
2:  EXIT_NOTING FLAG_INVALID
END scan_sums
