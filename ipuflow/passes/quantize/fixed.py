"""The values of a graph that depend on no input, such as weights, and recipes that compute them on the host."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Builder, Value
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.nodes import DEFAULT_ENTRY, ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ENTRY, ITERATED, ROW, Named
from ipuflow.ir.primitives.host import OUTPUT, PARAMETER
from ipuflow.ops.movement import reshaped, sliced

_KEEPS_FIXED = Trait.VIEW | Trait.ELEMENTWISE | Trait.REDUCTION | Trait.GENERATED
_RESULT = "result"  # the output of a recipe


class Sources(NamedTuple):
    """What a fixed value is made from."""

    parameters: tuple[str, ...]
    loops: frozenset[int]  # in each of whose passes it differs


def fixed_nodes(computation: Computation) -> dict[int, Sources]:
    assigned = {node.inputs[0] for node in computation.nodes if node.has(Trait.ASSIGNMENT)}
    fixed: dict[int, Sources] = {}
    for index, node in enumerate(computation.nodes):
        picks = node.primitive in (ITERATED, ROW)
        is_plain = node.has(_KEEPS_FIXED) and not node.has(Trait.RANDOM | Trait.ASSERTS | Trait.PINNED)
        if node.primitive is PARAMETER and index not in assigned:
            fixed[index] = Sources((node.name,), frozenset())
        elif (picks or is_plain) and all(source in fixed for source in node.inputs):
            names = dict.fromkeys(name for source in node.inputs for name in fixed[source].parameters)
            loops = frozenset([node.region] if picks else []).union(*(fixed[source].loops for source in node.inputs))
            fixed[index] = Sources(tuple(names), loops)
    return fixed


def without_skipped(fixed: Mapping[int, Sources], skip: Collection[str]) -> dict[int, Sources]:
    return {index: sources for index, sources in fixed.items() if not any(name in skip for name in sources.parameters)}


def recipe_for(
    computation: Computation, index: int, turns: Mapping[int, int], finish: Callable[[Value], Value] = lambda x: x
) -> Computation:
    """A computation of `finish` of a fixed node, from parameters, as it is in one pass of each loop."""
    builder = Builder(Value)
    with builder.inside(builder.emit(ENTRY, (), Named(DEFAULT_ENTRY)).index):
        builder.emit(OUTPUT, [finish(_copied(builder, computation, index, turns))], Named(_RESULT))
    return builder.finish()


def result_of(recipe: Computation) -> Node:
    return recipe.named(OUTPUT)[_RESULT]


def computed(recipe: Computation, parameters: Mapping[str, AnyArray]) -> AnyArray:
    array = evaluate(recipe, parameters)[_RESULT].array
    assert array is not None
    return array


def _copied(builder: Builder[Value], computation: Computation, last: int, turns: Mapping[int, int]) -> Value:
    """A fixed node and all that it is made from, as they are in one pass of each loop."""

    def sources(node: Node) -> tuple[int, ...]:
        return (node.inputs[turns[node.region]],) if node.primitive is ITERATED else node.inputs

    needed = {last}
    waiting = [last]
    while waiting:
        fresh = set(sources(computation.nodes[waiting.pop()])) - needed
        needed |= fresh
        waiting += fresh

    values: dict[int, Value] = {}
    for index in sorted(needed):
        node = computation.nodes[index]
        inputs = [values[source] for source in sources(node)]
        if node.primitive is ITERATED:
            values[index] = inputs[0]
        elif node.primitive is ROW:
            turn = turns[node.region]
            values[index] = reshaped(sliced(inputs[0], 0, range(turn, turn + 1)), node.shape)
        else:
            region = ROOT if node.primitive is PARAMETER else None
            values[index] = builder.emit(node.primitive, inputs, node.options, region)
    return values[last]
