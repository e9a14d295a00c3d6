"""Boot a simulated card, send it the parameters, and make one call."""

from typing import NamedTuple

from ipuflow.arrays import AnyArray, Words
from ipuflow.cache.artifacts import stage
from ipuflow.formats.frames import BootFrames
from ipuflow.formats.package_file import parse_package
from ipuflow.graph.nodes import STAMPS
from ipuflow.session import Session


class Run(NamedTuple):
    outputs: dict[str, AnyArray]
    stamps: Words
    host_bytes: int


@stage
def load(package: bytes, frames: BootFrames, parameters: dict[str, AnyArray], inputs: dict[str, AnyArray]) -> Run:
    with Session(parse_package(package), frames.batches, parameters) as session:
        outputs = session._run_with_stamps(inputs)
    stamps = outputs.pop(STAMPS)
    return Run(outputs, stamps, session._host_bytes)
