"""When each tile took each step."""

from dataclasses import dataclass

import numpy as np

from ipuflow.arrays import Ints, Words
from ipuflow.compiler.steps import StepTable
from ipuflow.formats.profile import ProfileFile, Sample, TileProfile, write_profile
from ipuflow.target import chip


@dataclass(frozen=True)
class Timeline:
    steps: StepTable
    stamps: Words  # by tile, from before the first step to after the last. The counter wraps

    @property
    def times(self) -> Ints:
        """The stamps, unwrapped, in cycles from the earliest."""
        first = (self.stamps[:, :1] - self.stamps[0, 0]).view(np.int32)
        durations = np.diff(self.stamps, axis=1)
        times: Ints = np.cumsum(np.hstack([first, durations], dtype=np.int64), axis=1) - first.min()
        return times

    @property
    def cycles(self) -> int:
        """From when the last tile has its inputs to when the last has its outputs ready."""
        times = self.times
        return int(times[:, -1].max() - times[:, 0].max())

    def as_file(self) -> bytes:
        tiles = zip(
            chip.physical_tiles(len(self.stamps)).tolist(), self.steps.by_tile(), self.stamps.tolist(), strict=True
        )
        profiles = (TileProfile(tile, tuple(map(Sample, steps, stamps, stamps[1:]))) for tile, steps, stamps in tiles)
        return write_profile(ProfileFile(chip.CLOCK_HZ, tuple(profiles)))
