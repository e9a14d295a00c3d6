"""A run's stamps to its timeline, and to the few figures that a report needs without reading either."""

from typing import NamedTuple

import numpy as np

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.frame import Resolved
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.stamps import decode
from ipuflow.profile.timeline import Timeline
from ipuflow.stages.load import Run


class Summary(NamedTuple):
    cycles: int | None
    tiles_used: int
    host_bytes: int


@stage
def profile(plan: Plan | None, programs: Resolved, run: Run) -> Timeline:
    if plan and programs.steps and run.stamps:
        entry, stamps = next(iter(run.stamps.items()))
        times, _ = decode(plan, entry, stamps)
        if times.shape[1] == len(spans := programs.steps.entries[entry]) + 1:
            return Timeline(programs.steps, spans, times)
    return Timeline(None, range(0), np.zeros((0, 1), np.int64))


@stage
def summary(run: Run) -> Summary:
    return Summary(run.cycles, run.tiles_used, run.host_bytes)
