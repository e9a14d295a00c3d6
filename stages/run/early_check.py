"""The part of the check that needs no run, and so can go on beside it. Reports count it as the same stage."""

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import stage
from ipuflow.ir.compare import Evaluated, first_evaluations
from ipuflow.ir.evaluate import FirstCall
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait

# Of all a graph's tensors. Less is checked in no time, and more would add too much to the simulator's memory.
_WORTHWHILE_BYTES = range(8 << 20, 128 << 20)


def is_worthwhile(graph: Computation) -> bool:
    """A loop could keep NumPy busy long after the build or the run has failed."""
    has_loops = any(node.has(Trait.LOOP) for node in graph.nodes)
    return not has_loops and sum(node.nbytes for node in graph.nodes if node.dtype) in _WORTHWHILE_BYTES


@stage
def check(
    graph: Computation, parameters: dict[str, AnyArray], inputs: dict[str, AnyArray], saturates: bool
) -> tuple[Evaluated, ...]:
    return first_evaluations(FirstCall(graph, parameters | inputs, saturates=saturates))
