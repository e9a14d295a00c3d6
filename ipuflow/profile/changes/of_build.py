"""A run's overview, straight from its build. That is far quicker than making its profile, and gives the same."""

import numpy as np

from ipuflow.base.arrays import ints
from ipuflow.compiler.backend.linking import LinkedChip
from ipuflow.compiler.memory.placement import Placement
from ipuflow.ir.nodes import Computation
from ipuflow.ir.traced import TracedGraph
from ipuflow.profile.changes.overview import CODE, ROWS, STAMPS, Cost, Overview, memory_costs
from ipuflow.profile.charges import BRANCH, TimedSteps, charges_of
from ipuflow.profile.graph.descriptions import Description, bare_description, describe
from ipuflow.profile.record import footprint
from ipuflow.profile.record.timeline import Timeline, controls_of, rolled_layers


def overview_of_build(
    written: TracedGraph | None,
    optimized: Computation,
    timeline: Timeline,
    placement: Placement | None,
    linked: LinkedChip,
) -> Overview:
    """A tile program has neither a graph nor a placement."""
    descriptions = describe(written, optimized) if written else {}
    operations = _cycle_costs(timeline, optimized, descriptions)
    code, rows = footprint.code_bytes(linked)
    used = footprint.RUNTIME_BYTES + code + rows
    sizes = {CODE: int(code.max()), ROWS: int(rows.max())}
    if placement:
        used += footprint.tensor_bytes(placement)
        owners = [STAMPS if node is None else optimized.nodes[node].operation for node in placement.nodes]
        sizes |= footprint.bytes_by_owner(placement, owners)
    return Overview(
        origin="simulated" if timeline.simulated else "measured",
        tiles=len(used),
        cycles=sum(cost.amount for cost in operations),
        peak_bytes=int(used.max()),
        operations=operations,
        memory=memory_costs(sizes, descriptions),
    )


def _cycle_costs(timeline: Timeline, optimized: Computation, descriptions: dict[str, Description]) -> list[Cost]:
    first_runs = {name: np.diff(call.times.max(axis=0)) for name, call in timeline.calls.items()}
    if not any(len(call.steps) for call in timeline.calls.values()):
        return [Cost.of(int(cycles.sum()), name, bare_description(name)) for name, cycles in first_runs.items()]

    table = timeline.steps
    passes = timeline.passes
    controls = controls_of(table, optimized)
    entries = [name for name, own in table.entries.items() for _ in own]
    phase = np.concatenate([table.entries[name].start + call.steps for name, call in timeline.calls.items()])
    is_taken = passes[phase] > 0
    phase = phase[is_taken]
    steps = TimedSteps(
        entry=[entries[step] for step in phase],
        operation=[table.operations[step] for step in phase],
        control=[controls[step] for step in phase],
        is_loop=[controls[step] not in ("", BRANCH) for step in phase],
        phase=phase,
        body=table.body[phase],
        passes=passes[phase],
        first_run=np.concatenate(list(first_runs.values()))[is_taken],
        layers=rolled_layers(table, optimized),
    )
    charges = charges_of(steps)
    cycles = ints(np.bincount(charges.operation, charges.cycles)).tolist()
    return [
        Cost.of(amount, entry, descriptions.get(name) or bare_description(name))
        for amount, (entry, name) in zip(cycles, charges.operations, strict=True)
    ]
