"""The pass that writes out the library's routines. It is the only one that needs the number of tiles."""

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives import library, sorting
from ipuflow.ir.primitives.host import OUTPUT
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.rewrite import Rewriter, rewrite

# The primitives that give each routine's results.
ROUTINES = (
    (sorting.SORT, sorting.ARGSORT),
    (library.CHOLESKY,),
    (library.SOLVE_TRIANGULAR,),
    (library.SOLVE,),
    (library.QR_R, library.QR_Q),
    (library.EIGENVALUES, library.EIGENVECTORS),
    (library.FFT,),
    (library.SPARSE_MATMUL,),
)
_ROUTINE_OF = {primitive: routine for routine in ROUTINES for primitive in routine}


def expand_routines(computation: Computation, tiles: int) -> Computation:
    nodes = computation.nodes
    if not any(node.primitive in _ROUTINE_OF for node in nodes):
        return computation
    from ipuflow.passes.library.routines import RoutineCall, computed  # most graphs need none of it

    results: dict[int, list[Tensor]] = {}  # by node: all those of its routine

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = nodes[index]
        if not (routine := _ROUTINE_OF.get(node.primitive)):
            return None
        if index not in results:
            others = computation.consumers[node.inputs[0]] if len(routine) > 1 else [index]
            sharing = [other for other in others if other == index or _is_same_call(node, nodes[other])]
            call = RoutineCall(
                node.primitive,
                node.options,
                wanted={nodes[other].primitive for other in sharing},
                is_from_host=_is_sent_only_for(computation, node.inputs[0], sharing),
                is_for_host=all(nodes[reader].primitive is OUTPUT for reader in computation.consumers[index]),
            )
            results.update(dict.fromkeys(sharing, computed(call, rewriter.inputs(index), tiles)))
        return results[index][routine.index(node.primitive)].reshape(node.shape)

    return rewrite(computation, Tensor, rule)


def _is_sent_only_for(computation: Computation, index: int, readers: list[int]) -> bool:
    """Whether the host sends a node's value, perhaps in another shape, and only those nodes read it."""
    while set(computation.consumers[index]) <= set(readers):
        node = computation.nodes[index]
        if node.primitive is not RESHAPE:
            return node.has(Trait.FROM_HOST)
        readers = [index]
        (index,) = node.inputs
    return False


def _is_same_call(node: Node, other: Node) -> bool:
    is_same_routine = other.primitive in _ROUTINE_OF[node.primitive]
    return is_same_routine and (other.region, other.options) == (node.region, node.options)
