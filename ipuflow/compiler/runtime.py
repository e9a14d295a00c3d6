"""The memory that belongs to the runtime, and the header that tells device/ about it.

0x4c010  code
0x50000  host transfers, scratch and the stack
0x54000  more code, if it is needed; growing up
         tensors, growing down
0xe8000
"""

from collections.abc import Mapping

from ipuflow.asm.assembler import assemble
from ipuflow.asm.headers import header
from ipuflow.elf.objects import ObjectFile
from ipuflow.exchange import host
from ipuflow.isa.registers import Zone
from ipuflow.target import fabric, memory

ENTRY, MAIN = "_start", "main"
DATA = range(memory.HOST_WINDOW.stop, memory.END)

_SOURCE = "runtime.S"
_WORKER_SCRATCH = 0x52000
_HEADER = {
    "ZONE_WORKERS": Zone.WORKERS,
    "ZONE_CHIP": Zone.CHIP,
    "ZONE_HOST": Zone.HOST,
    "INTERLEAVED_MEMORY": memory.INTERLEAVED,
    "MUX_NEUTRAL": fabric.NEUTRAL,
    "MUX_HOST": fabric.HOST_PORT,
    "HOST_TABLE": host.TABLE,
    "HOST_LANDING": host.LANDING,
    "WORKER_SCRATCH": _WORKER_SCRATCH,
    "WORKER_SCRATCH_BYTES": 0x100,
    "STACK_TOP": memory.HOST_WINDOW.stop,
}


def assemble_device(files: Mapping[str, str]) -> tuple[ObjectFile, ...]:
    """Assemble the .S files of device/, given all its files by name. The runtime comes first."""
    includes = {**files, "ipuflow/runtime.h": header(_HEADER)}
    sources = sorted((name for name in files if name.endswith(".S")), key=lambda name: (name != _SOURCE, name))
    return tuple(assemble(files[name], name, includes) for name in sources)


def code_limit(lowest_tensor: int) -> int:
    """Code lies in whole elements that hold no data."""
    return min(memory.block_start(lowest_tensor), memory.INTERLEAVED)


def code_regions(limit: int) -> list[range]:
    """The supervisor fetches ahead, and must not reach data by doing so."""
    spans = [(memory.LOAD_BASE, memory.HOST_WINDOW.start), (DATA.start, limit)]
    return [range(start, stop - memory.FETCH_AHEAD) for start, stop in spans if stop > start]
