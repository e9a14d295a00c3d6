"""`Profile`: a run as dataframes. Each part is imported when it is used, since most runs use none."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ipuflow.base.arguments import ArgumentError, path_of

if TYPE_CHECKING:
    import pandas as pd

    from ipuflow.profile.recording import Recording


class Profile:
    """Where a run's cycles and memory went. Get one as `result.profile`, or with `Profile.read`."""

    def __init__(self, make: Callable[[], "Recording"]) -> None:
        if not callable(make):
            raise ArgumentError("get a profile as result.profile, or from a file with Profile.read(path)")
        self._make = make

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Profile":
        """Read a profile of ours, or of ipu-stack's."""
        from ipuflow.profile.recording import Recording

        return Profile._of(Recording.read(path_of("the profile", path)))

    def write(self, path: str | os.PathLike[str], table: str | None = None) -> None:
        """Save this as the suffix says: .capnp, .html, .pftrace or .json; or one table as .parquet or .csv."""
        from ipuflow.profile.export.export import write_profile

        write_profile(self._recording, path_of("the file to write", path), table, lambda name: getattr(self, name))

    def compare(self, later: "Profile") -> "pd.DataFrame":
        """The cycles of each operation here and in `later`, with the largest change first."""
        from ipuflow.profile.comparison import compare

        if not isinstance(later, Profile):
            raise ArgumentError("a profile is compared with another; give result.profile, or Profile.read(path)")
        return _frame(compare(self._recording, later._recording))

    @property
    def simulated(self) -> bool | None:
        """False if it was measured on a card, and None if whoever extracted it did not say."""
        return {"simulated": True, "measured": False}.get(self._recording.origin)

    @property
    def clock_hz(self) -> int:
        return self._recording.file.clock_hz

    @property
    def cycles(self) -> int:
        """From when the last tile starts to when the last ends."""
        return self._recording.cycles

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each step on each tile. Times are cycles from the earliest stamp."""
        return _frame(self._recording.steps)

    @cached_property
    def operations(self) -> "pd.DataFrame":
        """A row for each operation: its cycles, FLOPs, share of peak, imbalance and waiting."""
        return _frame(self._recording.operations)

    @cached_property
    def exchanges(self) -> "pd.DataFrame":
        """A row for what one tile got of one tensor from one other, in one step."""
        return _frame(self._recording.exchanges)

    @cached_property
    def loops(self) -> "pd.DataFrame":
        """A row for each loop: its passes, the cycles of the first, and those of all."""
        return _frame(self._recording.loops)

    @cached_property
    def memory(self) -> "pd.DataFrame":
        """A row for each tensor, routine, set of rows and gap on each tile, with the phases for which it lasts."""
        from ipuflow.profile.record.details import Blocks

        return _frame(self._recording.details[Blocks])

    @cached_property
    def stages(self) -> "pd.DataFrame":
        """A row for each stage of the build: how many of it ran and were cached, and its seconds."""
        from ipuflow.profile.record.details import Stages

        return _frame(self._recording.details[Stages])

    @staticmethod
    def _of(recording: "Recording") -> "Profile":
        return Profile(lambda: recording)

    @cached_property
    def _recording(self) -> "Recording":
        return self._make()

    def _totals(self) -> dict[str, Any]:
        recording = self._recording
        return {
            "simulated": self.simulated,
            "flops": float(recording.operations.flops.sum()),
            "share_of_peak": recording.share_of_peak,
            "exchange_cycles": int(recording.operations.exchange_cycles.sum()),
            "waiting": int(recording.operations.waiting.sum()),
            "peak_bytes": int(recording.peaks.bytes.max(initial=0)),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile._of, (self._recording,)

    def __repr__(self) -> str:
        from ipuflow.profile.findings import headline

        return f"<profile: {headline(self._recording)}>"

    def _repr_html_(self) -> str:
        from ipuflow.profile.report import notebook_html

        return notebook_html(self._recording)


def _frame(table: object) -> "pd.DataFrame":
    from ipuflow.profile.record.tables import frame

    return frame(table)
