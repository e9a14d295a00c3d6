"""Boot a device, send it the parameters, and make one call or let the user's function make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import stage
from ipuflow.formats.cards.activities import CardActivity
from ipuflow.formats.stamps import Stamps
from ipuflow.stages.run.functions import FunctionError, reporting

if TYPE_CHECKING:
    from ipuflow.base.pieces import Pieces
    from ipuflow.formats.cards.wiring import Wiring
    from ipuflow.formats.frames import BootFrames
    from ipuflow.session.calling import Record
    from ipuflow.session.cards.session import CardsSession
    from ipuflow.session.devices import Device
    from ipuflow.session.loaded import Session


class Run(NamedTuple):
    outputs: dict[str, AnyArray]
    stamps: dict[str, Stamps]  # of each entry point's latest call
    cycles: int | None  # of all the calls
    tiles_used: int
    host_bytes: int
    simulated: bool
    states: dict[str, AnyArray]  # those that the call has updated, if the check needs them
    # Only a run of several cards has these.
    cards: tuple[Run, ...] = ()  # each card's own figures
    activities: tuple[CardActivity, ...] = ()
    modelled_seconds: float | None = None


@stage
def load(
    packages: list[Pieces],
    frames: list[BootFrames],
    wiring: Wiring | None,
    parameters: dict[str, AnyArray],
    inputs: dict[str, AnyArray],
    device: Device,
    sources: list[dict[str, str]],
    seed: int,
    drive: Callable[[Any], Any] | None,
    cluster: str | None,
) -> Run:
    with device.turn(), booted(packages, frames, wiring, parameters, device, sources, seed, cluster) as session:
        if drive:
            with reporting("drive"):
                outputs = _as_outputs(drive(session))
        else:
            outputs = session.run(inputs)
        # The figures are taken first, so that reading the states is no part of them.
        run = _run_of(session._record(), device.is_simulated)
        return run._replace(outputs=outputs, states={} if drive else session._states())


def booted(
    packages: Sequence[Pieces],
    frames: Sequence[BootFrames],
    wiring: Wiring | None,
    parameters: Mapping[str, AnyArray],
    device: Device,
    sources: Sequence[Mapping[str, str]],
    seed: int | None,
    scheduler: Any,
) -> Session | CardsSession:
    """A session, given the package, the frames and the source lines of each card. A lone card has no `wiring`."""
    from ipuflow.formats.cards.card_set import CardSet
    from ipuflow.formats.package import sources_text
    from ipuflow.formats.package_file import parse_package
    from ipuflow.session.opening import open_session

    parsed = []
    for pieces, lines in zip(packages, sources, strict=True):
        package = parse_package(pieces.whole)
        parsed.append(replace(package, ipuflow=replace(package.ipuflow, sources=sources_text(lines))))
    program = CardSet(wiring, parsed) if wiring else parsed[0]
    return open_session(program, parameters, device, [own.batches for own in frames], seed, scheduler)


def _run_of(record: Record, is_simulated: bool) -> Run:
    figures: dict[str, Any] = record._asdict() | {"cards": tuple(_run_of(card, is_simulated) for card in record.cards)}
    return Run(outputs={}, simulated=is_simulated, states={}, **figures)


def _as_outputs(result: object) -> dict[str, AnyArray]:
    if result is None:
        return {}
    named = result if isinstance(result, Mapping) else {"result": result}
    outputs = {str(name): np.array(value) for name, value in named.items()}
    for name, array in outputs.items():
        if array.dtype.hasobject:
            raise FunctionError(f'the drive function gave a "{name}" that is no array; return a dict of arrays')
    return outputs
