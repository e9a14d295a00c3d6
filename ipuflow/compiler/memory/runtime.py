"""The memory that belongs to the runtime, and the header that tells device/ about it.

0x4c010  code
0x50000  host transfers, kernels' own data, the workers' scratch, the stack and the runtime's state
0x54000  constant tables; then more code, if it is needed; growing up
         tensors, growing down
0xe8000
"""

from collections.abc import Mapping
from enum import IntEnum

from ipuflow.asm.assembler import assemble
from ipuflow.asm.headers import header
from ipuflow.base.items import cached_items
from ipuflow.elf.objects import ObjectFile
from ipuflow.exchange import host
from ipuflow.target import fabric, memory
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, Condition, Zone

MAIN = "main"
DATA = range(memory.HOST_WINDOW.stop, memory.END)
KERNEL_DATA = range(0x51200, 0x51E00)


class StateWord(IntEnum):
    """The runtime's own words, which lie above the stack."""

    FINISHED = 0  # stays 0, since a program serves calls until the card is closed
    WAITING_AT = 1  # the return address of the latest wait for a barrier
    COMMAND = 3
    REQUEST = 4  # and two more
    COUNTERS = 8  # one for each depth of loop
    STAMPS = 24  # of a program that has no memory of the compiler's
    SEED = 30  # and one more

    @property
    def address(self) -> int:
        return memory.HOST_WINDOW.stop - _STATE_BYTES + 4 * self


_STATE_BYTES = 128
_SOURCE = "runtime.S"
_WORKER_SCRATCH = 0x52000
_HEADER: dict[str, int] = {
    "ZONE_CREDIT": Zone.CREDIT,
    "ZONE_WORKERS": Zone.WORKERS,
    "ZONE_CHIP": Zone.CHIP,
    "ZONE_HOST": Zone.HOST,
    "FLAG_INVALID": Condition.INVALID,
    "FLAG_OVERFLOW": Condition.OVERFLOW,
    "NAN_ON_OVERFLOW": NAN_ON_OVERFLOW,
    "INTERLEAVED_MEMORY": memory.INTERLEAVED,
    "MUX_NEUTRAL": fabric.NEUTRAL,
    "MUX_HOST": fabric.HOST_PORT,
    "HOST_TABLE": host.TABLE,
    "HOST_LANDING": host.LANDING,
    "HOST_LANDING_BYTES": host.LANDING_SIZE,
    "WORKER_SCRATCH": _WORKER_SCRATCH,
    "WORKER_SCRATCH_BYTES": 0x200,  # half for a worker's scratch, and half for the next one's stack
    "RUNTIME_STATE": StateWord.FINISHED.address,
    "STATE_BYTES": _STATE_BYTES,
    **{f"STATE_{word.name}": word for word in StateWord},
}


def includes(files: Mapping[str, str]) -> dict[str, str]:
    """What tile code may include, given the files of device/ by name."""
    return {**files, "ipuflow/runtime.h": header(_HEADER)}


def assemble_device(files: Mapping[str, str]) -> tuple[ObjectFile, ...]:
    """Assemble the .S files of device/, given all its files by name. The runtime comes first."""
    sources = sorted((name for name in files if name.endswith(".S")), key=lambda name: (name != _SOURCE, name))
    included = includes(files)
    return tuple(device_object.map((name, included) for name in sources))


@cached_items("assembly files", is_needed_late=True)
def device_object(name: str, files: dict[str, str]) -> ObjectFile:
    return assemble(files[name], name, files)


def code_regions(limit: int, start: int = DATA.start) -> tuple[range, ...]:
    """Code lies in whole elements that hold no data: the first of all, and those between two addresses.

    The supervisor fetches ahead, and must not reach data by doing so.
    """
    spans = [
        (memory.LOAD_BASE, memory.HOST_WINDOW.start),
        (memory.block_end(start - 1), min(memory.block_start(limit), memory.INTERLEAVED)),
    ]
    return tuple(range(first, stop - memory.FETCH_AHEAD) for first, stop in spans if stop > first)


MOST_CODE = sum(map(len, code_regions(memory.END)))
