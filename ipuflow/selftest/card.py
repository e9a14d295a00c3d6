"""The card under test, and how a step runs a program on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ipuflow import baremetal
from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.cache.artifacts import Artifact
from ipuflow.driver.running import Running
from ipuflow.graph.graph import Graph
from ipuflow.program import TileProgram
from ipuflow.session import devices
from ipuflow.stages.build.assemble import device_files
from ipuflow.stages.pipeline import Pipeline

SIMULATOR = devices.Device()


class MismatchError(Error):
    """The card ran a step's program, and gave something else than it should."""


@dataclass
class CardUnderTest:
    """What the command line named. `device` is complete once the files are read, and the matrix flags are known."""

    name: str
    sdk: Path | None = None
    bootloader: Path | None = None
    config: Path | None = None
    device: devices.Device = field(init=False)
    has_new_flags: bool = field(default=False, init=False)


def source(name: str) -> str:
    """The text of one of the self-test's files of assembly."""
    return device_files()[f"selftest/{name}.inc"]


def start(device: devices.Device, executables: list[Artifact]) -> Running:
    """Load and start bare executables, one for each physical tile."""
    with devices.using(device):
        return baremetal.start(baremetal.convert(baremetal.popef(executables)))


def run(
    device: devices.Device, program: Graph | TileProgram, inputs: Mapping[str, AnyArray], tiles: int | None = None
) -> dict[str, AnyArray]:
    """The outputs of one call. It takes no stamps, which a later step tests."""
    with devices.using(device), Pipeline(program, tiles=tiles, profiling="off").load() as session:
        return session.run(inputs)


def require_equal(what: str, actual: AnyArray, expected: AnyArray, first_axis: str = "tile") -> None:
    """Name the first element that differs."""
    wrong = np.argwhere(actual != expected)
    if len(wrong):
        row, *rest = first = tuple(wrong[0].tolist())
        place = f"{first_axis} {row}" + "".join(f", element {index}" for index in rest)
        raise MismatchError(
            f"{what}: {len(wrong):,} of {actual.size:,} values differ; the first, at {place}, "
            f"is {actual[first]}, and should be {expected[first]}"
        )
