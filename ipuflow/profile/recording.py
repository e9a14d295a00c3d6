"""All that is known of one run, and the tables that follow from it. Nothing here needs pandas."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.formats.messages import naming
from ipuflow.formats.profile_file import ProfileExtension, ProfileFile, parse_profile, read_profile, write_profile
from ipuflow.profile.charges import Charges, charges_of
from ipuflow.profile.graph.titles import title_of
from ipuflow.profile.record import times
from ipuflow.profile.record.archive import pack, unpack
from ipuflow.profile.record.details import Blocks, Details, Phases, Whole
from ipuflow.profile.record.tables import length
from ipuflow.profile.tables.exchanges import ExchangeRows, Traffic, exchange_rows, traffic_of
from ipuflow.profile.tables.loops import LoopRows, loop_rows
from ipuflow.profile.tables.operations import OperationRows, describe_rows, operation_rows
from ipuflow.profile.tables.spans import Spans, spans_of
from ipuflow.profile.tables.steps import StepRows, sample_times, step_rows, tile_numbers
from ipuflow.profile.tables.usage import Peaks, peaks


@dataclass(frozen=True)
class Recording:
    """Of one card. In a run on several, the first card's holds the `others`, and what is known of them all."""

    file: ProfileFile
    details: Details
    name: str = ""
    others: tuple["Recording", ...] = ()

    @staticmethod
    def read(path: Path) -> "Recording":
        file = read_profile(path)
        details, stored = unpack(file, str(path))
        with naming(str(path)):
            others = [parse_profile(data) for data in stored]
        cards = tuple(Recording(other, unpack(other, str(path))[0]) for other in others)
        return Recording(file, details, path.name, cards)

    def as_bytes(self) -> bytes:
        tables = pack(self.details, [other.as_bytes() for other in self.others])
        return write_profile(replace(self.file, extension=ProfileExtension(self.origin, tables)))

    @property
    def cards(self) -> tuple["Recording", ...]:
        return self, *self.others

    @property
    def has_stamps(self) -> bool:
        """On any card, since the first may be idle."""
        return any(len(card.file) for card in self.cards)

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
        """Of this card."""
        return int((self.spans.end - self.spans.start).sum())

    @property
    def whole_cycles(self) -> int:
        """Of the longest chain of work through all the cards."""
        whole = self.details[Whole]
        return int(whole.cycles[0]) if length(whole) else self.cycles

    @cached_property
    def tiles(self) -> Ints:
        return tile_numbers(self.file, self.details)

    @cached_property
    def steps(self) -> StepRows:
        return step_rows(self.file, self.details)

    @cached_property
    def spans(self) -> Spans:
        return spans_of(self.file, self.steps, self.details)

    @cached_property
    def charges(self) -> Charges:
        return charges_of(self.spans.steps)

    @cached_property
    def exchanges(self) -> ExchangeRows:
        return exchange_rows(self.file, self.details, self.steps)

    @cached_property
    def traffic(self) -> Traffic:
        return traffic_of(self.file, self.details, self.steps)

    @cached_property
    def operations(self) -> OperationRows:
        return operation_rows(
            self.steps, self.spans, self.charges, self.traffic.received, self.details, len(self.tiles)
        )

    @cached_property
    def titles(self) -> list[str]:
        """What to call each row of `operations`."""
        return list(map(title_of, describe_rows(self.spans, self.charges, self.details)))

    @cached_property
    def loops(self) -> LoopRows:
        return loop_rows(self.spans, self.charges, self.details)

    @cached_property
    def peaks(self) -> Peaks:
        return peaks(self.details[Blocks])

    @property
    def share_of_peak(self) -> float:
        """Of this card's whole run; NaN if it did no arithmetic that was counted."""
        at_peak = np.nansum(self.operations.share_of_peak * self.operations.cycles)
        return float(at_peak / self.cycles if at_peak else np.nan)
