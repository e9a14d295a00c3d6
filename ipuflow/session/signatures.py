"""A package's calls, with their tensors as the user names and gives them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.formats import FormatError
from ipuflow.formats.package import INITIALIZE, HostCall, Joined, Package, StoredBinding, extent
from ipuflow.session.narrowing import narrowed
from ipuflow.session.packing import Packer, pack_all
from ipuflow.target.dtypes import checked_arrays

Declared: TypeAlias = dict[str, tuple[tuple[int, ...], str]]  # by name, a shape and a dtype


def checked_as_declared(
    kind: str, given: Mapping[str, object], declared: Declared, accepted: Mapping[str, str]
) -> dict[str, AnyArray]:
    """`accepted` has another dtype in which an array may be given."""
    arrays = dict(given)
    for name in accepted.keys() & arrays.keys() & declared.keys():
        _, dtype = declared[name]
        arrays[name] = narrowed(f'{kind} "{name}"', arrays[name], accepted[name], dtype)
    return checked_arrays(kind, arrays, declared)


@dataclass(frozen=True)
class Signature:
    kind: str  # of its inputs: "input" or "parameter"
    call: HostCall
    inputs: dict[str, Packer]
    outputs: dict[str, Packer]
    makes_requests: bool = False
    accepted: Mapping[str, str] = field(default_factory=dict)  # another dtype in which an input may be given
    joined: Mapping[str, Joined] = field(default_factory=dict)  # the inputs that are several of the user's

    @property
    def declared(self) -> Declared:
        """The shape and the dtype of each array that the user gives."""
        declared: Declared = {}
        for name, packer in self.inputs.items():
            if joined := self.joined.get(name):
                for part in joined.parts:
                    shape = list(packer.shape)
                    shape[joined.axis] = part.size
                    declared[part.name] = (tuple(shape), packer.dtype)
            else:
                declared[name] = (packer.shape, packer.dtype)
        return declared

    def checked(self, given: Mapping[str, object]) -> dict[str, AnyArray]:
        """The user's arrays as they are declared, or a `DataError`."""
        return checked_as_declared(self.kind, given, self.declared, self.accepted)

    def pack(self, given: Mapping[str, object]) -> Bytes:
        arrays = self.checked(given)

        def array_for(name: str) -> AnyArray:
            if joined := self.joined.get(name):
                return np.concatenate([arrays[part.name] for part in joined.parts], joined.axis)
            return arrays[name]

        return pack_all(self.inputs, map(array_for, self.inputs))


def signatures(package: Package) -> dict[str, Signature]:
    """By the name of the call. The inputs of `initialize` are the parameters."""
    extension = package.ipuflow
    calls = {call.name: call for call in package.host_exchange.calls}
    layouts = {layout.name: layout for layout in extension.layouts}
    has_layouts = all(binding.name in layouts for binding in package.bindings)
    if not extension.entries or INITIALIZE not in calls or not has_layouts:
        raise FormatError("it was not built by ipuflow's compiler, so it does not say how its tensors are laid out")

    def packers(names: Sequence[str], bindings: Iterator[StoredBinding]) -> dict[str, Packer]:
        """Takes one binding for each name."""
        return {name: Packer(binding, layouts[binding.name]) for name, binding in zip(names, bindings, strict=False)}

    parameters = packers([binding.name for binding in package.weights], iter(package.weights))
    joined = {parameter.name: parameter for parameter in extension.joined}
    found = {INITIALIZE: Signature("parameter", calls[INITIALIZE], parameters, {}, joined=joined)}
    inputs = iter(package.inputs)
    outputs = iter(package.outputs)
    for entry in extension.entries:
        if entry.name not in calls:
            raise FormatError(f'it has no call for its entry point "{entry.name}"')
        found[entry.name] = Signature(
            "input",
            calls[entry.name],
            packers(entry.inputs, inputs),
            packers(entry.outputs, outputs),
            entry.makes_requests,
            accepted={other.name: other.dtype for other in entry.accepted},
        )
    for name, signature in found.items():
        for slices, packed in ((signature.call.inputs, signature.inputs), (signature.call.outputs, signature.outputs)):
            if extent(slices) != sum(packer.size for packer in packed.values()):
                raise FormatError(f'its call "{name}" does not move its tensors; build the package again')
    return found
