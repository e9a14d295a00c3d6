"""Building loops, for users and for the operators and passes that need one; and finding a loop's counter."""

from collections.abc import Callable, Sequence

from ipuflow.ir.builder import Builder, V
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitives.control import (
    ASSIGN,
    ASSIGN_ROW,
    READ,
    REPEAT,
    ROW,
    TEST,
    VARIABLE,
    WHILE,
    CountedLoop,
    Variable,
)
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.elementwise import ADD


def counted_loop(
    builder: Builder[V],
    count: int,
    body: Callable[..., tuple[Sequence[V], Sequence[V]]],
    carried: Sequence[V],
    xs: Sequence[V] = (),
) -> tuple[list[V], list[V]]:
    """`carried, results = body(*carried, *rows)`, `count` times, with the next row of each of `xs`.

    It gives the last carried values, and the results of all passes, stacked.
    """
    variables = variables_for(builder, carried)
    outside = builder.open_regions[-1]
    with builder.nested(builder.emit(REPEAT, (), CountedLoop(count))):
        rows = [builder.emit(ROW, [x]) for x in xs]
        new_carried, results = body(*read_all(builder, variables), *rows)
        stacks = []
        for result in results:
            stacks.append(builder.emit(VARIABLE, (), Variable((count, *result.shape), result.dtype.name), outside))
            builder.emit(ASSIGN_ROW, [stacks[-1], result])
        for variable, value in zip(variables, new_carried, strict=True):
            builder.emit(ASSIGN, [variable, value])
    return read_all(builder, variables), read_all(builder, stacks)


def conditional_loop(
    builder: Builder[V], condition: Callable[..., V], body: Callable[..., Sequence[V]], carried: Sequence[V]
) -> list[V]:
    """`carried = body(*carried)`, for as long as `condition(*carried)` is true."""
    variables = variables_for(builder, carried)
    with builder.nested(builder.emit(WHILE)):
        current = read_all(builder, variables)
        builder.emit(TEST, [condition(*current)])
        for variable, value in zip(variables, body(*current), strict=True):
            builder.emit(ASSIGN, [variable, value])
    return read_all(builder, variables)


def variables_for(builder: Builder[V], initial: Sequence[V]) -> list[V]:
    return [builder.emit(VARIABLE, [first], Variable(first.shape, first.dtype.name)) for first in initial]


def read_all(builder: Builder[V], variables: Sequence[V]) -> list[V]:
    return [builder.emit(READ, [variable]) for variable in variables]


def counted_passes(computation: Computation, index: int) -> int | None:
    """If a node is 0 in the first pass of its `repeat`, 1 in the second and so on: how many passes there are."""
    nodes = computation.nodes
    node = nodes[index]
    if node.primitive is not READ or node.region == ROOT or nodes[node.region].primitive is not REPEAT:
        return None
    loop = nodes[node.region]
    (variable,) = node.inputs

    def is_constant(operand: int, value: int) -> bool:
        return nodes[operand].primitive is CONSTANT and nodes[operand].options.value == value

    def is_increment(operand: int) -> bool:
        terms = nodes[operand].inputs
        return nodes[operand].primitive is ADD and index in terms and any(is_constant(term, 1) for term in terms)

    declared = nodes[variable]
    if declared.primitive is not VARIABLE or declared.region != loop.region or not declared.inputs:
        return None
    assignments = [nodes[reader] for reader in computation.consumers[variable] if nodes[reader].primitive is ASSIGN]
    counts = len(assignments) == 1 and assignments[0].region == node.region and is_increment(assignments[0].inputs[1])
    return int(loop.options.count) if counts and is_constant(declared.inputs[0], 0) else None
