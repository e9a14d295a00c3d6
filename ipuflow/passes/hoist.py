"""Computing what all of a model's layers share, such as a mask, ahead of the first.

Exporters leave it inside the first layer, which could then not be a pass of the layers' loop.
"""

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ENTRY, START_CLOCK
from ipuflow.ir.primitives.host import INPUT
from ipuflow.ir.rewrite import rewrite
from ipuflow.target.dtypes import FLOATS

_MOVABLE = Trait.ELEMENTWISE | Trait.GENERATED | Trait.VIEW
_LEAST_DISTANCE = 24  # nodes between a value's first reader and its last, if those are to count as different layers


def hoist_shared_values(computation: Computation) -> Computation:
    nodes = computation.nodes
    if any(node.primitive is START_CLOCK for node in nodes):  # the user has said what is to run when
        return computation
    movable = _cheap_functions_of_inputs(computation)
    early: set[int] = set()
    for index in sorted(movable, reverse=True):
        readers = computation.consumers[index]
        is_shared = len(readers) > 1 and readers[-1] - readers[0] >= _LEAST_DISTANCE
        if is_shared or not early.isdisjoint(readers):
            early.add(index)

    def turn(index: int) -> int:
        if nodes[index].region == ROOT:
            return 0
        return 1 if index in early else 2

    has_work = any(nodes[index].inputs for index in early)
    order = sorted(range(len(nodes)), key=turn)
    return rewrite(computation, Value, lambda rewriter, index: None, order) if has_work else computation


def _cheap_functions_of_inputs(computation: Computation) -> set[int]:
    """The nodes, outside loops and branches, that follow from no weight."""
    nodes = computation.nodes
    found: set[int] = set()
    for index, node in enumerate(nodes):
        if node.region == ROOT or nodes[node.region].primitive is not ENTRY:
            continue
        is_table = all(source in found or _is_index_table(computation, source) for source in node.inputs)
        if node.primitive is INPUT or (node.has(_MOVABLE) and not node.has(Trait.RANDOM) and is_table):
            found.add(index)
    return found


def _is_index_table(computation: Computation, index: int) -> bool:
    node = computation.nodes[index]
    return node.has(Trait.FROM_HOST) and node.region == ROOT and node.dtype not in FLOATS
