"""The table of samples, with full times and with what the program's author would ask of each."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.formats.profile_file import EXCHANGE, KINDS, SYNCHRONIZATION, ProfileFile
from ipuflow.formats.text_columns import Text, codes_of, is_one_of, mapped, text_column, values_of
from ipuflow.profile.record import times
from ipuflow.profile.record.details import Details, LongSamples, Numbering, Phases
from ipuflow.profile.record.tables import length, make, take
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
    cycles = ints(file.end - file.start)
    long = details[LongSamples]
    cycles[long.sample] = long.cycles
    return times.unwrapped(file, cycles)


def described(details: Details, phase: Ints) -> Phases:
    """A row for each of these phases, which is blank for a profile that does not describe its own."""
    phases = details[Phases]
    return take(phases, phase) if length(phases) else make(Phases, len(phase), passes=1)


def step_rows(file: ProfileFile, details: Details) -> StepRows:
    steps = file.steps
    (start, end) = sample_times(file, details)
    phases = described(details, steps.phase)
    return StepRows(
        tile=np.repeat(tile_numbers(file, details), file.counts),
        physical_tile=file.physical_tile,
        entry=phases.entry,
        epoch=steps.epoch,
        phase=steps.phase,
        kind=_kinds(steps.kind, phases.kind),
        operation=steps.operation,
        source=phases.source,
        kernel=steps.kernel,
        cause=steps.named("reason"),
        start=start,
        end=end,
        cycles=end - start,
        waiting=_waiting(file, start, end),
        passes=phases.passes,
        metadata=mapped(steps.metadata, _metadata_text),
    )


def _kinds(of_steps: Ints, of_phases: Text) -> Text:
    """A step's kind in the file, unless its phase is of one that ipu-stack's format does not have."""
    is_ours = is_one_of(of_phases, "host", "loop", "overall")
    return text_column([*KINDS, *values_of(of_phases)], np.where(is_ours, len(KINDS) + codes_of(of_phases), of_steps))


def _metadata_text(entries: list[dict[str, str]]) -> str:
    return ", ".join(f"{entry['name']}={entry['value']}" for entry in entries if entry["name"] != "reason")


def _waiting(file: ProfileFile, start: Ints, end: Ints) -> Ints:
    """An exchange cannot begin until its last tile has arrived."""
    waiting = np.where(file.steps.kind == SYNCHRONIZATION, end - start, 0)
    rows = np.flatnonzero(file.steps.kind == EXCHANGE)
    barrier, firsts = times.numbered(file.steps.epoch[rows], file.steps.phase[rows])
    released = times.max_by(barrier, start[rows], len(firsts))[barrier]
    waiting[rows] = np.minimum(released, end[rows]) - start[rows]
    return ints(waiting)
