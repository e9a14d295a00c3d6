"""Running one kernel on one tile, with NumPy arrays."""

import numbers
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ipuflow.base.arrays import overflows
from ipuflow.base.callers import user_line
from ipuflow.base.errors import Error
from ipuflow.driver.faults import ChipError
from ipuflow.elf.objects import ObjectFile
from ipuflow.formats import error_codes
from ipuflow.formats.watch_tables import NO_EXTENT
from ipuflow.kernels.errors import KernelError
from ipuflow.kernels.source import KernelParameter, KernelSource
from ipuflow.target import memory
from ipuflow.target.dtypes import FLOAT8_FORMATS, numpy_dtype

_LOWEST = 0x60000  # of the memory that a Tile leaves to its user
_GUARD = bytes([0xA5] * 32)  # after each array, for stores in assembly, which the simulator's watch knows nothing about


class TileLike(Protocol):
    def read(self, address: int, size: int) -> bytes: ...
    def write(self, address: int, data: bytes) -> None: ...
    def _call_with_extents(self, code: ObjectFile, symbol: str, args: Sequence[int], extents: Sequence[int]) -> int: ...


def _error(source: KernelSource, message: str) -> KernelError:
    return KernelError(f"{user_line()}: {source.name} {message}")


def check_arguments(source: KernelSource, arguments: Sequence[object]) -> None:
    if len(arguments) != len(source.parameters):
        wanted = ", ".join(parameter.name for parameter in source.parameters)
        raise _error(source, f"takes {len(source.parameters)} arguments, not {len(arguments)}; give it {wanted}")
    for parameter, argument in zip(source.parameters, arguments, strict=True):
        if problem := _problem(parameter, argument):
            raise _error(source, f'takes "{parameter.name}" as {problem}')


def run(tile: TileLike, source: KernelSource, obj: ObjectFile, arguments: Sequence[object]) -> int:
    if isinstance(tile, type) or not hasattr(tile, "call"):
        raise _error(source, f"needs a tile to run on, as in {source.name}.run(ipu.sim.Tile(), ...)")
    check_arguments(source, arguments)
    pairs = list(zip(source.parameters, arguments, strict=True))
    arrays = {id(given): given for parameter, given in pairs if parameter.is_array and isinstance(given, np.ndarray)}
    places = dict(zip(arrays, _addresses([array.nbytes + len(_GUARD) for array in arrays.values()]), strict=True))
    if min(places.values(), default=_LOWEST) < _LOWEST:
        total = sum(array.nbytes for array in arrays.values())
        raise _error(
            source, f"was given {total:,} bytes of arrays, and a Tile has room for about {memory.END - _LOWEST:,}"
        )
    for key, array in arrays.items():
        tile.write(places[key], array.tobytes() + _GUARD)
    words = [places.get(id(given)) or _word(parameter, given) for parameter, given in pairs]
    extents = [arrays[id(given)].nbytes if id(given) in arrays else NO_EXTENT for given in arguments]
    try:
        cycles = tile._call_with_extents(obj, source.name, words, extents)
    except ChipError as error:
        raise _explained(error, source) from None
    for parameter, argument in pairs:
        if isinstance(argument, np.ndarray) and parameter.is_array:
            data = tile.read(places[id(argument)], argument.nbytes + len(_GUARD))
            if not data.endswith(_GUARD):
                raise _error(source, f'wrote past the end of "{parameter.name}", which has {argument.size:,} elements')
            if parameter.is_written:
                argument[...] = np.frombuffer(data, argument.dtype, argument.size).reshape(argument.shape)
    return cycles


def _explained(error: ChipError, source: KernelSource) -> Error:
    for stop in error.stops:
        if stop.kernel_lines:
            return KernelError(stop.in_kernel(f"{source.name} on tile {stop.physical_tile}", source.place_of))
        if (stop.symbol or "").partition("+")[0] == error_codes.ROUTINE and source.language == "python":
            return _error(source, f"has overflowed: {error_codes.KERNEL_OVERFLOW_EXPLANATION}")
    return error


def _problem(parameter: KernelParameter, argument: object) -> str:
    if not parameter.is_array:
        if parameter.dtype.startswith("float"):
            if not isinstance(argument, (numbers.Real, numpy_dtype(parameter.dtype).type)):
                return f"a number, not a {type(argument).__name__}"
            form = FLOAT8_FORMATS.get(parameter.dtype)
            is_too_large = abs(float(argument)) > form.largest if form else overflows(argument, parameter.dtype)
            return f"{parameter.dtype}, which cannot hold {argument}" if is_too_large else ""
        limits = np.iinfo(parameter.dtype)
        is_fit = isinstance(argument, numbers.Integral) and limits.min <= int(argument) <= limits.max
        return "" if is_fit else f"an integer from {limits.min} to {limits.max}, not {argument!r:.40}"
    if isinstance(argument, numbers.Integral):
        is_aligned = int(argument) % parameter.alignment == 0
        return "" if is_aligned else f"an address that is a multiple of {parameter.alignment}, not {int(argument):#x}"
    if not isinstance(argument, np.ndarray):
        return f"a NumPy array or an address, not a {type(argument).__name__}"
    if argument.dtype != numpy_dtype(parameter.dtype):
        return f'{parameter.dtype}, not {argument.dtype}; use .astype("{parameter.dtype}")'
    if parameter.is_written and not argument.flags.writeable:
        return "an array that it writes, and this one is read-only"
    return ""


def _addresses(sizes: Sequence[int]) -> list[int]:
    """From the top down. Arrays get memory elements of their own if there is room, and are then fastest."""
    for unit in (memory.PAIR, 32):
        addresses = [memory.END]
        for size in sizes:
            addresses.append((addresses[-1] - size) // unit * unit)
        if addresses[-1] >= _LOWEST:
            break
    return addresses[1:]


def _word(parameter: KernelParameter, argument: object) -> int:
    dtype = "uint32" if parameter.is_array else parameter.dtype
    return int.from_bytes(np.array(argument, numpy_dtype(dtype)).tobytes(), "little")
