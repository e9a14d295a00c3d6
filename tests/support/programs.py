"""Small programs for 64 tiles, in assembly, for the driver's tests."""

from functools import cache

import numpy as np

from ipuflow.asm.assembler import assemble
from ipuflow.elf.link import link
from ipuflow.formats.convert import as_package
from ipuflow.formats.tiles import FlatTiles

# Tile 0 reads 64 bytes from the host, and writes them back. The others sit out those four barriers.
ECHO = """
    sync 7
    get $m0, $TILE_ID
    brz $m0, 1f
    sans 3
    sync 1
    br $mzero
1:  STORE 0x50000, 1                // the request, which names this tile
    STORE 0x50008, 0xec00020c       // read 64 bytes from host offset 64 to 0x50180
    STORE 0x5000c, 0x11
    STORE 0x50010, 0xa0000000       // write 64 bytes to host offset 128
    STORE 0x50014, 0x21
    STORE 0x50018, 0xcc00020b       // close
    STORE $INCOMING_MUX, 0x600, put
    sync 15
    STORE $INCOMING_DCOUNT, 16, put
    send 3, 0x50000 / 4, 3
    sync 0
    sync 7
    sync 15
    STORE $INCOMING_DCOUNT, 1, put
    send 1, 0x50000 / 4, 3
    send 1, 0x50010 / 4, 3
    send 15, 0x50180 / 4, 3
    delay 1
    send 1, 0x50018 / 4, 3
    sync 0
    sync 7
    STORE $INCOMING_MUX, 0x640, put
    br $mzero
"""
ECHO_MANIFEST = """IPU-HOST-EXCHANGE 1
startup-mark 1
page 0 4096
attach 0
command 0 0
call echo 1 4
input echo 0 64 0 64
output echo 0 128 0 64
"""
_PRELUDE = """
.macro STORE place, value, how=st32
    setzi $m1, \\value & 0xfffff
    or $m1, $m1, \\value & 0xfff00000
    .ifc \\how, put
        put \\place, $m1
    .else
        setzi $m2, \\place
        st32 $m1, $m2, 0
    .endif
.endm
.supervisor
.globl _start
_start:
"""


@cache
def image(source, tiles=64):
    """The bytes of an IPUIMG in which every tile runs `source`."""
    (segment,) = link([assemble(_PRELUDE + source)], [range(0x4C010, 0x50000)], "_start").segments
    memory = np.tile(np.frombuffer(segment.data, np.uint8), (tiles, 1))
    return b"".join(FlatTiles(memory, 0x4C010, 0x4C010).as_ipuimg())


def package(source, manifest=None):
    return as_package(memoryview(image(source)), "the image", manifest)


def echo():
    return package(ECHO, ECHO_MANIFEST)
