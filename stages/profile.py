"""A run's stamps to its timeline, and to the few figures that a report needs without reading either."""

from typing import NamedTuple

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.steps import step_table
from ipuflow.compiler.straight import straight
from ipuflow.exchange.rows import Rows
from ipuflow.graph.nodes import Computation
from ipuflow.profile.timeline import Timeline
from ipuflow.stages.load import Run


class Summary(NamedTuple):
    cycles: int
    tiles_used: int
    host_bytes: int


@stage
def profile(graph: Computation, plan: Plan, rows: dict[int, Rows], run: Run) -> Timeline:
    return Timeline(step_table(graph, straight(plan), rows), run.stamps)


@stage
def summary(timeline: Timeline, run: Run) -> Summary:
    return Summary(timeline.cycles, timeline.steps.tiles_used, run.host_bytes)
