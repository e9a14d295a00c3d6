"""`Profile`: a run as dataframes. Each part is imported when it is used, since most runs use none."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ipuflow.base.arguments import ArgumentError, path_of, whole_number

if TYPE_CHECKING:
    import pandas as pd

    from ipuflow.formats.cards.activities import CardActivity
    from ipuflow.profile.changes.overview import Overview
    from ipuflow.profile.recording import Recording


class Profile:
    """Where a run's cycles and memory went, as pandas dataframes and as a report.

    Get one as `result.profile`, or from a file with `Profile.read`.
    """

    def __init__(self, make: Callable[[], "Recording"]) -> None:
        if not callable(make):
            raise ArgumentError("get a profile as result.profile, or from a file with Profile.read(path)")
        self._make = make

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Profile":
        """Read a `.capnp` file that `write` has saved, or one of ipu-stack's profiles."""
        from ipuflow.profile.recording import Recording

        return Profile._of(Recording.read(path_of("the profile", path)))

    def write(self, path: str | os.PathLike[str], table: str | None = None) -> None:
        """Save this in the format that the suffix of `path` names.

        `.capnp` holds everything, `.html` is the report, and `.pftrace` and `.json` are for Perfetto. `.parquet` and
        `.csv` hold the one dataframe that `table` names, which is `"steps"` by default.
        """
        from ipuflow.profile.export.export import write_profile

        write_profile(self._recording, path_of("the file to write", path), table, lambda name: getattr(self, name))

    def totals(self, by: str | Sequence[str] = "layer", depth: int | None = None) -> "pd.DataFrame":
        """Add up the rows of `operations` in groups, and give a row for each group, in the order in which they run.

        `by` is `"layer"`, `"kind"`, `"scope"`, `"entry"`, `"training"`, `"dtype"` or `"card"`, or a list of those.
        With `"scope"`, `depth` keeps only so many of the names in each scope.
        """
        from ipuflow.profile.tables.totals import totals

        return totals(self.operations, by, depth)

    def compare(self, later: "Profile") -> "pd.DataFrame":
        """The cycles of each operation here and in the profile `later`, with the largest change first.

        Operations are paired by their scopes, kinds, names and shapes, so a new layer does not disturb the others.
        """
        before, after = self._overviews(later, with_memory=False)
        return _changes(before.operations, after.operations)

    def compare_memory(self, later: "Profile") -> "pd.DataFrame":
        """As `compare`, for bytes: those of each parameter and operation on the tile that holds most of them."""
        before, after = self._overviews(later, with_memory=True)
        return _changes(before.memory, after.memory)

    def card(self, number: int) -> "Profile":
        """The profile of one card alone, from a run on several."""
        from ipuflow.profile.record.details import CardActivities, Whole
        from ipuflow.profile.record.tables import make

        cards = self._recording.cards
        card = cards[whole_number("the card's number", number, range(len(cards)))]
        details = card.details.replacing(make(Whole, 0)).replacing(make(CardActivities, 0))
        return Profile._of(replace(card, details=details, others=()))

    @property
    def simulated(self) -> bool | None:
        """False if it was measured on a card, and None if whoever extracted it did not say."""
        return {"simulated": True, "measured": False}.get(self._recording.origin)

    @property
    def clock_hz(self) -> int:
        """The cycles in a second."""
        return self._recording.file.clock_hz

    @property
    def cycles(self) -> int:
        """From when the last tile has its inputs to when the last has its outputs ready.

        With several cards, it is that of the longest chain of work through them.
        """
        return self._recording.whole_cycles

    @cached_property
    def operations(self) -> "pd.DataFrame":
        """A row for each operation: what it is, and its cycles, FLOP, share of peak, imbalance and waiting."""
        return self._frame(lambda card: card.operations)

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each step on each tile. Times are cycles from the earliest stamp."""
        return self._frame(lambda card: card.steps)

    @cached_property
    def exchanges(self) -> "pd.DataFrame":
        """A row for what one tile got of one tensor from one other, in one step."""
        return self._frame(lambda card: card.exchanges)

    @cached_property
    def loops(self) -> "pd.DataFrame":
        """A row for each loop: its passes, the cycles of the first, and those of all."""
        return self._frame(lambda card: card.loops)

    @cached_property
    def memory(self) -> "pd.DataFrame":
        """A row for each tensor, routine, set of rows and gap on each tile, with the phases for which it lasts."""
        from ipuflow.profile.record.details import Blocks

        return self._frame(lambda card: card.details[Blocks])

    @cached_property
    def activities(self) -> "pd.DataFrame":
        """For a run on several cards, a row for each time that one computes, sends or receives.

        Its `start` and `seconds` come from a model of the host's transfers. They are neither simulated nor measured.
        """
        from ipuflow.profile.record.details import CardActivities
        from ipuflow.profile.record.tables import frame, to_arrow

        return frame(to_arrow(self._recording.details[CardActivities]))

    @cached_property
    def stages(self) -> "pd.DataFrame":
        """A row for each stage of the build: how many of it ran and were cached, and its seconds."""
        from ipuflow.profile.record.details import Stages
        from ipuflow.profile.record.tables import frame, to_arrow

        return frame(to_arrow(self._recording.details[Stages]))

    @staticmethod
    def _of(recording: "Recording") -> "Profile":
        return Profile(lambda: recording)

    @staticmethod
    def _of_cards(profiles: Sequence["Profile"], activities: Sequence["CardActivity"], cycles: int) -> "Profile":
        """`profiles` has one for each card, and `cycles` are those of the longest chain through them."""

        def record() -> "Recording":
            from ipuflow.profile.gathering import of_cards

            return of_cards([profile._recording for profile in profiles], activities, cycles)

        return Profile(record)

    @cached_property
    def _recording(self) -> "Recording":
        return self._make()

    def _frame(self, table_of: Callable[["Recording"], object]) -> "pd.DataFrame":
        from ipuflow.profile.record.tables import frame, of_cards

        return frame(of_cards([table_of(card) for card in self._recording.cards]))

    def _overviews(self, later: "Profile", with_memory: bool) -> tuple["Overview", "Overview"]:
        from ipuflow.profile.changes.of_recording import overview_of

        if not isinstance(later, Profile):
            raise ArgumentError("a profile is compared with another; give result.profile, or Profile.read(path)")
        return overview_of(self._recording, with_memory), overview_of(later._recording, with_memory)

    def _totals(self) -> dict[str, Any]:
        operations = self.operations
        at_peak = (operations.share_of_peak * operations.cycles).sum(min_count=1)
        return {
            "simulated": self.simulated,
            "flops": float(operations.flops.sum(skipna=False)),
            "share_of_peak": float(at_peak) / max(int(operations.cycles.sum()), 1),
            "exchange_cycles": int(operations.exchange_cycles.sum()),
            "waiting": int(operations.waiting.sum()),
            "peak_bytes": max(int(card.peaks.bytes.max(initial=0)) for card in self._recording.cards),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile._of, (self._recording,)

    def __repr__(self) -> str:
        from ipuflow.profile.findings import headline

        return f"<profile: {headline(self._recording)}>"

    def _repr_html_(self) -> str:
        from ipuflow.profile.report import notebook_html

        return notebook_html(self._recording)


def _changes(before: Any, after: Any) -> "pd.DataFrame":
    import pandas as pd

    from ipuflow.profile.changes.comparison import ChangeRow, compare

    return pd.DataFrame(compare(before, after), columns=ChangeRow._fields).astype(ChangeRow.__annotations__)
