"""A package which shows that all seven contexts of every tile start, and halt.

ipuflow run pipelines/diagnostic.py --out out        # the package is out/package/output.bin

The contexts' states alone would prove nothing, since a supervisor that never left the bootloader looks as idle as a
worker that has exited. So each context also signs its own word of memory.
"""

import numpy as np

import ipuflow as ipu
from ipuflow import baremetal

TILES = ipu.option("tiles", 1472)
SIGNATURES = 0x58000
SIGNATURE = 0xC0DE0

SOURCE = """
#include <arch/gc_tile_defines.h>

    .supervisor
    .globl _start
_start:
    sync 3
    sync TEXCH_SYNCZONE_LOCAL           // one of the bootloader's workers may still be running
    setzi $m0, 0x600                    // the mux is on the host for the start-up barrier
    put $INCOMING_MUX, $m0
    sync 7
    setzi $m0, 0x640
    put $INCOMING_MUX, $m0

    setzi $m0, sign
    setzi $m1, SIGNATURES + 4
    runall $m0, $m1, 1
    sync TEXCH_SYNCZONE_LOCAL
    setzi $m0, SIGNATURE
    setzi $m1, SIGNATURES
    st32 $m0, $m1, 0
    br $mzero

    .worker
sign:
    get $m0, $WSR
    and $m0, $m0, CSR_W_WSR__CTXTID_M1__MASK
    setzi $m1, SIGNATURE + 1
    add $m0, $m0, $m1
    st32 $m0, $mvertex_base, 0
    exitz $mzero
"""


def examine(running):
    running.finish()  # which raises unless each supervisor has halted, and each worker has exited
    signatures = [np.frombuffer(running.tile(number).read(SIGNATURES, 28), "<u4") for number in range(TILES)]
    np.testing.assert_array_equal(signatures, np.tile(SIGNATURE + np.arange(7), (TILES, 1)))
    return f"all {7 * TILES:,} contexts of {TILES:,} tiles started and halted"


program = baremetal.link([baremetal.assemble(SOURCE, defines={"SIGNATURES": SIGNATURES, "SIGNATURE": SIGNATURE})])
package = baremetal.convert(baremetal.popef([program] * TILES)).package()
pipeline = {"package": package, "contexts": baremetal.drive(examine, package)}
