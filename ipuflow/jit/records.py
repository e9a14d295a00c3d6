"""Memory that Python and traced code share. It is declared once, with annotations, and laid out by ctypes.

@record
class Queue(Record):
    length: I64
    recent: Annotated[Array[U32], 8]  # eight words, in place
    items: Array[U32]  # a pointer
"""

import ctypes
from functools import cache
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.jit.builder import allocate, call_void, do, emit, is_tracing
from ipuflow.jit.integers import Int, operand, traced

U8: TypeAlias = Annotated[int, ctypes.c_uint8]
U16: TypeAlias = Annotated[int, ctypes.c_uint16]
U32: TypeAlias = Annotated[int, ctypes.c_uint32]
I32: TypeAlias = Annotated[int, ctypes.c_int32]
I64: TypeAlias = Annotated[int, ctypes.c_int64]
F32: TypeAlias = Annotated[float, ctypes.c_float]  # reached through vectors only

Record = ctypes.Structure
_Item = TypeVar("_Item")
_Record = TypeVar("_Record", bound=ctypes.Structure)


class Array(Protocol[_Item]):
    """Items in memory. Indices are not checked, and do not count from the end."""

    def __getitem__(self, index: int, /) -> _Item: ...

    def __setitem__(self, index: int, value: _Item, /) -> None: ...


def ctype_of(annotation: Any) -> Any:
    arguments = get_args(annotation)
    if get_origin(annotation) is Array:
        return ctypes.POINTER(ctype_of(arguments[0]))
    if get_origin(annotation) is Annotated:
        is_length = isinstance(arguments[1], int)
        return ctype_of(get_args(arguments[0])[0]) * arguments[1] if is_length else arguments[1]
    return annotation if issubclass(annotation, Record) else ctypes.c_int64


def record(cls: type[_Record]) -> type[_Record]:
    hints = get_type_hints(cls, include_extras=True)
    cls._fields_ = [(name, ctype_of(hints[name])) for name in cls.__annotations__]
    return cls


def pointer_to(array: AnyArray, item: type[ctypes.Structure] | None = None) -> Any:
    """Something to store or pass as an `Array`. It keeps `array` alive, and ctypes checks its type."""
    ctype: Any = item or np.ctypeslib.as_ctypes_type(array.dtype)
    return (ctype * (array.nbytes // ctypes.sizeof(ctype))).from_buffer(array)


class Reference:
    """A traced record, or a traced array of items. Reading and writing its parts emits loads and stores."""

    __slots__ = ("_ctype", "_is_array", "_pointer")

    def __init__(self, pointer: str, ctype: Any, is_array: bool) -> None:
        for name, value in (("_pointer", pointer), ("_ctype", ctype), ("_is_array", is_array)):
            object.__setattr__(self, name, value)

    def _field(self, name: str) -> tuple[str, Any]:
        offset = getattr(self._ctype, name).offset
        return emit(f"getelementptr i8, ptr {self._pointer}, i64 {offset}"), dict(self._ctype._fields_)[name]

    def _item(self, index: int) -> tuple[str, Any]:
        assert self._is_array
        stride = f"[{ctypes.sizeof(self._ctype)} x i8]"
        return emit(f"getelementptr {stride}, ptr {self._pointer}, i64 {operand(index)}"), self._ctype

    def __getattr__(self, name: str) -> Any:
        return _read(*self._field(name))

    def __setattr__(self, name: str, value: int) -> None:
        _write(*self._field(name), value)

    def __getitem__(self, index: int) -> Any:
        return _read(*self._item(index))

    def __setitem__(self, index: int, value: int) -> None:
        _write(*self._item(index), value)


def _read(pointer: str, ctype: Any) -> Any:
    if issubclass(ctype, Record):
        return Reference(pointer, ctype, is_array=False)
    if issubclass(ctype, ctypes.Array):
        return Reference(pointer, ctype._type_, is_array=True)
    if issubclass(ctype, ctypes._Pointer):
        return Reference(emit(f"load ptr, ptr {pointer}"), ctype._type_, is_array=True)
    bits = 8 * ctypes.sizeof(ctype)
    value = emit(f"load i{bits}, ptr {pointer}, align 1")
    return Int(value if bits == 64 else emit(f"{'sext' if ctype(-1).value < 0 else 'zext'} i{bits} {value} to i64"))


def _write(pointer: str, ctype: Any, value: Any) -> None:
    if isinstance(value, Reference):
        do(f"store ptr {value._pointer}, ptr {pointer}")
        return
    bits = 8 * ctypes.sizeof(ctype)
    narrowed = operand(value) if bits == 64 else emit(f"trunc i64 {operand(value)} to i{bits}")
    do(f"store i{bits} {narrowed}, ptr {pointer}, align 1")


def item_pointer(array: Any, index: int) -> str:
    pointer: str = array._item(index)[0]
    return pointer


def field_pointer(owner: Any, name: str) -> str:
    pointer: str = owner._field(name)[0]
    return pointer


def address_of(array: Array[Any], index: int) -> int:
    """Where an item is in the host's memory. Only for traced code."""
    return traced(f"ptrtoint ptr {item_pointer(array, index)} to i64")


def view(array: Array[Any], index: int, item: Any) -> Any:
    """The memory from `array[index]` on, as an array of another type. Only for traced code."""
    return Reference(item_pointer(array, index), ctype_of(item), is_array=True)


def at_address(address: int, item: Any) -> Any:
    """The host's memory at `address`, as an array. Only for traced code."""
    return Reference(emit(f"inttoptr i64 {operand(address)} to ptr"), ctype_of(item), is_array=True)


def local(cls: type[_Record]) -> _Record:
    """A zeroed record on the stack."""
    if not is_tracing():
        return cls()
    pointer = allocate(ctypes.sizeof(cls))
    # Storing an array of zero bytes instead would make LLVM split every field into bytes.
    call_void("llvm.memset.p0.i64", ("ptr", pointer), ("i8", "0"), ("i64", str(ctypes.sizeof(cls))), ("i1", "false"))
    reference: Any = Reference(pointer, cls, is_array=False)
    result: _Record = reference
    return result


def copy_bytes(target: Array[U8], target_index: int, source: Array[U8], source_index: int, count: int) -> None:
    """Copy between ranges that do not overlap. Only for traced code."""
    pointers = ("ptr", item_pointer(target, target_index)), ("ptr", item_pointer(source, source_index))
    call_void("llvm.memcpy.p0.p0.i64", *pointers, ("i64", operand(count)), ("i1", "false"))


@cache
def _dtype_of(cls: type[ctypes.Structure]) -> np.dtype[Any]:
    return np.dtype(cls)


def blank(cls: type[ctypes.Structure], count: int) -> AnyArray:
    """An array of zeroed records."""
    return np.zeros(count, dtype=_dtype_of(cls))


def prefetch(array: Array[Any], index: int) -> None:
    """Start bringing an item into the host's caches. The index need not be valid. Only for traced code."""
    call_void("llvm.prefetch.p0", ("ptr", item_pointer(array, index)), ("i32", "0"), ("i32", "3"), ("i32", "1"))


def bytes_of(owner: Any) -> Any:
    """A record as an array of bytes. Only for traced code."""
    return Reference(owner._pointer, ctypes.c_uint8, is_array=True)


def table(cls: type[ctypes.Structure], **columns: AnyArray) -> AnyArray:
    """An array of records from columns of one length. The fields that are not given are zero."""
    rows = blank(cls, len(next(iter(columns.values()))))
    for name, column in columns.items():
        rows[name] = column
    return rows
