// Addition.

#include "kernel.inc"

// name(out, a, b, units). The output may be either input.
.macro ADD name, instruction
    WORKER_KERNEL \name, 4
    WORKER_NUMBER $m0
    mul $m5, $m5, UNIT_BYTES / 8
    SHARE $m5, $m0, $m1
    brz $m5, 2f
    add $m5, $m5, -1
    shl $m0, $m0, 3
    mov $m1, $m0
    ld64 $a0:1, $m3, $m0, 0
    ld64step $a2:3, $m4, $m0+=, CTXT_WORKERS
    REPEAT $m5, 1f
    { ld64 $a0:1, $m3, $m0, 0 ; \instruction $a4:5, $a0:1, $a2:3 }
    { ld64step $a2:3, $m4, $m0+=, CTXT_WORKERS ; fnop }
    { st64step $a4:5, $m2, $m1+=, CTXT_WORKERS ; fnop }
1:  \instruction $a4:5, $a0:1, $a2:3
    st64 $a4:5, $m2, $m1, 0
2:  exitz $mzero
    END \name
.endm

ADD add_f16, f16v4add
ADD add_f32, f32v2add
