"""When each tile took each step."""

from dataclasses import dataclass

from ipuflow.arrays import Ints
from ipuflow.compiler.steps import StepTable
from ipuflow.formats.profile import ProfileFile, Sample, Step, TileProfile, write_profile
from ipuflow.target import chip


@dataclass(frozen=True)
class Timeline:
    steps: StepTable | None
    spans: range
    times: Ints  # by tile, from before the first step to after the last

    def by_tile(self) -> list[tuple[Step, ...]]:
        if not self.steps:
            return []
        choices = [(self.steps.describe(index, False), self.steps.describe(index, True)) for index in self.spans]
        return [tuple(map(tuple.__getitem__, choices, flags)) for flags in self.steps.active[:, self.spans].tolist()]

    def as_file(self) -> bytes:
        stamps = (self.times % 2**32).tolist()
        tiles = zip(chip.physical_tiles(len(stamps)).tolist(), self.by_tile(), stamps, strict=True)
        profiles = (TileProfile(tile, tuple(map(Sample, steps, stamps, stamps[1:]))) for tile, steps, stamps in tiles)
        return write_profile(ProfileFile(chip.CLOCK_HZ, tuple(profiles)))
