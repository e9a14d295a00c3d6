"""One step of a tile's program, as packages and profiles describe it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metadata:
    name: str
    value: str


@dataclass(frozen=True)
class Activity:
    kind: str
    start_cycle: int
    end_cycle: int


@dataclass(frozen=True)
class Step:
    local_index: int
    phase: int
    epoch: int
    operation: str
    kind: str
    kernel: str = ""
    metadata: tuple[Metadata, ...] = ()
    exchange_activities: tuple[Activity, ...] = ()
    exchange_event_cycles: int = 0
