"""`load`, and the `Session` that it gives."""

import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Self

import numpy as np

from ipuflow.base.arguments import path_of, whole_number
from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.driver.debug import Debugger
from ipuflow.driver.faults import ChipError
from ipuflow.driver.streams import serve
from ipuflow.formats import FormatError
from ipuflow.formats.package import INITIALIZE, RUN, Binding, HostCall, Package, extent
from ipuflow.formats.package_file import read_package
from ipuflow.formats.stamps import COUNTS, DONE, STAMPS, Stamps
from ipuflow.session.devices import Device, Place, chosen
from ipuflow.session.packing import Packer, pack_all, unpack_all
from ipuflow.session.requests import Host, Stream, new_buffer
from ipuflow.target.dtypes import DataError


def load(
    package_path: str | os.PathLike[str],
    parameters: Mapping[str, AnyArray] | None = None,
    device: Place = None,
    *,
    sdk: Place = None,
    bootloader: Place = None,
    config: Place = None,
) -> "Session":
    """Boot a device with a saved package and send it the parameters. It needs no graph and no cache."""
    path = path_of("the package", package_path, "`ipuflow run FILE --out DIR` saves one as DIR/application.ipuexe")
    if not isinstance(parameters, Mapping | None):
        raise DataError('parameters must be a dict of arrays, such as np.load("parameters.npz") gives')
    target, package = chosen(device, sdk, bootloader, config), read_package(path)
    try:
        return Session(package, {} if parameters is None else parameters, target)
    except FormatError as error:
        raise FormatError(f"{package_path}: {error}") from None


@dataclass(frozen=True)
class Signature:
    """A call, with its tensors by the user's names."""

    call: HostCall
    inputs: dict[str, Packer]
    outputs: dict[str, Packer]
    makes_requests: bool


def signatures(package: Package) -> dict[str, Signature]:
    """By name. The inputs of `initialize` are the parameters."""
    calls = {call.name: call for call in package.host_exchange.calls}
    layouts, entries = {layout.name: layout for layout in package.ipuflow.layouts}, package.ipuflow.entries
    if not entries or INITIALIZE not in calls or any(each.name not in layouts for each in package.bindings):
        raise FormatError("it was not built by ipuflow's compiler, so it does not say how its tensors are laid out")

    def packers(names: Sequence[str], bindings: Iterator[Binding]) -> dict[str, Packer]:
        return {name: Packer(each, layouts[each.name]) for name, each in zip(names, bindings, strict=False)}

    parameters = packers([each.name for each in package.weights], iter(package.weights))
    found = {INITIALIZE: Signature(calls[INITIALIZE], parameters, {}, False)}
    inputs, outputs = iter(package.inputs), iter(package.outputs)
    for entry in entries:
        if entry.name not in calls:
            raise FormatError(f'it has no call for its entry point "{entry.name}"')
        tensors = packers(entry.inputs, inputs), packers(entry.outputs, outputs)
        found[entry.name] = Signature(calls[entry.name], *tensors, entry.makes_requests)
    for name, each in found.items():
        for slices, packed in ((each.call.inputs, each.inputs), (each.call.outputs, each.outputs)):
            if extent(slices) != sum(packer.size for packer in packed.values()):
                raise FormatError(f'its call "{name}" does not move its tensors; build the package again')
    return found


class Session:
    """Made by `load`, or handed to a pipeline's `drive` function. Close it, or use it in a `with` block.

    `cycles` is what the latest call took, or None without stamps. `buffers` holds each host buffer by name: zeros at
    first. Fill one, or put another array of the same shape and dtype in its place, such as a `np.memmap`.
    """

    def __init__(
        self,
        package: Package,
        parameters: Mapping[str, AnyArray],
        device: Device,
        batches: Sequence[Bytes] | None = None,
        sources: Sequence[str] = (),
    ) -> None:
        self._package, self._sources, self._signatures = package, sources, signatures(package)
        initialize = self._signatures.pop(INITIALIZE)
        self.entries = tuple(self._signatures)
        self.buffers = {each.name: new_buffer(each) for each in package.ipuflow.host_buffers}
        self.cycles: int | None = None
        self.simulated = device.is_simulated
        self._total_cycles: int | None = None
        self._stamps: dict[str, Stamps] = {}  # of each entry point's latest call
        self._host_bytes = 0

        data = pack_all("parameter", initialize.inputs, parameters)
        self._running = device.start(package, batches)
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
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise DataError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        if on_checkpoint is not None and not callable(on_checkpoint):
            raise DataError(f"on_checkpoint must be a function, not {on_checkpoint!r:.40}")
        signature, host = self._signatures[entry], self._host({} if streams is None else streams, on_checkpoint)
        data = self._call(signature, pack_all("input", signature.inputs, inputs or {}), host, timeout)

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
        return Host(self._package.ipuflow, streams, self.buffers, on_checkpoint, self._sources)

    def _call(self, signature: Signature, data: Bytes, host: Host, timeout: float | None) -> Bytes:
        requests, running = self._package.ipuflow.requests * signature.makes_requests, self._running
        try:
            with running._guarded():
                result = serve(running._program, signature.call, data, requests, host, timeout or running.seconds)
        except ChipError as error:
            raise self._explained(error) from None
        self._host_bytes += int(signature.call.inputs[:, 3].sum()) + host.bytes_sent
        return result

    def _explained(self, error: ChipError) -> ChipError:
        lines = dict(reversed(list(zip(self._package.ipuflow.operations, self._sources, strict=False))))
        stops = (
            replace(stop, operation=f"{stop.operation} ({lines[stop.operation]})") if stop.operation in lines else stop
            for stop in error.stops
        )
        advice = (
            "; if it only needs longer, give session.run a timeout, or the command --timeout"
            * error.summary.startswith("timeout")
        )
        return ChipError(error.summary + advice, tuple(stops))

    def close(self) -> None:
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
