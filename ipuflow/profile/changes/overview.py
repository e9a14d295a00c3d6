"""The little that is needed of a run to compare it with another. It is plain data, which a history keeps as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ipuflow.profile.graph.descriptions import Description, bare_description

CODE = "code"
ROWS = "exchange rows"
STAMPS = "cycle stamps"
_NAMED_KINDS = ("parameter", "input", "state")


class Cost(NamedTuple):
    """The cycles or the bytes of one operation, with what tells it from the others."""

    amount: int
    entry: str
    operation: str
    kind: str
    scope: str
    source: str
    types: str
    reads: str

    @staticmethod
    def of(amount: int, entry: str, about: Description) -> "Cost":
        types = f"{about.dtype} {about.shapes}".strip()
        return Cost(amount, entry, about.operation, about.kind, about.scope, about.source, types, about.reads)


@dataclass(frozen=True)
class Overview:
    origin: str  # simulated, measured or unknown
    tiles: int
    cycles: int
    peak_bytes: int  # of the fullest tile
    operations: list[Cost]  # cycles, in the order in which they run
    memory: list[Cost]  # bytes, on the tile that has most of them


def memory_costs(sizes: Mapping[str, int], descriptions: Mapping[str, Description]) -> list[Cost]:
    """From the bytes of each operation, and of code and the like. They are put in the order of the graph."""
    known = [descriptions[name] for name in descriptions if name in sizes]
    others = [bare_description(name) for name in sorted(sizes) if name not in descriptions]
    return [Cost.of(sizes[about.operation], "", _by_its_name(about)) for about in (*known, *others)]


def _by_its_name(about: Description) -> Description:
    is_named = about.kind in _NAMED_KINDS and about.reads
    return about._replace(operation=f'{about.kind} "{about.reads}"') if is_named else about


def of_all_cards(cards: Sequence[Overview], cycles: int) -> Overview:
    """Cards work at the same time, so a run's `cycles` may be fewer than the sum of theirs."""
    return Overview(
        origin=cards[0].origin,
        tiles=sum(card.tiles for card in cards),
        cycles=cycles,
        peak_bytes=max(card.peak_bytes for card in cards),
        operations=[cost for card in cards for cost in card.operations],
        memory=[cost for card in cards for cost in card.memory],
    )
