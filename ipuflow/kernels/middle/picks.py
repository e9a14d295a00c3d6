"""Quicker ways to pick one of two values.

A value that a flag picks from two constants, such as the score of a match, is one load from a table of the two.
"""

from collections.abc import Callable
from typing import NamedTuple

from ipuflow.kernels.ir import WORD, Affine, BasicBlock, MemoryRange, SsaBuilder, SsaNode
from ipuflow.kernels.middle.tidy import users_of
from ipuflow.target.isa.registers import VERTEX_BASE

_LOGIC: dict[str, Callable[[int, int], int]] = {
    "and": lambda x, y: x & y,
    "andc": lambda x, y: x & ~y,
    "or": lambda x, y: x | y,
}


class _Pick(NamedTuple):
    flag: SsaNode | None  # which is 0 or 1. A constant has none
    words: tuple[int, int]  # by the flag


def simplify_picks(b: SsaBuilder) -> None:
    for block in (block for block in b.blocks if block.loops):
        for select in [node for node in block.nodes if node.op == "select"]:
            _simplify_select(b, block, select)
    picks: dict[SsaNode, _Pick] = {}
    for node in (node for block in b.blocks if block.loops for node in block.nodes):
        if node.width == 1 and (pick := _pick_of(node, picks)):
            picks[node] = pick
    users = users_of(b) if picks else {}
    for node, pick in picks.items():
        if any(user not in picks for user in users[node]):
            _replace(b, node, pick)


def _simplify_select(b: SsaBuilder, block: BasicBlock, select: SsaNode) -> None:
    test, x, y = select.args
    if test.op == "cmpslt" and test.args in ((x, y), (y, x)) and x.op != "constant":
        select.op = "min" if test.args[0] is x else "max"
        select.args = (x, y)
    elif _is_flag(test) and _adds_a_constant(x) and _adds_a_constant(y) and x.args[0] is y.args[0]:
        amount = b.make("select", (test, x.args[1], y.args[1]), "m")
        amount.block = block
        amount.varies = select.varies
        block.nodes.insert(block.nodes.index(select), amount)
        select.op = "add"
        select.args = (x.args[0], amount)


def _adds_a_constant(node: SsaNode) -> bool:
    return node.op == "add" and node.args[1].op == "constant"


def _is_flag(node: SsaNode) -> bool:
    return node.file == "m" and (node.low, node.high) == (0, 1)


def _pick_of(node: SsaNode, picks: dict[SsaNode, _Pick]) -> _Pick | None:
    if node.op == "select" and _is_flag(node.args[0]) and node.args[1].op == node.args[2].op == "constant":
        return _Pick(node.args[0], (node.args[2].data, node.args[1].data))
    if node.op == "to_a":
        terms, constant = Affine.of(node.args[0])
        if len(terms) == 1 and _is_flag(terms[0][0]) and terms[0][0] in (node.args[0], *node.args[0].args):
            return _Pick(terms[0][0], (constant & WORD, constant + terms[0][1] & WORD))
        return picks.get(node.args[0])
    if node.op in _LOGIC and node.file == "a":
        x, y = (_Pick(None, (part.data, part.data)) if part.op == "constant" else picks.get(part) for part in node.args)
        if x and y and len({x.flag, y.flag} - {None}) == 1:
            when_clear, when_set = map(_LOGIC[node.op], x.words, y.words)
            return _Pick(x.flag or y.flag, (when_clear, when_set))
    return None


def _replace(b: SsaBuilder, node: SsaNode, pick: _Pick) -> None:
    assert pick.flag
    node.data = None
    if node.file == "m" and pick.words == (0, 1):
        node.op = "copy"
        node.args = (pick.flag,)
    elif node.file == "m" and pick.words[0] == 0:
        node.op = "mul"
        node.args = (pick.flag, b.constant(pick.words[1]))
    else:
        node.op = "load"
        node.args = (b.fixed(VERTEX_BASE), pick.flag)
        node.data = MemoryRange(0, Affine(((node.args[0], 1), (pick.flag, 4)), b.table(pick.words)), 4)
