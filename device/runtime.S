// What every tile's program needs: start-up, cycle stamps, and transfers to and from the host.

#include "kernel.inc"
#include <ipuflow/runtime.h>

// The hardware enters here, so this object must be linked first.
ROUTINE _start
    sync ZONE_CHIP
    sync ZONE_WORKERS                   // one of the bootloader's workers may still be running
    setzi $m0, MUX_NEUTRAL
    put $INCOMING_MUX, $m0
    put $INCOMING_BASE, $mzero          // rows use absolute addresses
    put $OUTGOING_BASE, $mzero
    put $FP_ICTL, $mzero                // no traps; FP16 overflow saturates
    .set .Lworker, 0
    .rept CTXT_WORKERS
        setzi $m0, WORKER_SCRATCH + WORKER_SCRATCH_BYTES * .Lworker
        put $WORKER0_BASE + .Lworker, $m0
        .set .Lworker, .Lworker + 1
    .endr
    setzi $sp, STACK_TOP

    setzi $m0, MUX_HOST
    put $INCOMING_MUX, $m0
    sync ZONE_HOST                      // the host attaches its pages while the chip is held here
    setzi $m0, MUX_NEUTRAL
    put $INCOMING_MUX, $m0
    bri main
END _start

// stamp(address): store the low word of the cycle counter. Only workers are known to be able to read it.
// This also leaves the workers idle in the way that an exchange needs.
ROUTINE stamp
    setzi $m0, 1f
    runall $m0, $m2, 0
    sync ZONE_WORKERS
    br $lr
    .worker
1:  get $m0, $COUNT_L
    WORKER_NUMBER $m1
    brnz $m1, 2f
    st32 $m0, $mvertex_base, 0
2:  exitz $mzero
END stamp

#define ADDRESS 0
#define ROW 1
#define BATCHES 2
#define UNITS 3
#define RETURN 4

// name(address, row, batches, units): run a host row once for each batch, with `units` of 32 bytes passing
// through the landing area each time. The row is preceded by its table of packet headers, and that by the
// table's length in words. A tile that only keeps up with the barriers passes 0 units.
.macro HOST_TRANSFER name, reading
    ROUTINE \name
    ld32step $m0, $mzero, $m3+=, 1
    setzi $m1, HOST_TABLE
    bri 2f
1:  ld32step $m6, $mzero, $m3+=, 1
    st32step $m6, $mzero, $m1+=, 1
2:  brnzdec $m0, 1b
    PUSH_ARGUMENTS 4
    st32 $lr, $sp, RETURN
3:
    .if \reading == 0
        COPY_BATCH $m3, $m2
    .endif
    ld32 $m0, $sp, ROW
    setzi $lr, 4f
    br $m0
4:
    .if \reading
        COPY_BATCH $m2, $m3
    .endif
    ld32 $m0, $sp, BATCHES
    add $m0, $m0, -1
    st32 $m0, $sp, BATCHES
    brnz $m0, 3b
    ld32 $lr, $sp, RETURN
    add $sp, $sp, FRAME_BYTES
    br $lr
    END \name
.endm

.macro COPY_BATCH tensor, landing
    ld32 $m4, $sp, UNITS
    brz $m4, .Lskip\@
    ld32 \tensor, $sp, ADDRESS
    setzi \landing, HOST_LANDING
    mul $m0, $m4, UNIT_BYTES
    add $m0, $m0, \tensor
    st32 $m0, $sp, ADDRESS
    setzi $m5, 1 << 16 | 1
    setzi $m6, 1
    setzi $m8, 1
    call $lr, copy
.Lskip\@:
.endm

HOST_TRANSFER host_read, 1
HOST_TRANSFER host_write, 0
