"""Whether several passes of a loop can be the lanes of one, and how its vectors are best aligned."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.kernels.front.analysis import dependence, races
from ipuflow.kernels.front.analysis.dependence import Motion
from ipuflow.kernels.front.loops.drafts import LoopDraft
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.ir import Affine, SsaNode, trailing_zeros
from ipuflow.kernels.tactics import Tactic
from ipuflow.kernels.types import FLOATS

_LEAST_FLOAT_OPERATIONS = 3  # in a loop that gains from widening although its stores do not
_MOST_OPERATIONS_DOUBLED = 40
_LEAST_SHARED_SELECTIONS = 3


class Widening(NamedTuple):
    lanes: int
    head: int  # passes that are done singly first, so that the vectors are aligned
    is_independent: bool  # so the passes at its two ends may be done together
    specialised: frozenset[ast.stmt]  # assignments of the tests that many `where`s share
    sums_in_order: frozenset[ast.stmt] = frozenset()  # additions to a total that take one lane after another
    has_long_passes: bool = False  # so that it matters how the last few are shared


class NotWidened(NamedTuple):
    reason: str


def plan(statement: ast.For, draft: LoopDraft, step: int, has_totals: bool) -> Widening | NotWidened:
    t = draft.t
    if reason := _obstacle(statement, draft, step, has_totals):
        return NotWidened(reason)
    motions = ((touch, dependence.motion(draft.loop, touch.place.address)) for touch in draft.touches)
    streams = [
        (touch, moves) for touch, moves in motions if moves.is_linear and moves.stride.constant == touch.place.size
    ]
    has_narrow = any(touch.place.size <= 2 for touch, _ in streams)
    operations = sum(node.file == "a" and node.op != "load" for block in draft.blocks for node in block.nodes)
    if reason := _ordinary_refusal(draft, [touch for touch, _ in streams], has_totals):
        is_promising = operations >= (1 if draft.has_loops else _LEAST_FLOAT_OPERATIONS)
        is_wanted = is_promising and t.choices.is_users and t.choices.tactics.uses(Tactic.WIDEN_MORE)
        if not is_wanted or any(touch.splits_a_word for touch in draft.touches) or not _is_independent(draft):
            return NotWidened(reason)
        return Widening(2, 0, True, frozenset(), has_long_passes=draft.has_loops)
    lanes = 4 if has_narrow else 2
    heads = _heads(streams, lanes)
    if not heads:
        return NotWidened("its stores of halves or bytes cannot all be aligned to words")
    if not t.choices.is_users:
        return Widening(lanes, heads[0], False, frozenset())
    tactics = t.choices.tactics
    has_choice = len(heads) > 1 and any(_alignment([stream], head) == 3 for stream in streams for head in heads[1:2])
    head = heads[1] if (has_choice or heads[0]) and heads[1:] and tactics.uses(Tactic.OTHER_ALIGNMENT) else heads[0]
    if not has_narrow and operations <= _MOST_OPERATIONS_DOUBLED and _shares_arithmetic(draft):
        lanes = 4 if tactics.uses(Tactic.FOUR_LANES) else lanes
    shared_tests = frozenset(
        assignment for test, assignment in t.tests.items() if t.b.selections[test] >= _LEAST_SHARED_SELECTIONS
    ) & frozenset(statement.body)
    specialised = shared_tests if shared_tests and tactics.uses(Tactic.SPECIALISE) else frozenset()
    return Widening(lanes, head, not has_narrow and _is_independent(draft), specialised)


def _is_independent(draft: LoopDraft) -> bool:
    return races.possible_race(draft.t, draft.loop, draft.touches) is None


def _obstacle(statement: ast.For, draft: LoopDraft, step: int, has_totals: bool) -> str:
    if draft.loop.leaves_early:
        return "it can be left early"
    if draft.has_obstacles:
        return "it has vectors of its own, assembly, random numbers, a local array, a barrier or a print"
    if draft.carries_values and not has_totals:
        name = next(name for name, variable in draft.carried.items() if variable.phis)
        return f'each pass needs "{name}" from the one before, and the order of a sum in a range is never changed'
    if step != 1:
        return "its step is not 1"
    return "a variable that it sets is used after it" if statement in draft.t.choices.plain_loops else ""


def _ordinary_refusal(draft: LoopDraft, streams: Sequence[Touch], has_totals: bool) -> str:
    """An innermost loop that stores neighbouring floats always gains from widening. This says why one is not such."""
    stores = [touch for touch in draft.touches if touch.stored]
    gains = any(touch.splits_a_word or (touch.stored and touch.stored.type.kind in FLOATS) for touch in stores)
    if draft.has_loops:
        return "it holds another loop"
    if not (has_totals or gains):
        return "it stores no floats, and the chip has no arithmetic on vectors of integers"
    for store in stores:
        name = draft.t.memory.name_of(store.place.arrays)
        if not any(touch is store for touch in streams):
            return f'its passes do not store neighbouring elements of "{name}"'
        for other in (touch.place for touch in draft.touches if touch.place.arrays & store.place.arrays):
            distance = abs(other.address.constant - store.place.address.constant)
            if other.address.terms != store.place.address.terms or 0 < distance < 4 * other.size:
                return f'a pass may use an element of "{name}" that a pass just before or after it stores'
    return ""


def _heads(streams: Sequence[tuple[Touch, Motion]], lanes: int) -> list[int]:
    """Those with which every store fills whole words, from the one that aligns most."""
    stores = [stream for stream in streams if stream[0].stored]
    possible = [head for head in range(lanes) if all(_alignment([store], head) >= 2 for store in stores)]
    return sorted(possible, key=lambda head: -_alignment(streams, head))


def _alignment(streams: Sequence[tuple[Touch, Motion]], head: int) -> int:
    """The low bits that are zero in the first vectors' addresses, up to three for each."""
    return sum(
        min(3, moves.fixed.zeros, trailing_zeros(moves.rest.constant + head * touch.place.size))
        for touch, moves in streams
    )


def gains_from_runs(draft: LoopDraft) -> bool:
    """Whether a widened loop should give each worker consecutive passes, so that one can keep a pair for the next."""
    addresses = {touch.place.address for touch in draft.touches if not touch.stored and touch.place.size == 8}
    has_neighbours = any(address.zeros < 3 and address.moved(8) in addresses for address in addresses)
    return has_neighbours and draft.t.choices.is_users and draft.t.choices.tactics.uses(Tactic.CARRY_PAIRS)


def _shares_arithmetic(draft: LoopDraft) -> bool:
    """Whether a pass does something to an element, such as squaring it, that the pass after next does too."""
    done = {
        (node.op, tuple(_place_of(argument) for argument in node.args))
        for block in draft.blocks
        for node in block.nodes
        if node.file == "a" and any(argument.op == "load" for argument in node.args)
    }
    return any(
        (op, tuple(place.moved(8) if isinstance(place, Affine) else place for place in operands)) in done
        for op, operands in done
    )


def _place_of(operand: SsaNode) -> Affine | SsaNode:
    return operand.data.address if operand.op == "load" else operand
