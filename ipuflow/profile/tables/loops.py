"""Each loop's passes and cycles."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.formats.text_columns import Text
from ipuflow.profile.charges import Charges, inside, loops_of
from ipuflow.profile.record.details import Details, Phases
from ipuflow.profile.tables.spans import Spans


@dataclass(frozen=True)
class LoopRows:
    phase: Ints
    operation: Text
    source: Text
    passes: Ints
    first_pass: Ints
    cycles: Ints
    kind: Text
    entered: Ints
    total_cycles: Ints


def loop_rows(spans: Spans, charges: Charges, details: Details) -> LoopRows:
    steps = spans.steps
    loops = ints(loops_of(steps))
    charged = np.bincount(charges.step, charges.cycles, len(steps.phase))
    first_pass = []
    cycles = []
    total_cycles = []
    for loop in loops.tolist():
        body = inside(steps, loop)
        pieces = np.flatnonzero(steps.phase == steps.phase[loop])
        first_pass.append(steps.first_run[body[body < pieces[0]]].sum())
        cycles.append(steps.first_run[body[body < loop]].sum() + steps.first_run[pieces].sum())
        total_cycles.append(charged[body].sum() + charged[pieces].sum())

    phases = details[Phases]
    phase = steps.phase[loops]
    entered = phases.passes[phase]
    return LoopRows(
        phase=phase,
        operation=spans.heads.operation.take(loops),
        source=spans.heads.source.take(loops),
        passes=phases.passes[phase - 1] // np.maximum(entered, 1),  # the step before is the body's last
        first_pass=ints(first_pass),
        cycles=ints(cycles),
        kind=phases.control.take(phase),
        entered=entered,
        total_cycles=ints(total_cycles),
    )
