"""One tile's program, with every address and row resolved. Code generation infers nothing."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Call:
    symbol: str
    arguments: tuple[int, ...]  # in $m2 and up


@dataclass(frozen=True)
class Phase:
    """An exchange between tiles. A tile with an empty row sits it out. Its workers must be idle."""

    row: bytes


@dataclass(frozen=True)
class HostLoop:
    """`batches` host phases, each of which moves the next `size` bytes at `address`."""

    reading: bool
    address: int
    size: int  # 0 on a tile that only keeps up with the barriers
    batches: int
    row: bytes
    table: bytes


@dataclass(frozen=True)
class Forever:
    body: tuple["TileStep", ...]


TileStep: TypeAlias = Call | Phase | HostLoop | Forever


@dataclass(frozen=True)
class TileProgram:
    steps: tuple[TileStep, ...]
