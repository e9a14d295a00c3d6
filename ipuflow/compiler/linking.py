"""From a tile's object, the runtime and the kernels to the tile's image."""

from collections.abc import Sequence

from ipuflow.compiler import runtime
from ipuflow.compiler.misfit import Consumer, Misfit
from ipuflow.elf.link import Image, OutOfSpaceError, link
from ipuflow.elf.objects import UNDEFINED, ObjectFile
from ipuflow.elf.reach import prune
from ipuflow.target import memory


def libraries(programs: Sequence[ObjectFile], device: Sequence[ObjectFile]) -> list[tuple[ObjectFile, ...]]:
    """For each tile, the part of the runtime and the kernels that it calls. An edit to the rest cannot affect it."""
    callees = [frozenset(symbol.name for symbol in each.symbols if symbol.section == UNDEFINED) for each in programs]
    pruned = {names: prune(device, [runtime.ENTRY, *sorted(names)], [runtime.MAIN]) for names in set(callees)}
    return [pruned[names] for names in callees]


def link_tile(program: ObjectFile, device: Sequence[ObjectFile], code_limit: int) -> Image | Misfit:
    """Code may use the memory below `code_limit`."""
    regions = runtime.code_regions(code_limit)
    try:
        return link([*device, program], regions, runtime.ENTRY)
    except OutOfSpaceError as error:
        consumers = [Consumer(error.needed, "code and exchange rows")]
        if code_limit < memory.INTERLEAVED:
            consumers.append(Consumer(memory.END - code_limit, "tensors, which leave the code no more room"))
        return Misfit("of code memory on the fullest tile", error.needed, error.available, tuple(consumers))
