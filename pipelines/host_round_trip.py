"""Random bytes from the host to the tiles, through a copy on each, and back, by the calls of a manifest.

ipuflow run pipelines/host_round_trip.py
ipuflow run pipelines/host_round_trip.py --set tiles=1472

The image is bare assembly that builds its own host packets (see docs/internals/hardware.md). It is run three ways:
small, large, and with both of its transfers redirected to other addresses.
"""

import numpy as np

import ipuflow as ipu
from ipuflow import baremetal

TILES = ipu.option("tiles", 64)  # in whole rows of 64
# Where the bytes land, and where they leave from.
USUAL = (0x50180, 0x60000)
ELSEWHERE = (0x52000, 0x90000)

SOURCE = r"""
#define REQUEST 0x50000
#define READS (REQUEST + 8)
#define WRITES (REQUEST + 64)
#define CLOSE (WRITES + 8 * SIZE / WRITE_SIZE)
#define LAST 0x0c000000

.macro SET register, value
    setzi \register, (\value) & 0xfffff
    or \register, \register, (\value) & 0xfff00000
.endm

// Store two words at `address`, having added two registers to them.
.macro PAIR address, first, second, plus_first=$mzero, plus_second=$mzero
    setzi $m0, \address
    SET $m1, (\first)
    SET $m2, (\second)
    add $m1, $m1, \plus_first
    add $m2, $m2, \plus_second
    st32 $m1, $m0, 0
    st32 $m2, $m0, 1
.endm

// The header of a packet, in units of 64 bytes, at an offset in this tile's share of the host's page.
.macro HEADER address, first, offset, size
    PAIR (\address), (\first), ((\offset) / 64 * 16 + (\size) / 64 % 16), $m4, $m6
.endm

// Enter a host phase. One tile of each port also asks for all of that port's tiles to be served.
.macro ENTER words
    put $INCOMING_MUX, $m7
    setzi $m0, \words
    brnz $m8, 1f
    sync 15
    put $INCOMING_DCOUNT, $m0
    send 1, REQUEST / 4, 3
    bri 2f
1:  sync 7
    put $INCOMING_DCOUNT, $m0
2:
.endm

.macro LEAVE
    sync 0
    sync 7
    put $INCOMING_MUX, $m9
.endm

    .supervisor
    .globl _start
_start:
    sync 3
    sync 2
    put $OUTGOING_BASE, $mzero
    setzi $m3, TILE
    shl $m4, $m3, 15                    // the tile's part of a header's first word
    shl $m5, $m3, 31                    // and of its second
    mul $m6, $m3, SIZE / 64 * 16
    add $m6, $m6, $m5                   // with the start of its share
    and $m7, $m3, 0x3d                  // its port
    sub $m8, $m3, $m7                   // 0 if it owns that
    add $m7, $m7, 0x600
    setzi $m9, 0x640

    PAIR REQUEST, (TARGETS & 0xffffff), (TARGETS >> 24)
    .set at, 0
    .rept SIZE / READ_SIZE
        .set first, (7 << 29) + (LANDING + at - 0x4c000) / 32 + (LAST & (at + READ_SIZE == SIZE))
        HEADER (READS + 8 * at / READ_SIZE), first, (4096 + at), READ_SIZE
        .set at, at + READ_SIZE
    .endr
    .set at, 0
    .rept SIZE / WRITE_SIZE
        HEADER (WRITES + 8 * at / WRITE_SIZE), (5 << 29), (4096 + TILES * SIZE + at), WRITE_SIZE
        .set at, at + WRITE_SIZE
    .endr
    PAIR CLOSE, ((6 << 29) + LAST + (REQUEST + 0x160 - 0x4c000) / 32), 0, $m4, $m5

    setzi $m0, 0x600
    put $INCOMING_MUX, $m0
    sync 7                              // the start-up barrier
    put $INCOMING_MUX, $m9

source_write:
    ENTER (SIZE / 4)
    send 2 * SIZE / READ_SIZE - 1, READS / 4, 3
    LEAVE

program_0:
    sync 7
    setzi $m0, SIZE / 4 - 1
    setzi $m1, LANDING
    setzi $m2, SOURCE
1:  ld32step $m3, $mzero, $m1+=, 1
    st32step $m3, $mzero, $m2+=, 1
    brnzdec $m0, 1b

destination_read:
    ENTER 1
    .set at, 0
    .rept SIZE / WRITE_SIZE
        send 1, (WRITES + 8 * at / WRITE_SIZE) / 4, 3
        send WRITE_SIZE / 4 - 1, (SOURCE + at) / 4, 3
        delay 1                         // headers must be 18 events apart
        .set at, at + WRITE_SIZE
    .endr
    send 1, CLOSE / 4, 3
    LEAVE
    bri source_write
"""

MANIFEST = """IPU-HOST-EXCHANGE 1
startup-mark {rows}
page 0 4096
page 1 {twice}
attach 1
attach 0
command 0 0
call source-write 1 2
call program-0 2 1
call destination-read 3 2
input source-write 1 0 0 {once}
output destination-read 1 {once} 0 {once}
"""


def round_trips(running, size, addresses):
    for seed in range(2):
        data = np.random.default_rng(seed).bytes(TILES * size)
        running.call("source-write", data)
        running.call("program-0")
        assert running.call("destination-read") == data, "the bytes came back changed"
    for number in (0, TILES - 1):
        for address in (*USUAL, *ELSEWHERE):
            expected = data[number * size :][:64] if address in addresses else bytes(64)
            assert running.tile(number).read(address, 64) == expected, f"tile {number} is wrong at {address:#x}"
    return f"{len(data):,} bytes came back twice, by way of {addresses[0]:#x} and {addresses[1]:#x}"


def trial(size, addresses):
    """`size` is each tile's share: a power of two from 64 to 4,096 bytes."""
    defines = {"SIZE": size, "READ_SIZE": min(size, 1024), "WRITE_SIZE": min(size, 256), "TILES": TILES}
    defines |= {"LANDING": addresses[0], "SOURCE": addresses[1], "TARGETS": 2 ** (TILES // 32) - 1}
    program = baremetal.assemble(SOURCE, defines=defines)
    tiles = [baremetal.link([program], symbols={"TILE": tile}) for tile in range(TILES)]
    manifest = MANIFEST.format(rows=TILES // 64, once=TILES * size, twice=2 * TILES * size)
    image = baremetal.convert(baremetal.popef(tiles)).ipuimg
    return baremetal.drive(round_trips, image, size, addresses, manifest=manifest)


pipeline = {"small": trial(64, USUAL), "large": trial(4096, USUAL), "redirected": trial(1024, ELSEWHERE)}
