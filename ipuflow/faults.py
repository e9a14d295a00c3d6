"""Errors of a running chip."""

from dataclasses import dataclass

from ipuflow.errors import Error


@dataclass(frozen=True)
class Stop:
    """Where one context of one tile is, and why it goes no further."""

    physical_tile: int
    context: int  # 0 is the supervisor, and 1 to 6 are the workers
    pc: int
    reason: str
    tile: int | None = None  # its number in the build
    symbol: str | None = None

    def __str__(self) -> str:
        physical = f"physical tile {self.physical_tile}"
        tile = physical if self.tile is None else f"tile {self.tile} ({physical})"
        context = f"worker {self.context - 1}" if self.context else "supervisor"
        return f"{tile}, {context}, PC {self.pc:#x}{f' ({self.symbol})' if self.symbol else ''}: {self.reason}"


class ChipError(Error):
    """A program faulted, deadlocked or ran for too long."""

    def __init__(self, summary: str, stops: tuple[Stop, ...]) -> None:
        super().__init__(summary, stops)
        self.summary, self.stops = summary, stops

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *map(str, self.stops)])
