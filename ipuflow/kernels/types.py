"""The types of the kernel language."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Access: TypeAlias = Literal["In", "Out", "InOut"]

# A truth value is a flag, 0 or 1 in an $m register, or a mask laid out like the floats that were compared.
F32, F16, I32, U32, FLAG, MASK32, MASK16 = "float32", "float16", "int32", "uint32", "flag", "mask32", "mask16"
FLOATS, INTEGERS, TRUTHS = (F32, F16), (I32, U32), (FLAG, MASK32, MASK16)
DEFAULT_ALIGNMENT = 8


@dataclass(frozen=True, slots=True)
class Type:
    kind: str
    lanes: int = 1

    @property
    def lane_size(self) -> int:
        return 2 if self.kind in (F16, MASK16) else 4

    @property
    def size(self) -> int:
        return self.lane_size * self.lanes

    def __repr__(self) -> str:
        if self.kind in TRUTHS:
            return "truth value" if self.lanes == 1 else f"vector of {self.lanes} truth values"
        return self.kind if self.lanes == 1 else f"{self.kind[0]}{self.kind[-2:]}v{self.lanes}"


@dataclass(frozen=True, slots=True)
class ArrayType:
    access: Access
    element: Type
    alignment: int = DEFAULT_ALIGNMENT

    def __repr__(self) -> str:
        return f"{self.access}[{self.element}{f', {self.alignment}' * (self.alignment != DEFAULT_ALIGNMENT)}]"


TYPES = {
    repr(each): each
    for each in (*map(Type, (F32, F16, I32, U32)), *(Type(kind, lanes) for kind in (F32, F16, I32) for lanes in (2, 4)))
}
ALIASES = {"float": TYPES[F32], "int": TYPES[I32]}
