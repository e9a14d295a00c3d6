"""From a build's calls and its tiles' images to a package."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ipuflow.compiler.backend.codegen import SECTIONS, ChipObjects
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.linking import ImagePart, LinkedChip
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.compiler.backend.tile_code import NO_NODE, ChipCode
from ipuflow.compiler.memory.runtime import StateWord
from ipuflow.formats import package as formats
from ipuflow.formats.package_file import EXTENSION_VERSION, producer
from ipuflow.formats.profile import Step
from ipuflow.formats.stamps import STAMPS
from ipuflow.target import chip, memory

_READ_AND_EXECUTE = 5
_FINISHED = StateWord.FINISHED.address

# A package lists every step of every tile, for those who make profiles from it. Beyond this that is most of its size.
_MOST_SAMPLES = 200_000


def build_package(
    resolved: Resolved, programs: ChipObjects, linked: LinkedChip, amp_flags: tuple[int, ...]
) -> formats.Package:
    calls = resolved.package
    physical = calls.ipuflow.tiles
    # By physical tile. Those that only fill up the last row of the card all get the last program.
    numbers = [len(physical)] * chip.card_size(len(physical))
    for number, tile in enumerate(physical):
        numbers[tile] = number
    symbols, regions = _debug_names(linked, numbers)
    parts = linked.parts(resolved.code)
    spans = _operation_spans(resolved.code, programs, linked, physical)
    return replace(
        calls,
        compiler_version=producer(),
        tiles=tuple(_tile_image(tile, own, parts[own]) for tile, own in enumerate(numbers)),
        profile_tiles=_profile_plans(calls, resolved.steps),
        debug_symbols=symbols,
        debug_regions=regions,
        ipuflow=replace(calls.ipuflow, version=EXTENSION_VERSION, amp_flags=amp_flags, operation_spans=spans),
    )


def _tile_image(tile: int, number: int, parts: Sequence[ImagePart]) -> formats.StoredTile:
    """In the file, all tiles' parts of one kind lie together, in the order of the tiles' numbers.

    They are often alike, or as they were in the last build, which a compressor and the cache can then see.
    """
    stored = []
    for address, kind, part in parts:
        data = cast(bytes, part)  # this package is only written, and the writer takes any part
        order = kind * (chip.TILES + 1) + number
        stored.append(formats.StoredSegment(address, len(data), data, _READ_AND_EXECUTE, order))
    return formats.StoredTile(tile, memory.LOAD_BASE, tuple(stored), diagnostic_address=_FINISHED)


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


def _operation_spans(code: ChipCode, programs: ChipObjects, linked: LinkedChip, physical: Sequence[int]) -> bytes:
    """A row for each stretch of a tile's code that works for one node: the tile, its start, its end and the node."""
    tiles = np.repeat(np.arange(len(code)), np.diff(code.call_edges))
    nodes = code.call_nodes
    is_last = np.append((nodes[1:] != nodes[:-1]) | (tiles[1:] != tiles[:-1]), True)
    tiles = tiles[is_last]
    nodes = nodes[is_last]
    calls = np.flatnonzero(programs.instructions["target"] >= len(SECTIONS))
    ends = 4 * (calls[is_last] + 1 - programs.edges[tiles])
    starts = np.where(np.diff(tiles, prepend=-1) == 0, np.roll(ends, 1), 0)
    mains = linked.starts[tiles, 0]
    table = np.column_stack([np.take(physical, tiles, mode="clip"), mains + starts, mains + ends, nodes])
    return bytes(table[nodes != NO_NODE].astype("<u4"))


def _debug_names(
    linked: LinkedChip, numbers: Sequence[int]
) -> tuple[tuple[formats.DebugSymbol, ...], formats.DebugRegions]:
    """A routine that most tiles have in one place is listed once, after the tiles' own, which take precedence."""
    table, names = linked.routines(numbers)
    keys = table[:, 3] << 40 | table[:, 2] << 20 | table[:, 1]
    _, firsts, which, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_common = 2 * counts > len(numbers)
    common = table[np.sort(firsts[is_common])]
    common[:, 0] = formats.EVERY_TILE
    symbols = tuple(formats.DebugSymbol(names[code], address) for _, address, _, code in common.tolist())
    tile, address, size, name_codes = np.vstack([table[~is_common[which]], common]).T
    return symbols, formats.DebugRegions(tile, address, size, list(map(names.__getitem__, name_codes.tolist())))
