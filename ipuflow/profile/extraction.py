"""A profile from a package and the bytes that its call returned."""

import numpy as np

from ipuflow.base.arrays import Words, ints
from ipuflow.formats.messages import FormatError
from ipuflow.formats.package import Package, extent
from ipuflow.formats.profile_file import ProfileExtension, ProfileFile, Steps
from ipuflow.formats.stamps import STAMPS
from ipuflow.profile.record.details import Details, Numbering
from ipuflow.profile.recording import Recording


def extract(package: Package, output: memoryview, clock_hz: int, origin: str) -> Recording:
    names = [binding.name for binding in package.outputs]
    if STAMPS not in names or not package.profile_tiles:
        raise FormatError(f'the package describes no steps, or has no output "{STAMPS}"; build it with profiling on')
    base = sum(extent(binding.slices) for binding in package.outputs[: names.index(STAMPS)])
    slices = {
        tile: (offset, size) for tile, _, offset, size in package.outputs[names.index(STAMPS)].slices[::-1].tolist()
    }
    stamps = []
    for plan in package.profile_tiles:
        offset, size = slices.get(plan.physical_tile, (0, 0))
        if size != 4 * (len(plan.steps) + 1):
            raise FormatError(
                f"physical tile {plan.physical_tile} has {len(plan.steps):,} steps but {size:,} bytes of stamps; "
                "build the package again"
            )
        if not 0 <= base + offset <= len(output) - size:
            raise FormatError(
                f"the output has {len(output):,} bytes, but the stamps reach byte {base + offset + size:,}; "
                "give the whole output of this package's call"
            )
        own = np.frombuffer(output, "<u4", size // 4, base + offset)
        stamps.append(_with_unwritten_filled(own) if package.ipuflow.version else own)
    tiles = [plan.physical_tile for plan in package.profile_tiles]
    file = ProfileFile(
        clock_hz,
        ints(tiles),
        ints([len(plan.steps) for plan in package.profile_tiles]),
        Steps.of([step for plan in package.profile_tiles for step in plan.steps]),
        np.concatenate([stamp[:-1] for stamp in stamps]),
        np.concatenate([stamp[1:] for stamp in stamps]),
        ProfileExtension(origin),
    )
    numbers = {physical: tile for tile, physical in enumerate(package.ipuflow.tiles)}
    is_ours = numbers.keys() >= set(tiles)
    return Recording(file, Details({Numbering: Numbering(ints([numbers[tile] for tile in tiles]))} if is_ours else {}))


def _with_unwritten_filled(stamps: Words) -> Words:
    """In loops and branches, our programs leave some stamps at 0, and take some in later passes. Those take no time."""
    elapsed = stamps - stamps[0]
    is_written = (stamps != 0) | (np.arange(len(stamps)) == 0)
    following = np.minimum.accumulate(np.where(is_written, elapsed, elapsed[-1])[::-1])[::-1]
    kept: Words = stamps[0] + np.maximum.accumulate(np.where(is_written & (elapsed <= following), elapsed, 0))
    return kept
