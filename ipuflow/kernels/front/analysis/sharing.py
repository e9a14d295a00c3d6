"""Keeping six workers out of each other's way: which barriers are needed, and which stores are refused."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.context import Region, TraceContext
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.ir import Affine, SsaNode

_ONE_WORKER = "put it under `if lang.worker() == 0:`"


def sole_worker(c: TraceContext, guards: Sequence[SsaNode]) -> int | None:
    """The only worker that can get past some tests, if that is plain."""
    for test in guards:
        if test.op == "cmpeq" and test.args[0] is c.worker and test.args[1].op == "constant":
            return test.args[1].low
    return None


def sources(
    nodes: Iterable[SsaNode],
    is_left_out: Callable[[SsaNode], bool] = lambda node: False,
    inputs_of: Callable[[SsaNode], Iterable[SsaNode]] = attrgetter("args"),
) -> Iterator[SsaNode]:
    """Some nodes, and all that they are computed from."""
    pending = list(nodes)
    seen = set(pending)
    while pending:
        if not is_left_out(node := pending.pop()):
            yield node
            pending += (fresh := set(inputs_of(node)) - seen)
            seen |= fresh


def deciding_tests(c: TraceContext, phi: SsaNode) -> Iterator[SsaNode]:
    """Those of the branches that choose which way control comes to a phi."""
    assert phi.block
    before = phi.block.dominators & ~phi.block.bit
    between = 1 << before.bit_length() >> 1  # the last block that all the ways have in common
    for predecessor in phi.block.predecessors:
        between |= predecessor.dominators & ~before
    return (block.test for block in c.b.blocks if block.test and block.bit & between)


def may_differ(c: TraceContext, nodes: Iterable[SsaNode]) -> bool:
    return any(node is c.worker or node in c.varying for node in sources(nodes))


def check(c: TraceContext) -> None:
    for fence in c.fences:
        if may_differ(c, fence.guards):
            what = "barrier" if fence.is_barrier else "parallel loop"
            raise MistakeError(
                f"all six workers must reach this {what}, but a test before it may part them", fence.line
            )
    shared = {position for region in c.regions for position in region.touches}
    touches = [
        touch for n, touch in enumerate(c.memory.touches) if n not in shared and touch.place.arrays & ~c.memory.private
    ]
    halves = [touch for touch in touches if touch.splits_a_word]
    for touch in touches:
        if touch.stored and sole_worker(c, touch.guards) is None:
            _check_store_by_all(c, touch, touches)
    for touch in halves:
        worker = sole_worker(c, touch.guards) or 0
        if any(_meet(touch, other) and (sole_worker(c, other.guards) or 0) != worker for other in halves):
            raise _halves_error(c, touch)
    if c.choices.is_users:
        _choose_what_to_watch(c, touches)


def _choose_what_to_watch(c: TraceContext, touches: Sequence[Touch]) -> None:
    """Outside parallel loops no barrier is implied, so a store that only some workers make may race."""
    agreed = []
    for store in (touch for touch in touches if touch.stored):
        worker = sole_worker(c, store.guards)
        if not may_differ(c, [*store.guards, *(node for node, _ in store.place.address.terms)]):
            agreed.append(store)
        elif worker is None or any(sole_worker(c, other.guards) != worker and _meet(store, other) for other in touches):
            c.b.racing_arrays |= store.place.arrays
    # A helper's line may serve stores of both kinds.
    other_lines = Counter(touch.line for touch in c.memory.touches if touch.stored)
    other_lines.subtract(store.line for store in agreed)
    c.b.agreed_lines = {store.line for store in agreed if not other_lines[store.line]}


def _halves_error(c: TraceContext, touch: Touch) -> MistakeError:
    return MistakeError(
        f'two workers might write halves of one word of "{c.memory.name_of(touch.place.arrays)}", and one half '
        f"would be lost; store whole f16v2 values, do it in a parallel loop, or {_ONE_WORKER}",
        touch.line,
    )


def _check_store_by_all(c: TraceContext, store: Touch, touches: Sequence[Touch]) -> None:
    assert store.stored
    name = c.memory.name_of(store.place.arrays)
    if may_differ(c, [*store.guards, *(node for node, _ in store.place.address.terms)]):
        if store.splits_a_word:
            raise _halves_error(c, store)
    elif may_differ(c, store.stored.parts):
        message = f'each worker has its own value to store in this element of "{name}"; combine them with lang.all_sum'
        raise MistakeError(f"{message}, or {_ONE_WORKER}", store.line)
    elif any(not touch.stored and _meet(store, touch) and sole_worker(c, touch.guards) is None for touch in touches):
        raise MistakeError(
            f'all six workers would both read and write this part of "{name}"; {_ONE_WORKER}', store.line
        )


def _meet(first: Touch, second: Touch) -> bool:
    """Whether they may ever reach one word."""
    if not first.place.arrays & second.place.arrays:
        return False
    bases = [tuple(term for term in touch.place.address.terms if not term[0].varies) for touch in (first, second)]
    if bases[0] != bases[1] or Affine(bases[0]).zeros < 2:
        return True
    (low, high), (least, most) = (touch.place.address.plus(Affine(bases[0]), -1).span for touch in (first, second))
    return low // 4 <= (most + second.place.size - 1) // 4 and least // 4 <= (high + first.place.size - 1) // 4


def place_barriers(c: TraceContext) -> None:
    """Keep the barriers around each shared loop that stand between it and other uses of its arrays."""
    touches = c.memory.touches
    shared = {position for region in c.regions for position in region.touches}
    fences = [(fence.position, fence.block) for fence in c.fences if fence.is_barrier]

    def is_fenced(earlier: int, later: int) -> bool:
        return any(earlier < at <= later and block.bit & touches[later].block.dominators for at, block in fences)

    for region in c.regions:
        assert region.before.block
        own = [touches[n] for n in region.touches if touches[n].place.arrays & ~c.memory.private]
        around = region.before.block.loops[:1]
        for position, other in enumerate(touches):
            if position in region.touches or not any(
                (touch.stored or other.stored) and _meet(touch, other) for touch in own
            ):
                continue
            comes_round = bool(around) and around[0] in other.block.loops
            if position < region.touches.start:
                region.after.data |= comes_round
                region.before.data |= position not in shared and not is_fenced(position, region.touches.start)
            else:
                region.after.data |= comes_round or not is_fenced(region.touches.stop - 1, position)
                region.before.data |= comes_round and position not in shared
        region.after.data |= bool(around) and _meets_itself(region, own)
        for position, barrier in ((region.touches.start, region.before), (region.touches.stop, region.after)):
            if barrier.data and barrier.block:
                fences.append((position, barrier.block))


def _meets_itself(region: Region, touches: Sequence[Touch]) -> bool:
    """Whether one run of a loop may write what another worker uses in the next run."""
    assert region.before.block
    outer = sum(loop.bit for loop in region.before.block.loops)
    for store in (touch for touch in touches if touch.stored):
        places = [touch.place for touch in touches if touch.place.arrays & store.place.arrays and _meet(touch, store)]
        terms = store.place.address.terms
        if store.splits_a_word or any(place.address.terms != terms for place in places):
            return True
        extent = max(place.address.constant + place.size for place in places) - min(
            place.address.constant for place in places
        )
        moving = [(node, abs(factor)) for node, factor in terms if node.varies]
        # Each address belongs to one combination of the indices, and so to one pass of one run, or of every run.
        for node, factor in sorted(moving, key=lambda term: term[1]):
            if factor < extent or node.op != "phi":
                return True
            extent += factor * (node.high - node.low)
        if region.passes.varies & outer:
            return True
    return False
