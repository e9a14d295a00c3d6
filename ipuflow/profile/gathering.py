"""A recording, from what a build and its run left behind. The large parts are read only if they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.formats.cards.activities import CardActivity
from ipuflow.ir.nodes import Computation
from ipuflow.ir.traced import TracedGraph
from ipuflow.profile.graph.arithmetic import product_flops
from ipuflow.profile.graph.descriptions import describe
from ipuflow.profile.graph.names import BufferNames
from ipuflow.profile.record.details import (
    Blocks,
    CardActivities,
    Deliveries,
    Descriptions,
    Details,
    Layers,
    LongSamples,
    Numbering,
    Phases,
    Problems,
    Stages,
    Whole,
)
from ipuflow.profile.record.memory_map import attempted_blocks, built_blocks, code_blocks
from ipuflow.profile.record.phases import layer_rows, phases_of
from ipuflow.profile.record.samples import samples_of, without_samples
from ipuflow.profile.record.tables import from_rows, make
from ipuflow.profile.record.timeline import Timeline
from ipuflow.profile.record.traffic import deliveries_of
from ipuflow.profile.recording import Recording


def of_run(
    written: TracedGraph | None, timeline: Timeline, value_of: Callable[[str], Any], stages: list[dict[str, Any]]
) -> Recording:
    """`value_of` gives the value of a stage, by its name. A tile program has no graph."""
    value_of = cache(value_of)
    optimized = value_of("optimize") if written else Computation(())
    descriptions = describe(written, optimized, value_of("kernels") if written.kernels else ()) if written else {}
    names = BufferNames(written, optimized)

    def blocks() -> Blocks:
        if not written:
            return code_blocks(value_of("link"))
        return built_blocks(value_of("place"), value_of("link"), names, value_of("lower"))

    flops = product_flops(written.computation, optimized) if written else {}
    phases = phases_of(timeline, optimized, descriptions, flops)
    file, long = samples_of(timeline, phases)
    tables = {
        Numbering: Numbering(np.arange(len(file.tiles))),
        Phases: phases,
        Descriptions: from_rows(Descriptions, [description._asdict() for description in descriptions.values()]),
        Layers: layer_rows(timeline.steps, optimized),
        LongSamples: long,
        Deliveries: written and (lambda: deliveries_of(value_of("lower"), timeline.steps, names)),
        Blocks: blocks,
        Stages: from_rows(Stages, stages),
    }
    return Recording(file, Details(tables))


def of_rejection(optimized: TracedGraph | None, tiles: int, rejection: OutOfMemory, message: str) -> Recording:
    names = BufferNames(optimized, optimized.computation if optimized else Computation(()))
    tables = {
        Numbering: Numbering(np.arange(tiles)),
        Blocks: attempted_blocks(rejection, tiles, names),
        Problems: make(Problems, 1, message=message),
    }
    return Recording(without_samples(tiles), Details(tables))


def of_cards(cards: Sequence[Recording], activities: Sequence[CardActivity], cycles: int) -> Recording:
    first, *others = cards
    details = first.details.replacing(from_rows(CardActivities, [activity._asdict() for activity in activities]))
    return replace(first, details=details.replacing(make(Whole, 1, cycles=cycles)), others=tuple(others))
