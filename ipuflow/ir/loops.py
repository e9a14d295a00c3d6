"""Building a counted loop, for users' scans and for the operators and passes that need one."""

from collections.abc import Callable, Sequence

from ipuflow.ir.builder import Builder, V
from ipuflow.ir.primitives.control import ASSIGN, ASSIGN_ROW, READ, REPEAT, ROW, VARIABLE, Repeat, Variable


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
    variables = [builder.emit(VARIABLE, [first], Variable(first.shape, first.dtype.name)) for first in carried]
    outside = builder.open_regions[-1]
    with builder.nested(builder.emit(REPEAT, (), Repeat(count))):
        rows = [builder.emit(ROW, [x]) for x in xs]
        new_carried, results = body(*read_all(builder, variables), *rows)
        stacks = []
        for result in results:
            stacks.append(builder.emit(VARIABLE, (), Variable((count, *result.shape), result.dtype.name), outside))
            builder.emit(ASSIGN_ROW, [stacks[-1], result])
        for variable, value in zip(variables, new_carried, strict=True):
            builder.emit(ASSIGN, [variable, value])
    return read_all(builder, variables), read_all(builder, stacks)


def read_all(builder: Builder[V], variables: Sequence[V]) -> list[V]:
    return [builder.emit(READ, [variable]) for variable in variables]
