"""The parts of a `TileProgram`. Each checks itself when it is made, so that an error names its line."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ipuflow.base.arguments import whole_number, word
from ipuflow.base.arrays import Ints, ints
from ipuflow.base.callers import user_line
from ipuflow.base.errors import Error
from ipuflow.formats.stamps import RESERVED_NAMES
from ipuflow.target import chip, memory
from ipuflow.target.dtypes import SHORT_NAMES, stored_size
from ipuflow.target.isa.registers import Zone

FREE = range(memory.HOST_WINDOW.stop, memory.END)  # all below is the runtime's

_MOST_ARGUMENTS = 8
_Part = TypeVar("_Part")


class ProgramError(Error):
    """A tile program is wrong."""


def mistake(message: str) -> ProgramError:
    return ProgramError(f"{user_line()}: {message}")


def number_in(what: str, value: Any, allowed: range) -> int:
    is_address = allowed.start >= memory.BASE
    return whole_number(what, value, allowed, in_hex=is_address, error=mistake)


def listed(what: str, parts: Iterable[_Part], kind: Any) -> tuple[_Part, ...]:
    found = tuple(parts) if isinstance(parts, Iterable) else None
    if found is None or not all(isinstance(part, kind) for part in found):
        names = ", ".join(option.__name__ for option in getattr(kind, "__args__", [kind]))
        raise mistake(f"{what} must be a list of {names}")
    return found


def _fill(instance: object, **values: Any) -> None:
    vars(instance).update(values)


@dataclass(frozen=True, init=False)
class Pointer:
    """A value that is `start` in the first pass of a `Repeat`, and grows by a stride with each pass.

    One stride is for the innermost `Repeat`. More are for those around it, outermost first.
    """

    start: int
    strides: tuple[int, ...]

    def __init__(self, start: int, *strides: int) -> None:
        checked = tuple(word("a pointer's stride", stride, mistake) for stride in strides)
        _fill(self, start=word("a pointer's start", start, mistake), strides=checked)


def _value(what: str, value: Any) -> int | Pointer:
    if isinstance(value, np.float32):
        return int(value.view(np.uint32))
    if isinstance(value, float):
        raise mistake(f"{what} is a Python float; give np.float32({value}) to pass its bits")
    return value if isinstance(value, Pointer) else word(what, value, mistake)


@dataclass(frozen=True, init=False)
class Compute:
    """Call a supervisor routine, with its arguments in $m2 and up."""

    symbol: str
    arguments: tuple[int | Pointer, ...]

    def __init__(self, symbol: str, *arguments: int | Pointer | np.float32) -> None:
        if not isinstance(symbol, str) or len(arguments) > _MOST_ARGUMENTS:
            raise mistake(f"Compute takes the name of a routine, and then up to {_MOST_ARGUMENTS} arguments")
        _fill(
            self, symbol=symbol, arguments=tuple(_value(f"an argument of {symbol}", argument) for argument in arguments)
        )


@dataclass(frozen=True, init=False)
class Patch:
    """Store `value` in word number `word` of a row, each time before it runs."""

    word: int
    value: int | Pointer

    def __init__(self, word: int, value: int | Pointer) -> None:
        _fill(self, word=number_in("a patch's word", word, range(memory.SIZE // 4)), value=_value("a patch", value))


@dataclass(frozen=True, init=False)
class Exchange:
    """One phase: a barrier, and then this tile's row, with or without `sync 3`. With no row the tile sits it out.

    The row lies among the code unless it has an `address`, which one with patches needs. The registers that are
    named here are set before the barrier, and set back after the row.
    """

    row: bytes
    address: int | None
    patches: tuple[Patch, ...]
    incoming_base: int | Pointer
    outgoing_base: int | Pointer
    incoming_mux: int | None
    incoming_format: int
    down_count: int

    def __init__(
        self,
        row: ArrayLike = (),
        incoming_base: int | Pointer = 0,
        outgoing_base: int | Pointer = 0,
        *,
        address: int | None = None,
        patches: Sequence[Patch] = (),
        incoming_mux: int | None = None,
        incoming_format: int = 0,
        down_count: int = 1,
    ) -> None:
        _fill(
            self,
            row=_row(row),
            patches=listed("patches", patches, Patch),
            incoming_base=_value("incoming_base", incoming_base),
            outgoing_base=_value("outgoing_base", outgoing_base),
            incoming_mux=None if incoming_mux is None else number_in("incoming_mux", incoming_mux, range(1 << 13)),
            incoming_format=number_in("incoming_format", incoming_format, range(3)),
            down_count=number_in("down_count", down_count, range(1 << 20)),
        )
        room = range(FREE.start, memory.INTERLEAVED - memory.FETCH_AHEAD - len(self.row) + 1, 4)
        _fill(self, address=None if address is None else number_in("a row's address", address, room))
        if self.address is not None and (self.address + self._entry) % 8 and not self._entry:
            raise mistake(f"a row with no `sync 3` must start on an 8-byte boundary, unlike {self.address:#x}")
        if self.patches and address is None:
            raise mistake("a row with patches needs an address, for a tile may not store beside the code that it runs")
        if any(patch.word not in range(self._entry // 4, len(self.row) // 4) for patch in self.patches):
            raise mistake(f"a patch must name one of the row's {len(self.row) // 4} words, and not its `sync 3`")

    @property
    def _entry(self) -> int:
        """The bytes before the row's first timed instruction."""
        from ipuflow.exchange import words

        return 4 if self.row[:4] == words.sync(Zone.CHIP).to_bytes(4, "little") else 0


def _row(row: Any) -> bytes:
    from ipuflow.exchange import words

    try:
        found = np.asarray(row)
    except ValueError:
        found = np.asarray(None)
    if found.ndim != 1 or (
        len(found) and (found.dtype.kind not in "iu" or not 0 <= found.min() <= found.max() < 2**32)
    ):
        raise mistake("a row must be a list of 32-bit words, as ipu.exchange gives them")
    if len(found) and words.RETURN not in found:
        raise mistake("a row must end with `br $m10`")
    return found.astype("<u4").tobytes()


@dataclass(frozen=True, init=False)
class Stamp:
    """Store the low word of the cycle counter."""

    address: int | Pointer

    def __init__(self, address: int | Pointer) -> None:
        number_in("a stamp's address", address.start if isinstance(address, Pointer) else address, FREE[::4])
        _fill(self, address=_value("a stamp's address", address))


@dataclass(frozen=True, init=False)
class Checkpoint:
    """All tiles wait while the host's `on_checkpoint` function is called with `operation`."""

    operation: int

    def __init__(self, operation: int) -> None:
        _fill(self, operation=number_in("a checkpoint's operation", operation, range(2**31)))


@dataclass(frozen=True, init=False)
class Repeat:
    count: int
    body: tuple["Step", ...]

    def __init__(self, count: int, body: Sequence["Step"]) -> None:
        _fill(self, count=number_in("a repeat's count", count, range(1, 2**32)), body=listed("a body", body, Step))


Step: TypeAlias = Compute | Exchange | Stamp | Checkpoint | Repeat


@dataclass(frozen=True, init=False)
class Segment:
    """Bytes that a tile holds at start-up."""

    tile: int
    address: int
    data: bytes

    def __init__(self, tile: int, address: int, data: bytes | np.ndarray[Any, Any]) -> None:
        if not isinstance(data, bytes | bytearray | np.ndarray) or getattr(data, "dtype", np.dtype(int)).hasobject:
            raise mistake(f"a segment's data must be bytes or a NumPy array, not a {type(data).__name__}")
        _fill(
            self,
            tile=number_in("a segment's tile", tile, range(chip.TILES)),
            address=number_in("a segment's address", address, FREE),
            data=data.tobytes() if isinstance(data, np.ndarray) else bytes(data),
        )


@dataclass(frozen=True, init=False)
class Binding:
    """A tensor that the host sends or fetches. Each slice is (tile, address, offset in the array, size), in bytes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    slices: Ints

    def __init__(self, name: str, dtype: DTypeLike, shape: Sequence[int], slices: ArrayLike) -> None:
        if not isinstance(name, str) or not name.isprintable() or not name or name in RESERVED_NAMES:
            raise mistake(f"{name!r} cannot be a name; use some other printable text")
        try:
            type_name = np.dtype(dtype).name
            table = np.asarray(slices)
        except (TypeError, ValueError):
            type_name = ""
            table = np.asarray(None)
        if type_name not in SHORT_NAMES or table.shape[1:] != (4,) or table.dtype.kind not in "iu":
            slice_form = "a list of slices (tile, address, offset in the array, size)"
            raise mistake(
                f'binding "{name}" needs one of the dtypes {", ".join(SHORT_NAMES)}, a shape, and {slice_form}'
            )
        sizes = tuple(
            number_in(f'a size of "{name}"', size, range(1, 2**32))
            for size in (shape if isinstance(shape, Iterable) else [shape])
        )
        _fill(self, name=name, dtype=type_name, shape=sizes, slices=ints(table))
        self._check_slices(math.prod(sizes) * stored_size(type_name))

    def _check_slices(self, total: int) -> None:
        tile, address, offset, size = self.slices.T
        is_right = (tile >= 0) & (address >= FREE.start) & (size > 0) & (size <= FREE.stop - address) & (offset >= 0)
        if (wrong := ~is_right | ((address | offset | size) % 4 != 0)).any():
            raise mistake(
                f'slice {wrong.argmax()} of "{self.name}" must be whole words in {FREE.start:#x}..{FREE.stop:#x}'
            )
        order = np.argsort(offset)
        reached = np.maximum.accumulate(np.append(0, (offset + size)[order]))
        if reached[-1] != total or (offset[order] > reached[:-1]).any():
            raise mistake(f'the slices of "{self.name}" must cover its {total:,} bytes, with no gap and nothing beyond')
