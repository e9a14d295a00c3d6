"""Having the host rearrange an input or a parameter for the product that reads it, such as a convolution's filters.

The host permutes and pads every tensor anyway. The chip would have to do it again in each call.
"""

from dataclasses import replace

import numpy as np

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.host import PARAMETER, ViewStep
from ipuflow.ir.primitives.views import CONCATENATE, RESHAPE, SELECT, SLICE, TRANSPOSE
from ipuflow.ir.rewrite import Rewriter
from ipuflow.target.dtypes import numpy_dtype

_MOST_POSITIONS = 4096  # that one step lists
_MOST_STEPS = 32


def view_on_host(computation: Computation) -> Computation:
    nodes = computation.nodes
    chains = {index: chain for index in range(len(nodes)) if (chain := _chain(computation, index))}
    if not chains:
        return computation

    absorbed = {view for chain in chains.values() for view in chain}
    rewriter = Rewriter(computation, Value)
    for index, node in enumerate(nodes):
        if index in chains:
            chain = chains[index]
            steps: list[ViewStep] = [(node.shape, 0, (), ())]  # the first has the shape that the user gives
            steps += [_step(computation, view) for view in chain if nodes[view].primitive is not RESHAPE]
            options = replace(node.options, shape=nodes[chain[-1]].shape, views=tuple(steps))
            with rewriter.in_place_of(index):
                rewriter.values[chain[-1]] = rewriter.copy(index, options=options)
        elif index not in absorbed:
            rewriter.keep(index)
    return rewriter.finish()


def _chain(computation: Computation, source: int) -> list[int]:
    """The views that take a tensor from the host to a product, if nothing else reads any of them."""
    nodes = computation.nodes
    is_joined = nodes[source].primitive is PARAMETER and nodes[source].options.parts
    if is_joined or not nodes[source].has(Trait.FROM_HOST):
        return []
    chain = [source]
    while len(readers := computation.consumers[chain[-1]]) == 1 and len(chain) < _MOST_STEPS:
        (reader,) = readers
        if nodes[reader].has(Trait.PRODUCT):
            return chain[1:] if any(_moves_data(computation, view) for view in chain[1:]) else []
        if not _suits_host(computation, reader, chain[-1]):
            break
        chain.append(reader)
    return []


def _moves_data(computation: Computation, view: int) -> bool:
    """Whether it reorders three or more axes. Swapping two is most often only a new name for the same memory."""
    node = computation.nodes[view]
    if node.primitive is not TRANSPOSE:
        return False
    order = [axis for axis, size in zip(node.options.axes, node.shape, strict=True) if size > 1]
    return int(np.count_nonzero(order != np.sort(order))) >= 3


def _suits_host(computation: Computation, view: int, source: int) -> bool:
    node = computation.nodes[view]
    if node.primitive in (RESHAPE, TRANSPOSE):
        return True
    others = [computation.nodes[operand] for operand in node.inputs if operand != source]
    if node.primitive not in (SLICE, SELECT, CONCATENATE) or not all(map(is_zeros, others)):
        return False
    count = node.options.indices.size if node.primitive is SELECT else node.shape[node.options.axis]
    return bool(count <= _MOST_POSITIONS)


def is_zeros(node: Node) -> bool:
    return node.primitive is CONSTANT and not any(np.array(node.options.value, numpy_dtype(node.dtype)).tobytes())


def _step(computation: Computation, view: int) -> ViewStep:
    node = computation.nodes[view]
    operands = [computation.nodes[operand] for operand in node.inputs]
    shape = next(operand.shape for operand in operands if operand.primitive is not CONSTANT)
    if node.primitive is TRANSPOSE:
        return shape, 0, (), node.options.axes
    axis = node.options.axis
    positions = [
        np.full(operand.shape[axis], shape[axis]) if operand.primitive is CONSTANT else np.arange(shape[axis])
        for operand in operands
    ]
    assert node.primitive.reference
    return shape, axis, tuple(node.primitive.reference(replace(node.options, axis=0), *positions).ravel().tolist()), ()
