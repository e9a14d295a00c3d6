"""A run's outputs, streams and states against a NumPy evaluation of the graph."""

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import stage
from ipuflow.ir.compare import Check, Evaluated, compare
from ipuflow.ir.evaluate import References
from ipuflow.ir.nodes import Computation
from ipuflow.stages.run.functions import reporting
from ipuflow.stages.run.load import Run


@stage
def check(
    graph: Computation,
    parameters: dict[str, AnyArray],
    inputs: dict[str, AnyArray],
    run: Run,
    references: References,
    saturates: bool,
    known: tuple[Evaluated, ...],
) -> Check:
    with reporting("reference"):
        results = run.outputs | run.states
        return compare(graph, parameters | inputs, results, references=references, saturates=saturates, known=known)
