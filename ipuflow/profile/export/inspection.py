"""The totals that ipu-stack's `profile-inspect` prints."""

import numpy as np

from ipuflow.base.arrays import Ints, expand
from ipuflow.formats.profile_file import EXCHANGE, PARTNER_BUSY, RECEIVE, SEND, ProfileFile
from ipuflow.profile.record.times import covered, max_by, numbered


def inspect(file: ProfileFile, start: Ints, end: Ints) -> dict[str, int]:
    is_exchange = file.steps.kind == EXCHANGE
    is_scheduled = is_exchange & (file.steps.event_cycles > 0)
    totals = {"clockHz": file.clock_hz, "tiles": len(file.tiles), "samples": len(file)}
    totals["exchangeSamples"] = int(is_exchange.sum())
    return (
        totals
        | _activities(file, np.flatnonzero(is_scheduled))
        | _phases(file, np.flatnonzero(is_scheduled), start, end)
    )


def _activities(file: ProfileFile, rows: Ints) -> dict[str, int]:
    activities = file.steps.activities
    events = file.steps.event_cycles
    sample = expand(activities.counts)[0]
    kind = activities.kind
    counted = np.isin(sample, rows)
    described = rows[activities.counts[rows] > 0]
    start, end = (np.minimum(edge, events[sample]) for edge in (activities.start, activities.end))

    def cycles(*kinds: int) -> int:
        chosen = counted & np.isin(kind, kinds) & (end > start)
        return int(covered(sample[chosen], start[chosen], end[chosen], len(file)).sum())

    sends, receives, busy = np.bincount(kind[counted], minlength=3).tolist()
    sending = cycles(SEND)
    receiving = cycles(RECEIVE)
    return {
        "describedExchangeSamples": len(described),
        "sendIntervals": sends,
        "receiveIntervals": receives,
        "partnerBusyIntervals": busy,
        "estimatedSendWorkCycles": sending,
        "estimatedReceiveWorkCycles": receiving,
        "estimatedSimultaneousWorkCycles": sending + receiving - cycles(SEND, RECEIVE),
        "estimatedPartnerBusyWorkCycles": cycles(PARTNER_BUSY),
        "estimatedExchangeIdleWorkCycles": int(events[described].sum()) - cycles(SEND, RECEIVE, PARTNER_BUSY),
    }


def _phases(file: ProfileFile, rows: Ints, start: Ints, end: Ints) -> dict[str, int]:
    phase, firsts = numbered(file.steps.epoch[rows], file.steps.phase[rows])
    last_start, minus_first_start, last_end, scheduled = (
        max_by(phase, column[rows], len(firsts)) for column in (start, -start, end, file.steps.event_cycles)
    )
    measured = np.maximum(last_end - last_start, 0)
    return {
        "measuredExchangePhaseCycles": int(measured.sum()),
        "scheduledExchangeEventCycles": int(scheduled.sum()),
        "exchangeArrivalWaitCycles": int((last_start + minus_first_start).sum()),
        "exchangePhaseBoundaryCycles": int(np.maximum(measured - scheduled, 0).sum()),
    }
