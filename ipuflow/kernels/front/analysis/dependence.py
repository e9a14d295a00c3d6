"""How the addresses in a loop move from one pass to the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.ir import Affine, SsaLoop, SsaNode
from ipuflow.target import memory


class Motion(NamedTuple):
    """An address, as fixed + stride * index + rest."""

    fixed: Affine  # with no constant
    stride: Affine
    rest: Affine  # the constant, and whatever else changes within the loop

    @property
    def is_linear(self) -> bool:
        return not self.stride.terms and not self.rest.terms


class PassWindow(NamedTuple):
    """Each pass keeps to `stride` bytes of its own, which begin at fixed + stride * index + low."""

    fixed: Affine
    stride: Affine
    low: int
    slack: int  # bytes at the end that it leaves alone


def motion(loop: SsaLoop, address: Affine) -> Motion:
    fixed = []
    stride = Affine()
    rest = []
    for node, factor in address.terms:
        others = [argument for argument in node.args if argument is not loop.index] if node.op == "mul" else []
        if node is loop.index:
            stride = stride.moved(factor)
        elif not node.varies & loop.bit:
            fixed.append((node, factor))
        elif len(others) == 1 and not others[0].varies & loop.bit:
            stride = stride.plus(Affine.of(others[0]), factor)
        else:
            rest.append((node, factor))
    return Motion(Affine(tuple(fixed)), stride, Affine(tuple(rest), address.constant))


def window(loop: SsaLoop, touches: Sequence[Touch], limits: Mapping[SsaNode, Affine]) -> PassWindow | None:
    motions = [motion(loop, touch.place.address) for touch in touches]
    fixed, stride, _ = motions[0]
    if any(motion[:2] != (fixed, stride) for motion in motions):
        return None
    low = min(motion.rest.span[0] for motion in motions)
    slacks = []
    for touch, (_, _, rest) in zip(touches, motions, strict=True):
        room = Affine((), abs(stride.constant))
        end = Affine((), 0)
        if not stride.terms:
            slacks.append(room.constant - (rest.span[1] + touch.place.size - low))
            continue
        # The length of a row is not known, but the inner loop may be bounded by the same number.
        for node, factor in rest.terms:
            if node not in limits or factor < 0:
                return None
            end = end.plus(limits[node].moved(-1), factor)
        spare = without_promises(stride).plus(without_promises(end), -1).moved(low - rest.constant - touch.place.size)
        slacks.append(-1 if spare.terms else spare.constant)
    return PassWindow(fixed, stride, low, min(slacks)) if min(slacks) >= 0 else None


def without_promises(form: Affine) -> Affine:
    plain = Affine((), form.constant)
    for node, factor in form.terms:
        plain = plain.plus(without_promises(Affine.of(node.args[0])) if node.op == "copy" else Affine.of(node), factor)
    return plain


def by_array(touches: Sequence[Touch], stores: Sequence[Touch]) -> list[list[Touch]]:
    """For each array among the stores, the touches that may be in it."""
    arrays = dict.fromkeys(store.place.arrays for store in stores)
    return [[touch for touch in touches if touch.place.arrays & array] for array in arrays]


def are_independent(loop: SsaLoop, touches: Sequence[Touch], limits: Mapping[SsaNode, Affine]) -> bool:
    stores = [touch for touch in touches if touch.stored]
    return all(window(loop, group, limits) for group in by_array(touches, stores))


def word_boundaries(loop: SsaLoop, touches: Sequence[Touch], limits: Mapping[SsaNode, Affine]) -> set[int]:
    """The passes, modulo 4, that can start a worker's share without splitting a word."""
    partial_stores = [touch for touch in touches if touch.splits_a_word]
    starts = set(range(4))
    for group in by_array(partial_stores, partial_stores):
        found = window(loop, group, limits)
        if found is None or found.fixed.zeros < 2:
            return set()
        stride = found.stride.constant
        # Where the windows of this pass and the one before meet. The lower one may leave the end of its own alone.
        meetings = {start: found.low + stride * start - min(stride, 0) for start in starts}
        known = (start for start in starts if start << min(found.stride.term_zeros, 2) & 3 == 0)
        starts = {start for start in known if meetings[start] % 4 <= found.slack}
    return starts


def most_passes(loop: SsaLoop, touches: Sequence[Touch], latch_dominators: int) -> int | None:
    """A loop that steps through memory in every pass must end before the memory does."""
    motions = (motion(loop, touch.place.address) for touch in touches if touch.block.bit & latch_dominators)
    widest = max((abs(motion.stride.constant) for motion in motions if motion.is_linear), default=0)
    return memory.SIZE // widest + 1 if widest and not loop.leaves_early else None
