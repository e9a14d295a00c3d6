"""A package that is loaded on a card: `load`, and the `Session` that it gives."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Self

import numpy as np

from ipuflow.base.arguments import path_of, whole_number
from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.driver.debug import Debugger
from ipuflow.driver.faults import ChipError
from ipuflow.driver.streams import serve
from ipuflow.formats import FormatError
from ipuflow.formats.package import INITIALIZE, RUN, Package
from ipuflow.formats.package_file import read_package
from ipuflow.formats.stamps import COUNTS, DONE, STAMPS, STATES, Stamps
from ipuflow.session import booting
from ipuflow.session.devices import SEEDS, Device, Place, check_timeout, checked_seed, chosen
from ipuflow.session.packing import unpack_all
from ipuflow.session.requests import Host, Stream, new_buffer
from ipuflow.session.signatures import Signature, signatures
from ipuflow.target.dtypes import DataError

_IF_ONLY_SLOW = (
    "if it only needs longer, give run a timeout= in seconds, or the command --timeout, "
    "or say how long a kernel takes with ipu.tiles.map(..., cycles=)"
)
_FIRST_VERSION_WITH_SEEDS = 2


def load(
    package_path: str | os.PathLike[str],
    parameters: Mapping[str, AnyArray] | None = None,
    device: Place = None,
    *,
    sdk: Place = None,
    bootloader: Place = None,
    config: Place = None,
    seed: int | None = None,
) -> "Session":
    """Boot a device with a saved package and send it the parameters. It needs no graph and no cache.

    `seed` fixes the tiles' random numbers. Without it, each load draws other ones.
    """
    path = path_of("the package", package_path, "`ipuflow run FILE --out DIR` saves one as DIR/application.ipuexe")
    if not isinstance(parameters, Mapping | None):
        raise DataError('parameters must be a dict of arrays, such as np.load("parameters.npz") gives')
    target = chosen(device, sdk, bootloader, config)
    package = read_package(path)
    try:
        return Session(package, {} if parameters is None else parameters, target, seed=seed)
    except FormatError as error:
        raise FormatError(f"{package_path}: {error}") from None


def _seed_for(package: Package, given: object) -> int | None:
    seed = secrets.randbelow(SEEDS.stop) if given is None else checked_seed(given)
    if given is not None and package.ipuflow.version < _FIRST_VERSION_WITH_SEEDS:
        raise FormatError("it was built before packages took a seed; build it again, or leave out the seed")
    return seed if package.ipuflow.takes_seed else None


class Session:
    """Made by `load`, or handed to a pipeline's `drive` function. Close it, or use it in a `with` block.

    `cycles` is what the latest call took, or None without stamps. `buffers` holds each host buffer by name: zeros at
    first. Fill one, or put another array of the same shape and dtype in its place, such as a `np.memmap`.
    `seed` is that of the tiles' random numbers, or None if the program takes none.
    """

    def __init__(
        self,
        package: Package,
        parameters: Mapping[str, AnyArray],
        device: Device,
        batches: Sequence[Bytes] | None = None,
        seed: int | None = None,
    ) -> None:
        self._package = package
        self._signatures = signatures(package)
        initialize = self._signatures.pop(INITIALIZE)
        self.entries = tuple(name for name in self._signatures if name != STATES)
        self.buffers = {buffer.name: new_buffer(buffer) for buffer in package.ipuflow.host_buffers}
        self.seed = _seed_for(package, seed)
        self.cycles: int | None = None
        self.simulated = device.is_simulated
        self._total_cycles: int | None = None
        self._stamps: dict[str, Stamps] = {}  # of each entry point's latest call
        self._host_bytes = 0

        data = initialize.pack(parameters)
        self._running = booting.start(device, package, batches)
        if self.seed is not None:
            self._running._program.set_seed(self.seed)
        self._call(initialize, data, self._host({}, None), None)

    def run(
        self,
        inputs: Mapping[str, AnyArray] | None = None,
        *,
        entry: str = RUN,
        streams: Mapping[str, Stream] | None = None,
        on_checkpoint: Callable[[int], object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, AnyArray]:
        """Send the inputs, run one entry point, and return its outputs by name.

        `streams` gives each stream to the tiles an iterable, and each from them a function that takes an item. With
        no function, the items are stacked and returned with the outputs. `timeout` is how many seconds of the card's
        time the tiles may compute without a word to the host; it is otherwise set from the compiler's estimate.
        """
        if not isinstance(entry, str) or entry not in self._signatures:
            known = ", ".join(f'"{name}"' for name in self.entries)
            raise DataError(f'there is no entry point "{entry}"; give entry= one of {known}')
        if not isinstance(inputs, Mapping | None):
            raise DataError('inputs must be a dict, such as {"x": array}')
        check_timeout(timeout)
        if on_checkpoint is not None and not callable(on_checkpoint):
            raise DataError(f"on_checkpoint must be a function, not {on_checkpoint!r:.40}")
        signature = self._signatures[entry]
        host = self._host({} if streams is None else streams, on_checkpoint)
        data = self._call(signature, signature.pack(inputs or {}), host, timeout)

        outputs = unpack_all(signature.outputs, data)
        outputs.pop(DONE, None)
        if STAMPS in outputs and COUNTS in outputs:
            self._stamps[entry] = Stamps(outputs.pop(STAMPS), outputs.pop(COUNTS))
            self.cycles = self._stamps[entry].cycles
            self._total_cycles = (self._total_cycles or 0) + self.cycles
        return outputs | {name: np.stack(items) for name, items in host.collected.items()}

    def tile(self, number: int) -> Debugger:
        """The debugger of a tile, by its number in the build."""
        physical = self._package.ipuflow.tiles
        if whole_number("a tile", number) not in range(len(physical)):
            raise DataError(f"there is no tile {number!r}; they are numbered 0 to {len(physical) - 1}")
        return self._running.tile(physical[number])

    def _host(self, streams: Mapping[str, Stream], on_checkpoint: Callable[[int], object] | None) -> Host:
        return Host(self._package.ipuflow, streams, self.buffers, on_checkpoint)

    def _call(self, signature: Signature, data: Bytes, host: Host, timeout: float | None) -> Bytes:
        requests = self._package.ipuflow.requests if signature.makes_requests else ()
        running = self._running
        try:
            with running._guarded():
                result = serve(running._program, signature.call, data, requests, host, timeout or running.seconds)
        except ChipError as error:
            if not error.summary.startswith("timeout"):
                raise
            raise ChipError(f"{error.summary}; {_IF_ONLY_SLOW}", error.stops) from None
        self._host_bytes += int(signature.call.inputs[:, 3].sum()) + host.bytes_sent
        return result

    def close(self) -> None:
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
