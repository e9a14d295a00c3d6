"""Windows that slide over an image, and the intervals of it that tiles read if they share out a window's stops."""

from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.target.layout import Cuts


class Window(NamedTuple):
    """How a window slides along one axis of `size` entries."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """The entries from its first tap to its last."""
        return self.dilation * (self.taps - 1) + 1

    @property
    def stops(self) -> int:
        """The number of positions at which it stops."""
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        return min(ceil_div(room, self.stride) + 1, ceil_div(self.size + self.before, self.stride))

    @property
    def positions(self) -> Ints:
        """By stop and tap. Those in the padding are out of range."""
        starts = np.arange(self.stops) * self.stride - self.before
        return ints(np.add.outer(starts, np.arange(self.taps) * self.dilation))

    @property
    def has_halo(self) -> bool:
        """Whether it reads padding, or entries that it also reads at its next stop."""
        return self.span > self.stride or self.before > 0 or self.reach(self.stops) > self.size

    def reach(self, stops: Any) -> Any:
        """The entries that so many stops in a row cover. It takes a number or an array."""
        return (stops - 1) * self.stride + self.span


def with_halos(stops: Cuts, window: Window) -> Cuts:
    """Neighbours overlap, and the padding lies beyond both ends of the image.

    Three taps that are padded by one, at stops 0..4 and 4..8, read -1..5 and 3..9.
    """
    starts = stops.starts * window.stride - window.before
    return Cuts(starts, starts + window.reach(stops.sizes), window.reach(stops.block))


def without_halos(stops: Cuts, window: Window) -> Cuts:
    """Much the same intervals, but with every entry in exactly one of them."""
    starts = np.minimum(stops.starts * window.stride, window.size)
    return Cuts.of(starts, np.append(starts[1:], window.size))
