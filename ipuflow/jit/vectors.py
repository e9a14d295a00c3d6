"""Traced vectors of floats or integers."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from ipuflow.jit.builder import allocate, call, current, do, emit
from ipuflow.jit.integers import Int, operand, traced, truth
from ipuflow.jit.records import Reference, item_pointer

FLOAT = "float"
DOUBLE = "double"
BYTE = "i8"
HALFWORD = "i16"
WORD = "i32"
MASK = "i1"
_BITS = {FLOAT: 32, DOUBLE: 64, BYTE: 8, HALFWORD: 16, WORD: 32, MASK: 1, "half": 16}
_SUFFIX = {FLOAT: "f32", DOUBLE: "f64"}


def _arithmetic(on_floats: str, on_integers: str) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        instruction = on_floats if self.element in _SUFFIX else on_integers
        result = emit(f"{instruction} {self.typed}, {self.like(other).name}")
        return Vector(result, MASK if "cmp" in instruction else self.element, self.lanes)

    return method


class Vector:
    """Integer lanes are unsigned. Comparisons are IEEE's and give masks, for `where`."""

    def __init__(self, name: str, element: str, lanes: int) -> None:
        self.name = name
        self.element = element
        self.lanes = lanes
        self.type = f"<{lanes} x {element}>"
        self.typed = f"{self.type} {name}"
        self.bits = lanes * _BITS[element]

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "udiv")
    __and__ = _arithmetic("", "and")
    __or__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    __lt__ = _arithmetic("fcmp olt", "icmp ult")
    __le__ = _arithmetic("fcmp ole", "icmp ule")
    __gt__ = _arithmetic("fcmp ogt", "icmp ugt")
    __ge__ = _arithmetic("fcmp oge", "icmp uge")
    equals = _arithmetic("fcmp oeq", "icmp eq")
    differs = _arithmetic("fcmp une", "icmp ne")

    @staticmethod
    def constant(element: str, values: Sequence[float]) -> "Vector":
        def literal(value: float) -> str:
            if element == FLOAT:
                (value,) = struct.unpack("f", struct.pack("f", value))
            return f"0x{struct.pack('>d', value).hex()}" if element in _SUFFIX else str(int(value))

        return Vector(f"<{', '.join(f'{element} {literal(value)}' for value in values)}>", element, len(values))

    @staticmethod
    def load(array: Any, index: int, element: str, lanes: int) -> "Vector":
        if not isinstance(array, Reference):
            staged: Vector = array.load_vector(index, lanes)
            return staged.view(element)
        return Vector(emit(f"load <{lanes} x {element}>, ptr {item_pointer(array, index)}, align 1"), element, lanes)

    @staticmethod
    def of_bits(value: int, words: int = 1) -> "Vector":
        """The low one or two words of an integer."""
        bits = operand(value) if words == 2 else emit(f"trunc i64 {operand(value)} to i32")
        return Vector(emit(f"bitcast i{32 * words} {bits} to <{words} x i32>"), WORD, words)

    @staticmethod
    def of_words(values: Sequence[int]) -> "Vector":
        """The low word of each integer."""
        vector = Vector("poison", WORD, len(values))
        for lane, value in enumerate(values):
            word = emit(f"trunc i64 {operand(value)} to i32")
            vector = Vector(emit(f"insertelement {vector.typed}, i32 {word}, i32 {lane}"), WORD, len(values))
        return vector

    @staticmethod
    def of_truth(value: int, lanes: int) -> "Vector":
        return Vector(emit(f"bitcast i1 {truth(value)} to <1 x i1>"), MASK, 1).take([0] * lanes)

    def store(self, array: Any, index: int) -> None:
        if isinstance(array, Reference):
            do(f"store {self.typed}, ptr {item_pointer(array, index)}, align 1")
        else:
            array.store_vector(index, self)

    def total(self) -> Any:
        """The sum of words, modulo 2 ** 32."""
        added = call(WORD, f"llvm.vector.reduce.add.v{self.lanes}i32", (self.type, self.name))
        return Int(emit(f"zext i32 {added} to i64"))

    def as_integer(self) -> Any:
        """All the bits, which may be up to 64, as one integer."""
        packed = emit(f"bitcast {self.typed} to i{self.bits}")
        return Int(packed if self.bits == 64 else emit(f"zext i{self.bits} {packed} to i64"))

    def any(self) -> int:
        """For a mask: whether a lane holds."""
        holds = emit(f"icmp ne i{self.lanes} {emit(f'bitcast {self.typed} to i{self.lanes}')}, 0")
        return traced(f"zext i1 {holds} to i64")

    def like(self, value: "Vector | float") -> "Vector":
        """`value` with the lanes of this vector: a number, or a vector of one lane, is repeated."""
        if not isinstance(value, Vector):
            return Vector.constant(self.element, [value] * self.lanes)
        return value if value.lanes == self.lanes else value.take([0] * self.lanes)

    def view(self, element: str) -> "Vector":
        """The same bits as lanes of another type."""
        if element == self.element:
            return self
        return self.convert("bitcast", element, self.bits // _BITS[element])

    def convert(self, instruction: str, element: str, lanes: int | None = None) -> "Vector":
        lanes = lanes or self.lanes
        return Vector(emit(f"{instruction} {self.typed} to <{lanes} x {element}>"), element, lanes)

    def take(self, lanes: Iterable[int], other: "Vector | None" = None) -> "Vector":
        """Pick lanes by number. Those of `other`, which may not be longer, follow this vector's."""
        if other is not None and other.lanes != self.lanes:
            other = other.take(lane % other.lanes for lane in range(self.lanes))
        chosen = list(lanes)
        if chosen == list(range(self.lanes)):
            return self
        picks = Vector.constant(WORD, chosen)
        return Vector(
            emit(f"shufflevector {self.typed}, {(self if other is None else other).typed}, {picks.typed}"),
            self.element,
            picks.lanes,
        )

    def each_lane(self) -> list["Vector"]:
        """By way of memory, from where hosts can repeat a lane without using their few shuffle units."""
        slot = allocate(self.bits // 8)
        do(f"store volatile {self.typed}, ptr {slot}, align 4")
        places = (emit(f"getelementptr {self.element}, ptr {slot}, i64 {lane}") for lane in range(self.lanes))
        items = (emit(f"load volatile {self.element}, ptr {place}") for place in places)
        return [
            Vector(emit(f"bitcast {self.element} {item} to <1 x {self.element}>"), self.element, 1) for item in items
        ]

    def join(self, other: "Vector") -> "Vector":
        return self.take(range(self.lanes + other.lanes), other)

    def __getitem__(self, lanes: int | slice) -> "Vector":
        return self.take([lanes] if isinstance(lanes, int) else range(self.lanes)[lanes])

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: "Vector") -> "Vector":
        """One of LLVM's lane-wise functions of floats, such as sqrt or fmuladd."""
        operands = [(self.type, self.like(vector).name) for vector in (self, *others)]
        return Vector(
            call(self.type, f"llvm.{name}.v{self.lanes}{_SUFFIX[self.element]}", *operands), self.element, self.lanes
        )

    def where(self, if_true: "Vector | float", if_false: "Vector") -> "Vector":
        """For a mask: choose each lane."""
        chosen = emit(f"select {self.typed}, {if_false.like(if_true).typed}, {if_false.typed}")
        return Vector(chosen, if_false.element, self.lanes)

    def half_to_float(self) -> "Vector":
        """Widen halfwords that hold IEEE half-precision values."""
        if current().module.has_half_conversions:
            return self.view("half").convert("fpext", FLOAT)
        bits = self.convert("zext", WORD)
        shifted = (bits & 0x7FFF) << 13
        scaled = (shifted.view(FLOAT) * 2.0**112).view(WORD)
        return ((shifted >= 0x7C00 << 13).where(shifted | 0x7F800000, scaled) | (bits & 0x8000) << 16).view(FLOAT)

    def float_to_half(self) -> "Vector":
        """Round to half precision, as halfwords. A NaN, or a magnitude that rounds above 65504, gives junk."""
        if current().module.has_half_conversions:
            return self.convert("fptrunc", "half").view(HALFWORD)
        size = abs(self).view(WORD)
        normal = size - (112 << 23) + 0xFFF + (size >> 13 & 1) >> 13
        # Adding a half leaves the rounded subnormal in the low bits.
        subnormal = (abs(self) + 0.5).view(WORD) - (126 << 23)
        return ((size < 113 << 23).where(subnormal, normal) | self.view(WORD) >> 16 & 0x8000).convert("trunc", HALFWORD)

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced vector has no truth; use where()")
