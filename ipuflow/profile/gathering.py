"""A recording, from what a build and its run left behind. The large parts are read only if they are asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.ir.traced import TracedGraph
from ipuflow.profile.record.details import Blocks, Deliveries, Details, LongSamples, Numbering, Phases, Problems, Stages
from ipuflow.profile.record.memory_map import attempted_blocks, built_blocks, code_blocks
from ipuflow.profile.record.names import Names
from ipuflow.profile.record.samples import phases_of, samples_of, without_samples
from ipuflow.profile.record.tables import columns, make
from ipuflow.profile.record.timeline import Timeline
from ipuflow.profile.record.traffic import deliveries_of
from ipuflow.profile.recording import Recording


def of_run(
    traced: TracedGraph | None, timeline: Timeline, values_of: Callable[[str], list[Any]], stages: list[dict[str, Any]]
) -> Recording:
    """`values_of` gives the values of a stage, by its name."""

    def blocks() -> Blocks:
        images = values_of("link")[0].images(values_of("resolve")[0].code)
        return built_blocks(values_of("place")[0], images, names) if traced else code_blocks(images)

    names = Names(traced)
    phases = phases_of(timeline, traced)
    file, long = samples_of(timeline, phases)
    tables = {
        Numbering: Numbering(np.arange(len(file.tiles))),
        Phases: phases,
        LongSamples: long,
        Deliveries: traced and (lambda: deliveries_of(values_of("lower")[0], timeline.steps, names)),
        Blocks: blocks,
        Stages: stage_table(stages),
    }
    return Recording(file, Details(tables))


def of_rejection(traced: TracedGraph | None, tiles: int, rejection: OutOfMemory, message: str) -> Recording:
    tables = {
        Numbering: Numbering(np.arange(tiles)),
        Blocks: attempted_blocks(rejection, tiles, Names(traced)),
        Problems: make(Problems, 1, message=message),
    }
    return Recording(without_samples(tiles), Details(tables))


def stage_table(stages: list[dict[str, Any]]) -> Stages:
    return make(Stages, len(stages), **{name: [stage[name] for stage in stages] for name in columns(make(Stages, 0))})
