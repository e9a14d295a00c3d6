"""What crosses between the host and the tiles. Those that talk to the host during a call run in their order."""

from dataclasses import dataclass
from typing import TypeAlias

from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.primitives.control import Named
from ipuflow.ir.primitives.creation import declared_type
from ipuflow.ir.types import NOTHING, Shape, TensorType

# What the host does to an array before it sends it: a shape to give it; an axis and the positions to take along that,
# where the one past the end gives zeros; and a new order of the axes. The positions and the order may be empty.
ViewStep: TypeAlias = tuple[Shape, int, tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: str
    accepts: str | None = None  # another dtype in which the caller may give it, such as an imported model's own
    views: tuple[ViewStep, ...] = ()  # from the user's array to this tensor


INPUT = Primitive("input", declared_type, Input, Trait.FROM_HOST)


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: Shape
    dtype: str
    # If it is several of the user's parameters, side by side: the name and the width of each.
    parts: tuple[tuple[str, int], ...] = ()
    views: tuple[ViewStep, ...] = ()  # from the user's array to this tensor
    parts_axis: int = -1  # the last, or 0


def _infer_parameter(options: Parameter) -> TensorType:
    widths = [width for _, width in options.parts]
    require(not widths or sum(widths) == options.shape[options.parts_axis], "its parts do not fit")
    return declared_type(options)


PARAMETER = Primitive("parameter", _infer_parameter, Parameter, Trait.FROM_HOST | Trait.RESIDENT)
OUTPUT = Primitive("output", lambda options, value: value, Named, Trait.EFFECT)


@dataclass(frozen=True)
class Receive:
    name: str
    shape: Shape
    dtype: str
    host_shape: Shape  # `shape` is the same, unless a pass has changed it


RECEIVE = Primitive("receive", declared_type, Receive, Trait.EFFECT | Trait.SHAPELESS)
SEND = Primitive("send", lambda options, value: NOTHING, Named, Trait.EFFECT)
PRINT = Primitive("print", lambda options, value: NOTHING, Named, Trait.EFFECT)
ASSERT = Primitive("assert", lambda options, condition: NOTHING, Named, Trait.EFFECT)  # it ends the call


@dataclass(frozen=True)
class DeclareBuffer:
    """An array in the host's memory. A session has it even if no step reads or writes it."""

    name: str
    buffer: TensorType


HOST_BUFFER = Primitive("host_buffer", lambda options: NOTHING, DeclareBuffer, Trait.EFFECT)


@dataclass(frozen=True)
class WriteRows:
    """Rows of a host buffer, from `first`; or, if the node has an input for that, from where the input says."""

    name: str
    buffer: TensorType
    first: int


@dataclass(frozen=True)
class ReadRows(WriteRows):
    shape: Shape
    host_shape: Shape


def _infer_read_rows(options: ReadRows, start: TensorType | None = None) -> TensorType:
    return TensorType(options.shape, options.buffer.dtype)


READ_ROWS = Primitive("read_rows", _infer_read_rows, ReadRows, Trait.SHAPELESS)
WRITE_ROWS = Primitive("write_rows", lambda options, rows, start=None: NOTHING, WriteRows, Trait.EFFECT)
