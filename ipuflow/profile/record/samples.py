"""From a timeline to a profile's samples."""

import itertools

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.formats.profile import Metadata
from ipuflow.formats.profile_file import (
    COMPUTE,
    EXCHANGE,
    IDLE,
    Activities,
    ProfileExtension,
    ProfileFile,
    Steps,
    metadata_column,
)
from ipuflow.formats.text_columns import codes_of, is_one_of, text_column, values_of
from ipuflow.profile.record.details import LongSamples, Phases
from ipuflow.profile.record.timeline import Timeline
from ipuflow.target import chip


def samples_of(timeline: Timeline, phases: Phases) -> tuple[ProfileFile, LongSamples]:
    table = timeline.steps
    tiles = len(timeline.steps.active)
    phase, epoch, start, end = _laid_end_to_end(timeline, tiles)
    taken = (phases.passes[phase] > 0) | (end > start).any(axis=0)
    phase = phase[taken]
    epoch = epoch[taken]
    start = start[:, taken].ravel()
    end = end[:, taken].ravel()

    wholes = len(phases.passes) - len(table.nodes)
    is_active = np.pad(table.active, [(0, 0), (0, wholes)], constant_values=True)[:, phase].ravel()
    events = np.pad(table.events, [(0, 0), (0, wholes)])[:, phase].ravel()
    number = np.tile(np.arange(len(phase)), tiles)
    phase = np.tile(phase, tiles)
    # An exchange is one for every tile, since those that sit it out still wait for its barrier.
    kind = np.where(is_one_of(phases.kind, "exchange", "host")[phase], EXCHANGE, np.where(is_active, COMPUTE, IDLE))
    reasons = [[Metadata("reason", cause)] if cause else [] for cause in values_of(phases.cause)]
    kernels = [*table.kernels, *[""] * wholes, ""]  # the last is for a tile that sits a step out
    steps = Steps(
        number,
        phase,
        np.tile(epoch, tiles),
        kind,
        ints(events),
        phases.operation.take(phase),
        text_column(kernels, np.where(is_active, phase, len(kernels) - 1)),
        metadata_column(reasons, codes_of(phases.cause)[phase]),
        Activities(np.zeros_like(phase), np.zeros((0, 2), np.int64)),
    )
    file = ProfileFile(
        chip.CLOCK_HZ,
        chip.physical_tiles(tiles),
        np.full(tiles, len(epoch)),
        steps,
        start.astype(np.uint32),
        end.astype(np.uint32),
        ProfileExtension("simulated" if timeline.simulated else "measured"),
    )
    long = np.flatnonzero(end - start >> 32)
    return file, LongSamples(long, (end - start)[long])


def without_samples(tiles: int) -> ProfileFile:
    stamps = np.zeros(0, np.uint32)
    counts = np.zeros(tiles, np.int64)
    return ProfileFile(
        chip.CLOCK_HZ, chip.physical_tiles(tiles), counts, Steps.of([]), stamps, stamps, ProfileExtension("unknown")
    )


def _laid_end_to_end(timeline: Timeline, tiles: int) -> tuple[Ints, Ints, Ints, Ints]:
    """The phase and epoch of each of a tile's samples, and by tile their starts and ends. A call is an epoch."""
    phase: list[int] = []
    epoch: list[int] = []
    starts = [np.zeros((tiles, 0), np.int64)]
    ends = [np.zeros((tiles, 0), np.int64)]
    wholes = itertools.count(len(timeline.steps.nodes))
    for number, (name, call) in enumerate(timeline.calls.items()):
        phase += (timeline.steps.entries[name].start + call.steps).tolist() or [next(wholes)]
        epoch += [number] * (len(phase) - len(epoch))
        times = call.times + ends[-1].max(initial=0)
        starts.append(times[:, :-1])
        ends.append(times[:, 1:])
    return ints(phase), ints(epoch), np.hstack(starts), np.hstack(ends)
