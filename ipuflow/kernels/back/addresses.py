"""Splitting each address into the operands that a load or store takes: base + delta + size * offset.

In a counted loop the delta is a cursor, which the accesses themselves can advance. Loads and stores have separate
cursors, so that the loads of one pass can overtake the stores of the one before.
"""

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from ipuflow.kernels import integers
from ipuflow.kernels.back.tidy import is_inside
from ipuflow.kernels.ir import Affine, BasicBlock, SsaBuilder, SsaLoop, SsaNode, signed

Terms: TypeAlias = tuple[tuple[SsaNode, int], ...]

LARGEST_OFFSET = 4095


class Addressed(NamedTuple):
    """Replaces a Place as the data of an access, whose arguments then end with a base, a delta and maybe an index."""

    arrays: int
    address: Affine
    size: int
    offset: int  # in bytes


def split_addresses(b: SsaBuilder) -> None:
    b.forget_expressions()
    for loop in b.loops:
        if loop.count:
            _use_cursors(b, loop)
    for block in b.blocks:
        nodes = block.nodes
        block.nodes = []
        with b.at(block):
            for node in nodes:
                if node.op in ("load", "store") and not isinstance(node.data, Addressed):
                    _split(b, block, node)
                block.nodes.append(node)


def _set(node: SsaNode, operands: tuple[SsaNode, ...], offset: int) -> None:
    node.args = (node.args[0], *operands) if node.op == "store" else operands
    node.data = Addressed(node.data.arrays, node.data.address, node.data.size, offset)


def _fitting(constant: int, size: int) -> int:
    """As much of a constant as an instruction can hold."""
    return constant - constant % size if 0 <= constant <= LARGEST_OFFSET * size else 0


def _use_cursors(b: SsaBuilder, loop: SsaLoop) -> None:
    assert loop.first
    # The terms of its linear form may have been swept away, so it must stand for itself.
    with b.at(loop.preheader):
        first = b.pure("copy", (loop.first,), "m") if loop.first.args else loop.first
    groups: dict[tuple[Terms, int, str], dict[Terms, list[SsaNode]]] = defaultdict(lambda: defaultdict(list))
    for node in (node for block in b.blocks if block.loops[-1:] == (loop,) for node in block.nodes):
        if node.op in ("load", "store"):
            terms = dict(node.data.address.terms)
            stride = terms.pop(loop.index, 0)
            if stride and not any(is_inside(loop, term) for term in terms):
                outer = tuple(term for term in terms.items() if term[0].block and term[0].block.loops)
                groups[outer, stride, node.op][tuple(term for term in terms.items() if term not in outer)].append(node)
    for (outer, stride, _), by_base in groups.items():
        lows = {base: min(node.data.address.constant for node in nodes) for base, nodes in by_base.items()}
        anchor = min(lows.values())
        with b.at(loop.preheader):
            start = integers.build(b, Affine(outer, anchor).plus(Affine.of(first), stride))
            cursor = b.make("cursor", (start,), "m", 1, signed(stride * loop.stride))
            cursor.block = loop.header
            loop.cursors.append(cursor)
            for base, nodes in by_base.items():
                for node in nodes:
                    constant = node.data.address.constant
                    offset = _fitting(constant - lows[base], node.data.size)
                    _set(node, (integers.build(b, Affine(base, constant - offset - anchor)), cursor), offset)


def _split(b: SsaBuilder, block: BasicBlock, node: SsaNode) -> None:
    terms, constant = node.data.address
    size = node.data.size
    moving = tuple(term for term in terms if block.loops and is_inside(block.loops[-1], term[0]))
    steady = tuple(term for term in terms if term not in moving)
    if not moving:
        steady = terms[:1]
        moving = terms[1:]
    has_index_form = node.op == "load" or node.args[0].file == "a"
    index = next((term for term in reversed(moving) if term[1] == size and has_index_form), None)
    offset = 0 if index else _fitting(constant, size)
    base = integers.build(b, Affine(steady, constant - offset))
    delta = integers.build(b, Affine(tuple(term for term in moving if term is not index)))
    _set(node, (base, delta, index[0]) if index else (base, delta), offset)


def plan_steps(cursor: SsaNode, accesses: list[SsaNode]) -> tuple[dict[SsaNode, tuple[int, int]], int]:
    """For a pass's last accesses through a cursor: the offset and step of each in bytes, and how far is left."""
    plan = {}
    position = 0
    goal = cursor.data
    for turn, node in enumerate(accesses):
        later = [access.data for access in accesses[turn + 1 :]]
        size = node.data.size
        target = min([goal, *(later_access.offset for later_access in later)])
        step = target - position if node.data.offset == position else 0
        can_reach = all(
            _fitting(later_access.offset - target, later_access.size) == later_access.offset - target
            for later_access in later
        )
        has_form = -128 <= step // size < 128 or node.op == "load" or node.args[0].file == "a"
        if step % size or not can_reach or not has_form:
            step = 0
        plan[node] = node.data.offset - position, step
        position += step
    return plan, goal - position
