"""Boot a device with a program that makes no calls, and read a word of each tile by injection."""

import numpy as np

from ipuflow.base.arrays import Bytes, Words
from ipuflow.cache.artifacts import stage
from ipuflow.driver.halting import await_end, has_crashed
from ipuflow.formats.package import HostExchange
from ipuflow.formats.tiles import FlatTiles
from ipuflow.session import booting
from ipuflow.session.devices import Device
from ipuflow.target import chip


@stage
def load(tiles: FlatTiles, frames: list[Bytes], address: int, cycles: int, device: Device, occasion: str) -> Words:
    package = tiles.as_package("", HostExchange(0, 0, 0, (), (), ()))
    batches = [batch for batch in frames if len(batch)]
    numbers = range(len(tiles.memory))
    seconds = cycles / chip.CLOCK_HZ
    if not device.is_simulated:
        seconds += 0.1  # a real bootloader first spends about a millisecond on zeroing memory
    with device.turn(), booting.start(device, package, batches) as running, running._guarded():
        await_end(running._card, numbers, seconds)
        if any(has_crashed(running.tile(number)) for number in numbers):
            raise running._card.timeout("the program crashed")
        return np.frombuffer(b"".join(running.tile(number).read(address, 4) for number in numbers), "<u4")
