"""The memory that a plan names. It has no addresses yet.

A buffer is live from the first step that names it to the last, and exists only on the tiles that those steps use.
One that is named inside a loop and also outside it, or that advances with it, is live for the whole loop. Any other
keeps nothing from one pass to the next, and only one that `persists` keeps anything from one call to the next.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ipuflow.base.arrays import Bytes, Ints
from ipuflow.ir.types import Shape
from ipuflow.target.dtypes import DTYPES
from ipuflow.target.layout import LINE, Layout

UNIT = 32  # bytes. Kernels count in these, and every buffer is aligned to one
HALF_UNIT = 16  # bytes. A line of one-byte elements, and what the kernels `copy` and `fill` count in
WORD = 4  # bytes. The least that a tile can store or send

# Pairs of a loop's depth and what each of its passes adds. Depth 0 is the outermost loop around a step.
Advance: TypeAlias = tuple[tuple[int, int], ...]


def element_bits(dtype: str) -> int:
    return DTYPES[dtype].bits


def line_bytes(dtype: str) -> int:
    return DTYPES[dtype].bytes_for(LINE)


def unit_bytes(dtype: str) -> int:
    """What the kernels that copy or fill in strides move at a time."""
    return min(UNIT, line_bytes(dtype))


@dataclass(frozen=True)
class Contents:
    """What a buffer holds at start-up. It is part of the tiles' images, so it is for tables, and never for weights."""

    tiles: Ints  # each only once
    data: Bytes  # a row for each of them


@dataclass(frozen=True)
class Buffer:
    """Memory at one address on every tile that uses it."""

    role: str
    node: int | None
    size: int
    must_interleave: bool = False
    is_weights: bool = False  # which load faster from interleaved memory
    persists: bool = False  # state. It starts as zeros, but for what a parameter or `contents` puts there
    contents: Contents | None = None

    def also_serving(self, other: "Buffer") -> "Buffer":
        """With the size and the kind of memory that both need."""
        return replace(
            self,
            size=max(self.size, other.size),
            must_interleave=self.must_interleave or other.must_interleave,
            is_weights=self.is_weights or other.is_weights,
        )


@dataclass(frozen=True)
class Sharded:
    """A tensor in a buffer."""

    buffer: int
    layout: Layout
    dtype: str
    zero_padded: bool = False  # whether its lines are known to end in zeros
    offset: int = 0  # in bytes
    advance: Advance = ()

    @property
    def line_bytes(self) -> int:
        return line_bytes(self.dtype)

    @property
    def shard_bytes(self) -> int:
        return self.layout.lines * self.line_bytes


@dataclass(frozen=True)
class HostTensor:
    """The host sends a shard to each of its copies, and fetches it from the first."""

    name: str
    shape: Shape
    value: Sharded
    rows: int = 1  # if more, `value` is the first entry along the first axis, and the others' shards follow its own


class Word(NamedTuple):
    """A 32-bit word in a buffer."""

    buffer: int
    offset: int = 0


@dataclass(frozen=True)
class HostArray:
    """An array that stays in the host's memory."""

    name: str
    shape: Shape
    dtype: str
