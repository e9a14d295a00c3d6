// Runs a few instructions on many sets of operands. A record holds $m0 to $m7 and then $a0 to $a7. They are loaded
// before the instructions, and stored after them. The instructions find the record through $m9.

#include "kernel.inc"

// name(records, count), with the instructions between CASE and END_CASE.
.macro CASE name
    ROUTINE \name
    setzi $m4, .Lbody\@
    bri run_case
    .worker
    .align 8
.Lbody\@:
.endm

.macro END_CASE name
    br $lr
    END \name
.endm

.macro EACH_REGISTER instruction
    .set .Lword, 0
    .irp register, $m0, $m1, $m2, $m3, $m4, $m5, $m6, $m7, $a0, $a1, $a2, $a3, $a4, $a5, $a6, $a7
        \instruction \register, $m9, .Lword
        .set .Lword, .Lword + 1
    .endr
.endm

WORKER_KERNEL run_case, 3
    WORKER_NUMBER $m0
    brnz $m0, 2f
    mov $m9, $m2
    mov $m8, $m3
    mov $m11, $m4
1:  EACH_REGISTER ld32
    setzi $lr, 3f
    br $m11
3:  EACH_REGISTER st32
    add $m9, $m9, RECORD_BYTES
    add $m8, $m8, -1
    brnz $m8, 1b
2:  exitz $mzero
END run_case
