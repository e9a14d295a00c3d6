"""Using a worker's accumulators, which multiply and add in one instruction, for one sum of an innermost loop.

`f32v2mac a, b` adds a * b to them. `f32v2axpy d, x, y` gives d what they held, and sets them to $TAS * x + y. So a sum
is read by the instruction that starts the next, and the store of a sum that each pass makes lags by one pass.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuflow.kernels.front.values import float_bits
from ipuflow.kernels.ir import EFFECTS, BasicBlock, SsaBuilder, SsaLoop, SsaNode
from ipuflow.kernels.middle.tidy import is_inside, users_of
from ipuflow.kernels.tactics import Tactic, Tactics
from ipuflow.kernels.types import F32

_LEAST_PASSES = 4
_Users = Mapping[SsaNode, Sequence[SsaNode | None]]


class _Sum(NamedTuple):
    """scale * x + y, and then each of some products."""

    scale: SsaNode
    x: SsaNode
    y: SsaNode
    start: SsaNode  # the addition of the first two terms
    products: list[tuple[SsaNode, SsaNode]]  # each with its addition
    saving: int  # in instructions


def use_accumulators(b: SsaBuilder, tactics: Tactics) -> None:
    users = users_of(b)
    outer = {loop for block in b.blocks for loop in block.loops[:-1]}
    scales = []
    for loop in b.loops:
        effects = [node for block in b.blocks if loop in block.loops for node in block.nodes if node.op in EFFECTS]
        is_plain = all(node.op == "store" for node in effects) and not loop.leaves_early
        if (
            loop in outer
            or not (loop.count and is_plain)
            or loop.expected_passes < _LEAST_PASSES
            or loop.header.is_rare
        ):
            continue
        if total := _running_total(loop, users):
            if tactics.uses(Tactic.ACCUMULATE):
                scales.append(_keep_total(b, loop, *total))
        elif (stored := _stored_sum(b, loop, effects, users)) and tactics.uses(Tactic.ACCUMULATE):
            scales.append(_store_late(b, loop, effects[0], stored))
    if len(scales) == 1:
        _hoist(b, scales[0])


def _is_product(loop: SsaLoop, node: SsaNode, users: _Users) -> bool:
    """Whether it has one use, and its factors are pairs, or can be made so ahead of the loop."""
    is_alone = node.op == "f32v2mul" and len(users[node]) == 1 and is_inside(loop, node)
    return is_alone and not (node.data and is_inside(loop, node.args[0]))


def _running_total(loop: SsaLoop, users: _Users) -> tuple[SsaNode, SsaNode] | None:
    """A variable that is used only to add a product to it in every pass; and that product."""
    assert loop.latch
    for phi in loop.header.phis:
        step = phi.args[-1]
        if step.op != "f32v2add" or users[phi] != [step] or not (step.block and step.block.bit & loop.latch.dominators):
            continue
        (term,) = (argument for argument in step.args if argument is not phi)
        is_private = all(user is phi or (user and user.op == "phi" and user.data is phi) for user in users[step])
        if is_private and _is_product(loop, term, users):
            return phi, term
    return None


def _keep_total(b: SsaBuilder, loop: SsaLoop, phi: SsaNode, product: SsaNode) -> SsaNode:
    assert loop.latch
    zero = b.constant(0, "a", 2)
    with b.at(loop.preheader):
        scale = b.effect("scale", (b.constant(float_bits(-0.0, F32), "a"),))  # adding -0 changes nothing
        b.effect("axpy", (zero, phi.args[0]), "a", 2)
    _make_mac(b, loop, phi.args[-1], product)
    loop.header.phis.remove(phi)
    after = loop.latch.successors[1]
    for final in [final for final in after.phis if final.data is phi]:
        after.phis.remove(final)
        after.nodes.insert(0, final)
        final.op = "axpy"
        final.args = (zero, zero)
        final.data = None
    return scale


def _make_mac(b: SsaBuilder, loop: SsaLoop, addition: SsaNode, product: SsaNode) -> None:
    x, y = product.args
    if product.data and x.op == "constant":
        x = b.constant(x.data | x.data << 32, "a", 2)
    elif product.data:
        with b.at(loop.preheader):
            x = b.pure("pack", (x, x), "a", 2, False)
    addition.op = "mac"
    addition.args = (x, y)
    addition.file = ""


def _stored_sum(b: SsaBuilder, loop: SsaLoop, stores: Sequence[SsaNode], users: _Users) -> _Sum | None:
    """The best way to make the value of a loop's only store, if that may lag."""
    if len(stores) != 1 or loop.latch is not loop.header or not loop.is_independent:
        return None
    best = None
    node = stores[0].args[0]
    products: list[tuple[SsaNode, SsaNode]] = []
    while node.op in ("f32v2add", "f32v2sub") and not node.data and len(users[node]) == 1 and is_inside(loop, node):
        found = _first_terms(b, loop, node, products, users)
        best = found if found.saving > (best.saving if best else 0) else best
        product = next((term for term in reversed(node.args) if _is_product(loop, term, users)), None)
        if product is None or node.op == "f32v2sub":
            break
        products = [(product, node), *products]
        (node,) = (term for term in node.args if term is not product)
    return best


def _first_terms(
    b: SsaBuilder, loop: SsaLoop, node: SsaNode, products: list[tuple[SsaNode, SsaNode]], users: _Users
) -> _Sum:
    left, right = node.args
    if node.op == "f32v2add":
        for term, other in ((right, left), (left, right)):
            if _is_product(loop, term, users) and term.data:
                return _Sum(term.args[0], term.args[1], other, node, products, len(products) + 1)
        return _Sum(b.constant(float_bits(1.0, F32), "a"), right, left, node, products, len(products))
    if _is_product(loop, right, users) and right.data and right.args[0].op == "constant":
        negated = b.constant(right.args[0].data ^ float_bits(-0.0, F32), "a")
        return _Sum(negated, right.args[1], left, node, products, len(products) + 1)
    return _Sum(b.constant(float_bits(-1.0, F32), "a"), right, left, node, products, len(products))


def _store_late(b: SsaBuilder, loop: SsaLoop, store: SsaNode, found: _Sum) -> SsaNode:
    with b.at(loop.preheader):
        scale = b.effect("scale", (found.scale,))
    found.start.op = "axpy"
    found.start.args = (found.x, found.y)
    for product, addition in found.products:
        _make_mac(b, loop, addition, product)
    store.args = (found.start, *store.args[1:])
    nodes = loop.header.nodes
    nodes.remove(store)
    nodes.insert(nodes.index(found.start) + 1, store)
    loop.has_lagging_store = True
    return scale


def _hoist(b: SsaBuilder, scale: SsaNode) -> None:
    """The only scale of a kernel is set ahead of the loops around it, unless something else there may change it."""
    assert scale.block
    home: BasicBlock = scale.block
    for loop in reversed(scale.block.loops):
        nodes = (node for block in b.blocks if loop in block.loops for node in block.nodes)
        if is_inside(loop, scale.args[0]) or any(node.op in ("barrier", "stream") for node in nodes):
            break
        home = loop.preheader
    if home is not scale.block:
        scale.block.nodes.remove(scale)
        home.nodes.append(scale)
        scale.block = home
