"""The tile bootloader, as it behaves from outside. Its own code is Graphcore's, and is not executed."""

from ipuflow.base.arrays import Bytes
from ipuflow.driver.card import CardError
from ipuflow.formats import FormatError, frames
from ipuflow.sim.machine import Machine
from ipuflow.target import chip, memory

_SKIP = 0  # in place of the offset of a tile's frames
_START = 0xFFFFFFFF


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
            _require(
                len(transport) >= frames.FIRST_FRAME, self.barrier * chip.ROW, "the attached host memory is too small"
            )
            descriptors = transport[: 8 * chip.ROW].view("<u4").reshape(-1, 2)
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
            try:
                payload = frames.read_frames(transport, tile, offset, count)
            except FormatError as error:
                raise _trap(tile, str(error)) from None
            self.machine.write(tile, memory.LOAD_BASE, payload)
            self.loaded.add(tile)


def _trap(tile: int, complaint: str) -> CardError:
    return CardError(f"the simulated bootloader of physical tile {tile} traps: {complaint}")


def _require(holds: bool, tile: int, complaint: str) -> None:
    if not holds:
        raise _trap(tile, complaint)
