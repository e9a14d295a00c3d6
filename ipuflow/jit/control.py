"""Control flow on traced values, for code that is not marked `@native`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ipuflow.jit.builder import allocate, call, do, emit, leave, new_block
from ipuflow.jit.integers import operand, traced, truth


@contextmanager
def when(condition: int, rarely: bool = False) -> Iterator[None]:
    """Run the block only if `condition` holds. What it computes is not visible after it, except in memory."""
    body = new_block()
    after = new_block()
    test = truth(condition)
    if rarely:
        test = call("i1", "llvm.expect.i1", ("i1", test), ("i1", "false"))
    leave(f"br i1 {test}, label {body}, label {after}", body)
    yield
    leave(f"br label {after}", after)


def counting(start: int, stop: int, step: int = 1) -> Iterator[int]:
    """Trace a `for` body once, as a loop over `range(start, stop, step)`. The step is positive."""
    counter = allocate(8)
    top = new_block()
    do(f"store i64 {operand(start)}, ptr {counter}")
    leave(f"br label {top}", top)
    index = traced(f"load i64, ptr {counter}")
    with when(index < stop):
        yield index
        do(f"store i64 {operand(index + step)}, ptr {counter}")
        leave(f"br label {top}")


def switch(value: int, cases: Iterable[int]) -> Iterator[int | None]:
    """Trace a `for` body once for each case, and last with None, for all other values.

    If the value is known already, only its own case is traced.
    """
    if isinstance(value, int):
        yield value if value in cases else None
        return
    blocks: dict[int | None, str] = {case: new_block() for case in cases}
    table = " ".join(f"i64 {case:d}, label {block}" for case, block in blocks.items())
    blocks[None] = new_block()
    after = new_block()
    terminator = f"switch i64 {emit(f'freeze i64 {operand(value)}')}, label {blocks[None]} [{table}]"
    for case, block in blocks.items():
        leave(terminator, block)
        yield case
        terminator = f"br label {after}"
    leave(terminator, after)


def finish(result: int = 0) -> None:
    """Return from the `@native` function that is being traced."""
    leave(f"ret i64 {operand(result)}")
