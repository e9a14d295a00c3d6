"""Placing the units that only follow their data, such as a backward pass, so that as little as can be crosses.

The boundary between the cards up to one and those after it is a minimum cut, which is found as a maximum flow.
"""

from collections.abc import Mapping

import numpy as np

from ipuflow.passes.cards.units import Units

_BYTES_A_POINT = 64  # costs are whole points, since the flow is found in 32-bit integers
_COST_OF_A_TRANSFER = 16  # whatever its size
_LARGEST_COST = 1 << 22
_UNCUTTABLE = 1 << 30
_AGAINST_THE_FLOW = 2  # a value that goes back to an earlier card holds that up, so it counts for more


def with_followers(units: Units, placed: Mapping[int, int], cards: int) -> dict[int, int]:
    """The card of every unit, given those of some. Where it makes no difference, a unit goes on the earlier card."""
    placed = dict(placed)
    edges = _network(units)
    for card in range(cards - 1):
        free = [number for number in range(len(units.all)) if number not in placed]
        if not free or not any(place > card for place in placed.values()):
            placed |= dict.fromkeys(free, card)
            break
        later = _after_the_cut(edges, placed, card)
        placed |= {number: card for number in free if number not in later}
    return {number: placed.get(number, cards - 1) for number in range(len(units.all))}


def _network(units: Units) -> dict[tuple[int, int], int]:
    """The first vertices are the units. Each value has two more, so that it is paid for once in each direction."""
    readers: dict[int, list[int]] = {}
    for number, unit in enumerate(units.all):
        for value in unit.reads:
            readers.setdefault(value, []).append(number)
    edges = {}
    for position, (value, numbers) in enumerate(readers.items()):
        forward = len(units.all) + 2 * position
        backward = forward + 1
        cost = min(_LARGEST_COST, _COST_OF_A_TRANSFER + units.computation.nodes[value].nbytes // _BYTES_A_POINT)
        edges[units.of[value], forward] = cost
        edges[backward, units.of[value]] = _AGAINST_THE_FLOW * cost
        for reader in numbers:
            edges[forward, reader] = edges[reader, backward] = _UNCUTTABLE
    return edges


def _after_the_cut(edges: dict[tuple[int, int], int], placed: Mapping[int, int], card: int) -> set[int]:
    """The fewest vertices that a minimum cut can leave with the cards after `card`."""
    from scipy.sparse import csgraph, csr_array

    source = 1 + max([*placed, *(max(edge) for edge in edges)])
    sink = source + 1
    edges = edges | {
        (source, number) if place <= card else (number, sink): _UNCUTTABLE for number, place in placed.items()
    }
    ends = np.array(list(edges), np.int32).T
    capacities = csr_array((np.array(list(edges.values()), np.int32), tuple(ends)), shape=(sink + 1, sink + 1))
    spare = capacities - csgraph.maximum_flow(capacities, source, sink).flow
    return set(csgraph.breadth_first_order((spare > 0).T, sink, return_predecessors=False).tolist())
