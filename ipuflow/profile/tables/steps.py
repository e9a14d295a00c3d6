"""The table of samples, with full times and with what the program's author would ask of each."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.formats.coded import Coded
from ipuflow.formats.profile_file import EXCHANGE, KINDS, SYNCHRONIZATION, ProfileFile
from ipuflow.profile.record import times
from ipuflow.profile.record.details import Details, LongSamples, Numbering, Phases
from ipuflow.profile.record.tables import Text, is_one_of, length, make, take, where
from ipuflow.target import chip


@dataclass(frozen=True)
class StepRows:
    tile: Ints
    physical_tile: Ints
    phase: Ints
    kind: Text
    operation: Text
    source: Text
    kernel: Text
    start: Ints
    end: Ints
    cycles: Ints
    waiting: Ints
    passes: Ints
    cause: Text
    entry: Text
    epoch: Ints
    metadata: Text


def tile_numbers(file: ProfileFile, details: Details) -> Ints:
    """For each tile of the file, its number in the build; or, if that is not known, its logical number."""
    if len(numbers := details[Numbering].tile):
        return numbers
    return np.where(
        file.tiles < chip.TILES, np.argsort(chip.physical_tiles()).take(file.tiles, mode="clip"), file.tiles
    )


def sample_times(file: ProfileFile, details: Details) -> tuple[Ints, Ints]:
    cycles, long = ints(file.end - file.start), details[LongSamples]
    cycles[long.sample] = long.cycles
    return times.unwrapped(file, cycles)


def described(details: Details, phase: Ints) -> Phases:
    """A row for each of these phases, which is blank for a profile that does not describe its own."""
    phases = details[Phases]
    return take(phases, phase) if length(phases) else make(Phases, len(phase), passes=1)


def step_rows(file: ProfileFile, details: Details) -> StepRows:
    steps, (start, end) = file.steps, sample_times(file, details)
    phases = described(details, steps.phase)
    return StepRows(
        tile=np.repeat(tile_numbers(file, details), file.counts),
        physical_tile=file.physical_tile,
        entry=phases.entry,
        epoch=steps.epoch,
        phase=steps.phase,
        kind=where(is_one_of(phases.kind, "host", "loop", "overall"), phases.kind, Coded(KINDS, steps.kind)),
        operation=steps.operation,
        source=phases.source,
        kernel=steps.kernel,
        cause=steps.named("reason"),
        start=start,
        end=end,
        cycles=end - start,
        waiting=_waiting(file, start, end),
        passes=phases.passes,
        metadata=steps.metadata.renamed(
            ", ".join(f"{each.name}={each.value}" for each in entries if each.name != "reason")
            for entries in steps.metadata.values
        ),
    )


def _waiting(file: ProfileFile, start: Ints, end: Ints) -> Ints:
    """An exchange cannot begin until its last tile has arrived."""
    waiting, rows = (end - start) * (file.steps.kind == SYNCHRONIZATION), np.flatnonzero(file.steps.kind == EXCHANGE)
    barrier, firsts = times.numbered(file.steps.epoch[rows], file.steps.phase[rows])
    released = times.max_by(barrier, start[rows], len(firsts))[barrier]
    waiting[rows] = np.minimum(released, end[rows]) - start[rows]
    return ints(waiting)
