"""The types of the kernel language, and what stands for its names in ordinary Python."""

from dataclasses import dataclass
from typing import Literal, NoReturn, TypeAlias

from ipuflow.base.callers import user_line
from ipuflow.kernels.errors import KernelError
from ipuflow.target.dtypes import DTYPES, FLOAT8S, NARROW_INTEGERS, SHORT_NAMES, widened_dtype

Access: TypeAlias = Literal["In", "Out", "InOut"]

# A truth value is a flag, 0 or 1 in an $m register, or a mask laid out like the floats that were compared.
F32 = "float32"
F16 = "float16"
I32 = "int32"
U32 = "uint32"
FLAG = "flag"
MASK32 = "mask32"
MASK16 = "mask16"
FLOATS = (F32, F16)
INTEGERS = (I32, U32)
TRUTHS = (FLAG, MASK32, MASK16)
NARROW = (*NARROW_INTEGERS, *FLOAT8S)  # only arrays hold these
DEFAULT_ALIGNMENT = 8


@dataclass(frozen=True, slots=True)
class Type:
    kind: str
    lanes: int = 1

    @property
    def lane_size(self) -> int:
        if self.kind in NARROW:
            return DTYPES[self.kind].bytes_for(1)
        return 2 if self.kind in (F16, MASK16) else 4

    @property
    def widened(self) -> "Type":
        """The type of the value that is loaded from an array of this one."""
        return Type(widened_dtype(self.kind), self.lanes)

    @property
    def size(self) -> int:
        return self.lane_size * self.lanes

    def __repr__(self) -> str:
        if self.kind in TRUTHS:
            return "truth value" if self.lanes == 1 else f"vector of {self.lanes} truth values"
        return self.kind if self.lanes == 1 else f"{SHORT_NAMES[self.kind]}v{self.lanes}"

    def __call__(self, *arguments: object) -> NoReturn:
        raise _outside_a_kernel(self)


@dataclass(frozen=True, slots=True)
class ArrayType:
    access: Access
    element: Type
    alignment: int = DEFAULT_ALIGNMENT

    def __repr__(self) -> str:
        if self.alignment == DEFAULT_ALIGNMENT:
            return f"{self.access}[{self.element}]"
        return f"{self.access}[{self.element}, {self.alignment}]"


TYPES = {
    repr(type): type
    for type in (
        Type(U32),
        *(Type(kind, lanes) for kind in (F32, F16, I32, *NARROW) for lanes in (1, 2, 4)),
        *(Type(kind, 8) for kind in FLOAT8S),
    )
}
ALIASES = {"float": TYPES[F32], "int": TYPES[I32]}


@dataclass(frozen=True)
class ArrayKind:
    """`In`, `Out` or `InOut`."""

    access: Access

    def __getitem__(self, key: object) -> ArrayType:
        element, alignment = key if isinstance(key, tuple) and len(key) == 2 else (key, DEFAULT_ALIGNMENT)
        if not isinstance(found := as_type(element), Type) or not isinstance(alignment, int):
            example = f"lang.{self.access}[lang.float32] or lang.{self.access}[lang.float32, 4]"
            raise KernelError(f"{user_line()}: an array's type has an element type and maybe an alignment: {example}")
        return ArrayType(self.access, found, alignment)


class Intrinsic:
    def __init__(self, name: str, summary: str) -> None:
        self.name = name
        self.__doc__ = summary

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise _outside_a_kernel(self)


def as_type(thing: object) -> object:
    """Python's and NumPy's scalar types stand for ours."""
    name = thing.__name__ if isinstance(thing, type) else ""
    return TYPES.get(name) or ALIASES.get(name) or thing


def _outside_a_kernel(name: object) -> KernelError:
    return KernelError(
        f"{user_line()}: lang.{name} can be called only in an @ipu.kernel, or in a helper that one calls"
    )
