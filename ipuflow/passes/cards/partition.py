"""A graph as it was written to a graph for each card, and the wiring between them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ipuflow.formats.cards.wiring import MOST_CARDS, Collective, Wiring
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.collectives import REPLICA_INDEX
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.cards.collectives import Expansion, check_replicas
from ipuflow.passes.cards.costs import capacity
from ipuflow.passes.cards.loops import LoopCutter, cuttable_loops
from ipuflow.passes.cards.placing import CardPlacer
from ipuflow.passes.cards.separating import Separation
from ipuflow.passes.cards.sums import sum_apart
from ipuflow.passes.inline import inline_calls
from ipuflow.passes.integers import spread_exactness

_ESTIMATE_MARGIN = 1.25  # by which the estimate of a card's bytes may be too high
_MOST_PARTS = 96  # of one loop, between which a cut may fall


@dataclass(frozen=True)
class CardGraphs:
    graphs: tuple[TracedGraph, ...]  # they have no values for their parameters
    wiring: Wiring


class _Names:
    """Names that a graph does not have yet."""

    def __init__(self, computation: Computation) -> None:
        self._taken = {node.name for node in computation.nodes}

    def unused(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "'"
        self._taken.add(wanted)
        return wanted

    def numbered(self, stem: str) -> Iterator[str]:
        return (self.unused(f"{stem} {number}") for number in itertools.count())


def partition(traced: TracedGraph, cards: int, replicas: int | None, tiles: int) -> CardGraphs:
    """With `replicas` None there is one, and its inputs and outputs have no axis for it."""
    check_replicas(traced, replicas or 1)
    traced = _prepared(traced) if cards > 1 else replace(traced, computation=inline_calls(traced.computation))
    names = _Names(traced.computation)
    cutter = LoopCutter(traced.computation, _loop_edges(traced, cards, tiles), names.unused)
    assignment = CardPlacer(replace(traced, computation=cutter.computation), tiles).assignment(cards)
    separation = Separation(assignment, cards, names.numbered("crossing"))

    has_index = any(node.primitive is REPLICA_INDEX for node in traced.computation.nodes)
    index_name = names.unused("replica index") if has_index else ""
    stream_names = names.numbered("collective")
    labels = {new: traced.labels[old] for new, old in separation.made_for.items()}
    graphs = []
    collectives: list[Collective] = []
    for card, computation in enumerate(separation.graphs):
        expansion = Expansion(computation, card, replicas or 1, index_name, stream_names)
        collectives += expansion.collectives
        graph = replace(traced, computation=expansion.computation, labels={**traced.labels, **labels}, parameters={})
        graphs.append(graph.tidied())  # so that cards which do the same have the same graph
    wiring = Wiring(cards, replicas, separation.crossings, tuple(collectives), cutter.row_ranges, index_name)
    return CardGraphs(tuple(graphs), wiring)


def cards_needed(traced: TracedGraph, tiles: int, least: int) -> int | None:
    """By an estimate, the fewest cards from `least` that would hold a graph. None if no number would."""
    if least > MOST_CARDS:
        return None
    placer, _ = _placer_of_passes(_prepared(traced), tiles)
    room = capacity(tiles)
    if (leanest := placer.fullest(MOST_CARDS)) > room:
        # The estimate of one layer's work is rough, so the thinnest cut is worth a try if that is only a little over.
        if leanest > _ESTIMATE_MARGIN * room or leanest >= placer.fullest(least - 1):
            return None
        room = math.ceil(leanest)
    return next(cards for cards in range(least, MOST_CARDS + 1) if placer.fullest(cards) <= room)


def _prepared(traced: TracedGraph) -> TracedGraph:
    """Which integers stand for 64 bits is known only while the graph is whole."""
    return replace(traced, computation=spread_exactness(sum_apart(inline_calls(traced.computation))))


def _placer_of_passes(traced: TracedGraph, tiles: int) -> tuple[CardPlacer, LoopCutter]:
    """For the graph in which each pass of a loop, or each few passes of a long one, are a loop of their own."""
    computation = traced.computation
    edges = {}
    for loop in cuttable_loops(computation):
        count = computation.nodes[loop].options.count
        edges[loop] = np.linspace(0, count, min(count, _MOST_PARTS) + 1).astype(int).tolist()
    cutter = LoopCutter(computation, edges, _Names(computation).unused)
    return CardPlacer(replace(traced, computation=cutter.computation), tiles), cutter


def _loop_edges(traced: TracedGraph, cards: int, tiles: int) -> dict[int, list[int]]:
    """Where loops are to be cut. Their passes are placed one by one, and neighbours on one card stay one loop."""
    if cards == 1 or not cuttable_loops(traced.computation):
        return {}
    placer, cutter = _placer_of_passes(traced, tiles)
    units, places = placer.assignment(cards)
    edges: dict[int, list[int]] = {}
    latest: dict[int, int] = {}  # by loop, the card of its latest part
    for part, (loop, passes) in cutter.parts.items():
        card = places[units.of[part]]
        if latest.setdefault(loop, card) != card:
            edges.setdefault(loop, [0]).append(passes.start)
        latest[loop] = card
    return {loop: [*starts, traced.computation.nodes[loop].options.count] for loop, starts in edges.items()}
