"""From a timeline and its graph to the description of each phase."""

from collections import defaultdict

import numpy as np

from ipuflow.base.arrays import Floats
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.ir.nodes import Computation
from ipuflow.profile.graph.descriptions import Description
from ipuflow.profile.record.details import Layers, Phases
from ipuflow.profile.record.tables import concatenate, from_rows, make
from ipuflow.profile.record.timeline import Timeline, controls_of, operation_passes, rolled_layers

# FLOP for each tile and cycle, for a step that does not state its own
_FP16_PEAK = 128
_FP32_PEAK = 32
_KINDS = {"repeat": "loop", "while": "loop", "if": "idle"}
_CAUSES = {"repeat": "the passes after the first", "while": "the passes after the first", "if": "the end of a branch"}


def phases_of(
    timeline: Timeline, optimized: Computation, descriptions: dict[str, Description], product_flops: dict[int, float]
) -> Phases:
    """The program's steps; and then one for each call that was stamped only at its ends."""
    table = timeline.steps
    passes = timeline.passes
    controls = controls_of(table, optimized)
    by_type = [_FP32_PEAK if optimized.nodes[node].dtype == "float32" else _FP16_PEAK for node in table.nodes]
    described = [descriptions[optimized.nodes[node].operation] for node in table.nodes]
    steps = make(
        Phases,
        len(passes),
        entry=[name for name, own in table.entries.items() for _ in own],
        operation=table.operations,
        source=[description.source for description in described],
        scope=[description.scope for description in described],
        kind=[_KINDS.get(kind, kind) for kind in table.kinds],
        control=controls,
        cause=[cause or _CAUSES.get(kind, "") for kind, cause in zip(table.kinds, table.causes, strict=True)],
        flops=_true_flops(table, product_flops, operation_passes(passes, controls, table.body) / np.maximum(passes, 1)),
        padded_flops=table.flops,
        peak=np.where(table.peaks > 0, table.peaks, by_type),
        passes=passes,
        body=table.body,
    )
    wholes = [name for name, call in timeline.calls.items() if not len(call.steps)]
    return concatenate(Phases, [steps, *(_whole_call(name, steps, table.entries[name]) for name in wholes)])


def _true_flops(table: StepTable, product_flops: dict[int, float], share: Floats) -> Floats:
    """A product's FLOP all go to the step that does most of them. One pass of that step is a `share` of the product."""
    flops = table.flops.astype(float)
    steps_of = defaultdict(list)
    for step, node in enumerate(table.nodes):
        steps_of[node].append(step)
    for node, needed in product_flops.items():
        if own := steps_of[node]:
            main = max(own, key=lambda step: (table.peaks[step] > 0, table.flops[step]))
            flops[own] = 0
            flops[main] = needed * share[main]
    return flops


def _whole_call(name: str, steps: Phases, own: range) -> Phases:
    flops = steps.flops[own] * steps.passes[own]
    return make(
        Phases,
        1,
        entry=name,
        operation=name,
        kind="overall",
        passes=1,
        body=-1,
        flops=flops.sum(),
        padded_flops=(steps.padded_flops[own] * steps.passes[own]).sum(),
        peak=flops.sum() / (flops / steps.peak[own]).sum() if flops.any() else 0,
    )


def layer_rows(table: StepTable, optimized: Computation) -> Layers:
    rows = [
        {"phase": phase, "first": first, "operation": name}
        for phase, layers in rolled_layers(table, optimized).items()
        for first, names in layers.items()
        for name in names
    ]
    return from_rows(Layers, rows)
