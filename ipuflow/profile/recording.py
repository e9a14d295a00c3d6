"""All that is known of one run, and the tables that follow from it. Nothing here needs pandas."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.formats.profile_file import ProfileExtension, ProfileFile, read_profile, write_profile
from ipuflow.profile.record import times
from ipuflow.profile.record.details import Blocks, Details, Phases, pack, unpack
from ipuflow.profile.record.tables import length
from ipuflow.profile.tables.exchanges import ExchangeRows, exchange_rows
from ipuflow.profile.tables.operations import LoopRows, OperationRows, Spans, loop_rows, operation_rows, spans_of
from ipuflow.profile.tables.steps import StepRows, sample_times, step_rows, tile_numbers
from ipuflow.profile.tables.usage import Peaks, peaks


@dataclass(frozen=True)
class Recording:
    file: ProfileFile
    details: Details
    name: str = ""

    @staticmethod
    def read(path: Path) -> "Recording":
        file = read_profile(path)
        return Recording(file, unpack(file, str(path)), path.name)

    def as_bytes(self) -> bytes:
        return write_profile(replace(self.file, extension=ProfileExtension(self.origin, pack(self.details))))

    @property
    def origin(self) -> str:
        """ipu-stack has no simulator."""
        return self.file.extension.origin if self.file.extension else "measured"

    @property
    def query_times(self) -> tuple[Ints, Ints]:
        """Another program's file is answered as that program would answer it."""
        return sample_times(self.file, self.details) if length(self.details[Phases]) else times.wrapped(self.file)

    @property
    def cycles(self) -> int:
        return int(self.spans.cycles.sum())

    @cached_property
    def tiles(self) -> Ints:
        return tile_numbers(self.file, self.details)

    @cached_property
    def steps(self) -> StepRows:
        return step_rows(self.file, self.details)

    @cached_property
    def spans(self) -> Spans:
        return spans_of(self.steps, self.details)

    @cached_property
    def exchanges(self) -> ExchangeRows:
        return exchange_rows(self.file, self.details, self.steps)

    @cached_property
    def operations(self) -> OperationRows:
        return operation_rows(self.steps, self.spans, self.exchanges, self.details, len(self.tiles))

    @cached_property
    def loops(self) -> LoopRows:
        return loop_rows(self.steps, self.spans, self.details)

    @cached_property
    def peaks(self) -> Peaks:
        return peaks(self.details[Blocks])

    @property
    def share_of_peak(self) -> float:
        """Of the whole run; NaN if it did no arithmetic that was counted."""
        at_peak = np.nansum(self.operations.share_of_peak * self.operations.cycles)
        return float(at_peak / self.cycles if at_peak else np.nan)
