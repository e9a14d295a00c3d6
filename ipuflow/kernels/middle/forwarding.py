"""Keeping in a register what would soon be loaded again, such as the cell to the left in a table."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from ipuflow.kernels.ir import EFFECTS, BasicBlock, MemoryRange, SsaBuilder, SsaLoop, SsaNode
from ipuflow.kernels.middle.tidy import in_first_pass, is_inside
from ipuflow.kernels.tactics import Tactic, Tactics


def forward_loads(b: SsaBuilder, tactics: Tactics) -> None:
    for block in b.blocks:
        _forward_stores(block, tactics)
    for loop in b.loops:
        nodes = loop.header.nodes
        is_plain = not any(node.op in EFFECTS and node.op != "store" for node in nodes)
        if not (loop.count and loop.latch is loop.header and is_plain):
            continue
        accesses = [node for node in nodes if node.op in ("load", "store")]
        sources = {load: source for load in accesses if (source := _source_of(loop, load, accesses))}
        packs = {node.args: node for node in nodes if node.op == "pack"}
        if sources and not packs and tactics.uses(Tactic.FORWARD_LOADS):
            for load, source in sources.items():
                _make_copy(load, b.phi(loop.header, (_first_load(b, loop, load), source), load))
        # There are registers for one pair. It trades two loads for a move.
        for words, pack in packs.items():
            following = packs.get(tuple(sources.get(word, word) for word in words))
            if following and all(word in sources for word in words) and tactics.uses(Tactic.CARRY_PAIRS):
                firsts = tuple(_first_load(b, loop, word) for word in words)
                with b.at(loop.preheader):
                    carried = b.phi(loop.header, (b.pure("pack", firsts, "a", 2), following), pack)
                _make_copy(pack, carried)
                if between := packs.get((words[1], following.args[0])):
                    _roll_between(loop.header, between, carried, following)
                break


def _roll_between(block: BasicBlock, between: SsaNode, carried: SsaNode, following: SsaNode) -> None:
    """(x[0], x[1]) lies between the pair that was carried and the one that will be."""
    position = block.nodes.index(between)
    if any(node.op == "store" for node in block.nodes[position : block.nodes.index(following)]):
        return
    late = [node for node in (*following.args, following) if node in block.nodes[position:]]
    block.nodes[position:] = [*late, *(node for node in block.nodes[position:] if node not in late)]
    between.op = "roll32"
    between.args = (carried, following)
    between.data = None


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


def _first_load(b: SsaBuilder, loop: SsaLoop, load: SsaNode) -> SsaNode:
    """The same load for the first pass, ahead of the loop."""
    place: MemoryRange = load.data
    address = in_first_pass(b, loop, place.address)
    with b.at(loop.preheader):
        first = b.effect("load", (node for node, _ in address.terms), load.file, 1, place._replace(address=address))
    first.line = load.line
    return first


def shift_lanes(b: SsaBuilder, tactics: Tactics) -> None:
    """Where loads abound, take the words of unaligned pairs from aligned pairs that are loaded anyway."""
    for block in (block for block in b.blocks if block.loops):
        floats = [node for node in block.nodes if node.file == "a" and node.op not in ("load", "pack", "lane", "copy")]
        constants = {argument for node in floats for argument in node.args if argument.block is not block}
        excess = sum(node.op in ("load", "store") for node in block.nodes) + len(constants) - len(floats)
        shifter = _Shifter(b, block, tactics)
        for rewrite in (shifter.roll, shifter.swap):
            for node in list(block.nodes):
                if excess >= 2 and rewrite(node):
                    excess -= 3  # two loads have gone, and one shuffle has come


class _Shifter:
    def __init__(self, b: SsaBuilder, block: BasicBlock, tactics: Tactics) -> None:
        self.b = b
        self.block = block
        self.tactics = tactics
        effects = (node.data.arrays if node.op == "store" else -1 for node in block.nodes if node.op in EFFECTS)
        written = reduce(or_, effects, 0)
        loads = [node for node in block.nodes if node.op == "load" and not node.data.arrays & written]
        self.words = {node: node.data.address for node in loads if node.data.size == 4}
        self.pairs = {node.data.address: node for node in loads if node.data.size == 8}

    def _is_of_words(self, node: SsaNode) -> bool:
        return node.op == "pack" and all(word in self.words for word in node.args)

    def _put_before(self, user: SsaNode, node: SsaNode) -> SsaNode:
        nodes = self.block.nodes
        if node not in nodes[: nodes.index(user)]:
            self.block.nodes = nodes = [other for other in nodes if other is not node]
            nodes.insert(nodes.index(user), node)
            node.block = self.block
        return node

    def roll(self, pack: SsaNode) -> bool:
        """(x[1], x[2]) lies between (x[0], x[1]) and (x[2], x[3])."""
        if not self._is_of_words(pack):
            return False
        low, high = (self.words[word] for word in pack.args)
        if low.moved(-4) not in self.pairs or high not in self.pairs or not self.tactics.uses(Tactic.SHIFT_LANES):
            return False
        pack.op = "roll32"
        pack.args = tuple(self._put_before(pack, self.pairs[address]) for address in (low.moved(-4), high))
        pack.data = None
        return True

    def swap(self, total: SsaNode) -> bool:
        """(x[-1], x[0]) + (x[1], x[2]) is (x[-1], x[2]) + (x[1], x[0])."""
        if total.op != "f32v2add" or not all(map(self._is_of_words, total.args)):
            return False
        for left, right in (total.args, total.args[::-1]):
            middle = self.words[left.args[1]]
            is_around = middle in self.pairs and self.words[right.args[0]] == middle.moved(4)
            if is_around and self.tactics.uses(Tactic.SHIFT_LANES):
                pair = self._put_before(total, self.pairs[middle])
                outer = self.b.make("pack", (left.args[0], right.args[1]), "a", 2, False)
                swapped = self.b.make("roll32", (pair, pair), "a", 2)
                total.args = (self._put_before(total, outer), self._put_before(total, swapped))
                return True
        return False
