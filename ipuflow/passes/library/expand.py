"""The pass that writes out the library's routines. It is the only one that needs the number of tiles."""

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives import library, sorting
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
    from ipuflow.passes.library.routines import computed  # most graphs need none of it

    results: dict[int, list[Tensor]] = {}  # by node: all those of its routine

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = nodes[index]
        if not (routine := _ROUTINE_OF.get(node.primitive)):
            return None
        if index not in results:
            others = computation.consumers[node.inputs[0]] if len(routine) > 1 else [index]
            sharing = [other for other in others if other == index or _is_same_call(node, nodes[other])]
            wanted = {nodes[other].primitive for other in sharing}
            results.update(dict.fromkeys(sharing, computed(node, rewriter.inputs(index), wanted, tiles)))
        return results[index][routine.index(node.primitive)].reshape(node.shape)

    return rewrite(computation, Tensor, rule)


def _is_same_call(node: Node, other: Node) -> bool:
    is_same_routine = other.primitive in _ROUTINE_OF[node.primitive]
    return is_same_routine and (other.region, other.options) == (node.region, node.options)
