"""Dropping what nothing needs, and moving what never changes out of loops."""

from collections import defaultdict

from ipuflow.kernels.ir import ACCUMULATING, EFFECTS, Affine, SsaBuilder, SsaLoop, SsaNode

_FIXED_IN_PLACE = EFFECTS | {"result"}
_MAY_STORE = EFFECTS - {"raise", "print", *ACCUMULATING}


def simplify_tests(b: SsaBuilder) -> None:
    """Branches compare with zero themselves."""
    for block in b.blocks:
        while (test := block.test) and test.op in ("cmpeq", "cmpne", "cmpslt") and not block.tests_sign:
            if test.args[1].op != "constant" or test.args[1].data:
                break
            block.test = test.args[0]
            block.tests_sign = test.op == "cmpslt"
            if test.op == "cmpeq":
                block.successors.reverse()


def sweep(b: SsaBuilder) -> None:
    pending = [n for block in b.blocks for n in block.nodes if n.op in EFFECTS and (n.op != "barrier" or n.data)]
    pending += (block.test for block in b.blocks if block.test)
    pending += (node for loop in b.loops for node in (loop.count, loop.further) if node)
    live = set(pending)
    while pending:
        for node in pending.pop().args:
            if node not in live:
                live.add(node)
                pending.append(node)
    for block in b.blocks:
        block.nodes = [node for node in block.nodes if node in live]
        block.phis = [node for node in block.phis if node in live]


def users_of(b: SsaBuilder) -> dict[SsaNode, list[SsaNode | None]]:
    """None stands for a branch or a loop's count."""
    users: dict[SsaNode, list[SsaNode | None]] = defaultdict(list)
    for node in (node for block in b.blocks for node in (*block.phis, *block.nodes)):
        for argument in node.args:
            users[argument].append(node)
    counts = (node for loop in b.loops for node in (loop.count, loop.further, loop.first))
    for control in filter(None, (*(block.test for block in b.blocks), *counts)):
        users[control].append(None)
    return users


def is_inside(loop: SsaLoop, node: SsaNode) -> bool:
    return node.block is not None and loop in node.block.loops


def standing_alone(b: SsaBuilder, node: SsaNode) -> SsaNode:
    """The same integer with no linear form, whose terms may have been swept away."""
    return b.pure("copy", (node,), "m") if node.args else node


def first_index(b: SsaBuilder, loop: SsaLoop) -> SsaNode:
    assert loop.first
    with b.at(loop.preheader):
        return standing_alone(b, loop.first)


def in_first_pass(b: SsaBuilder, loop: SsaLoop, form: Affine) -> Affine:
    """A linear form of a loop's index, with the index's first value in its place."""
    assert loop.index
    factor = dict(form.terms)[loop.index]
    return form.plus(Affine(((loop.index, factor),)), -1).plus(Affine.of(first_index(b, loop)), factor)


def hoist(b: SsaBuilder) -> None:
    for loop in reversed(b.loops):
        blocks = [block for block in b.blocks if loop in block.loops]
        written = 0
        for node in (node for block in blocks for node in block.nodes if node.op in _MAY_STORE):
            if node.op != "asm" or any(line.stores for line in node.data.lines):
                written |= node.data.arrays if node.op == "store" else -1
        # A load may fault, so it moves only if the first pass is sure to make it.
        certain = loop.latch.dominators if loop.latch and not loop.leaves_early else loop.header.bit
        for block in (block for block in blocks if block.is_rare == loop.header.is_rare):
            staying = []
            for node in block.nodes:
                is_stuck = node.op in _FIXED_IN_PLACE or any(is_inside(loop, argument) for argument in node.args)
                if is_stuck or (node.op == "load" and (node.data.arrays & written or not block.bit & certain)):
                    staying.append(node)
                else:
                    node.block = loop.preheader
                    loop.preheader.nodes.append(node)
            block.nodes = staying
