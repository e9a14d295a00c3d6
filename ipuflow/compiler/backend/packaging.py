"""From a build's calls and its tiles' images to a package."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.compiler.backend.linking import Overflow, TileImage
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.compiler.memory.out_of_memory import OutOfMemory, out_of_code_memory
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.memory.runtime import MAIN, StateWord
from ipuflow.formats import package as formats
from ipuflow.formats.package_file import EXTENSION_VERSION, producer
from ipuflow.formats.profile import Step
from ipuflow.formats.stamps import STAMPS
from ipuflow.target import chip

_READ_AND_EXECUTE = 5

# A package lists every step of every tile, for those who make profiles from it. Beyond this that is most of its size.
_MOST_SAMPLES = 200_000


def build_package(
    calls: formats.Package, images: Sequence[TileImage], steps: StepTable | None, amp_flags: tuple[int, ...]
) -> formats.Package:
    """The last image is for the tiles that fill up the last row of the card."""
    physical = calls.ipuflow.tiles
    own = dict(zip(physical, images, strict=False))
    by_physical = {tile: own.get(tile, images[-1]) for tile in range(chip.card_size(len(physical)))}
    symbols, regions = _debug_names(by_physical)
    return replace(
        calls,
        compiler_version=producer(),
        tiles=tuple(_tile_image(tile, image) for tile, image in by_physical.items()),
        profile_tiles=_profile_plans(calls, steps),
        debug_symbols=symbols,
        debug_regions=regions,
        ipuflow=replace(
            calls.ipuflow, version=EXTENSION_VERSION, amp_flags=amp_flags, operation_spans=_operation_spans(own)
        ),
    )


def worst_overflow(images: Sequence[TileImage | Overflow], placement: Placement | None) -> OutOfMemory | None:
    overflows = {tile: image for tile, image in enumerate(images) if isinstance(image, Overflow)}
    if not overflows:
        return None
    tile, worst = max(overflows.items(), key=lambda item: item[1].needed - item[1].available)
    return out_of_code_memory(worst.parts, worst.needed, worst.available, tile, placement)


def _tile_image(tile: int, image: TileImage) -> formats.TileImage:
    segments = (
        formats.StoredSegment(part.address, len(part.data), part.data, _READ_AND_EXECUTE) for part in image.segments
    )
    return formats.TileImage(tile, image.entry, tuple(segments), diagnostic_address=StateWord.FINISHED.address)


def _profile_plans(calls: formats.Package, steps: StepTable | None) -> tuple[formats.ProfilePlan, ...]:
    """Of the call `run`."""
    spans = next((binding.shape[1] - 1 for binding in calls.outputs if binding.name == STAMPS), 0)
    physical = calls.ipuflow.tiles
    if not 0 < spans * len(physical) <= _MOST_SAMPLES:
        return ()
    if not steps or spans != len(steps.entries[formats.RUN]):
        whole = (Step(0, 0, 0, formats.RUN, "compute"),)
        return tuple(formats.ProfilePlan(tile, whole) for tile in physical)
    choices = [(steps.describe(index, False), steps.describe(index, True)) for index in steps.entries[formats.RUN]]
    return tuple(
        formats.ProfilePlan(tile, tuple(map(tuple.__getitem__, choices, flags)))
        for tile, flags in zip(physical, steps.active[:, steps.entries[formats.RUN]].tolist(), strict=True)
    )


def _operation_spans(images: dict[int, TileImage]) -> bytes:
    counts = [len(image.nodes) // 8 for image in images.values()]
    ends, nodes = np.frombuffer(b"".join(image.nodes for image in images.values()), "<u4").reshape(-1, 2).T
    starts = np.roll(ends, 1)
    mains = np.repeat([image.symbols[MAIN][0] for image in images.values()], counts)
    starts[np.cumsum(counts) - counts] = 0
    table = np.column_stack([np.repeat(list(images), counts), mains + starts, mains + ends, nodes - 1])
    return bytes(table[nodes > 0].astype("<u4"))


def _debug_names(
    images: dict[int, TileImage],
) -> tuple[tuple[formats.DebugSymbol, ...], tuple[formats.DebugRegion, ...]]:
    """A routine that most tiles have in one place is listed once, after the tiles' own, which take precedence."""
    routines = {
        tile: [(name, *span) for name, span in image.symbols.items() if span[1]] for tile, image in images.items()
    }
    counts = Counter(routine for listed in routines.values() for routine in listed)
    common = [routine for routine, count in counts.items() if 2 * count > len(images)]
    own = [
        (tile, routine) for tile, listed in routines.items() for routine in listed if 2 * counts[routine] <= len(images)
    ]
    regions = [
        formats.DebugRegion(tile, address, size, name)
        for tile, (name, address, size) in (*own, *((formats.EVERY_TILE, routine) for routine in common))
    ]
    return tuple(formats.DebugSymbol(name, address) for name, address, _ in common), tuple(regions)
