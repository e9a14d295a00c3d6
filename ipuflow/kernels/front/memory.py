"""Arrays, and loads and stores of any type at any alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import narrow
from ipuflow.kernels.front.values import (
    IN_M,
    LaneValue,
    Number,
    cast,
    from_words,
    join_halves,
    joined,
    lanes_of,
    pair_of,
    to_m,
    type_of,
    words_of,
)
from ipuflow.kernels.ir import Affine, BasicBlock, MemoryRange, SsaBuilder, SsaNode
from ipuflow.kernels.types import NARROW, Type
from ipuflow.target.dtypes import FLOAT8S


@dataclass(frozen=True, slots=True)
class ArrayValue:
    element: Type
    address: SsaNode
    arrays: int  # a bit for each argument or local array that it may point into
    is_offset: bool = False  # made by x + k, so that elements may lie before it


class Touch(NamedTuple):
    """One access as the source wrote it, however many instructions it takes."""

    place: MemoryRange
    stored: LaneValue | None
    block: BasicBlock
    guards: tuple[SsaNode, ...]  # the tests of the branches around it
    line: int
    loaded: LaneValue | None = None

    @property
    def splits_a_word(self) -> bool:
        return self.stored is not None and self.place.size < 4


@dataclass
class Memory:
    b: SsaBuilder
    names: list[str] = field(default_factory=list)  # of the arrays, by bit
    read_only: int = 0
    private: int = 0  # arrays that need no help to be shared safely
    locals: int = 0
    touches: list[Touch] = field(default_factory=list)
    guards: tuple[SsaNode, ...] = ()
    line: int = 0
    _versions: dict[int, int] = field(default_factory=dict)  # by array; any store makes a new one
    _epoch: int = 0

    def new_array(self, name: str, element: Type, address: SsaNode) -> ArrayValue:
        self.names.append(name)
        return ArrayValue(element, address, 1 << len(self.names) - 1)

    def name_of(self, arrays: int) -> str:
        return self.names[arrays.bit_length() - 1]

    def forget(self) -> None:
        """What was loaded from any array that can be written may be stale."""
        self._epoch += 1

    def offset(self, array: ArrayValue, count: SsaNode) -> ArrayValue:
        address = integers.add(self.b, array.address, integers.scale(self.b, count, array.element.size))
        return replace(array, address=address)

    def _runs(self, array: ArrayValue, index: LaneValue) -> list[tuple[Type, Affine, int]]:
        """The type, address and alignment bits of each access. Neighbouring lanes of an index make one."""
        element = array.element
        base = Affine.of(array.address)
        addresses = [base.plus(Affine.of(part), element.size) for part in index.parts]
        if element.lanes > 1:
            if len(addresses) > 1:
                raise MistakeError("a vector cannot index an array of vectors")
            needed = min(element.size, 4 if element.widened.kind in IN_M else 8).bit_length() - 1
            if addresses[0].zeros < needed <= addresses[0].term_zeros:
                raise MistakeError(f"this {element} does not lie at a multiple of {1 << needed} bytes")
            return [(element, addresses[0], max(needed, addresses[0].zeros))]
        least = element.size.bit_length() - 1
        first = addresses[0]
        if (
            all(address == first.moved(lane * element.size) for lane, address in enumerate(addresses))
            and first.zeros >= 2
        ):
            return [(Type(element.kind, len(addresses)), first, first.zeros)]
        return [(element, address, max(least, address.zeros)) for address in addresses]

    def _note(self, place: MemoryRange, stored: LaneValue | None = None, loaded: LaneValue | None = None) -> None:
        self.touches.append(Touch(place, stored, self.b.block, self.guards, self.line, loaded))

    def load(self, array: ArrayValue, index: LaneValue) -> LaneValue:
        pieces = []
        for type, address, zeros in self._runs(array, index):
            is_narrow = type.kind in NARROW
            piece = (
                self._load_narrow(array.arrays, address, type)
                if is_narrow
                else self._load_words(array.arrays, address, type, zeros)
            )
            self._note(MemoryRange(array.arrays, address, type.size), loaded=piece)
            pieces.append(piece)
        return joined(self.b, pieces)

    def _load_words(self, arrays: int, address: Affine, type: Type, zeros: int) -> LaneValue:
        size = min(type.size, 8 if zeros >= 3 and type.kind not in IN_M else 4)
        file = "m" if type.kind in IN_M else "a"
        nodes = [self._load(MemoryRange(arrays, address.moved(at), size), file) for at in range(0, type.size, size)]
        return LaneValue(type, tuple(nodes)) if size == 8 else from_words(self.b, type, nodes)

    def _load_narrow(self, arrays: int, address: Affine, type: Type) -> LaneValue:
        if type.kind in FLOAT8S:
            return narrow.from_bits(self.b, self._load(MemoryRange(arrays, address, type.size), "a"), type)
        limits = np.iinfo(type.kind)
        places = (MemoryRange(arrays, address.moved(at), type.lane_size) for at in range(0, type.size, type.lane_size))
        # From these bounds, instruction selection knows whether a load extends the sign.
        parts = (integers.bounded(self._load(place, "m", type.kind), limits.min, limits.max) for place in places)
        return LaneValue(type.widened, tuple(parts))

    def _load(self, place: MemoryRange, file: str, narrow_kind: str = "") -> SsaNode:
        node = self._read(place, file, narrow_kind)
        node.line = node.line or self.line
        return node

    def _read(self, place: MemoryRange, file: str, narrow_kind: str = "") -> SsaNode:
        """A load that the source may not have asked for, such as of the rest of a word that is stored in part."""
        can_change = place.arrays & ~self.read_only
        # A pointer into one of several arrays sees every store.
        version = self._versions.get(0 if can_change & can_change - 1 else can_change)
        key = ("load", place, file, narrow_kind, can_change and (version, self._epoch))
        terms = tuple(node for node, _ in place.address.terms)
        node = self.b.pure("load", terms, file, 2 if place.size == 8 else 1, place, key)
        if can_change and node.block:
            node.varies |= sum(loop.bit for loop in node.block.loops)
        return node

    def require_writable(self, array: ArrayValue) -> None:
        if refused := array.arrays & self.read_only:
            raise MistakeError(f'"{self.name_of(refused)}" is declared In, so it cannot be written; make it InOut')

    def store(self, array: ArrayValue, index: LaneValue, number: Number) -> None:
        self.require_writable(array)
        runs = self._runs(array, index)
        element = array.element
        if element.kind in NARROW and type_of(number).kind != element.widened.kind:
            number = narrow.converted(self.b, number, element.kind)
        value = cast(self.b, number, Type(element.widened.kind, element.lanes * index.type.lanes))
        for (type, address, zeros), piece in zip(runs, lanes_of(self.b, value) if runs[1:] else [value], strict=True):
            self._note(MemoryRange(array.arrays, address, type.size), stored=piece)
            if type.kind in NARROW:
                nodes: Sequence[SsaNode] = narrow.to_bits(self.b, piece, type)
            else:
                nodes = self._storable(piece, may_pair=zeros >= 3)
            if type.size == 2 and type.kind not in NARROW:
                self._store_half(array.arrays, address, nodes[0])
                continue
            if type.size < 4:
                self._store_in_word(MemoryRange(array.arrays, address, type.size), nodes[0], is_low=True)
                continue
            for at, node in enumerate(nodes):
                self._store(MemoryRange(array.arrays, address.moved(at * 4 * node.width), 4 * node.width), node)

    def _storable(self, value: LaneValue, may_pair: bool) -> Sequence[SsaNode]:
        if value.type.kind not in IN_M:
            return value.parts if may_pair else words_of(self.b, value)
        words = [part.args[0] if part.op == "atom" else part for part in value.parts]
        if may_pair and len(words) > 1 and all(word.file == "a" for word in words):
            return [pair_of(self.b, words[at], words[at + 1]) for at in range(0, len(words), 2)]
        return words

    def _store(self, place: MemoryRange, value: SsaNode) -> None:
        value = value.args[0] if value.op == "to_a" else value
        node = self.b.effect("store", (value, *(term for term, _ in place.address.terms)), data=place)
        node.line = self.line
        self._versions[0] = self._versions[place.arrays] = node.number
        if place.arrays & place.arrays - 1:
            self.forget()

    def _store_half(self, arrays: int, address: Affine, half: SsaNode) -> None:
        b = self.b
        if address.term_zeros >= 2:
            is_high = address.constant & 2
            other = self._read(MemoryRange(arrays, address.moved(-2 if is_high else 2), 2), "a")
            word = join_halves(b, other, half) if is_high else join_halves(b, half, other)
            self._store(MemoryRange(arrays, address.moved(-is_high), 4), word)
            return
        self._store_in_word(MemoryRange(arrays, address, 2), half, is_low=False)

    def _store_in_word(self, part: MemoryRange, bits: SsaNode, is_low: bool) -> None:
        """The chip stores only whole words. `bits` has the new bytes at its low end, or else in both of its halves."""
        b = self.b
        exact = integers.build(b, part.address)
        place = MemoryRange(part.arrays, Affine.of(integers.bit_and(b, exact, b.constant(-4))), 4)
        shift = integers.scale(b, integers.bit_and(b, exact, b.constant(4 - part.size)), 8)
        old = self._read(place, "m")
        mask = integers.shift_left(b, b.constant((1 << 8 * part.size) - 1), shift)
        new = integers.shift_left(b, to_m(b, bits), shift) if is_low else to_m(b, bits)
        changes = integers.bit_and(b, integers.bit_xor(b, old, new), mask)
        self._store(place, integers.bit_xor(b, old, changes))

    def splits_a_word(self, array: ArrayValue, index: LaneValue) -> bool:
        return array.element.size < 4 and self._runs(array, index)[0][0].size < 4
