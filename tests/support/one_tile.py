"""Calling the kernels of device/ on one tile. All memory starts as NaN, and guards surround each output."""

from functools import cache

import numpy as np

from ipuflow.compiler.memory.runtime import assemble_device
from ipuflow.sim import Tile
from ipuflow.stages.build.assemble import device_files

DTYPES = {"f16": np.float16, "f32": np.float32}
LOW, A, B, OUT = 0x60000, 0x80000, 0xA0000, 0xC0000
POISON = b"\xff\x7f"


@cache
def device_objects():
    return {obj.name: obj for obj in assemble_device(device_files())}


def poisoned_tile():
    tile = Tile()
    tile.write(LOW, POISON * ((0xE8000 - LOW) // 2))
    return tile


def call(tile, source, symbol, *arguments):
    return tile.call(device_objects()[source], symbol, *arguments)


def result(tile, shape, dtype, address=OUT):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    assert tile.read(address + size, 1024) == POISON * 512
    assert tile.read(address - 1024, 1024) == POISON * 512
    return np.frombuffer(tile.read(address, size), dtype).reshape(shape)
