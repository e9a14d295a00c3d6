"""A package on a card, called with tensors."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from ipuflow.arrays import AnyArray, Bytes
from ipuflow.devices import Device
from ipuflow.driver.card import CardError
from ipuflow.formats import FormatError, frames
from ipuflow.formats.package import INITIALIZE, RUN, Binding, Package, extent
from ipuflow.formats.package_file import read_package
from ipuflow.graph.nodes import STAMPS
from ipuflow.tensors import LONG_NAMES, checked_arrays


def load(
    package_path: str | os.PathLike[str], parameters: Mapping[str, AnyArray] | None = None, device: str = "sim"
) -> "Session":
    """Boot a device with a saved package and send it the parameters. It needs no graph and no cache."""
    check_device(device)
    package = read_package(Path(package_path))
    try:
        return Session(package, frames.boot_frames(package.tiles).batches, {} if parameters is None else parameters)
    except FormatError as error:
        raise FormatError(f"{package_path}: {error}") from None


def check_device(device: str) -> None:
    if device != "sim":
        raise CardError(
            f'cannot use device "{device}": ipuflow has no back end for a real card; use the simulator, "sim"'
        )


class Session:
    """Made by `load`. Close it, or use it in a `with` block."""

    def __init__(self, package: Package, batches: Sequence[Bytes], parameters: Mapping[str, AnyArray]) -> None:
        self._package = package
        self._calls = {call.name: call for call in package.host_exchange.calls}
        layouts = {layout.name: layout for layout in package.ipuflow.layouts}
        if not {INITIALIZE, RUN} <= set(self._calls) or any(each.name not in layouts for each in package.bindings):
            raise FormatError(
                "it was not compiled from an ipuflow graph, so it does not say how its tensors are laid out"
            )
        if extent(self._calls[RUN].outputs) != sum(extent(each.slices) for each in package.outputs):
            raise FormatError("its run call does not return its outputs; build the package again")
        self._layouts = {each.name: layouts[each.name].for_shape(each.shape) for each in package.bindings}
        self._host_bytes = 0

        data = self._pack("parameter", package.weights, parameters)
        self._running = Device().start(package, batches)
        self._call(INITIALIZE, data)

    def run(self, inputs: Mapping[str, AnyArray] | None = None) -> dict[str, AnyArray]:
        """Send the inputs, run the program once, and return its outputs by name."""
        outputs = self._run_with_stamps({} if inputs is None else inputs)
        outputs.pop(STAMPS, None)
        return outputs

    def _run_with_stamps(self, inputs: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
        data, outputs = self._call(RUN, self._pack("input", self._package.inputs, inputs)), {}
        for binding in self._package.outputs:
            shards, data = np.split(data, [extent(binding.slices)])
            outputs[binding.name] = (
                self._layouts[binding.name].unpack(shards.view(LONG_NAMES[binding.dtype])).reshape(binding.shape)
            )
        return outputs

    def _pack(self, kind: str, bindings: Sequence[Binding], given: Mapping[str, AnyArray]) -> Bytes:
        arrays = checked_arrays(kind, given, {each.name: (each.shape, LONG_NAMES[each.dtype]) for each in bindings})
        shards = [self._layouts[name].pack(array).ravel().view(np.uint8) for name, array in arrays.items()]
        return np.concatenate([np.zeros(0, np.uint8), *shards])

    def _call(self, name: str, data: Bytes) -> Bytes:
        with self._running.guarded():
            self._host_bytes += int(self._calls[name].inputs[:, 3].sum())
            return self._running.program.call(self._calls[name], data, self._running.seconds)

    def close(self) -> None:
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
