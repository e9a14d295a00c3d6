// Kernels that move data within a tile.

#include "kernel.inc"

// copy(target, source, units)
WORKER_KERNEL copy, 3
    WORKER_NUMBER $m0
    mul $m4, $m4, UNIT_BYTES / 8
    SHARE $m4, $m0, $m1
    shl $m0, $m0, 3
    REPEAT $m4, 1f
    { ld64 $a0:1, $m3, $m0, 0 ; fnop }
    { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END copy

#define TO m0
#define FROM m1

.macro ADVANCE target, source, strides, times
    sort4x16lo $m11, \strides, $mzero
    shl $m11, $m11, 5
    mul $m11, $m11, \times
    add \target, \target, $m11
    shr $m11, \strides, 16
    shl $m11, $m11, 5
    mul $m11, $m11, \times
    add \source, \source, $m11
.endm

// copy_nest(target, source, count0, strides0, count1, strides1, count2, strides2): copy a unit at each point of a
// nest of three loops. The workers share the innermost loop, number 0. A pair of strides counts units, the
// target's in the low half and the source's in the high.
WORKER_KERNEL copy_nest, 8
    WORKER_NUMBER $m10
    SHARE $m4, $m10, $m11
    brz $m4, 4f
    ADVANCE $m2, $m3, $m5, $m10
    setzi $m10, CTXT_WORKERS
    zero $m7
    zero $m9
    ADVANCE $m7, $m9, $m5, $m10         // from one of this worker's units to its next
1:  ld32 $m6, $mvertex_base, 4
2:  // Counting down, loops 1 and 2 need no pointers of their own.
    mov $TO, $m2
    mov $FROM, $m3
    add $m6, $m6, -1
    ld32 $m5, $mvertex_base, 5
    ADVANCE $TO, $FROM, $m5, $m6
    add $m10, $m8, -1
    ld32 $m5, $mvertex_base, 7
    ADVANCE $TO, $FROM, $m5, $m10
    add $m10, $m4, -1
3:  .irp word, 0, 1, 2, 3
        ld64 $a0:1, $FROM, \word
        st64 $a0:1, $TO, \word
    .endr
    add $TO, $TO, $m7
    add $FROM, $FROM, $m9
    brnzdec $m10, 3b
    brnz $m6, 2b
    add $m8, $m8, -1
    brnz $m8, 1b
4:  exitz $mzero
END copy_nest

// fill(target, units, word)
WORKER_KERNEL fill, 3
    WORKER_NUMBER $m0
    mul $m3, $m3, UNIT_BYTES / 8
    SHARE $m3, $m0, $m1
    shl $m0, $m0, 3
    ld32 $a0, $mvertex_base, 2
    mov $a1, $a0
    REPEAT $m3, 1f
    { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END fill

// fill_places(target, table, entries, planes, units in a plane, word): fill the same units in each of several planes.
// The table has their offsets in the first, in bytes.
WORKER_KERNEL fill_places, 6
    WORKER_NUMBER $m0
    SHARE $m4, $m0, $m1
    ld32 $a0, $mvertex_base, 5
    { shl $m0, $m0, 2 ; mov $a1, $a0 }
    shl $m6, $m6, 2
    bri 2f
1:  ld32step $m1, $m3, $m0+=, CTXT_WORKERS
    REPEAT $m5, 2f
    { st64 $a0:1, $m2, $m1, 1 ; fnop }
    { st64 $a0:1, $m2, $m1, 2 ; fnop }
    { st64 $a0:1, $m2, $m1, 3 ; fnop }
    { st64step $a0:1, $m2, $m1+=, $m6 ; fnop }
2:  brnzdec $m4, 1b
    exitz $mzero
END fill_places

// clear_tails(first line, lines, bytes in a line, bytes to keep): zero the end of each line. At least one
// element is kept, and at least one is not.
WORKER_KERNEL clear_tails, 4
    WORKER_NUMBER $m0
    SHARE $m3, $m0, $m1
    mul $m0, $m0, $m4
    add $m2, $m2, $m0
    and $m6, $m5, 2                     // whether the last word that is kept holds an FP16 value that is not
    add $m5, $m5, $m6
    sub $m7, $m4, $m5
    shr $m7, $m7, 2
    mul $m4, $m4, CTXT_WORKERS
    bri 3f
1:  add $m0, $m5, -4
    brz $m6, 2f
    ldz16 $m1, $m2, $m0, 0
    st32 $m1, $m2, $m0, 0
2:  add $m0, $m0, 4
    REPEAT $m7, 4f
    { st32step $azero, $m2, $m0+=, 1 ; fnop }
4:  add $m2, $m2, $m4
3:  brnzdec $m3, 1b
    exitz $mzero
END clear_tails
