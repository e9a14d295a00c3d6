"""Splitting each address into the operands that a load or store takes: base + delta + size * offset.

In a counted loop the delta is a cursor, which the accesses themselves can advance. Loads and stores have separate
cursors, so that the loads of one pass can overtake the stores of the one before.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from ipuflow.kernels import integers
from ipuflow.kernels.ir import Affine, BasicBlock, SsaBuilder, SsaLoop, SsaNode, signed
from ipuflow.kernels.middle.tidy import first_index, in_first_pass, is_inside

Terms: TypeAlias = tuple[tuple[SsaNode, int], ...]
Build: TypeAlias = Callable[[Affine], SsaNode]

_MOST_SUMS_COMPARED = 32
LARGEST_OFFSET = 4095


class Addressed(NamedTuple):
    """The data of an access whose arguments end with a base, a delta and maybe an index."""

    arrays: int
    address: Affine
    size: int
    offset: int  # in bytes


class _SumBuilder:
    """Computes each base from a like one that is at hand, if their difference is simpler than it is."""

    def __init__(self, b: SsaBuilder) -> None:
        self.b = b
        self.made: list[tuple[Affine, SsaNode]] = []

    def __call__(self, form: Affine) -> SsaNode:
        b = self.b
        cost = self._cost(form)
        nearest = None
        for other, node in self.made[-_MOST_SUMS_COMPARED:] if cost > 1 else ():
            is_at_hand = node.block is not None and node.block.bit & b.block.dominators
            # It must be computed as often as this one, or a loop would do work that could have been done before it.
            if is_at_hand and _loops_of(other) == _loops_of(form):
                difference = form.plus(other, -1)
                if not _loops_of(difference) and 1 + self._cost(difference) < cost:
                    cost = 1 + self._cost(difference)
                    nearest = node, difference
        node = integers.add(b, nearest[0], integers.build(b, nearest[1])) if nearest else integers.build(b, form)
        self.made.append((form, node))
        return node

    def _cost(self, form: Affine) -> int:
        """In instructions."""
        if not form.terms or self.b.find(("linear", form)):
            return 0
        scaled = (Affine((term,)) for term in form.terms if term[1] != 1)
        return len(form.terms) - (form.constant == 0) + sum(not self.b.find(("linear", term)) for term in scaled)


def _loops_of(form: Affine) -> set[SsaLoop]:
    return {loop for node, _ in form.terms if node.block for loop in node.block.loops}


def split_addresses(b: SsaBuilder, is_users: bool) -> None:
    b.forget_expressions()
    build = _SumBuilder(b) if is_users else partial(integers.build, b)
    for loop in b.loops:
        if loop.count:
            _use_cursors(b, loop, is_users, build)
    for block in b.blocks:
        nodes = block.nodes
        block.nodes = []
        with b.at(block):
            for node in nodes:
                if node.op in ("load", "store") and not isinstance(node.data, Addressed):
                    _split(block, node, build)
                block.nodes.append(node)


def _set(node: SsaNode, operands: tuple[SsaNode, ...], offset: int) -> None:
    node.args = (node.args[0], *operands) if node.op == "store" else operands
    node.data = Addressed(node.data.arrays, node.data.address, node.data.size, offset)


def fitting(constant: int, size: int) -> int:
    """As much of a constant as an instruction can hold."""
    return constant - constant % size if 0 <= constant <= LARGEST_OFFSET * size else 0


def _is_index_computed(b: SsaBuilder, loop: SsaLoop) -> bool:
    """Whether a pass needs its index as a number anyway."""
    assert loop.index
    inner = (node for block in b.blocks if loop in block.loops for node in block.nodes)
    users = (node for node in inner if loop.index in node.args)
    return any(node.op not in ("load", "store") and node is not loop.index.args[-1] for node in users)


def _use_cursors(b: SsaBuilder, loop: SsaLoop, is_users: bool, build: Build) -> None:
    """In a user's kernel, an access that some passes skip uses the index, if that is computed anyway. A loop with no
    floats has nothing to overlap, so its loads and stores then share their cursors.
    """
    assert loop.latch
    first = first_index(b, loop)
    nodes = [node for block in b.blocks if block.loops[-1:] == (loop,) for node in block.nodes]
    within = (node for block in b.blocks if loop in block.loops for node in block.nodes)
    can_overlap = not is_users or any(node.file == "a" for node in within)
    has_index = is_users and _is_index_computed(b, loop)
    groups: dict[tuple[Terms, int, str], dict[Terms, list[SsaNode]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        if node.op in ("load", "store"):
            terms = dict(node.data.address.terms)
            stride = terms.pop(loop.index, 0)
            is_skipped = node.block is not None and not node.block.bit & loop.latch.dominators
            if (
                has_index
                and is_skipped
                and stride == node.data.size
                and (node.op == "load" or node.args[0].file == "a")
            ):
                continue
            if stride and not any(is_inside(loop, term) for term in terms):
                outer = tuple(term for term in terms.items() if term[0].block and term[0].block.loops)
                groups[outer, stride, node.op if can_overlap else ""][
                    tuple(term for term in terms.items() if term not in outer)
                ].append(node)
    for (outer, stride, _), by_base in groups.items():
        lows = {base: min(node.data.address.constant for node in alike) for base, alike in by_base.items()}
        anchor = min(lows.values())
        with b.at(loop.preheader):
            start = Affine(outer, anchor).plus(Affine.of(first), stride)
            cursor = _new_cursor(b, loop, start, signed(stride * loop.stride), build, may_continue=is_users)
            for base, alike in by_base.items():
                for node in alike:
                    constant = node.data.address.constant
                    # Accesses that are out of reach of the lowest share further bases.
                    offset = fitting((constant - lows[base]) % (node.data.size * (LARGEST_OFFSET + 1)), node.data.size)
                    _set(node, (build(Affine(base, constant - offset - anchor)), cursor), offset)


def _new_cursor(b: SsaBuilder, loop: SsaLoop, start: Affine, step: int, build: Build, may_continue: bool) -> SsaNode:
    """Where rows are of one length and evenly spaced, a cursor goes on from the end of one to the start of the next."""
    assert loop.count
    around = loop.preheader.loops[-1] if loop.preheader.loops else None
    continues = may_continue and around is not None and _is_evenly_spaced(loop, around, start)
    first = b.constant(0) if continues else build(start)
    cursor = b.make("cursor", (first,), "m", 1, step)
    cursor.block = loop.header
    loop.cursors.append(cursor)
    if continues:
        assert around
        assert around.index
        assert around.latch
        gap = dict(start.terms)[around.index] * around.stride - loop.count.low * step
        with b.at(around.preheader):
            first = build(in_first_pass(b, around, start))
        with b.at(around.latch):
            following = b.pure("add", (cursor, b.constant(gap)), "m")
        cursor.args = (b.phi(around.header, (first, following), first),)
    return cursor


def _is_evenly_spaced(loop: SsaLoop, around: SsaLoop, start: Affine) -> bool:
    assert loop.count
    moving = [node for node, _ in start.terms if is_inside(around, node)]
    is_in_every_pass = around.latch is not None and bool(loop.preheader.bit & around.latch.dominators)
    is_whole = loop.count.op == "constant" and not loop.leaves_early
    return around.count is not None and moving == [around.index] and is_in_every_pass and is_whole


def _split(block: BasicBlock, node: SsaNode, build: Build) -> None:
    terms, constant = node.data.address
    size = node.data.size
    moving = tuple(term for term in terms if block.loops and is_inside(block.loops[-1], term[0]))
    steady = tuple(term for term in terms if term not in moving)
    if not moving:
        steady = terms[:1]
        moving = terms[1:]
    has_index_form = node.op == "load" or node.args[0].file == "a"
    index = next((term for term in reversed(moving) if term[1] == size and has_index_form), None)
    offset = 0 if index else fitting(constant, size)
    base = build(Affine(steady, constant - offset))
    delta = build(Affine(tuple(term for term in moving if term is not index)))
    _set(node, (base, delta, index[0]) if index else (base, delta), offset)
