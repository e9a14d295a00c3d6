"""Boot a device, send it the parameters, and make one call or let the user's function make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import stage
from ipuflow.formats.stamps import STATES, Stamps
from ipuflow.stages.run.functions import FunctionError, reporting

if TYPE_CHECKING:
    from ipuflow.base.pieces import Pieces
    from ipuflow.formats.frames import BootFrames
    from ipuflow.session import Session
    from ipuflow.session.devices import Device


class Run(NamedTuple):
    outputs: dict[str, AnyArray]
    stamps: dict[str, Stamps]  # of each entry point's latest call
    cycles: int | None  # of all the calls
    tiles_used: int
    host_bytes: int
    simulated: bool
    states: dict[str, AnyArray]  # those that the call has updated, if the check needs them


@stage
def load(
    package: Pieces,
    frames: BootFrames,
    parameters: dict[str, AnyArray],
    inputs: dict[str, AnyArray],
    device: Device,
    sources: dict[str, str],
    seed: int,
    drive: Callable[[Session], Any] | None,
) -> Run:
    from ipuflow.formats.package import sources_text
    from ipuflow.formats.package_file import parse_package
    from ipuflow.session import Session

    parsed = parse_package(package.whole)
    parsed = replace(parsed, ipuflow=replace(parsed.ipuflow, sources=sources_text(sources)))
    with device.turn(), Session(parsed, parameters, device, frames.batches, seed) as session:
        if drive:
            with reporting("drive"):
                outputs = _as_outputs(drive(session))
        else:
            outputs = session.run(inputs)
        # The figures are taken first, so that reading the states is no part of them.
        figures = dict(session._stamps), session._total_cycles, parsed.ipuflow.tiles_used, session._host_bytes
        return Run(outputs, *figures, device.is_simulated, _states(session))


def _states(session: Session) -> dict[str, AnyArray]:
    if STATES not in session._signatures:
        return {}
    return {name.removeprefix(f"{STATES}."): array for name, array in session.run(entry=STATES).items()}


def _as_outputs(result: object) -> dict[str, AnyArray]:
    if result is None:
        return {}
    named = result if isinstance(result, Mapping) else {"result": result}
    outputs = {str(name): np.array(value) for name, value in named.items()}
    for name, array in outputs.items():
        if array.dtype.hasobject:
            raise FunctionError(f'the drive function gave a "{name}" that is no array; return a dict of arrays')
    return outputs
