"""Cycle profiles, and the steps that they and packages describe."""

from dataclasses import dataclass

from ipuflow.formats import messages

VERSION = 5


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


@dataclass(frozen=True)
class Sample:
    step: Step
    start_cycle: int
    end_cycle: int


@dataclass(frozen=True)
class TileProfile:
    physical_tile: int
    samples: tuple[Sample, ...]


@dataclass(frozen=True)
class ProfileFile:
    clock_hz: int
    tiles: tuple[TileProfile, ...]


def write_profile(profile: ProfileFile) -> bytes:
    message = messages.schema("profile.capnp").Profile.new_message(schemaVersion=VERSION)
    messages.encode(message, profile)
    return bytes(message.to_bytes())
