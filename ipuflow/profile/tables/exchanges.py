"""Who sent how much to whom, when and why."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, expand
from ipuflow.formats.profile_file import RECEIVE, ProfileFile
from ipuflow.formats.text_columns import Text
from ipuflow.profile.record.details import Deliveries, Details, Phases
from ipuflow.profile.record.tables import UNKNOWN, columns, length, make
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


def exchange_rows(file: ProfileFile, details: Details, steps: StepRows) -> ExchangeRows:
    if not length(details[Phases]):
        return _from_activities(file, steps)
    deliveries = details[Deliveries]
    phases = described(details, deliveries.phase)
    # The times are those of the receiver's step, or of the sender's where the host receives.
    tile = np.where(deliveries.receiver < 0, deliveries.sender, deliveries.receiver)
    sample = _find(steps.phase << 32 | steps.tile, deliveries.phase << 32 | tile)
    start, end = (np.append(column, UNKNOWN)[sample] for column in (steps.start + steps.waiting, steps.end))
    return make(ExchangeRows, len(sample), **columns(phases), **columns(deliveries), start=start, end=end)


def _find(keys: Ints, wanted: Ints) -> Ints:
    """The row of each wanted key, or -1."""
    order = np.argsort(keys)
    place = np.searchsorted(keys[order], wanted)
    return np.where(np.append(keys[order], -1)[place] == wanted, np.append(order, -1)[place], -1)


def _from_activities(file: ProfileFile, steps: StepRows) -> ExchangeRows:
    """ipu-stack records when a tile was scheduled to receive, but not from whom."""
    activities = file.steps.activities
    chosen = np.flatnonzero((activities.kind == RECEIVE) & (activities.end > activities.start))
    sample = expand(activities.counts)[0][chosen]
    start = activities.start[chosen]
    end = activities.end[chosen]
    released = (steps.start + steps.waiting)[sample]
    return make(
        ExchangeRows,
        len(sample),
        **{name: columns(steps)[name].take(sample) for name in ("phase", "operation", "source", "cause", "passes")},
        sender=UNKNOWN,
        receiver=steps.tile[sample],
        bytes=(end - start) * activities.bytes_per_cycle[chosen],
        fanout=UNKNOWN,
        start=released + start,
        end=released + end,
    )
