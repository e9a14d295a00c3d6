"""From a POPEF file to an IPUIMG and boot frames, and on to a word read from each tile of the simulated card.

ipuflow run pipelines/convert_popef.py --out out                 # with a POPEF built here from our own linked tiles
ipuflow run pipelines/convert_popef.py --set popef=model.popef --set address=0x52000 --out out

Conversion follows public descriptions, and has never met a file from the real SDK.
"""

import numpy as np

import ipuflow as ipu
from ipuflow import baremetal

path = ipu.option("popef", "")
tiles = ipu.option("tiles", 1472)
address = ipu.option("address", 0x52000)

# Each tile adds up the numbers from 1 to LIMIT, and halts.
SOURCE = """
    .supervisor
    .globl _start
_start:
    setzi $m0, LIMIT
    zero $m1
1:  add $m1, $m1, $m0
    brnzdec $m0, 1b
    setzi $m2, RESULT
    st32 $m1, $m2, 0
    br $mzero
"""


@ipu.stage
def checked(words, limits):
    np.testing.assert_array_equal(words, limits * (limits + 1) // 2)
    return words


if path:
    conversion = baremetal.convert(ipu.File(path))
    words = conversion.result(address)
else:
    limits = 100 + np.arange(tiles) % 7
    program = baremetal.assemble(SOURCE)
    linked = {
        limit: baremetal.link([program], symbols={"LIMIT": limit, "RESULT": address}) for limit in range(100, 107)
    }
    conversion = baremetal.convert(baremetal.popef([linked[limit] for limit in limits]))
    words = checked(conversion.result(address), limits)

pipeline = {"image": conversion.ipuimg, "words": words}
