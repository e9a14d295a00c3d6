"""A profile as dataframes."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ipuflow.profile.timeline import Timeline
from ipuflow.target.chip import physical_tiles

if TYPE_CHECKING:
    import pandas as pd


class Profile:
    def __init__(self, timeline: Timeline, sources: Sequence[str]) -> None:
        self._timeline, self._sources = timeline, sources

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each step on each tile. Times are cycles from the earliest stamp."""
        import pandas as pd

        table, times = self._timeline.steps, self._timeline.times
        if not table:
            return pd.DataFrame()
        spans = self._timeline.spans
        tile, phase = np.indices((len(times), len(spans))).reshape(2, -1)
        variants = [table.describe(index, is_active) for index in spans for is_active in (False, True)]
        variant = 2 * phase + table.active[:, spans].ravel()

        def text(values: Sequence[str]) -> "pd.Series[str]":
            return pd.Series(np.array(values, dtype=object)[variant], dtype=str)

        return pd.DataFrame(
            {
                "tile": tile,
                "physical_tile": physical_tiles(len(times))[tile],
                "phase": phase,
                "kind": text([step.kind for step in variants]),
                "operation": text([step.operation for step in variants]),
                "source": text([self._sources[table.nodes[spans[step.phase]]] for step in variants]),
                "kernel": text([step.kernel for step in variants]),
                "start": times[:, :-1].ravel(),
                "end": times[:, 1:].ravel(),
                "cycles": np.diff(times, axis=1).ravel(),
            }
        )
