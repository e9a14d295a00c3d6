"""A run's stamps to its timeline, and to the few figures that a report needs without reading either."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ipuflow.cache.artifacts import stage
from ipuflow.stages.run.load import Run

if TYPE_CHECKING:
    from ipuflow.compiler.backend.frame import Resolved
    from ipuflow.compiler.plan import Plan
    from ipuflow.profile.record.timeline import Timeline


class Summary(NamedTuple):
    cycles: int | None
    tiles_used: int
    host_bytes: int
    modelled_seconds: float | None = None  # of several cards


@stage
def profile(plan: Plan | None, programs: Resolved, run: Run) -> Timeline:
    """A tile program has no plan, and only the ends of its call are stamped."""
    from ipuflow.base.arrays import ints
    from ipuflow.compiler.plan.stamps import Intervals, decode, overall_times
    from ipuflow.profile.record.timeline import Timeline, no_steps

    if not plan or not programs.steps:
        table = no_steps(len(programs.code) - 1)
        calls = {name: Intervals(overall_times(stamps), ints([]), ints([])) for name, stamps in run.stamps.items()}
        return Timeline(table, calls, run.simulated)
    called = [name for name, own in programs.steps.entries.items() if own and name in run.stamps]
    return Timeline(programs.steps, {name: decode(plan, name, run.stamps[name]) for name in called}, run.simulated)


@stage
def summary(run: Run) -> Summary:
    return Summary(run.cycles, run.tiles_used, run.host_bytes, run.modelled_seconds)
