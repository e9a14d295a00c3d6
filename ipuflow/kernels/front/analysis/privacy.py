"""Refusing values that each worker has for itself, where they are used as if the workers shared them.

A variable that passes of a parallel loop hand on holds only what its own worker's passes put in it: it is *partial*.
So is whatever is computed from it. It may be combined by `all_sum` and its like, or be stored in a place that the
worker's number chooses. Any other store of it would differ from what the same text does in Python.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.analysis import reducing
from ipuflow.kernels.front.analysis.reducing import REARRANGEMENTS, SUMS
from ipuflow.kernels.front.analysis.sharing import deciding_tests, may_differ, sole_worker, sources
from ipuflow.kernels.front.context import PartialValue, TraceContext
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.front.values import LaneValue
from ipuflow.kernels.ir import SsaNode
from ipuflow.target.chip import WORKERS

_Mark = TypeVar("_Mark")


def check(c: TraceContext) -> None:
    has_locals = any(touch.place.arrays & c.memory.locals for touch in c.memory.touches)
    if not c.partials and not c.combinations and not (has_locals and c.regions):
        return
    partial = _partial_values(c)
    per_worker = _spread(c, {c.worker: True}, lambda node: () if node in c.shared_indices else node.args)
    combined = _spread(c, dict.fromkeys(c.combined, True), lambda node: node.args)
    # A value that starts from the worker's number is meant to be its own.
    partial = {node: origin for node, origin in partial.items() if node not in per_worker}
    stores = [touch for touch in c.memory.touches if touch.stored and touch.place.arrays & ~c.memory.private]
    for store in stores:
        origins = [partial[node] for node in (*_inputs(store), *store.guards) if node in partial]
        has_own_place = any(node in per_worker for node, _ in store.place.address.terms)
        has_won = any(test in partial and test in combined for test in store.guards)  # `if best == all_max(best)`
        if origins and not (has_own_place or has_won or _takes_turns(c, store, stores, per_worker)):
            raise _used_as_shared(origins[0], store.line)
    for combination in c.combinations:
        if not _is_corrected(c, combination.value):
            reducing.check(c, combination, partial)
        line = combination.line
        for part in combination.value.parts if combination.op == "add" else ():
            if part in partial:
                if _has_common_start(c, part, partial, per_worker):
                    raise _counted_six_times(partial[part].what, line, ("the loop is", partial[part].line))
            else:
                _check_total_of_range(c, part, per_worker, line)


def _is_corrected(c: TraceContext, value: LaneValue) -> bool:
    """Whether a combined value has been used on the workers' own since their loop, as in a running softmax."""
    inputs = sources(value.parts, lambda node: node in c.partials, lambda node: _inputs_with_tests(c, node))
    return any(node in c.combined for node in inputs)


def _inputs_with_tests(c: TraceContext, node: SsaNode) -> Iterable[SsaNode]:
    return (*node.args, *deciding_tests(c, node)) if node.op == "phi" else node.args


def _counted_six_times(what: str, line: int, related: tuple[str, int] | None = None) -> MistakeError:
    message = (
        f"{what} holds an amount on every worker that is no part of its own passes, such as its starting value, and "
        "all_sum would count that six times; start from 0, and add it afterwards"
    )
    return MistakeError(message, line, related)


def _check_total_of_range(c: TraceContext, total: SsaNode, per_worker: dict[SsaNode, bool], line: int) -> None:
    """A loop over a range is either run whole by every worker, or shared by hand, as in `range(worker(), n, 6)`."""
    headers = {loop.header for loop in c.b.loops}
    terms = sources([total], lambda node: node.op not in REARRANGEMENTS and not node.op.endswith(SUMS))
    running = [node for node in terms if node.op == "phi" and node.block in headers and node not in c.limits]
    is_whole = running or any(node in c.combined for node in sources([total]))
    if is_whole and not c.names_workers and not may_differ(c, [total]):
        message = "every worker has added up the whole of this total, so all_sum would give six times it"
        raise MistakeError(f"{message}; loop over parallel, or leave out all_sum", line)
    for start in (phi.args[0] for phi in running):
        is_zero = all(
            node.op in REARRANGEMENTS or (node.op == "constant" and not node.data) for node in sources([start])
        )
        if not (is_zero or start in running or start in per_worker or may_differ(c, [start])):
            raise _counted_six_times("this total", line)


def _used_as_shared(origin: PartialValue, line: int) -> MistakeError:
    message = (
        f"each of the six workers has its own {origin.what}, made by its own passes of a parallel loop, but this uses "
        "it as if they shared one; combine the six with lang.all_sum, all_max or all_min, or loop over a range"
    )
    return MistakeError(message, line, ("it is made", origin.line))


def _inputs(store: Touch) -> list[SsaNode]:
    assert store.stored
    return [*store.stored.parts, *(node for node, _ in store.place.address.terms)]


def _takes_turns(c: TraceContext, store: Touch, stores: list[Touch], per_worker: dict[SsaNode, bool]) -> bool:
    """Whether every worker makes such a store under a test of its number."""
    if sole_worker(c, store.guards) is None:
        return any(test in per_worker and test.op == "cmpeq" for test in store.guards)
    alike = {sole_worker(c, other.guards) for other in stores if other.place.arrays == store.place.arrays}
    return alike >= set(range(WORKERS))


def _spread(
    c: TraceContext, marks: dict[SsaNode, _Mark], inputs_of: Callable[[SsaNode], Iterable[SsaNode]]
) -> dict[SsaNode, _Mark]:
    """Give a mark to every node that has a marked input."""
    nodes = [node for block in c.b.blocks for node in (*block.phis, *block.nodes)]
    while True:
        count = len(marks)
        for node in nodes:
            if node not in marks and (marked := [source for source in inputs_of(node) if source in marks]):
                marks[node] = marks[marked[0]]
        if len(marks) == count:
            return marks


def _partial_values(c: TraceContext) -> dict[SsaNode, PartialValue]:
    partial = dict(c.partials)
    while True:
        _spread(c, partial, lambda node: _inputs_with_tests(c, node))
        loaded = {node: origin for node, origin in _partial_loads(c, partial) if node not in partial}
        if not loaded:
            return partial
        partial |= loaded


def _partial_loads(c: TraceContext, partial: dict[SsaNode, PartialValue]) -> Iterator[tuple[SsaNode, PartialValue]]:
    """What is loaded from a local array is partial if other passes of a parallel loop may have stored it."""
    region_of = {position: number for number, region in enumerate(c.regions) for position in region.touches}
    touches = [(at, touch) for at, touch in enumerate(c.memory.touches) if touch.place.arrays & c.memory.locals]
    for position, load in touches:
        stores = [(at, touch) for at, touch in touches if touch.stored and touch.place.arrays & load.place.arrays]
        region = region_of.get(position)
        own = [(at, store) for at, store in stores if region is not None and region_of.get(at) == region]
        earlier = [(at, store) for at, store in stores if at < position]
        if not isinstance(load.loaded, LaneValue) or not (own or earlier):
            continue
        at, store = own[0] if own and own[0][0] > position else earlier[-1]
        is_of_other_passes = at in region_of and (at > position or region_of[at] != region)
        is_indexed_by_pass = any(node in c.shared_indices for node, _ in store.place.address.terms)
        is_stale = is_of_other_passes or (is_indexed_by_pass and store.place.address != load.place.address)
        if is_stale or any(node in partial for node in _inputs(store)):
            yield from ((part, PartialValue("local array", store.line)) for part in load.loaded.parts)


def _stored_outside_loops(c: TraceContext, load: SsaNode) -> tuple[SsaNode, ...]:
    """What is put in a load's array before it, other than by parallel loops."""
    shared = {position for region in c.regions for position in region.touches}
    touches = (touch for position, touch in enumerate(c.memory.touches) if position not in shared)
    stored = (touch.stored for touch in touches if touch.stored and touch.place.arrays & load.data.arrays)
    return tuple(part for value in stored for part in value.parts if part.number < load.number)


def _has_common_start(
    c: TraceContext, total: SsaNode, partial: dict[SsaNode, PartialValue], per_worker: dict[SsaNode, bool]
) -> bool:
    """Whether a sum has a term, other than 0, that comes from outside the parallel loops."""
    pending = [total]
    seen = {total}
    while pending:
        node = pending.pop()
        if node in c.partials:
            terms = c.partials[node].start
        elif node.op in REARRANGEMENTS or (node in partial and node.op.endswith(SUMS)):
            terms = node.args
        elif node in partial and node.op == "load":
            terms = _stored_outside_loops(c, node)
        elif node in partial:
            terms = tuple(term for term in node.args if term in partial) if node.op.endswith("mul") else ()
        elif node in per_worker or (node.op == "constant" and not node.data):
            terms = ()
        else:
            return True
        pending += set(terms) - seen
        seen.update(terms)
    return False
