"""Whether the passes of a parallel loop can meet in memory.

There are three answers. Passes that are shown to keep apart are shared out. Passes that plainly meet are refused, or go
to one worker. The rest depend on values that are known only at run time. They are shared, and the simulator watches
them.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.analysis.dependence import Motion
from ipuflow.kernels.front.analysis.sharing import may_differ, sole_worker, sources
from ipuflow.kernels.front.context import TraceContext
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.ir import Affine, SsaLoop, SsaNode

_MOST_PLACES_PAIRED = 64  # of one array. Comparing more, each with each, would take too long
_LONGEST_KNOWN_LOOP = 1 << 15  # an index that may go higher is bounded only by the size of memory


def unproven_arrays(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> int:
    """A bit for each array in which one pass may use what another stores."""
    unproven = 0
    for group in dependence.by_array(touches, [touch for touch in touches if touch.stored]):
        if not _keep_apart(c, loop, group):
            for touch in group:
                unproven |= touch.place.arrays
    return unproven


def _keep_apart(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch]) -> bool:
    fixed = (node for touch in touches for node, _ in dependence.motion(loop, touch.place.address).fixed.terms)
    if may_differ(c, (node for node in fixed if node not in c.shared_indices)) and loop.index in c.shared_indices:
        return False
    if dependence.window(loop, touches, c.limits):
        return True
    distinct = list({(touch.place, touch.stored is None): touch for touch in touches}.values())
    return len(distinct) <= _MOST_PLACES_PAIRED and all(
        _are_apart(loop, first, second, c.limits)
        for first, second in combinations_with_replacement(distinct, 2)
        if first.stored or second.stored
    )


def _are_apart(loop: SsaLoop, first: Touch, second: Touch, limits: Mapping[SsaNode, Affine]) -> bool:
    """Whether two accesses share no byte when different passes make them."""
    assert loop.index
    if dependence.window(loop, [first, second], limits):
        return True
    one, other = (dependence.motion(loop, touch.place.address) for touch in (first, second))
    stride = abs(one.stride.constant)
    size = max(first.place.size, second.place.size)
    if one.stride != other.stride or one.stride.terms or stride < size:
        return False
    if one.fixed != other.fixed:
        return _lie_in_different_runs(one, other, limits[loop.index])
    # Rows that are a multiple of `pitch` apart, as in x[j * pitch + i].
    factors = (factor for motion in (one, other) for _, factor in motion.rest.terms)
    pitch = math.gcd(other.rest.constant - one.rest.constant, *factors)
    if pitch >= stride * loop.index.high + size:
        return True
    # The passes that are k apart meet if k strides cancel a distance that the two can have.
    least = other.rest.span[0] - one.rest.span[1] - first.place.size + 1
    most = other.rest.span[1] - one.rest.span[0] + second.place.size - 1
    nearest = max(-(-least // stride), -loop.index.high)
    furthest = min(most // stride, loop.index.high)
    return nearest > furthest or nearest == furthest == 0


def _lie_in_different_runs(one: Motion, other: Motion, count: Affine) -> bool:
    """As x[i] and x[n + i] do, in a loop of n passes."""
    run = Affine().plus(dependence.without_promises(count), abs(one.stride.constant))
    distance = dependence.without_promises(other.fixed.plus(other.rest).plus(one.fixed.plus(one.rest), -1))
    if not (one.is_linear and other.is_linear and run.terms and distance.terms):
        return False
    runs = distance.terms[0][1] // run.terms[0][1]
    beyond = distance.plus(run, -runs)
    return runs != 0 and not beyond.terms and beyond.constant * runs >= 0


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


def why_passes_meet(c: TraceContext, loop: SsaLoop, touches: Sequence[Touch], least_passes: int) -> str:
    """The reason why a parallel loop must go to one worker, or nothing."""
    read = {touch.place for touch in touches if not touch.stored}
    for store in (touch for touch in touches if touch.stored):
        name = c.memory.name_of(store.place.arrays)
        if store.place in read and _is_chosen_by_data(c, loop, store):
            return f'its passes update elements of "{name}" that their data chooses, and two may choose the same'
        if c.choices.is_users and _meets_another_pass(c, loop, store, touches, least_passes):
            return f'several of its passes use one element of "{name}", and some of them store it'
    return ""


def _is_chosen_by_data(c: TraceContext, loop: SsaLoop, store: Touch) -> bool:
    moves = dependence.motion(loop, store.place.address)
    if not moves.rest.terms or moves.stride != Affine():
        return False
    # An inner loop's counter, or the worker's number, is taken to keep the passes apart.
    terms = [node for node, _ in store.place.address.terms]
    computed = sources(terms, lambda node: node is loop.index or node.op == "load")
    is_counted = any(node.op == "phi" and node.varies & loop.bit for node in computed)
    return not is_counted and c.worker not in sources(terms)


def _meets_another_pass(
    c: TraceContext, loop: SsaLoop, store: Touch, touches: Sequence[Touch], least_passes: int
) -> bool:
    """Only addresses that are sums of the loops' counters can be seen to."""
    assert store.stored
    fixed, stride, rest = dependence.motion(loop, store.place.address)
    is_plain = not stride.terms and all(node in c.limits for node, _ in rest.terms)
    if not is_plain or may_differ(c, (node for node, _ in fixed.terms)) or _is_for_one_pass(c, loop, store):
        return False
    alike = [touch for touch in touches if touch.place.address.terms == store.place.address.terms]
    if not stride.constant:
        is_same_value = not any(part.varies & loop.bit for part in store.stored.parts)
        return not is_same_value or any(touch.stored != store.stored for touch in alike)
    for other in alike:
        distance = other.place.address.constant - store.place.address.constant
        if distance and not (_is_unconditional(c, loop, store) and _is_unconditional(c, loop, other)):
            continue  # as in a red-black sweep, where a test keeps them apart
        if distance and distance % stride.constant == 0 and abs(distance // stride.constant) < max(least_passes, 2):
            return True
        gaps = (distance + stride.constant, distance - stride.constant)
        if any(_can_cover(gap, index, factor) for gap in gaps for index, factor in rest.terms):
            return True
    return False


def _can_cover(gap: int, index: SsaNode, factor: int) -> bool:
    """Whether two passes of an inner loop are sure to be so many bytes apart, if it has two."""
    return gap % factor == 0 and abs(gap // factor) <= (index.high if index.high < _LONGEST_KNOWN_LOOP else 1)


def _tests_within(c: TraceContext, loop: SsaLoop, touch: Touch) -> list[SsaNode]:
    return [test for test in touch.guards if test not in c.loop_counts and test.varies & loop.bit]


def _is_unconditional(c: TraceContext, loop: SsaLoop, touch: Touch) -> bool:
    return not _tests_within(c, loop, touch)


def _is_for_one_pass(c: TraceContext, loop: SsaLoop, touch: Touch) -> bool:
    """Whether it stands under a test such as `i == 0`."""
    compared = (side for test in _tests_within(c, loop, touch) if test.op == "cmpeq" for side in test.args)
    picks_pass = any(node is loop.index for side in compared for node, _ in Affine.of(side).terms)
    return picks_pass or sole_worker(c, touch.guards) is not None
