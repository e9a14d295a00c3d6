"""The stages from a graph to a package for each of its cards. Each card's graph is built as any other is."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from ipuflow.cache.artifacts import Artifact, Given
from ipuflow.formats.cards.wiring import Wiring
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.host import PARAMETER
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.cards.partition import partition
from ipuflow.passes.cards.replicating import replicated
from ipuflow.passes.images.batch_norms import foldings
from ipuflow.stages.build.builds import GraphBuild, GraphOptions, Share, Stages
from ipuflow.target.amp import Flags


class CardsBuild(GraphBuild):
    """Its own graph is the whole one. A stage has an artifact for each card of one replica."""

    wiring: Wiring

    def __init__(self, traced: TracedGraph, options: GraphOptions, cards: int, replicas: int | None) -> None:
        super().__init__(traced, options, Share(traced, cards, None))
        found = partition(traced, cards, replicas, options.tiles)
        self.wiring = found.wiring
        if replicas:
            self.inputs = {name: ((replicas, *shape), dtype) for name, (shape, dtype) in self.inputs.items()}
        self._originals: dict[str, str] = {}  # of the filters that have been given other names
        folded: set[str] = set()
        self._cards = [
            GraphBuild(self._with_own_filters(graph, card, folded), options, Share(traced, cards, card))
            for card, graph in enumerate(found.graphs)
        ]

    def _with_own_filters(self, graph: TracedGraph, card: int, folded: set[str]) -> TracedGraph:
        """Two cards may fold different batch norms into their copies of one filter, so the copies need two names."""
        own = {folding.filters for folding in foldings(graph.computation)}
        names = {name: f"{name} (card {card})" for name in own & folded}
        folded |= own
        self._originals |= {new: old for old, new in names.items()}
        nodes = (
            replace(node, options=replace(node.options, name=names[node.name])) if node.name in names else node
            for node in graph.computation.nodes
        )
        return replace(graph, computation=Computation(tuple(nodes))) if names else graph

    @property
    def cards(self) -> list[GraphBuild]:
        return self._cards

    @cached_property
    def reference(self) -> Artifact:
        if self.wiring.replicas is None:
            return self.as_written
        return Given(replicated(self.traced.computation, self.wiring.replicas), "the graph")

    def stages(self, until: str, flags: Flags) -> Stages:
        by_card = [card.stages(until, flags) for card in self._cards]
        return {name: [artifact for stages in by_card for artifact in stages[name]] for name in by_card[0]}

    def sent_parameters(self, parameters: Mapping[str, Artifact]) -> dict[str, Artifact]:
        """A stacked one is given whole. The session sends each card its rows."""
        wholes = {rows.name: rows.whole for rows in self.wiring.row_ranges}
        sent: dict[str, Artifact] = {}
        for card in self._cards:
            names = [wholes.get(name, name) for name in card.traced.computation.named(PARAMETER)]
            own = {
                name: parameters[self._originals.get(name, name)] for name in names if name != self.wiring.replica_index
            }
            sent |= card.sent_parameters(own)
        return sent
