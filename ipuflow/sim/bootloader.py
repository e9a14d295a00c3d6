"""The tile bootloader, as it behaves from outside. Its own code is Graphcore's, and is not executed."""

import numpy as np

from ipuflow.arrays import Bytes
from ipuflow.driver.card import CardError
from ipuflow.formats import frames
from ipuflow.sim.machine import Machine
from ipuflow.target import chip, memory

_SKIP, _START = 0, 0xFFFFFFFF  # in place of the offset of a tile's frames


class Bootloader:
    """It makes passes of one barrier for each row of tiles, and one more."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.barrier = 0
        self.loaded: set[int] = set()
        self.starting: set[int] = set()

    @property
    def reads_host(self) -> bool:
        """Whether a row reads its frames when the present barrier is released."""
        return self.barrier < self.machine.count // chip.ROW

    def release(self, transport: Bytes) -> bool:
        """Go on to the next barrier. Returns True if the tiles start their program instead."""
        if self.reads_host:
            descriptors = self._read(transport, 0, 8 * chip.ROW, self.barrier * chip.ROW).view("<u4").reshape(-1, 2)
            for tile, (offset, count) in enumerate(descriptors.tolist(), self.barrier * chip.ROW):
                self._serve(tile, transport, offset, count)
            self.barrier += 1
            return False
        if 0 < len(self.starting) < self.machine.count:
            raise CardError("the simulated bootloader hangs: only some of the tiles were told to start")
        self.barrier = 0
        return bool(self.starting)

    def _serve(self, tile: int, transport: Bytes, offset: int, count: int) -> None:
        if offset == _START:
            _require(tile in self.loaded, tile, "it is told to start before it has an image")
            self.starting.add(tile)
        elif offset != _SKIP:
            _require(tile not in self.loaded, tile, "it is sent a second image")
            _require(
                offset < 1 << 27 and count in frames.FRAME_COUNTS, tile, f"it is offered {count} frames at {offset:#x}"
            )
            offered = self._read(transport, offset, count * frames.FRAME.itemsize, tile).view(frames.FRAME)
            last = np.flatnonzero(offered["flags"] & frames.LAST_FRAME)
            taken = offered[: last[0] + 1] if len(last) else offered
            wrong = (taken["number"] != np.arange(len(taken))) | (taken["tile"] & 0xFFFF != tile)
            _require(not (wrong | taken["flags"] >> 28 | taken["zero"]).any(), tile, "a frame has a wrong header")
            start = memory.LOAD_BASE - memory.BASE
            self.machine.memory[tile, start : start + taken["payload"].size] = taken["payload"].ravel()
            self.loaded.add(tile)

    @staticmethod
    def _read(transport: Bytes, offset: int, size: int, tile: int) -> Bytes:
        _require(offset + size <= len(transport), tile, "it reads past the attached host memory")
        return transport[offset : offset + size]


def _require(holds: bool, tile: int, complaint: str) -> None:
    if not holds:
        raise CardError(f"the simulated bootloader of physical tile {tile} traps: {complaint}")
