"""From a saved program, of one card or of several, to a session."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipuflow.base.arguments import path_of
from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.base.files import read_view
from ipuflow.formats import FormatError
from ipuflow.formats.cards.card_set import CardSet, is_card_set, read_card_set
from ipuflow.formats.package import Package
from ipuflow.formats.package_file import read_package
from ipuflow.session.devices import Device, Place, chosen
from ipuflow.session.loaded import Session
from ipuflow.target.dtypes import DataError

if TYPE_CHECKING:
    from ipuflow.session.cards.session import CardsSession


def load(
    package_path: str | os.PathLike[str],
    parameters: Mapping[str, AnyArray] | None = None,
    device: Place = None,
    *,
    sdk: Place = None,
    bootloader: Place = None,
    config: Place = None,
    seed: int | None = None,
    scheduler: Any = None,
) -> Session | CardsSession:
    """Boot a device with a saved program and send it the parameters. It needs no graph and no cache.

    The program is a package, or the .ipucards file of several cards. If those are simulated, a Dask `scheduler`
    spreads them over its workers. `seed` fixes the tiles' random numbers. Without it, each load draws other ones.
    """
    path = path_of("the package", package_path, "`ipuflow run FILE --out DIR` saves one as DIR/application.ipuexe")
    if not isinstance(parameters, Mapping | None):
        raise DataError('parameters must be a dict of arrays, such as np.load("parameters.npz") gives')
    target = chosen(device, sdk, bootloader, config)
    program = read_program(path)
    try:
        return open_session(program, {} if parameters is None else parameters, target, None, seed, scheduler)
    except FormatError as error:
        raise FormatError(f"{package_path}: {error}") from None


def read_program(path: Path) -> Package | CardSet:
    return read_card_set(path) if is_card_set(read_view(path)) else read_package(path)


def open_session(
    program: Package | CardSet,
    parameters: Mapping[str, AnyArray],
    device: Device,
    batches: Sequence[Sequence[Bytes]] | None = None,
    seed: int | None = None,
    scheduler: Any = None,
) -> Session | CardsSession:
    """`batches` has each package's boot frames, if they are known. A lone card is always in this process."""
    if isinstance(program, Package):
        return Session(program, parameters, device, batches[0] if batches else None, seed)
    from ipuflow.cache import schedulers
    from ipuflow.session.cards.session import CardsSession

    is_cluster = scheduler is not None and schedulers.cluster_address(schedulers.chosen(scheduler))
    return CardsSession(program, parameters, device, batches, seed, scheduler if is_cluster else None)
