"""Whether the passes of a loop can meet in memory.

Passes may be shown to keep apart, or to do so unless the loop's sizes and offsets are unusual, which is then tested as
the loop starts. Any other passes must run in order.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import combinations_with_replacement
from types import MappingProxyType
from typing import NamedTuple

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.analysis.conflicts import AccessPair, Conflict
from ipuflow.kernels.front.analysis.facts import Facts, RowBounds
from ipuflow.kernels.front.analysis.inequalities import System
from ipuflow.kernels.front.analysis.polynomials import Polynomial
from ipuflow.kernels.front.analysis.sharing import may_differ, sources
from ipuflow.kernels.front.context import TraceContext
from ipuflow.kernels.front.memory import ArrayValue, Touch
from ipuflow.kernels.ir import EFFECTS, Affine, MemoryRange, SsaLoop, SsaNode
from ipuflow.kernels.types import I32, Type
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
    is_testable: bool = False  # then passes meet only if one of the conflicts holds, or the starts of the rows fall
    conflicts: tuple[Conflict, ...] = ()
    variables: Mapping[int, SsaNode] = MappingProxyType({})  # of the conflicts
    rows: RowBounds | None = None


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
    found = _hazards(c, loop, touches, is_between_workers=True)
    if found.race and not found.is_testable and (rows := _row_bounds(c, loop, touches)):
        by_rows = _hazards(c, loop, touches, is_between_workers=True, rows=rows)
        if by_rows.race is None or by_rows.is_testable:
            return by_rows._replace(race=found.race, is_testable=True, rows=rows)
    return found


def _row_bounds(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> RowBounds | None:
    """Two neighbouring integers that every pass loads, as the rows of a sparse matrix do."""
    loads = {
        touch.place.address: touch.loaded.parts[0]
        for touch in touches
        if touch.loaded and touch.loaded.type == Type(I32) and touch.place.size == 4
        if not touch.place.arrays & ~c.memory.read_only and touch.block.bit & c.b.block.dominators
    }
    for address, start in loads.items():
        moves = dependence.motion(loop, address)
        if moves.is_linear and moves.stride.constant == 4 and address.moved(4) in loads:
            fixed = [node for node, _ in moves.fixed.terms]
            if all(_is_known_at_start(c, loop, node) for node in fixed) and not may_differ(c, fixed):
                return RowBounds(start, loads[address.moved(4)])
    return None


def _hazards(
    c: TraceContext, loop: SsaLoop, touches: Sequence[Touch], is_between_workers: bool, rows: RowBounds | None = None
) -> Hazards:
    facts = Facts(c, loop, rows)
    first = None
    found: list[Conflict] = []
    for group in doubtful_groups(c, loop, touches):
        pairs: dict[object, tuple[Race, AccessPair]] = {}
        for race in _candidates(c, loop, group):
            if is_between_workers and all(is_placed_by_worker(c, touch) for touch in race):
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
    return Hazards(first, bool(found), tuple(found), facts.invariants)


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


def is_placed_by_worker(c: TraceContext, touch: Touch) -> bool:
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


class MeetingTest(NamedTuple):
    """The passes keep apart if `word` is 0, and `starts` never falls."""

    word: SsaNode
    starts: ArrayValue | None


def meeting_test(c: TraceContext, loop: SsaLoop, found: Hazards, count: SsaNode) -> MeetingTest:
    """Its nodes are made in the present block, which comes before the loop."""
    b = c.b

    @cache
    def early(node: SsaNode) -> SsaNode:
        if not _is_within(loop, node):
            return node
        if node.op != "load":
            return b.pure(node.op, tuple(map(early, node.args)), node.file, node.width, node.data)
        # If the loop has no passes, the address may be anywhere.
        address = integers.select(b, count, first_address(node), b.fixed(VERTEX_BASE))
        return b.pure("load", (address,), node.file, 1, MemoryRange(node.data.arrays, Affine(((address, 1),)), 4))

    def first_address(load: SsaNode) -> SsaNode:
        terms, constant = load.data.address
        return integers.build(
            b, Affine(tuple((early(term), n) for term, n in terms if term is not loop.index), constant)
        )

    def is_not_negative(polynomial: Polynomial) -> SsaNode:
        total = Affine()
        for monomial, factor in polynomial.terms:
            factors = (early(found.variables[variable]) for variable in monomial)
            total = total.plus(Affine.of(reduce(partial(integers.multiply, b), factors, b.constant(1))), factor)
        negated = integers.build(b, Affine().plus(Affine(total.terms), -1))
        return integers.less(b, negated, b.constant(total.constant + 1))

    holding = (reduce(partial(integers.bit_and, b), map(is_not_negative, conflict)) for conflict in found.conflicts)
    word = reduce(partial(integers.bit_or, b), holding, b.constant(0))
    if found.rows is None:
        return MeetingTest(word, None)
    start = found.rows.start
    return MeetingTest(word, ArrayValue(Type(I32), first_address(start), start.data.arrays))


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
