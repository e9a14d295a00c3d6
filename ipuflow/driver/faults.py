"""Errors of a running chip."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ipuflow.base.errors import Error

_GROUPS_SHOWN = 10
_TILES_SHOWN = 5


@dataclass(frozen=True)
class Stop:
    """Where one context of one tile is, and why it goes no further."""

    physical_tile: int
    context: int  # 0 is the supervisor, and 1 to 6 are the workers
    pc: int | None  # a real card does not show that of a supervisor which waits
    reason: str
    tile: int | None = None  # its number in the build
    symbol: str | None = None
    operation: str | None = None
    is_cause: bool = False  # it has faulted or trapped, where the others only wait for it
    link: int | None = None  # the supervisor's return address, which tells who called a kernel
    may_be_later: bool = False  # `operation` is only the last that it is known to have been in
    # If the simulator's watch over a compiled kernel has stopped it: the line of the kernel's text, or a race's two.
    kernel_lines: tuple[int, ...] = ()

    def in_kernel(self, subject: str, place_of: Callable[[int], str]) -> str:
        """The message for a stop that has `kernel_lines`. `place_of` gives the user's file and line for each."""
        here, *others = map(place_of, self.kernel_lines)
        elsewhere = "".join(f". The other worker is at {place}" for place in others)
        return f"{here}: {subject}: {self.reason}{elsewhere}"

    def __str__(self) -> str:
        physical = f"physical tile {self.physical_tile}"
        parts = [
            physical if self.tile is None else f"tile {self.tile} ({physical})",
            f"worker {self.context - 1}" if self.context else "supervisor",
        ]
        if self.pc is not None:
            parts.append(f"PC {self.pc:#x} ({self.symbol})" if self.symbol else f"PC {self.pc:#x}")
        if self.operation:
            parts.append(f"in or after {self.operation}" if self.may_be_later else f"in {self.operation}")
        return f"{', '.join(parts)}: {self.reason}"


class UnwrittenReadWarning(UserWarning):
    """The strict simulator has seen a read of memory that nothing had written."""


class ChipError(Error):
    """A program faulted, deadlocked or ran for too long."""

    def __init__(self, summary: str, stops: tuple[Stop, ...]) -> None:
        super().__init__(summary, stops)
        self.summary = summary
        self.stops = stops

    def __str__(self) -> str:
        """One line for the tiles that do one thing in one routine: the causes first, and then the rarest."""
        alike: dict[tuple[object, ...], list[Stop]] = {}
        for stop in sorted(self.stops, key=lambda stop: (stop.tile is None, stop.tile or 0, stop.physical_tile)):
            routine = (stop.symbol or "").partition("+")[0]
            kind = re.sub(r"0x\w+|\d+", "", stop.reason)
            alike.setdefault((routine, stop.operation, kind, stop.tile is None), []).append(stop)
        groups = sorted(alike.values(), key=lambda group: (not group[0].is_cause, len(group)))
        lines = [self.summary, *(f"{first}{_likewise(others)}" for first, *others in groups[:_GROUPS_SHOWN])]
        if rest := sum(map(len, groups[_GROUPS_SHOWN:])):
            lines.append(f"and {rest:,} more tiles elsewhere")
        return "\n  ".join(lines)


def _likewise(stops: list[Stop]) -> str:
    if not stops:
        return ""
    numbers = [str(stop.physical_tile if stop.tile is None else stop.tile) for stop in stops[:_TILES_SHOWN]]
    more = f" and {len(stops) - _TILES_SHOWN:,} more" if len(stops) > _TILES_SHOWN else ""
    noun = "tiles" if len(stops) > 1 else "tile"
    if stops[0].tile is None:
        noun = f"physical {noun}"
    return f"; likewise {noun} {', '.join(numbers)}{more}"
