"""Who sent how much to whom, when and why."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Floats, Ints, expand
from ipuflow.formats.profile_file import RECEIVE, ProfileFile
from ipuflow.formats.text_columns import Text, codes_of, is_one_of
from ipuflow.profile.record.details import Deliveries, Details, Phases
from ipuflow.profile.record.tables import UNKNOWN, columns, length, make
from ipuflow.profile.record.times import max_by, numbered
from ipuflow.profile.tables.steps import StepRows, described


@dataclass(frozen=True)
class ExchangeRows:
    phase: Ints
    operation: Text
    source: Text
    cause: Text
    tensor: Text
    sender: Ints
    receiver: Ints
    bytes: Ints
    fanout: Ints
    start: Ints
    end: Ints
    passes: Ints


@dataclass(frozen=True)
class Traffic:
    """By sample, in one run of its step. Senders that are not known, and the host, count as -1."""

    received: Floats
    sent: Floats
    senders: Ints
    lowest_sender: Ints
    highest_sender: Ints


def exchange_rows(file: ProfileFile, details: Details, steps: StepRows) -> ExchangeRows:
    if not length(details[Phases]):
        return _from_activities(file, steps)
    deliveries = details[Deliveries]
    phases = described(details, deliveries.phase)
    # The times are those of the receiver's step, or of the sender's where the host receives.
    tile = np.where(deliveries.receiver < 0, deliveries.sender, deliveries.receiver)
    (sample,) = _samples_at(steps, deliveries.phase, tile)
    start, end = (np.append(column, UNKNOWN)[sample] for column in (steps.start + steps.waiting, steps.end))
    return make(ExchangeRows, len(sample), **columns(phases), **columns(deliveries), start=start, end=end)


def traffic_of(file: ProfileFile, details: Details, steps: StepRows) -> Traffic:
    count = length(steps)
    if not length(details[Phases]):
        sample, _, _, sizes = _receives(file)
        received = np.bincount(sample, sizes, count)
        return make(Traffic, count, received=received, lowest_sender=UNKNOWN, highest_sender=UNKNOWN)

    deliveries = details[Deliveries]
    timed_in, repeats = _timed_phases(details[Phases])
    size = deliveries.bytes * repeats[deliveries.phase]
    # A delivery with no sample goes to one more, which is dropped.
    found = _samples_at(steps, timed_in[deliveries.phase], deliveries.receiver, deliveries.sender)
    receiving, sending = (sample % (count + 1) for sample in found)
    pairs = numbered(receiving, deliveries.sender + 1)[1]
    return make(
        Traffic,
        count,
        received=np.bincount(receiving, size, count + 1)[:-1],
        sent=np.bincount(sending, size / np.maximum(deliveries.fanout, 1), count + 1)[:-1],
        senders=np.bincount(receiving[pairs], minlength=count + 1)[:-1],
        lowest_sender=-max_by(receiving, -deliveries.sender, count + 1)[:-1],
        highest_sender=max_by(receiving, deliveries.sender, count + 1)[:-1],
    )


def _timed_phases(phases: Phases) -> tuple[Ints, Floats]:
    """By phase, that of the samples which time it, and how often it is taken in one of those.

    They differ from itself and 1 in a call that was stamped only at its ends.
    """
    timed_in = np.arange(length(phases))
    repeats = np.ones(length(phases))
    entries = codes_of(phases.entry)
    for whole in np.flatnonzero(is_one_of(phases.kind, "overall")).tolist():
        own = entries == entries[whole]
        timed_in[own] = whole
        repeats[own] = phases.passes[own]
    return timed_in, repeats


def _samples_at(steps: StepRows, phase: Ints, *tiles: Ints) -> list[Ints]:
    """For each list of tiles, their samples in these phases. It is -1 where there is none."""
    keys = steps.phase << 32 | steps.tile
    order = np.append(np.argsort(keys), -1)
    ordered = keys[order[:-1]]
    found = []
    for tile in tiles:
        wanted = phase << 32 | tile
        place = np.searchsorted(ordered, wanted)
        found.append(np.where(np.append(ordered, -1)[place] == wanted, order[place], -1))
    return found


def _receives(file: ProfileFile) -> tuple[Ints, Ints, Ints, Ints]:
    """ipu-stack records when a tile was scheduled to receive, but not from whom: the sample, start, end and bytes."""
    activities = file.steps.activities
    chosen = np.flatnonzero((activities.kind == RECEIVE) & (activities.end > activities.start))
    start = activities.start[chosen]
    end = activities.end[chosen]
    return expand(activities.counts)[0][chosen], start, end, (end - start) * activities.bytes_per_cycle[chosen]


def _from_activities(file: ProfileFile, steps: StepRows) -> ExchangeRows:
    sample, start, end, size = _receives(file)
    released = (steps.start + steps.waiting)[sample]
    return make(
        ExchangeRows,
        len(sample),
        **{name: columns(steps)[name].take(sample) for name in ("phase", "operation", "source", "cause", "passes")},
        sender=UNKNOWN,
        receiver=steps.tile[sample],
        bytes=size,
        fanout=UNKNOWN,
        start=released + start,
        end=released + end,
    )
