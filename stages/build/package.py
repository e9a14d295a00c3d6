"""All the tiles' images to the bytes of an .ipuexe file."""

from collections.abc import Sequence
from itertools import chain

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import generate
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.linking import Overflow, TileImage, libraries, link_tile
from ipuflow.compiler.backend.packaging import build_package, worst_overflow
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.memory.placement import Placement
from ipuflow.elf.objects import ObjectFile
from ipuflow.formats.package_file import write_package
from ipuflow.passes.names import with_names


@building_stage(rejection=OutOfMemory)
def package(
    programs: Resolved,
    placement: Placement | None,
    device: Sequence[ObjectFile],
    images: Sequence[Sequence[TileImage | Overflow]],
    amp_flags: tuple[int, ...],
    names: tuple[str, ...],
) -> bytes | OutOfMemory:
    spare = generate(programs.listings[len(programs.listings) - 1])
    linked = [*chain(*images), link_tile(spare, *libraries([spare], device))]
    whole = [image for image in linked if isinstance(image, TileImage)]
    return worst_overflow(linked, placement) or write_package(
        build_package(with_names(programs.package, names), whole, programs.steps, amp_flags)
    )
