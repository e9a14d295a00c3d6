"""Whether the passes of a loop can meet in memory.

Passes may be shown to keep apart, or to do so unless the loop's sizes and offsets are unusual, which is then tested as
the loop starts. Any other passes must run in order.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.analysis.conflicts import AccessPair, Conflict
from ipuflow.kernels.front.analysis.facts import Facts
from ipuflow.kernels.front.analysis.inequalities import System
from ipuflow.kernels.front.analysis.polynomials import Polynomial
from ipuflow.kernels.front.analysis.sharing import may_differ, sources
from ipuflow.kernels.front.context import TraceContext
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.ir import EFFECTS, Affine, MemoryRange, SsaLoop, SsaNode
from ipuflow.target.isa.registers import VERTEX_BASE

_MOST_PAIRS = 200  # of accesses to one array, at different distances. More would take too long to compare
_MOST_PAIRS_BY_ROWS = 6
_MOST_COMPARISONS = 32  # in the test at the start of a loop


class Race(NamedTuple):
    """A store, and an access by another pass, that may be of one element."""

    store: Touch
    other: Touch


class Hazards(NamedTuple):
    race: Race | None = None  # the first, or one that no test can rule out
    conflicts: tuple[Conflict, ...] = ()  # one of which holds if passes meet. There are none if they always may
    variables: dict[int, SsaNode] | None = None  # of the conflicts


def doubtful_groups(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> Iterator[list[Touch]]:
    """The accesses to each array that is stored in, unless each pass plainly has a part of it to itself."""
    for group in dependence.by_array(touches, [touch for touch in touches if touch.stored]):
        fixed = (node for touch in group for node, _ in dependence.motion(loop, touch.place.address).fixed.terms)
        if (loop.index in c.shared_indices and may_differ(c, fixed)) or not dependence.window(loop, group, c.limits):
            yield group


def possible_race(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> Race | None:
    """One between any two passes, whatever the loop's sizes."""
    return _hazards(c, loop, touches, is_between_workers=False).race


def hazards_between_workers(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> Hazards:
    return _hazards(c, loop, touches, is_between_workers=True)


def _hazards(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch], is_between_workers: bool) -> Hazards:
    facts = Facts(c, loop)
    first = None
    found: list[Conflict] = []
    for group in doubtful_groups(c, loop, touches):
        pairs: dict[object, tuple[Race, AccessPair]] = {}
        for race in _candidates(c, loop, group):
            if is_between_workers and all(_is_placed_by_worker(c, touch) for touch in race):
                continue
            pair = AccessPair(facts, *race)
            pairs.setdefault((pair.overlap, *pair.known), (race, pair))
            if len(pairs) > _MOST_PAIRS:
                return Hazards(race)
        invariants = facts.invariants.items() if is_between_workers else ()
        testable = frozenset(number for number, node in invariants if _is_known_at_start(c, loop, node))
        for race, pair in pairs.values():
            by_rows = len(pairs) <= _MOST_PAIRS_BY_ROWS or not pair.has_unrelated_offset
            for conflict in pair.conflicts(testable, by_rows):
                first = first or race
                if not any(_implies(conflict, other) for other in found):
                    found = [*(other for other in found if not _implies(other, conflict)), conflict]
                if not conflict or sum(map(len, found)) > _MOST_COMPARISONS:
                    return Hazards(race)
    return Hazards(first, tuple(found), facts.invariants)


def _implies(conflict: Conflict, other: Conflict) -> bool:
    return all(map(System(not_negative=conflict).implies, other))


def _candidates(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> Iterator[Race]:
    distinct = {(touch.place, touch.stored, touch.guards): touch for touch in touches}
    stores_first = sorted(distinct.values(), key=lambda touch: touch.stored is None)
    for store, other in combinations_with_replacement(stores_first, 2):
        if not store.stored:
            return
        if not (store.stored == other.stored and _stores_a_flag(c, loop, store)):
            yield Race(store, other)


def _is_placed_by_worker(c: TraceContext, touch: Touch) -> bool:
    """As in `counts[worker() * size + bin]`, by which the user divides an array among the workers."""
    terms = (node for node, _ in touch.place.address.terms)
    return c.worker in sources(terms, lambda node: node in c.shared_indices or node.op == "load")


def _stores_a_flag(c: TraceContext, loop: SsaLoop, store: Touch) -> bool:
    """Whether every pass stores the same value, so that their order does not matter."""
    assert store.stored
    return not any(part.varies & loop.bit for part in store.stored.parts) and not may_differ(c, store.stored.parts)


def _is_within(loop: SsaLoop, node: SsaNode) -> bool:
    return node.block is not None and (loop in node.block.loops or node.block is loop.preheader)


def _is_known_at_start(c: TraceContext, loop: SsaLoop, invariant: SsaNode) -> bool:
    """Whether it can be computed ahead of the loop. A load can be, if every pass makes it."""
    for node in sources([invariant], lambda node: not _is_within(loop, node)):
        assert node.block
        is_skipped = node.op == "load" and (node.data.size != 4 or not node.block.bit & c.b.block.dominators)
        if is_skipped or node.op in EFFECTS or node.op in ("phi", "result"):
            return False
    return True


def meeting_test(c: TraceContext, loop: SsaLoop, found: Hazards, count: SsaNode) -> SsaNode:
    """A word that is 0 if the passes keep apart. It is made in the present block, which comes before the loop."""
    b = c.b
    copies: dict[SsaNode, SsaNode] = {}

    def early(node: SsaNode) -> SsaNode:
        if not _is_within(loop, node):
            return node
        if node not in copies and node.op == "load":
            terms = tuple((early(term), factor) for term, factor in node.data.address.terms)
            address = integers.build(b, Affine(terms, node.data.address.constant))
            address = integers.select(b, count, address, b.fixed(VERTEX_BASE))  # with no passes, it may be anywhere
            place = MemoryRange(node.data.arrays, Affine(((address, 1),)), 4)
            copies[node] = b.pure("load", (address,), node.file, 1, place)
        elif node not in copies:
            copies[node] = b.pure(node.op, tuple(map(early, node.args)), node.file, node.width, node.data)
        return copies[node]

    def is_not_negative(polynomial: Polynomial) -> SsaNode:
        assert found.variables
        total = Affine()
        for monomial, factor in polynomial.terms:
            factors = (early(found.variables[variable]) for variable in monomial)
            total = total.plus(Affine.of(reduce(partial(integers.multiply, b), factors, b.constant(1))), factor)
        negated = integers.build(b, Affine().plus(Affine(total.terms), -1))
        return integers.less(b, negated, b.constant(total.constant + 1))

    holding = (reduce(partial(integers.bit_and, b), map(is_not_negative, conflict)) for conflict in found.conflicts)
    return reduce(partial(integers.bit_or, b), holding)


def refuse_certain_races(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch], least_passes: int) -> None:
    """Refuse a parallel loop in which one pass is sure to read what another writes."""
    certain = [touch for touch in touches if touch.block.bit & c.b.block.dominators]
    for store in (touch for touch in certain if touch.stored):
        moves = dependence.motion(loop, store.place.address)
        address = store.place.address
        if not moves.is_linear or may_differ(c, (node for node, _ in moves.fixed.terms)):
            continue
        stride = abs(moves.stride.constant)
        for load in (touch for touch in certain if not touch.stored and touch.place.address.terms == address.terms):
            distance = abs(load.place.address.constant - address.constant)
            if distance in (range(stride, stride * max(least_passes, 2), stride) if stride else [0]):
                name = c.memory.name_of(store.place.arrays)
                fix = "write another array" if stride else "use lang.all_sum"
                message = f'a pass of this parallel loop reads an element of "{name}" that another pass writes'
                raise MistakeError(f"{message}; {fix}, or loop over a range", store.line, ("it is read", load.line))
