// Kernels that move data within a tile.

#include "kernel.inc"

// copy(target, source, half units)
WORKER_KERNEL copy, 3
    WORKER_NUMBER $m0
    mul $m4, $m4, HALF_UNIT_BYTES / 8
    SHARE $m4, $m0, $m1
    shl $m0, $m0, 3
    REPEAT $m4, 1f
    { ld64 $a0:1, $m3, $m0, 0 ; fnop }
    { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END copy

#define TO m0
#define FROM m1
#define TO_NEXT_UNIT m9     // in words of 8 bytes, from one of a worker's units to its next
#define FROM_NEXT_UNIT m10
#define TO_NEXT_RUN m5      // in bytes, for each pass of loop 1
#define FROM_NEXT_RUN m7

.macro SPLIT_STRIDES target, source, strides, factor
    sort4x16lo \target, \strides, $mzero
    shr \source, \strides, 16
    mul \target, \target, \factor
    mul \source, \source, \factor
.endm

.macro ADVANCE target, source, strides, times, shift
    sort4x16lo $m11, \strides, $mzero
    shl $m11, $m11, \shift
    mul $m11, $m11, \times
    add \target, \target, $m11
    shr $m11, \strides, 16
    shl $m11, $m11, \shift
    mul $m11, $m11, \times
    add \source, \source, $m11
.endm

// copy_nest(target, source, count0, strides0, count1, strides1, count2, strides2): copy a unit at each point of a
// nest of three loops. The workers share the innermost loop, number 0. A pair of strides counts units, the
// target's in the low half and the source's in the high. Here a unit is 1 << shift bytes.
.macro COPY_NEST name, shift
WORKER_KERNEL \name, 8
    WORKER_NUMBER $m10
    SHARE $m4, $m10, $m11
    brz $m4, 4f
    ADVANCE $m2, $m3, $m5, $m10, \shift
    SPLIT_STRIDES $TO_NEXT_UNIT, $FROM_NEXT_UNIT, $m5, (CTXT_WORKERS << (\shift - 3))
    SPLIT_STRIDES $TO_NEXT_RUN, $FROM_NEXT_RUN, $m7, (1 << \shift)
    bri 2f
1:  ld32 $TO, $mvertex_base, 5          // back to the start of loop 1, and on by one pass of loop 2
    ld32 $FROM, $mvertex_base, 4
    sub $FROM, $mzero, $FROM
    ADVANCE $m2, $m3, $TO, $FROM, \shift
    ld32 $TO, $mvertex_base, 7
    ADVANCE $m2, $m3, $TO, 1, \shift
    ld32 $m6, $mvertex_base, 4
2:  add $m6, $m6, -1
3:  zero $TO
    zero $FROM
    REPEAT $m4, 5f
    .irp word, 1, 2, 3
        .if 8 * \word < (1 << \shift)
            { ld64 $a0:1, $m3, $FROM, \word ; fnop }
            { st64 $a0:1, $m2, $TO, \word ; fnop }
        .endif
    .endr
    { ld64step $a0:1, $m3, $FROM+=, $FROM_NEXT_UNIT ; fnop }
    { st64step $a0:1, $m2, $TO+=, $TO_NEXT_UNIT ; fnop }
5:  add $m2, $m2, $TO_NEXT_RUN
    add $m3, $m3, $FROM_NEXT_RUN
    brnzdec $m6, 3b
    add $m8, $m8, -1
    brnz $m8, 1b
4:  exitz $mzero
END \name
.endm

COPY_NEST copy_nest, 5
COPY_NEST copy_half_nest, 4

// fill(target, half units, word)
WORKER_KERNEL fill, 3
    WORKER_NUMBER $m0
    mul $m3, $m3, HALF_UNIT_BYTES / 8
    SHARE $m3, $m0, $m1
    shl $m0, $m0, 3
    ld32 $a0, $mvertex_base, 2
    mov $a1, $a0
    REPEAT $m3, 1f
    { st64step $a0:1, $m2, $m0+=, CTXT_WORKERS ; fnop }
1:  exitz $mzero
END fill

// fill_places(target, table, entries, planes, units in a plane, word): fill the same units in each of several planes.
// The table has their offsets in the first, in bytes. Here a unit is 1 << shift bytes.
.macro FILL_PLACES name, shift
WORKER_KERNEL \name, 6
    WORKER_NUMBER $m0
    SHARE $m4, $m0, $m1
    ld32 $a0, $mvertex_base, 5
    { shl $m0, $m0, 2 ; mov $a1, $a0 }
    shl $m6, $m6, \shift - 3
    bri 2f
1:  ld32step $m1, $m3, $m0+=, CTXT_WORKERS
    REPEAT $m5, 2f
    { st64 $a0:1, $m2, $m1, 1 ; fnop }
    .if \shift == 5
        { st64 $a0:1, $m2, $m1, 2 ; fnop }
        { st64 $a0:1, $m2, $m1, 3 ; fnop }
    .endif
    { st64step $a0:1, $m2, $m1+=, $m6 ; fnop }
2:  brnzdec $m4, 1b
    exitz $mzero
END \name
.endm

FILL_PLACES fill_places, 5
FILL_PLACES fill_half_places, 4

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

// clear_byte_tails: the same, with the same arguments, for lines of one-byte elements.
WORKER_KERNEL clear_byte_tails, 4
    WORKER_NUMBER $m0
    SHARE $m3, $m0, $m1
    mul $m0, $m0, $m4
    st64 $azeros, $mworker_base, 0      // the bits to clear: none, then part of a word, and then all
    st64 $azeros, $mworker_base, 1
    add $m7, $mzero, -1
    shl $m6, $m5, 3
    shl $m6, $m7, $m6                   // only the low five bits of the count are used
    andc $m5, $m5, 3
    st32 $m6, $mworker_base, $m5, 0
    .irp word, 1, 2, 3
        st32 $m7, $mworker_base, $m5, \word
    .endr
    ld64 $a4:5, $mworker_base, 0
    ld64 $a6:7, $mworker_base, 1
    REPEAT $m3, 1f
    { ld64 $a0:1, $m2, $m0, 0 ; fnop }
    { ld64 $a2:3, $m2, $m0, 1 ; andc64 $a0:1, $a0:1, $a4:5 }
    { st64step $a0:1, $m2, $m0+=, 1 ; andc64 $a2:3, $a2:3, $a6:7 }
    { st64step $a2:3, $m2, $m0+=, 2 * CTXT_WORKERS - 1 ; fnop }
1:  exitz $mzero
END clear_byte_tails
