"""Keeping in a register what would soon be loaded again, such as the cell to the left in a table."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from ipuflow.kernels.back.tidy import is_inside
from ipuflow.kernels.ir import EFFECTS, Affine, BasicBlock, MemoryRange, SsaBuilder, SsaLoop, SsaNode
from ipuflow.kernels.tactics import Tactic, Tactics


def forward_loads(b: SsaBuilder, tactics: Tactics) -> None:
    for block in b.blocks:
        _forward_stores(block, tactics)
    for loop in b.loops:
        nodes = loop.header.nodes
        is_plain = not any(node.op == "pack" or (node.op in EFFECTS and node.op != "store") for node in nodes)
        if not (loop.count and loop.latch is loop.header and is_plain):
            continue
        accesses = [node for node in nodes if node.op in ("load", "store")]
        sources = {load: source for load in accesses if (source := _source_of(loop, load, accesses))}
        if sources and tactics.uses(Tactic.FORWARD_LOADS):
            for load, source in sources.items():
                _replace_by_phi(b, loop, load, source)


def _forward_stores(block: BasicBlock, tactics: Tactics) -> None:
    """What has just been stored need not be loaded."""
    stores: list[SsaNode] = []
    for node in block.nodes:
        if node.op in EFFECTS:
            stores = [*stores, node] if node.op == "store" else []
        elif node.op == "load":
            last = next((store for store in reversed(stores) if store.data.may_overlap(node.data)), None)
            if (
                last
                and last.data == node.data
                and last.args[0].file == node.file
                and tactics.uses(Tactic.FORWARD_LOADS)
            ):
                _make_copy(node, last.args[0])


def _make_copy(load: SsaNode, source: SsaNode) -> None:
    load.op = "copy"
    load.args = (source,)
    load.data = None


def _source_of(loop: SsaLoop, load: SsaNode, accesses: Sequence[SsaNode]) -> SsaNode | None:
    """The value, in one pass, of what `load` gives in the next."""
    place: MemoryRange = load.data
    terms = dict(place.address.terms)
    step = terms.pop(loop.index, 0) * loop.stride if loop.index else 0
    if load.op != "load" or place.size != 4 or not step or any(is_inside(loop, term) for term in terms):
        return None
    if any(node.op == "store" and node.data.may_overlap(place) for node in accesses[: accesses.index(load)]):
        return None
    following = place._replace(address=place.address.moved(step))
    for node in reversed(accesses):
        value = node.args[0] if node.op == "store" else node
        if node.data == following and value.file == load.file:
            return value
        if node.op == "store" and node.data.may_overlap(following):
            return None
    return None


def _replace_by_phi(b: SsaBuilder, loop: SsaLoop, load: SsaNode, source: SsaNode) -> None:
    assert loop.index
    assert loop.first
    place: MemoryRange = load.data
    factor = dict(place.address.terms)[loop.index]
    with b.at(loop.preheader):
        # The terms of its linear form may have been swept away, so it must stand for itself.
        start = b.pure("copy", (loop.first,), "m") if loop.first.args else loop.first
        address = place.address.plus(Affine(((loop.index, factor),)), -1).plus(Affine.of(start), factor)
        first = b.effect("load", (node for node, _ in address.terms), load.file, 1, place._replace(address=address))
    first.line = load.line
    _make_copy(load, b.phi(loop.header, (first, source), load))


def shift_lanes(b: SsaBuilder, tactics: Tactics) -> None:
    """Take an unaligned pair from the two aligned pairs around it, if they are loaded anyway and loads abound."""
    for block in (block for block in b.blocks if block.loops):
        written = reduce(
            or_, (node.data.arrays if node.op == "store" else -1 for node in block.nodes if node.op in EFFECTS), 0
        )
        loads = [node for node in block.nodes if node.op == "load" and not node.data.arrays & written]
        pairs = {node.data.address: node for node in loads if node.data.size == 8}
        floats = [node for node in block.nodes if node.file == "a" and node.op not in ("load", "pack", "lane", "copy")]
        constants = {argument for node in floats for argument in node.args if argument.block is not block}
        excess = sum(node.op in ("load", "store") for node in block.nodes) + len(constants) - len(floats)
        for pack in [node for node in block.nodes if node.op == "pack"]:
            low, high = pack.args
            if excess < 2 or not all(word in loads and word.data.size == 4 for word in pack.args):
                continue
            below, above = pairs.get(low.data.address.moved(-4)), pairs.get(high.data.address)
            if below and above and tactics.uses(Tactic.SHIFT_LANES):
                for pair in (below, above):
                    if block.nodes.index(pair) > block.nodes.index(pack):
                        block.nodes.remove(pair)
                        block.nodes.insert(block.nodes.index(pack), pair)
                pack.op = "roll32"
                pack.args = (below, above)
                pack.data = None
                excess -= 3
