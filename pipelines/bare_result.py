"""The first thing to run on a card: every tile adds two numbers and spins, and the debugger reads the sum.

ipuflow run pipelines/bare_result.py
ipuflow run pipelines/bare_result.py --device /dev/ipu0

A second image leaves another sum at the same address, which rules out stale memory.
"""

import ipuflow as ipu
from ipuflow import baremetal

TILES = ipu.option("tiles", 1472)
ADDRESS = 0x52000

SOURCE = """
    .supervisor
    .globl _start
_start:
    setzi $m0, FIRST
    setzi $m1, SECOND
    add $m0, $m0, $m1
    setzi $m2, ADDRESS
    st32 $m0, $m2, 0
1:  bri 1b
"""


def image(first, second):
    program = baremetal.link(
        [baremetal.assemble(SOURCE, defines={"FIRST": first, "SECOND": second, "ADDRESS": ADDRESS})]
    )
    return baremetal.convert(baremetal.popef([program] * TILES)).ipuimg


def read_back(running, expected, after=None):
    """`after` only puts the two runs in order."""
    for number in range(TILES):
        tile = running.tile(number)
        for _ in range(100):  # a real tile takes about a millisecond to leave its bootloader
            if (word := int.from_bytes(tile.read(ADDRESS, 4), "little")) == expected:
                break
            running.wait(1e-4)
        assert word == expected, f"physical tile {number} holds {word}, not {expected}"
        assert tile.states()[0] == "running", f"physical tile {number} does not spin"
    return f"all {TILES:,} tiles hold {expected} at {ADDRESS:#x}"


first = baremetal.drive(read_back, image(1234, 5678), 6912)
pipeline = {"first": first, "second": baremetal.drive(read_back, image(1111, 2222), 3333, first)}
