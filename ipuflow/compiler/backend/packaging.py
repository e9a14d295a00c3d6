"""From a build's calls and its tiles' images to a package."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ipuflow.compiler.backend.codegen import TileObject
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.linking import LinkedChip
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.compiler.backend.tile_code import NO_NODE, ChipCode
from ipuflow.compiler.memory.runtime import StateWord
from ipuflow.elf.link import LinkedSegment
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
    resolved: Resolved, programs: Sequence[TileObject], linked: LinkedChip, amp_flags: tuple[int, ...]
) -> formats.Package:
    calls = resolved.package
    physical = calls.ipuflow.tiles
    # By physical tile. Those that only fill up the last row of the card all get the last program.
    numbers = [len(physical)] * chip.card_size(len(physical))
    for number, tile in enumerate(physical):
        numbers[tile] = number
    symbols, regions = _debug_names(linked, numbers)
    spans = _operation_spans(resolved.code, programs, linked, physical)
    return replace(
        calls,
        compiler_version=producer(),
        tiles=tuple(_tile_image(tile, linked.segments(resolved.code, own)) for tile, own in enumerate(numbers)),
        profile_tiles=_profile_plans(calls, resolved.steps),
        debug_symbols=symbols,
        debug_regions=regions,
        ipuflow=replace(calls.ipuflow, version=EXTENSION_VERSION, amp_flags=amp_flags, operation_spans=spans),
    )


def _tile_image(tile: int, segments: Sequence[LinkedSegment]) -> formats.StoredTile:
    stored = (formats.StoredSegment(part.address, len(part.data), part.data, _READ_AND_EXECUTE) for part in segments)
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


def _operation_spans(
    code: ChipCode, programs: Sequence[TileObject], linked: LinkedChip, physical: Sequence[int]
) -> bytes:
    """A row for each stretch of a tile's code that works for one node: the tile, its start, its end and the node."""
    tiles = np.repeat(np.arange(len(code)), np.diff(code.call_edges))
    nodes = code.call_nodes
    is_last = np.append((nodes[1:] != nodes[:-1]) | (tiles[1:] != tiles[:-1]), True)
    tiles = tiles[is_last]
    nodes = nodes[is_last]
    ends = np.frombuffer(b"".join(program.call_ends for program in programs), "<u4")[is_last]
    starts = np.where(np.diff(tiles, prepend=-1) == 0, np.roll(ends, 1), 0)
    mains = linked.starts[tiles, 0]
    table = np.column_stack([np.take(physical, tiles, mode="clip"), mains + starts, mains + ends, nodes])
    return bytes(table[nodes != NO_NODE].astype("<u4"))


def _debug_names(
    linked: LinkedChip, numbers: Sequence[int]
) -> tuple[tuple[formats.DebugSymbol, ...], tuple[formats.DebugRegion, ...]]:
    """A routine that most tiles have in one place is listed once, after the tiles' own, which take precedence."""
    routines = [[(*span, name) for name, span in linked.symbols(own).items() if span[1]] for own in numbers]
    counts = Counter(chain.from_iterable(routines))
    common = dict.fromkeys(routine for routine, count in counts.items() if 2 * count > len(numbers))
    regions = [
        formats.DebugRegion(tile, *routine)
        for tile, listed in enumerate(routines)
        for routine in listed
        if routine not in common
    ]
    regions += [formats.DebugRegion(formats.EVERY_TILE, *routine) for routine in common]
    return tuple(formats.DebugSymbol(name, address) for address, _, name in common), tuple(regions)
