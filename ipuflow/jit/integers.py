"""Traced integers. They have 64 bits and a sign, and otherwise behave as Python's do. A truth is 0 or 1."""

from collections.abc import Callable
from typing import Any, NoReturn

from ipuflow.jit.builder import call, emit


def operand(value: "Int | int") -> str:
    if isinstance(value, Int):
        return value.name
    if not isinstance(value, int):
        raise TypeError(f"expected an integer, not {value!r}")
    return str((int(value) + 2**63) % 2**64 - 2**63)


def truth(value: "Int | int") -> str:
    return emit(f"icmp ne i64 {operand(value)}, 0")


def _binary(instruction: str, reflected: bool = False) -> Callable[["Int", Any], "Int"]:
    def method(self: "Int", other: Any) -> "Int":
        left, right = (other, self) if reflected else (self, other)
        return Int(emit(f"{instruction} i64 {operand(left)}, {operand(right)}"))

    return method


def _comparison(predicate: str) -> Callable[["Int", Any], Any]:
    def method(self: "Int", other: Any) -> "Int":
        holds = emit(f"icmp {predicate} i64 {self.name}, {operand(other)}")
        return Int(emit(f"zext i1 {holds} to i64"))

    return method


class Int:
    """Annotated as `int` wherever it stands in for one."""

    def __init__(self, name: str) -> None:
        self.name = name

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __sub__ = _binary("sub")
    __rsub__ = _binary("sub", reflected=True)
    __lshift__ = _binary("shl")
    __rlshift__ = _binary("shl", reflected=True)
    __rshift__ = _binary("ashr")
    __rrshift__ = _binary("ashr", reflected=True)
    __eq__ = _comparison("eq")
    __ne__ = _comparison("ne")
    __lt__ = _comparison("slt")
    __le__ = _comparison("sle")
    __gt__ = _comparison("sgt")
    __ge__ = _comparison("sge")

    def __neg__(self) -> "Int":
        return 0 - self

    def __invert__(self) -> "Int":
        return self ^ -1

    def __abs__(self) -> int:
        return choose(self < 0, -self, self)

    def __mod__(self, divisor: int) -> Any:
        """For a positive divisor."""
        remainder = _binary("srem")(self, divisor)
        return remainder + (remainder >> 63 & divisor)

    def __floordiv__(self, divisor: int) -> "Int":
        """For a positive divisor."""
        return _binary("sdiv")(self - self % divisor, divisor)

    def bit_count(self) -> "Int":
        return Int(call("i64", "llvm.ctpop.i64", ("i64", self.name)))

    def bit_length(self) -> "Int":
        """For a value that is not negative."""
        return 64 - Int(call("i64", "llvm.ctlz.i64", ("i64", self.name), ("i1", "false")))

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value has no truth while it is being traced; use @native, when() or choose()")


def traced(instruction: str) -> int:
    """The 64-bit result of an instruction."""
    result: Any = Int(emit(instruction))
    value: int = result
    return value


def choose(condition: Any, if_true: Any, if_false: Any) -> int:
    """`if_true if condition else if_false`, with no branch."""
    if isinstance(condition, Int):
        return traced(f"select i1 {truth(condition)}, i64 {operand(if_true)}, i64 {operand(if_false)}")
    chosen: int = if_true if condition else if_false
    return chosen


def smaller(a: int, b: int) -> int:
    return choose(a < b, a, b)


def larger(a: int, b: int) -> int:
    return choose(a > b, a, b)
