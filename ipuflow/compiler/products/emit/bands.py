"""The steps of causal attention in bands."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.move.gather import gather
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.move.runs import element_addresses
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.plan.steps import ExchangeStep, Step, in_phases
from ipuflow.compiler.products.emit.nest import emit_product
from ipuflow.compiler.products.planner.bands import Band, Bands, band_layouts


def emit_bands(builder: PlanBuilder, work: Bands, operands: Sequence[Sharded]) -> Sharded:
    results = []
    steps_by_band = []
    for band in work.bands:
        first = len(builder.steps)
        results.append(_emit_band(builder, band, operands))
        steps_by_band.append(builder.steps[first:])
    if work.are_side_by_side:
        builder.steps = _side_by_side(steps_by_band)
    addresses = np.concatenate(element_addresses(results), axis=-2)
    with builder.because("join the bands"):
        return gather(builder, work.result_layout(builder.tiles), results[0].dtype, addresses, results)


def _emit_band(builder: PlanBuilder, band: Band, operands: Sequence[Sharded]) -> Sharded:
    layouts = band_layouts([operand.layout for operand in operands], band.queries, band.keys)
    wanted = [
        (replace(operand, layout=layout), band.tiling.operand_layout(number, layout))
        for number, (operand, layout) in enumerate(zip(operands, layouts, strict=True))
    ]
    return emit_product(builder, band.tiling, redistribute(builder, wanted))


def _side_by_side(steps_by_band: Sequence[Sequence[Step]]) -> list[Step]:
    """The bands' first exchanges share a phase, and so on. Between phases, each has its own tiles to compute on."""
    steps: list[Step] = []
    for runs in zip_longest(*map(_up_to_each_exchange, steps_by_band), fillvalue=[]):
        together = [step for run in runs for step in run]
        steps += [step for step in together if not isinstance(step, ExchangeStep)]
        exchanges = [step for step in together if isinstance(step, ExchangeStep)]
        steps += [replace(exchanges[0], moves=tuple(moves)) for moves in in_phases([step.moves for step in exchanges])]
    return steps


def _up_to_each_exchange(steps: Sequence[Step]) -> list[list[Step]]:
    runs: list[list[Step]] = [[]]
    for step in steps:
        runs[-1].append(step)
        if isinstance(step, ExchangeStep):
            runs.append([])
    return runs
