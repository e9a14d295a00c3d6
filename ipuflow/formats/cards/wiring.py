"""How the packages of several cards work together as one program.

The cards of one replica are numbered from 0. Every replica has the same packages and the same wiring.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

MOST_CARDS = 64  # of all replicas together

Pattern: TypeAlias = Literal["gather", "scatter"]


@dataclass(frozen=True)
class Crossing:
    """A tensor that one card gives to others, once in a call.

    Under its name it is an output or a stream of the source, and an input or a stream of each destination.
    """

    name: str
    source: int
    destinations: tuple[int, ...]
    label: str  # what made it, for profiles


@dataclass(frozen=True)
class Collective:
    """An item that each replica of a card sends on one stream, before it receives an item on another.

    To "gather", it receives the elements of all the items, in the order of the replicas, for as many as fill `shape`.
    To "scatter", each item is padded with zeros and cut into a row for each replica, which receives all of its rows.
    """

    card: int
    pattern: Pattern
    sent: str
    received: str
    shape: tuple[int, ...]  # of what is received
    label: str


@dataclass(frozen=True)
class RowRange:
    """A card's parameter or state that is some rows of the user's."""

    name: str
    whole: str
    start: int
    stop: int
    length: int  # of the whole's first axis


@dataclass(frozen=True)
class Wiring:
    cards: int
    replicas: int | None = None  # with None there is one, and inputs and outputs have no axis for it
    crossings: tuple[Crossing, ...] = ()
    collectives: tuple[Collective, ...] = ()
    row_ranges: tuple[RowRange, ...] = ()
    replica_index: str = ""  # the name of the parameter that tells a replica its number

    @property
    def devices(self) -> int:
        """How many cards there are in all."""
        return self.cards * (self.replicas or 1)
