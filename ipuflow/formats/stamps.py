"""The cycle stamps that a call returns."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import Ints, Words

Profiling: TypeAlias = Literal["steps", "overall", "off"]  # which stamps the tiles take

# The outputs that hold them.
STAMPS, COUNTS = "profile.cycles", "profile.counts"
DONE = "profile.done"  # the output of a call that has neither stamps nor other outputs
STATES = "check.states"  # an entry point that gives out the updated states, each as the output "check.states.NAME"
RESTORE = "restore.states"  # one that sets them, each from the input "restore.states.NAME"
RESERVED_NAMES = (STAMPS, COUNTS, DONE, STATES, RESTORE)

# The first two counts are coarse stamps, from before the first stamp and after the last: the counter, shifted down.
START, END = range(2)
COARSE_SHIFT = 16


def lost_to_wraps(elapsed: Ints, counts: Words, place: int) -> Ints:
    """By tile, the cycles that the counter's wraps hide in the time from the start to the coarse stamp at `place`."""
    rough = (counts[:, place] - counts[:, START]).astype(np.int64) << COARSE_SHIFT
    lost: Ints = rough - elapsed + (1 << 31) >> 32 << 32
    return lost


class Stamps(NamedTuple):
    low: Words  # by tile: the counter's low word, from after the input transfer to before the output transfer
    counts: Words

    @property
    def starts(self) -> Ints:
        """By tile, in cycles from the earliest."""
        starts: Ints = (self.low[:, 0] - self.low[:1, 0]).view(np.int32).astype(np.int64)
        return starts - int(starts.min())

    @property
    def cycles(self) -> int:
        """From when the last tile has its inputs to when the last has its outputs ready."""
        elapsed = (self.low[:, -1] - self.low[:, 0]).astype(np.int64)
        elapsed += lost_to_wraps(elapsed, self.counts, END)
        return int((self.starts + elapsed).max() - self.starts.max())
