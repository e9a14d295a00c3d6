"""Making one product of the dense layers that read one value, such as queries, keys and values, to train them.

The pass `join_dense_layers` has the host join their weights, which it cannot do for weights that change on the chip.
Here the chip joins them. It is done ahead of the backward sweep, so that the gradients need only two products too.
"""

from dataclasses import replace
from itertools import accumulate, pairwise

from ipuflow import ops
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.views import SLICE, Slice
from ipuflow.ir.traced import joined_label
from ipuflow.passes.join import DenseLayer, alike_dense_layers


def join_trained_layers(tracer: Tracer) -> None:
    """Each layer's result becomes a slice of the joined one. It keeps its number, so the user's tensors stay good."""
    nodes = tracer.nodes
    members = [index for index in tracer.in_order() if nodes[index].region == tracer.entry]
    previous = {later: earlier for earlier, later in pairwise(members)}
    for group in alike_dense_layers(Computation(tuple(nodes))):
        names = {nodes[parameter].name for layer in group for parameter in layer.parameters}
        if group[0].steps[0] in previous and names.isdisjoint(tracer.notes.frozen):
            _join(tracer, group, after=previous[group[0].steps[0]])


def _join(tracer: Tracer, group: list[DenseLayer], after: int) -> None:
    nodes = tracer.nodes
    value = tracer.value(nodes[group[0].steps[0]].inputs[0])
    with tracer.reopened(tracer.entry, after):
        for number, step in enumerate(group[0].steps):
            node = nodes[step]
            labels = [tracer.labels[nodes[layer.steps[number]].operation] for layer in group]
            tracer.labels[node.operation] = joined_label(labels)
            with tracer.derived_from(node.operation, node.phase):
                is_transposed = node.primitive is MATMUL and node.options.transpose_b
                parts = [tracer.value(layer.parameters[number]) for layer in group]
                value = tracer.emit(
                    node.primitive, [value, ops.concatenate(parts, 0 if is_transposed else -1)], node.options
                )

    results = [layer.steps[-1] for layer in group]
    edges = accumulate((nodes[result].shape[-1] for result in results), initial=0)
    for result, (start, stop) in zip(results, pairwise(edges), strict=True):
        options = Slice(value.ndim - 1, range(start, stop))
        nodes[result] = replace(nodes[result], op=SLICE.name, inputs=(value.index,), options=options)
