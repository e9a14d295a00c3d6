"""Branches in a widened loop, whose lanes are passes and so may disagree about a test."""

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import arithmetic, values
from ipuflow.kernels.front.context import TraceContext, known
from ipuflow.kernels.front.values import LaneValue, Number
from ipuflow.kernels.front.variables import Carried, Names, Undefined, resolved
from ipuflow.kernels.ir import SsaNode
from ipuflow.kernels.types import F32, MASK16, Type

Action = Callable[[], object]


def chance_of(test: SsaNode) -> float:
    """A guess. Two integers, such as the numbers of two particles, are seldom equal."""
    return {"cmpeq": 0.05, "cmpne": 0.95}.get(test.op, 0.5)


def _combined(c: TraceContext, op: str, truth: LaneValue) -> SsaNode:
    words = values.words_of(c.b, truth)
    return values.to_m(c.b, reduce(lambda x, y: c.b.pure(op, (x, y), x.file), words))


def _chances(c: TraceContext, truth: LaneValue) -> tuple[float, float]:
    """That all the lanes pass a test, and that any does. Neighbours tend to agree."""
    chance = chance_of(values.words_of(c.b, truth)[0])
    disagreeing = 0.8 * chance * (1 - chance)
    return chance - disagreeing / 2, chance + disagreeing / 2


def if_any(c: TraceContext, test: LaneValue, some_true: Action, all_false: Action) -> None:
    truth = arithmetic.truth(c.b, test)
    c.branch(_combined(c, "or", truth), some_true, all_false, chance=_chances(c, truth)[1])


def by_agreement(c: TraceContext, test: LaneValue, all_true: Action, all_false: Action, mixed: Action) -> None:
    truth = arithmetic.truth(c.b, test)
    of_all, of_any = _chances(c, truth)

    def some_true() -> object:
        every = _combined(c, "and", truth)
        if truth.type.kind == MASK16:
            every = integers.equal(c.b, every, c.b.constant(-1))
        return c.branch(every, all_true, mixed, chance=of_all / of_any)

    if_any(c, truth, some_true, all_false)


def lane_by_lane(c: TraceContext, statement: ast.If, test: LaneValue, run_scalar: Callable[[LaneValue], None]) -> None:
    """Run an `if` once for each lane, with that lane of each variable, and put the variables together again."""
    inner = [node for arm in (*statement.body, *statement.orelse) for node in ast.walk(arm)]
    if any(isinstance(node, ast.Break | ast.Continue | ast.Return) for node in inner):
        raise MistakeError("one lane cannot leave without the others")
    named = [node for node in inner if isinstance(node, ast.Name)]
    assigned = dict.fromkeys(node.id for node in named if isinstance(node.ctx, ast.Store))
    before = c.names
    mentioned = {node.id: resolved(before[node.id]) for node in named if node.id in before}
    lanes = c.lanes
    outcomes: list[Names] = []
    c.lanes = 1
    try:
        for lane, own_test in enumerate(values.lanes_of(c.b, arithmetic.truth(c.b, test))):
            c.names = before | {name: _lane_of(c, thing, lane) for name, thing in mentioned.items()}
            run_scalar(own_test)
            outcomes.append(c.names)
    finally:
        c.lanes = lanes
    c.names = before | {name: _joined(c, [outcome.get(name) for outcome in outcomes]) for name in assigned}


def _lane_of(c: TraceContext, thing: object, lane: int) -> object:
    if isinstance(thing, tuple):
        return tuple(_lane_of(c, item, lane) for item in thing)
    is_vector = isinstance(thing, LaneValue) and thing.type.lanes > 1
    return values.some_lanes(c.b, thing, lane, 1) if isinstance(thing, LaneValue) and is_vector else thing


def _joined(c: TraceContext, things: Sequence[object]) -> object:
    numbers = [thing for thing in things if isinstance(thing, LaneValue | int | float)]
    if len(numbers) < len(things):
        return Undefined("a variable is not a number in every lane")
    type = Type(values.common_type(*numbers).kind)
    return values.joined(c.b, [values.cast(c.b, number, type) for number in numbers])


@contextmanager
def taken_by(c: TraceContext, test: LaneValue | None, holds: bool) -> Iterator[None]:
    """For an arm that all the lanes compute, but only those take in which the test is `holds`."""
    if test is not None:
        truth = arithmetic.truth(c.b, test)
        c.taking = truth if holds else arithmetic.invert(c.b, truth)
    try:
        yield
    finally:
        c.taking = None


def neutral_term(total: object, op: ast.operator) -> float:
    """The zero that leaves a total as it is. +0 is cheaper, and will do unless it is added to -0."""
    start = known(total.initial) if isinstance(total, Carried) else None
    may_be_negative_zero = start is None or (start == 0 and math.copysign(1, start) < 0)
    return -0.0 if isinstance(op, ast.Add) and may_be_negative_zero else 0.0


def terms_of(c: TraceContext, term: Number, nothing: float) -> Sequence[Number]:
    """What each of the passes that are done at once adds to a total or takes from it, in order."""
    if c.taking is not None:
        single = values.cast(c.b, term, Type(F32, values.type_of(term).lanes))
        term = arithmetic.where(c.b, c.taking, single, nothing)
    is_vector = isinstance(term, LaneValue) and term.type.lanes > 1
    return values.lanes_of(c.b, term) if isinstance(term, LaneValue) and is_vector else [term] * c.lanes


def without_continues(body: list[ast.stmt]) -> list[ast.stmt]:
    """The body of a loop, with what follows each `if ...: continue` moved into its `else`."""
    for position, statement in enumerate(body):
        if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Continue):
            rest = without_continues([*statement.orelse, *body[position + 1 :]])
            return [*body[:position], ast.copy_location(ast.If(statement.test, statement.body[:-1], rest), statement)]
    return body
